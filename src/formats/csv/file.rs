//! One CSV or TSV file: locates its header, and iterates over its data rows.

use std::io::Read;

use csv::StringRecord;
use datafusion::common::{DataFusionError, Result, plan_datafusion_err, plan_err};
use graphcluster_udfs::internal::format_count;

use super::dialect::{Dialect, DialectCache, read_sample};
use super::limits::{RowSizeLimiter, validate_column_count};
use crate::formats::data_file::DataFile;
use crate::formats::inference::InferredType;

const BYTE_ORDER_MARK: char = '\u{feff}';
/// Appended to the input as a last line. It becomes part of a field only if a quote is unterminated.
const END_SENTINEL: &str = "\0end\0";

pub struct CsvFile<'a> {
    pub data_file: &'a DataFile,
    pub dialect: Dialect,
    /// The number of rows above the header.
    pub title_row_count: usize,
    pub column_names: Vec<String>,
    header: StringRecord,
    /// Whether the header has whitespace around its delimiters.
    is_padded: bool,
}

impl<'a> CsvFile<'a> {
    pub fn open(data_file: &'a DataFile, dialect_cache: &mut DialectCache) -> Result<Self> {
        let sample = read_sample(data_file)?;
        let first_line = sample.split(|&byte| byte == b'\n').next().unwrap_or_default().to_vec();
        let cached_dialect = dialect_cache.get(&first_line).copied();
        let dialect = cached_dialect.unwrap_or_else(|| Dialect::from_sample(&sample, data_file.suffix.format));
        let rows = dialect.create_reader(&sample[..]).into_byte_records().flatten();
        let rows: Vec<_> = rows.map(StringRecord::from_byte_record_lossy).collect();
        let Some(title_row_count) = find_header_index(&rows, dialect.field_count) else {
            return plan_err!("the file has no header");
        };
        if title_row_count == 0 {
            dialect_cache.insert(first_line, dialect);
        }
        let header = rows[title_row_count].clone();
        validate_column_count(header.len())?;
        let column_names = parse_column_names(&header, &rows[title_row_count..])?;
        let is_padded = header.iter().any(|name| name.trim() != name);
        Ok(Self { data_file, dialect, title_row_count, column_names, header, is_padded })
    }

    pub fn get_header_line_number(&self) -> u64 {
        get_line_number(&self.header)
    }

    /// Calls `visit_row` with each data row, normalized to one field per column. Returns whether the file is
    /// directly readable, that is, whether a standard CSV reader yields the same rows.
    pub fn visit_rows(&self, mut visit_row: impl FnMut(&StringRecord) -> Result<()>) -> Result<bool> {
        let text = self.data_file.open_text()?.chain(&b"\n"[..]).chain(END_SENTINEL.as_bytes());
        let mut reader = self.dialect.create_reader(RowSizeLimiter::new(text));
        let mut read_row = |row: &mut StringRecord| {
            let position = reader.position().clone();
            reader.get_mut().start_row(position);
            reader.read_record(row).map_err(convert_csv_error)
        };
        let mut row = StringRecord::new();
        let column_count = self.column_names.len();
        for _ in 0..=self.title_row_count {
            read_row(&mut row)?;
        }
        let mut is_directly_readable =
            self.title_row_count == 0 && !self.is_padded && self.header.len() == column_count;
        while read_row(&mut row)? && !row.as_slice().ends_with(END_SENTINEL) {
            if self.is_repeated_header(&row) || row.as_slice().trim_start().is_empty() {
                is_directly_readable = false;
                continue;
            }
            if row.len() != column_count {
                if row.len() < column_count || get_trimmed_length(&row) > column_count {
                    return plan_err!(
                        "line {} has {}, but the header on line {} has {column_count}. The delimiter is {:?}; enclose \
                         a value that contains it in double quotes",
                        get_line_number(&row),
                        format_count(row.len(), "field"),
                        self.get_header_line_number(),
                        char::from(self.dialect.delimiter)
                    );
                }
                row.truncate(column_count);
                is_directly_readable = false;
            }
            if self.is_padded || row.iter().any(is_padded_typed_value) {
                row.trim();
                is_directly_readable = false;
            }
            visit_row(&row)?;
        }
        if row.as_slice() != END_SENTINEL {
            return plan_err!("line {} has an unterminated quote", get_line_number(&row));
        }
        Ok(is_directly_readable)
    }

