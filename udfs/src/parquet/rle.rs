//! Decodes Parquet's hybrid of run-length encoding (RLE) and bit packing, one run at a time.

use bytes::{Buf, Bytes};

/// Consecutive values of an encoded stream.
pub enum Run<'a> {
    Repeated { value: u32, count: usize },
    Literal(&'a [u32]),
}

/// Decodes values of `bit_width` bits each. Methods return `None` if the stream is malformed.
pub struct RleDecoder {
    bytes: Bytes,
    bit_width: usize,
    /// The value of the current run if it is run-length encoded. Otherwise the run is in `literals`.
    repeated_value: Option<u32>,
    literals: Vec<u32>,
    /// The number of unread values in the current run.
    remaining_count: usize,
}

impl RleDecoder {
    pub fn new(bytes: Bytes, bit_width: usize) -> Option<Self> {
        (bit_width <= 32).then_some(Self {
            bytes,
            bit_width,
            repeated_value: None,
            literals: Vec::new(),
            remaining_count: 0,
        })
    }

    /// Calls `visit` with the runs that make up the next `value_count` values.
    #[inline]
    pub fn visit_runs(&mut self, mut value_count: usize, mut visit: impl FnMut(Run) -> Option<()>) -> Option<()> {
        while value_count > 0 {
            if self.remaining_count == 0 {
                self.load_run()?;
            }
            let count = value_count.min(self.remaining_count);
            visit(match self.repeated_value {
                Some(value) => Run::Repeated { value, count },
                None => Run::Literal(&self.literals[self.literals.len() - self.remaining_count..][..count]),
            })?;
            self.remaining_count -= count;
            value_count -= count;
        }
        Some(())
    }

    fn load_run(&mut self) -> Option<()> {
        let header = self.read_varint()?;
        let (length, is_packed) = (header >> 1, header & 1 == 1);
        let mask = (1 << self.bit_width) - 1;
        let byte_count = if is_packed { length * self.bit_width } else { self.bit_width.div_ceil(8) };
        if byte_count > self.bytes.len() {
            return None;
        }
        // The length of a bit-packed run is in groups of eight values.
        self.remaining_count = if is_packed { 8 * length } else { length };
        self.repeated_value = (!is_packed || self.bit_width == 0).then(|| (read_word(&self.bytes, 0) & mask) as u32);
        if self.repeated_value.is_none() {
            let (bytes, bit_width) = (&self.bytes[..], self.bit_width);
            let unpack = |bit_offset: usize| (read_word(bytes, bit_offset / 8) >> (bit_offset % 8) & mask) as u32;
            self.literals.clear();
            self.literals.extend((0..self.remaining_count).map(|index| unpack(index * bit_width)));
        }
        self.bytes.advance(byte_count);
        Some(())
    }

    fn read_varint(&mut self) -> Option<usize> {
        let mut value = 0;
        for shift in (0..35).step_by(7) {
            let byte = self.bytes.try_get_u8().ok()?;
            value |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }
}

/// Reads a little-endian `u64` at `offset`, zero-padded past the end of `bytes`.
#[inline]
fn read_word(bytes: &[u8], offset: usize) -> u64 {
    match bytes[offset..].first_chunk() {
        Some(word) => u64::from_le_bytes(*word),
        None => bytes[offset..].iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}
