//! Detects the delimiter and the field count of a CSV or TSV file from a sample of its first lines.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};

use csv::ReaderBuilder;
use csv_nose::Sniffer;
use datafusion::common::Result;

use super::limits::{MAX_ROW_BYTES, create_row_size_error, validate_column_count};
use crate::formats::data_file::DataFile;
use crate::formats::format::FileFormat;

const SUPPORTED_DELIMITERS: &[u8] = b",;\t|";
const MIN_SAMPLE_LINES: usize = 8;
const MAX_SAMPLE_LINES: usize = 100;
/// Sampling stops beyond this size, once there are [`MIN_SAMPLE_LINES`].
const TARGET_SAMPLE_BYTES: usize = 16 << 10;
/// Sampling stops beyond this size, once there are two lines. Detection is slow.
const MAX_SAMPLE_BYTES: usize = 1 << 20;
const READ_BUFFER_BYTES: usize = 64 << 10;

/// Dialects by the first line of a file. Detection is slow, and the files of a directory usually share a header.
pub type DialectCache = HashMap<Vec<u8>, Dialect>;

#[derive(Clone, Copy)]
pub struct Dialect {
    pub delimiter: u8,
    /// The typical number of fields per row.
    pub field_count: usize,
}

impl Dialect {
    pub fn from_sample(sample: &[u8], format: FileFormat) -> Self {
        let default_delimiter = if format == FileFormat::Tsv { b'\t' } else { b',' };
        let detected = Sniffer::new().sniff_bytes(sample).ok().filter(|_| format == FileFormat::Csv);
        // Unrestricted, the sniffer splits a single column of names or dates at spaces or slashes.
        detected
            .filter(|metadata| SUPPORTED_DELIMITERS.contains(&metadata.dialect.delimiter))
            .or_else(|| Sniffer::new().delimiter(default_delimiter).sniff_bytes(sample).ok())
            .map_or(Self { delimiter: default_delimiter, field_count: 1 }, |metadata| Self {
                delimiter: metadata.dialect.delimiter,
                field_count: metadata.num_fields,
            })
    }

    /// Creates a reader that yields every row, including the header, with any number of fields.
    pub fn create_reader<R: Read>(self, text: R) -> csv::Reader<R> {
        ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .delimiter(self.delimiter)
            .buffer_capacity(READ_BUFFER_BYTES)
            .from_reader(text)
    }
}

/// Reads enough complete lines to detect the dialect and locate the header.
pub fn read_sample(file: &DataFile) -> Result<Vec<u8>> {
    let mut reader = BufReader::new(file.open_text()?);
    let mut sample = Vec::new();
    for line_count in 0..MAX_SAMPLE_LINES {
        let is_complete = (line_count >= MIN_SAMPLE_LINES && sample.len() > TARGET_SAMPLE_BYTES)
            || (line_count >= 2 && sample.len() > MAX_SAMPLE_BYTES);
        if is_complete {
            break;
        }
        let line_start = sample.len();
        let line_length = reader.by_ref().take(MAX_ROW_BYTES + 1).read_until(b'\n', &mut sample)?;
        // A file with only carriage returns as line endings is one long line here.
        let first_row = sample[line_start..].split(|&byte| byte == b'\r').next().unwrap_or_default();
        if first_row.len() as u64 > MAX_ROW_BYTES {
            return Err(create_row_size_error(line_count as u64 + 1).into());
        } else if line_length == 0 || line_length as u64 > MAX_ROW_BYTES {
            break;
        } else if line_count == 0 {
            validate_column_count(count_max_fields(first_row))?;
        }
    }
    Ok(sample)
}

/// The largest number of fields that `line` has with any supported delimiter.
fn count_max_fields(line: &[u8]) -> usize {
    let unquoted_text = line.split(|&byte| byte == b'"').step_by(2).flatten();
    let count_fields = |delimiter| unquoted_text.clone().filter(|&byte| byte == delimiter).count() + 1;
    SUPPORTED_DELIMITERS.iter().map(count_fields).max().unwrap_or(1)
}
