//! Decodes the pages of one column chunk that holds lists of floats.

use std::collections::VecDeque;

use bytes::{Buf, Bytes};
use datafusion::parquet::basic::Encoding;
use datafusion::parquet::column::page::{Page, PageReader};

use super::rle::{RleDecoder, Run};

/// Decoded lists: the length of each, and their concatenated values.
pub struct FloatLists {
    pub lengths: Vec<usize>,
    pub values: Vec<f32>,
}

enum EncodedValues {
    Plain(Bytes),
    DictionaryIndices(RleDecoder),
}

/// The unread part of a data page.
struct LoadedPage {
    values: EncodedValues,
    remaining_count: usize,
}

/// Decodes lists that are not NULL, not empty and without NULL elements. Methods return `None` for any other
/// content, valid or not, and the caller then falls back to Arrow's reader.
pub struct ListDecoder {
    page_reader: Box<dyn PageReader>,
    /// The definition level of a non-NULL element.
    max_definition_level: u32,
    dictionary: Vec<f32>,
    loaded_pages: VecDeque<LoadedPage>,
    /// The offset of each loaded but unread row, in values from the start of the column chunk.
    row_offsets: VecDeque<usize>,
    loaded_value_count: usize,
    read_value_count: usize,
}

impl ListDecoder {
    pub fn new(page_reader: Box<dyn PageReader>, max_definition_level: i16) -> Self {
        Self {
            page_reader,
            max_definition_level: max_definition_level as u32,
            dictionary: Vec::new(),
            loaded_pages: VecDeque::new(),
            row_offsets: VecDeque::new(),
            loaded_value_count: 0,
            read_value_count: 0,
        }
    }

    /// Decodes the next `row_count` lists.
    pub fn read_lists(&mut self, row_count: usize) -> Option<FloatLists> {
        // A row may span pages, so its end is known only once the next row starts.
        while self.row_offsets.len() <= row_count {
            let Some(page) = self.page_reader.get_next_page().ok()? else { break };
            self.load_page(page)?;
        }
        if self.row_offsets.len() < row_count || self.row_offsets.front() != Some(&self.read_value_count) {
            return None;
        }
        let get_offset = |row| self.row_offsets.get(row).copied().unwrap_or(self.loaded_value_count);
        let lengths = (0..row_count).map(|row| get_offset(row + 1) - get_offset(row)).collect();
        let value_count = get_offset(row_count) - self.read_value_count;
        self.row_offsets.drain(..row_count);
        self.read_value_count += value_count;
        Some(FloatLists { lengths, values: self.read_values(value_count)? })
    }

    fn read_values(&mut self, value_count: usize) -> Option<Vec<f32>> {
        let mut output = Vec::new();
        output.try_reserve_exact(value_count).ok()?;
        while output.len() < value_count {
            let page = self.loaded_pages.front_mut()?;
            let count = (value_count - output.len()).min(page.remaining_count);
            match &mut page.values {
                EncodedValues::Plain(bytes) => output.extend(decode_floats(&take_prefix(bytes, 4 * count)?)),
                EncodedValues::DictionaryIndices(indices) => {
                    indices.visit_runs(count, |run| append_dictionary_values(run, &self.dictionary, &mut output))?;
                }
            }
            page.remaining_count -= count;
            if page.remaining_count == 0 {
                self.loaded_pages.pop_front();
            }
        }
        Some(output)
    }

    fn load_page(&mut self, page: Page) -> Option<()> {
        let (mut bytes, value_count) = (page.buffer().clone(), page.num_values() as usize);
        let (repetition_levels, definition_levels) = match page {
            Page::DictionaryPage { encoding: Encoding::PLAIN | Encoding::PLAIN_DICTIONARY, .. }
                if self.loaded_value_count == 0 =>
            {
                self.dictionary = decode_floats(&bytes).collect();
                return Some(());
            }
            Page::DataPage { rep_level_encoding: Encoding::RLE, def_level_encoding: Encoding::RLE, .. } => {
                let mut take_levels =
                    || bytes.try_get_u32_le().ok().and_then(|length| take_prefix(&mut bytes, length as usize));
                (take_levels()?, take_levels()?)
            }
            Page::DataPageV2 { rep_levels_byte_len, def_levels_byte_len, .. } => (
                take_prefix(&mut bytes, rep_levels_byte_len as usize)?,
                take_prefix(&mut bytes, def_levels_byte_len as usize)?,
            ),
            _ => return None,
        };
        self.check_all_defined(definition_levels, value_count)?;
        self.load_row_offsets(repetition_levels, value_count)?;
        let values = match page.encoding() {
            Encoding::PLAIN => EncodedValues::Plain(bytes),
            Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY => {
                let bit_width = bytes.try_get_u8().ok()?;
                EncodedValues::DictionaryIndices(RleDecoder::new(bytes, bit_width.into())?)
            }
            _ => return None,
        };
        self.loaded_pages.push_back(LoadedPage { values, remaining_count: value_count });
        Some(())
    }

    fn check_all_defined(&self, definition_levels: Bytes, value_count: usize) -> Option<()> {
        let expected = self.max_definition_level;
        let bit_width = expected.checked_ilog2()? as usize + 1;
        RleDecoder::new(definition_levels, bit_width)?.visit_runs(value_count, |run| match run {
            Run::Repeated { value, .. } => (value == expected).then_some(()),
            Run::Literal(levels) => levels.iter().all(|&level| level == expected).then_some(()),
        })
    }

    /// A repetition level of 0 starts a row.
    fn load_row_offsets(&mut self, repetition_levels: Bytes, value_count: usize) -> Option<()> {
        RleDecoder::new(repetition_levels, 1)?.visit_runs(value_count, |run| {
            let start = self.loaded_value_count;
            self.loaded_value_count += match run {
                Run::Repeated { value, count } => {
                    if value == 0 {
                        self.row_offsets.extend(start..start + count);
                    }
                    count
                }
                Run::Literal(levels) => {
                    let row_starts = (start..).zip(levels).filter(|(_, level)| **level == 0);
                    self.row_offsets.extend(row_starts.map(|(offset, _)| offset));
                    levels.len()
                }
            };
            Some(())
        })
    }
}

#[inline]
fn append_dictionary_values(indices: Run, dictionary: &[f32], output: &mut Vec<f32>) -> Option<()> {
    match indices {
        Run::Repeated { value, count } => output.resize(output.len() + count, *dictionary.get(value as usize)?),
        Run::Literal(indices) if indices.iter().all(|&index| (index as usize) < dictionary.len()) => {
            output.extend(indices.iter().map(|&index| dictionary[index as usize]));
        }
        Run::Literal(_) => return None,
    }
    Some(())
}

fn decode_floats(bytes: &[u8]) -> impl Iterator<Item = f32> {
    bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes)
}

fn take_prefix(bytes: &mut Bytes, length: usize) -> Option<Bytes> {
    (length <= bytes.len()).then(|| bytes.split_to(length))
}
