//! One data file of a table, and readers for its contents.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DataFusionError, Result, ScalarValue};
use encoding_rs_io::DecodeReaderBytesBuilder;
use percent_encoding::percent_decode_str;

use super::format::FileSuffix;
use super::listing::FileMetadata;
use crate::error::add_context;

/// The number of leading bytes that suffice to detect a byte-order mark or a JSON array.
const PREFIX_BYTES: u64 = 64;

/// The directory value that Hive and Spark write for a NULL partition key.
pub const NULL_PARTITION_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";

pub struct DataFile {
    /// The local path. For a remote file it is valid only after the download.
    pub path: PathBuf,
    /// Relative to the table's directory. Empty if the table is this single file.
    pub relative_path: PathBuf,
    pub suffix: FileSuffix,
    pub metadata: FileMetadata,
}

impl DataFile {
    pub fn is_entire_table(&self) -> bool {
        self.relative_path.as_os_str().is_empty()
    }

    /// Opens the decompressed contents.
    pub fn open_bytes(&self) -> Result<impl Read + use<>> {
        self.suffix.compression.convert_read(File::open(&self.path)?)
    }

    /// Opens the decompressed contents without a byte-order mark, transcoded to UTF-8 if that mark indicates UTF-16.
    pub fn open_text(&self) -> Result<impl Read + use<>> {
        Ok(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(self.open_bytes()?))
    }

    /// The first [`PREFIX_BYTES`] of [`Self::open_text`].
    pub fn read_text_prefix(&self) -> Result<Vec<u8>> {
        read_prefix(self.open_text()?)
    }

    pub fn has_byte_order_mark(&self) -> Result<bool> {
        Ok(self.read_text_prefix()? != read_prefix(self.open_bytes()?)?)
    }

    /// Prefixes `error` with the relative path. Callers name the table itself.
    pub fn add_file_context(&self, error: DataFusionError) -> DataFusionError {
        if self.is_entire_table() { error } else { add_context(self.relative_path.display(), error) }
    }

    /// The key and the percent-encoded value of each `key=value` parent directory, outermost first.
    pub fn parse_partitions(&self) -> impl Iterator<Item = (&str, &str)> {
        self.relative_path.parent().into_iter().flatten().filter_map(|directory| directory.to_str()?.split_once('='))
    }

    /// The value of each of `columns`, which correspond to [`Self::parse_partitions`].
    pub fn parse_partition_values(&self, columns: &[(String, DataType)]) -> Result<Vec<ScalarValue>> {
        let parse_value = |((_, text), (_, data_type)): ((&str, &str), &(String, DataType))| match text {
            NULL_PARTITION_VALUE => ScalarValue::try_new_null(data_type),
            _ => {
                let decoded = percent_decode_str(text).decode_utf8().unwrap_or(text.into());
                ScalarValue::try_from_string(decoded.into_owned(), data_type)
            }
        };
        self.parse_partitions().zip(columns).map(parse_value).collect()
    }
}

fn read_prefix(reader: impl Read) -> Result<Vec<u8>> {
    let mut prefix = Vec::new();
    reader.take(PREFIX_BYTES).read_to_end(&mut prefix)?;
    Ok(prefix)
}
