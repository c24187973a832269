//! Bounds the memory that reading a CSV file takes.

use std::io::{self, Read};

use datafusion::common::{Result, plan_err};
use graphcluster_udfs::internal::format_number;

const MAX_COLUMNS: usize = 50_000;
pub const MAX_ROW_BYTES: u64 = 16 << 20;
/// Arrow's reader allocates an offset and an estimated value for each field of a batch, whatever the file holds.
const FIELD_OVERHEAD_BYTES: usize = 16;
const MIN_BATCH_BYTES: usize = 1 << 20;
const MAX_BATCH_BYTES: usize = 16 << 20;
/// A batch is held as text, as arrays and by its consumer, and may be up to twice its target size.
const BATCH_MEMORY_FACTOR: usize = 8;

pub fn validate_column_count(column_count: usize) -> Result<()> {
    if column_count <= MAX_COLUMNS {
        return Ok(());
    }
    plan_err!(
        "the file has {} columns, but the limit is {}. Store a wide vector as one list column in Parquet",
        format_number(column_count),
        format_number(MAX_COLUMNS)
    )
}

pub fn create_row_size_error(line_number: u64) -> io::Error {
    io::Error::other(format!(
        "the row on line {line_number} exceeds the limit of {} MiB. Check it for an unterminated quote, or convert \
         the file to Parquet",
        MAX_ROW_BYTES >> 20
    ))
}

/// Fails before a CSV reader buffers much more than [`MAX_ROW_BYTES`] of one row.
pub struct RowSizeLimiter<R> {
    text: R,
    offset: u64,
    row_start: csv::Position,
}

impl<R> RowSizeLimiter<R> {
    pub fn new(text: R) -> Self {
        Self { text, offset: 0, row_start: csv::Position::new() }
    }

    pub fn start_row(&mut self, position: csv::Position) {
        self.row_start = position;
    }
}

impl<R: Read> Read for RowSizeLimiter<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // The CSV reader asks for more only when all text so far belongs to the current row or to earlier ones.
        if self.offset - self.row_start.byte() > MAX_ROW_BYTES {
            return Err(create_row_size_error(self.row_start.line()));
        }
        self.text.read(buffer).inspect(|&byte_count| self.offset += byte_count as u64)
    }
}

/// Finds a batch size at which no batch is much larger than a target, by splitting the rows into chunks of that size.
#[derive(Default)]
pub struct BatchSizer {
    target_bytes: usize,
    chunk: Chunk,
    /// The fewest rows in a complete chunk.
    min_row_count: Option<usize>,
}

#[derive(Default)]
struct Chunk {
    row_count: usize,
    byte_count: usize,
    largest_row_bytes: usize,
}

impl BatchSizer {
    /// `partition_memory` is the number of bytes that one partition of a scan may use.
    pub fn new(partition_memory: usize) -> Self {
        let target_bytes = (partition_memory / BATCH_MEMORY_FACTOR).clamp(MIN_BATCH_BYTES, MAX_BATCH_BYTES);
        Self { target_bytes, ..Self::default() }
    }

    pub fn add_row(&mut self, row: &csv::StringRecord) {
        let (chunk, row_bytes) = (&mut self.chunk, row.as_slice().len() + FIELD_OVERHEAD_BYTES * row.len());
        chunk.row_count += 1;
        chunk.byte_count += row_bytes;
        chunk.largest_row_bytes = chunk.largest_row_bytes.max(row_bytes);
        // Without this exclusion, one large row would make all batches small.
        if chunk.byte_count - chunk.largest_row_bytes > self.target_bytes {
            self.min_row_count = Some(chunk.row_count.min(self.min_row_count.unwrap_or(usize::MAX)));
            self.chunk = Chunk::default();
        }
    }

    pub fn get_max_batch_size(&self, column_count: usize) -> usize {
        let overhead_limit = self.target_bytes / (FIELD_OVERHEAD_BYTES * column_count.max(1));
        overhead_limit.min(self.min_row_count.unwrap_or(usize::MAX)).max(1)
    }
}
