//! File formats and compression codecs, detected from file names.

use std::path::Path;

use datafusion::datasource::file_format::file_compression_type::FileCompressionType;

/// The encoding of rows in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileFormat {
    /// Apache Parquet.
    Parquet,
    /// Comma-separated values.
    Csv,
    /// Tab-separated values.
    Tsv,
    /// Newline-delimited JSON objects.
    Json,
    /// The Arrow IPC file format.
    Arrow,
    /// The Arrow IPC stream format.
    ArrowStream,
}

impl FileFormat {
    /// The extensions that [`FileFormat::from_path`] recognizes, formatted for error messages.
    pub const EXTENSIONS: &str = ".parquet, .csv, .tsv, .json, .jsonl, .ndjson, .arrow, .feather, .ipc or .arrows";

    /// Detects the format from the extension of `path`, case-insensitively.
    pub fn from_path(path: &Path) -> Option<Self> {
        match get_lowercase_extension(path)?.as_str() {
            "parquet" => Some(Self::Parquet),
            "csv" => Some(Self::Csv),
            "tsv" => Some(Self::Tsv),
            "json" | "jsonl" | "ndjson" => Some(Self::Json),
            "arrow" | "feather" | "ipc" => Some(Self::Arrow),
            "arrows" => Some(Self::ArrowStream),
            _ => None,
        }
    }

    /// The default extension, including the leading dot.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Parquet => ".parquet",
            Self::Csv => ".csv",
            Self::Tsv => ".tsv",
            Self::Json => ".jsonl",
            Self::Arrow => ".arrow",
            Self::ArrowStream => ".arrows",
        }
    }
}

/// The format and compression extensions of a file name, such as `.csv.gz`.
#[derive(Clone, Debug, PartialEq)]
pub struct FileSuffix {
    /// As spelled in the file name. Empty if the format was declared instead of detected.
    pub text: String,
    pub format: FileFormat,
    pub compression: FileCompressionType,
}

impl FileSuffix {
    pub fn from_path(path: &Path) -> Option<Self> {
        let compression = match get_lowercase_extension(path)?.as_str() {
            "gz" => FileCompressionType::GZIP,
            "zst" | "zstd" => FileCompressionType::ZSTD,
            "bz2" => FileCompressionType::BZIP2,
            "xz" => FileCompressionType::XZ,
            _ => FileCompressionType::UNCOMPRESSED,
        };
        let name = path.file_name()?.to_str()?;
        let uncompressed_name = if compression.is_compressed() { name.rsplit_once('.')?.0 } else { name };
        let format = FileFormat::from_path(Path::new(uncompressed_name))?;
        Some(Self { text: name[uncompressed_name.rfind('.')?..].to_owned(), format, compression })
    }

    /// Whether a file of zero bytes is a part without rows, or a marker, rather than the result of a failed write.
    pub(super) fn can_be_empty(&self) -> bool {
        self.text.is_empty() || matches!(self.format, FileFormat::Csv | FileFormat::Tsv | FileFormat::Json)
    }

    /// The suffix of an uncompressed file whose name does not identify its format.
    pub fn from_declared_format(format: FileFormat) -> Self {
        Self { text: String::new(), format, compression: FileCompressionType::UNCOMPRESSED }
    }
}

/// Whether a table name in SQL denotes a path or URL rather than a catalog entry.
pub fn is_path(table_name: &str) -> bool {
    table_name.contains('/') || FileSuffix::from_path(Path::new(table_name)).is_some()
}

/// Whether a file of this name holds rows, in a supported format or not.
pub(super) fn is_data_file(name: &str) -> bool {
    let path = Path::new(name);
    match get_lowercase_extension(path).as_deref() {
        _ if FileSuffix::from_path(path).is_some() => !is_sidecar_file(name),
        Some("avro" | "orc" | "parq" | "pq") => true,
        Some("br" | "deflate" | "gz" | "lz4" | "lzo" | "snappy" | "zip") => {
            is_data_file(&name[..name.rfind('.').unwrap_or(0)])
        }
        Some(_) => false,
        // Hive, Spark and Trino name parts `000000_0` or `part-00000`.
        None => name.starts_with("part-") || name.starts_with(|character: char| character.is_ascii_digit()),
    }
}

/// Whether this is the name of a JSON file that describes the data files beside it.
pub(super) fn is_sidecar_file(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.ends_with(".json") && ["manifest", "metadata", "schema"].iter().any(|word| name.contains(word))
}

fn get_lowercase_extension(path: &Path) -> Option<String> {
    Some(path.extension()?.to_str()?.to_ascii_lowercase())
}
