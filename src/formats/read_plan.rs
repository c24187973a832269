//! Decides how DataFusion scans a file set: directly, or through normalized in-memory copies.

use std::fs::File;
use std::io::{self, Cursor, Write};
use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::{Result, plan_err};
use datafusion::datasource::file_format;
use datafusion::datasource::file_format::arrow::ArrowFormat;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::file_format::json::JsonFormat;
use datafusion::execution::memory_pool::MemoryReservation;
use graphcluster_udfs::Notice;

use super::arrow::ArrowFile;
use super::csv::table::CsvTable;
use super::data_file::DataFile;
use super::file_set::FileSet;
use super::format::FileFormat;
use super::json::JsonTable;
use super::parquet::format::ExactParquetFormat;

pub struct ReadPlan {
    pub format: Arc<dyn file_format::FileFormat>,
    /// `None` if `format` is to infer the schema.
    pub schema: Option<Schema>,
    /// The contents of each file, decompressed and converted to the form that DataFusion's readers require. Empty if
    /// the files are directly readable.
    pub copies: Vec<Vec<u8>>,
    pub max_batch_size: Option<usize>,
    pub notices: Vec<Notice>,
}

impl ReadPlan {
    /// Inspects the files, which must be local unless they are uncompressed Parquet. `reservation` grows by the size of
    /// the copies. `partition_memory` is the number of bytes that one partition of a scan may use.
    pub fn from_files(file_set: &FileSet, reservation: &MemoryReservation, partition_memory: usize) -> Result<Self> {
        let files = &file_set.files;
        let suffix = &files[0].suffix;
        let partition_columns = file_set.infer_partition_columns()?;
        let is_csv = matches!(suffix.format, FileFormat::Csv | FileFormat::Tsv);
        let csv_table =
            is_csv.then(|| CsvTable::infer_schema(files, &partition_columns, partition_memory)).transpose()?;
        let json_table = (suffix.format == FileFormat::Json).then(|| JsonTable::infer_schema(files)).transpose()?;
        let mut is_directly_readable = files.iter().all(|file| file.suffix.compression == suffix.compression)
            && csv_table.as_ref().is_none_or(|table| table.is_directly_readable)
            && json_table.as_ref().is_none_or(|table| table.is_directly_readable);
        for file in files {
            is_directly_readable &= has_supported_encoding(file).map_err(|error| file.add_file_context(error))?;
        }

        let create_copy = |(index, file): (usize, &DataFile)| -> Result<_> {
            let mut buffer = ReservedBuffer { bytes: Vec::new(), reservation };
            let result = match (&csv_table, &json_table) {
                (Some(table), _) => table.write_normalized(index, &mut buffer),
                (_, Some(table)) => table.write_normalized(file, &mut buffer),
                _ => file.open_bytes().and_then(|mut reader| Ok(io::copy(&mut reader, &mut buffer).map(drop)?)),
            };
            result.map_err(|error| file.add_file_context(error))?;
            buffer.bytes.shrink_to_fit();
            Ok(buffer.bytes)
        };
        let copies = if is_directly_readable {
            Vec::new()
        } else {
            files.iter().enumerate().map(create_copy).collect::<Result<_>>()?
        };

        let compression = if is_directly_readable { suffix.compression } else { FileCompressionType::UNCOMPRESSED };
        let (format, schema): (Arc<dyn file_format::FileFormat>, _) = match (&csv_table, json_table) {
            (Some(table), _) => {
                (Arc::new(table.build_format().with_file_compression_type(compression)), Some(table.build_schema()))
            }
            (_, Some(table)) => (
                Arc::new(JsonFormat::default().with_file_compression_type(compression)),
                Some(Arc::unwrap_or_clone(table.schema)),
            ),
            _ if suffix.format == FileFormat::Parquet => (Arc::new(ExactParquetFormat::new(Default::default())), None),
            _ => (Arc::new(ArrowFormat), Some(read_arrow_schema(files, &copies)?)),
        };
        let max_batch_size = csv_table.as_ref().map(CsvTable::get_max_batch_size);
        let notices = csv_table.iter().flat_map(CsvTable::create_notices).chain(create_ignored_paths_notice(file_set));
        Ok(Self { format, schema, copies, max_batch_size, notices: notices.collect() })
    }
}

fn create_ignored_paths_notice(file_set: &FileSet) -> Option<Notice> {
    let (first_path, other_paths) = file_set.ignored_paths.split_first()?;
    let remainder = if other_paths.is_empty() { String::new() } else { format!(" and {} more", other_paths.len()) };
    Some(Notice::info(format!(
        "Ignored {}{remainder}. Only {} files and key=value subdirectories are read.",
        first_path.display(),
        file_set.files[0].suffix.text
    )))
}

/// Validates the Arrow `files`, or their `copies` if there are any, and merges their schemas.
fn read_arrow_schema(files: &[DataFile], copies: &[Vec<u8>]) -> Result<Schema> {
    let inspect_file = |(index, file): (usize, &DataFile)| {
        let result = match copies.get(index) {
            Some(bytes) => ArrowFile::inspect(Cursor::new(bytes)),
            None => ArrowFile::inspect(File::open(&file.path)?),
        };
        result.map_err(|error| file.add_file_context(error))
    };
    let arrow_files: Vec<_> = files.iter().enumerate().map(inspect_file).collect::<Result<_>>()?;
    // DataFusion decodes all files in the format of the first.
    if let Some(index) = arrow_files.iter().position(|file| file.is_stream != arrow_files[0].is_stream) {
        return plan_err!(
            "of {} and {}, one has the Arrow file format and one the stream format. Convert them to one format",
            files[0].relative_path.display(),
            files[index].relative_path.display()
        );
    }
    Ok(Schema::try_merge(arrow_files.into_iter().map(|file| file.schema))?)
}

/// DataFusion decompresses only text formats, and reads only UTF-8 without a byte-order mark.
fn has_supported_encoding(file: &DataFile) -> Result<bool> {
    Ok(match file.suffix.format {
        FileFormat::Csv | FileFormat::Tsv | FileFormat::Json => !file.has_byte_order_mark()?,
        _ => !file.suffix.compression.is_compressed(),
    })
}

/// A buffer that is accounted against the session's memory limit.
struct ReservedBuffer<'a> {
    bytes: Vec<u8>,
    reservation: &'a MemoryReservation,
}

impl Write for ReservedBuffer<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.reservation.try_grow(bytes.len()).map_err(|_| {
            io::Error::other(
                "the file requires a normalized in-memory copy, which exceeds the memory limit. Raise the limit, or \
                 convert the file to Parquet, or to UTF-8 with only a header and data rows",
            )
        })?;
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