    /// Concatenated files repeat their header, each possibly with a byte-order mark.
    fn is_repeated_header(&self, row: &StringRecord) -> bool {
        self.column_names.len() > 1
            && row.as_slice().trim_start_matches(BYTE_ORDER_MARK) == self.header.as_slice()
            && row.iter().map(|field| field.trim_start_matches(BYTE_ORDER_MARK)).eq(&self.header)
    }
}

/// The index of the first row that spans the table. Spreadsheets pad a title with empty fields, so `field_count`
/// alone does not identify the header.
fn find_header_index(rows: &[StringRecord], field_count: usize) -> Option<usize> {
    let count_non_blank = |row: &StringRecord| row.iter().filter(|field| !field.trim().is_empty()).count();
    let regular_rows = rows.iter().filter(|row| row.len() == field_count);
    let max_length = regular_rows.clone().map(get_trimmed_length).max().unwrap_or(1);
    let max_non_blank = regular_rows.map(count_non_blank).max().unwrap_or(0);
    let spans_table = |row: &StringRecord| {
        row.len() >= max_length
            && (max_length.min(2)..=field_count).contains(&get_trimmed_length(row))
            && 2 * count_non_blank(row) >= max_non_blank.max(1)
    };
    rows.iter().position(spans_table).or_else(|| rows.iter().position(|row| count_non_blank(row) > 0))
}

/// The trimmed names in `header`, without trailing columns that are blank in all `sample_rows`.
fn parse_column_names(header: &StringRecord, sample_rows: &[StringRecord]) -> Result<Vec<String>> {
    let column_count = sample_rows.iter().filter(|row| row.len() == header.len()).map(get_trimmed_length).max();
    let parse_name = |(index, field): (usize, &str)| match field.trim() {
        // This is the pandas convention.
        "" => format!("Unnamed: {index}"),
        name => name.strip_prefix("# ").filter(|_| index == 0).unwrap_or(name).to_owned(),
    };
    let names: Vec<_> = header.iter().take(column_count.unwrap_or(0)).enumerate().map(parse_name).collect();
    let mut sorted_names: Vec<_> = names.iter().collect();
    sorted_names.sort_unstable();
    if let Some([name, _]) = sorted_names.array_windows().find(|[first, second]| first == second) {
        return plan_err!("the header on line {} has the duplicate column name '{name}'", get_line_number(header));
    }
    Ok(names)
}

/// Surrounding whitespace is significant in text, but not in a number, boolean or date.
fn is_padded_typed_value(field: &str) -> bool {
    field.trim().len() < field.len() && InferredType::from_text(field.trim()) != InferredType::Text
}

/// The number of fields, excluding trailing blank ones.
fn get_trimmed_length(row: &StringRecord) -> usize {
    row.len() - row.iter().rev().take_while(|field| field.trim().is_empty()).count()
}

fn get_line_number(row: &StringRecord) -> u64 {
    row.position().map_or(0, csv::Position::line)
}

pub fn convert_csv_error(error: csv::Error) -> DataFusionError {
    let message = error.to_string();
    match error.into_kind() {
        csv::ErrorKind::Io(cause) => cause.into(),
        csv::ErrorKind::Utf8 { pos: Some(position), .. } => {
            plan_datafusion_err!("line {} is not valid UTF-8. Convert the file to UTF-8", position.line())
        }
        _ => plan_datafusion_err!("{message}"),
    }
}
