//! CSV and TSV files as one table. A scan of every row infers the schema, and determines whether DataFusion can
//! read the files directly.

use std::collections::BTreeMap;
use std::io::Write;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{Result, plan_err};
use datafusion::datasource::file_format::csv::CsvFormat;
use graphcluster_udfs::Notice;
use graphcluster_udfs::internal::format_count;

use super::dialect::DialectCache;
use super::file::{CsvFile, convert_csv_error};
use super::header::HeaderValidator;
use super::limits::BatchSizer;
use super::thousands::NumberFormats;
use crate::formats::data_file::DataFile;
use crate::formats::inference::InferredType;

/// Labels of a spreadsheet's total row, matched case-insensitively.
const TOTAL_LABELS: [&str; 4] = ["total", "totals", "grand total", "sum"];

#[derive(Default)]
pub struct CsvTable<'a> {
    files: Vec<ProjectedFile<'a>>,
    column_names: Vec<String>,
    column_types: Vec<InferredType>,
    number_formats: Vec<NumberFormats>,
    /// Whether a value contains a newline, which prevents splitting a file between threads.
    has_multiline_values: bool,
    /// Whether every file consists of just a header and data rows, with the same columns and delimiter.
    pub is_directly_readable: bool,
    batch_sizer: BatchSizer,
    /// The files in which each anomaly occurs.
    anomalies: BTreeMap<Anomaly, Vec<&'a DataFile>>,
}

struct ProjectedFile<'a> {
    file: CsvFile<'a>,
    /// For each column of the table, its field index in `file`.
    projection: Vec<usize>,
}

/// An irregularity that is reported as a notice rather than as an error.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Anomaly {
    TitleRows(usize),
    TotalRow,
}

impl<'a> CsvTable<'a> {
    /// Scans `files`. `partition_columns` are excluded from the schema, since some writers also store them in the files.
    pub fn infer_schema(
        files: &'a [DataFile],
        partition_columns: &[(String, DataType)],
        partition_memory: usize,
    ) -> Result<Self> {
        let mut table =
            Self { is_directly_readable: true, batch_sizer: BatchSizer::new(partition_memory), ..Self::default() };
        let mut dialect_cache = DialectCache::new();
        for data_file in files {
            CsvFile::open(data_file, &mut dialect_cache)
                .and_then(|file| table.add_file(file, partition_columns))
                .map_err(|error| data_file.add_file_context(error))?;
        }
        Ok(table)
    }

    fn add_file(&mut self, file: CsvFile<'a>, partition_columns: &[(String, DataType)]) -> Result<()> {
        let mut types = vec![InferredType::Null; file.column_names.len()];
        let mut number_formats = vec![NumberFormats::default(); file.column_names.len()];
        let mut header_validator = HeaderValidator::new(&file.column_names);
        let mut ends_with_total = false;
        self.is_directly_readable &= file.visit_rows(|row| {
            ends_with_total =
                row.get(0).is_some_and(|field| TOTAL_LABELS.iter().any(|label| label.eq_ignore_ascii_case(field)));
            self.has_multiline_values |= row.as_slice().as_bytes().contains(&b'\n');
            for (inferred, field) in types.iter_mut().zip(row) {
                *inferred = inferred.merge_text(field);
            }
            // Spreadsheets delimit with semicolons in locales where `.` is the thousands separator.
            if file.dialect.delimiter == b';' {
                for (formats, field) in number_formats.iter_mut().zip(row) {
                    *formats = formats.merge(NumberFormats::from_text(field));
                }
            }
            header_validator.add_row(row);
            self.batch_sizer.add_row(row);
            Ok(())
        })?;
        header_validator.validate_header(file.get_header_line_number(), &types)?;
        if file.title_row_count > 0 {
            self.anomalies.entry(Anomaly::TitleRows(file.title_row_count)).or_default().push(file.data_file);
        }
        if ends_with_total {
            self.anomalies.entry(Anomaly::TotalRow).or_default().push(file.data_file);
        }

        let projection = self.match_columns(&file, partition_columns)?;
        self.column_types.resize(projection.len(), InferredType::Null);
        self.number_formats.resize(projection.len(), NumberFormats::default());
        for (column_index, &field_index) in projection.iter().enumerate() {
            self.column_types[column_index] = self.column_types[column_index].merge(types[field_index]);
            self.number_formats[column_index] = self.number_formats[column_index].merge(number_formats[field_index]);
        }
        self.files.push(ProjectedFile { file, projection });
        Ok(())
    }

    /// Returns the projection of `file` onto the table's columns, which the first file defines.
    fn match_columns(&mut self, file: &CsvFile, partition_columns: &[(String, DataType)]) -> Result<Vec<usize>> {
        let data_columns =
            file.column_names.iter().filter(|&name| partition_columns.iter().all(|(key, _)| key != name));
        if self.files.is_empty() {
            self.column_names = data_columns.clone().cloned().collect();
        }
        let find_field_index = |(index, name): (usize, &String)| match file.column_names.get(index) {
            Some(field_name) if field_name == name => Some(index),
            _ => file.column_names.iter().position(|field_name| field_name.eq_ignore_ascii_case(name)),
        };
        let projection: Vec<_> = self.column_names.iter().enumerate().filter_map(find_field_index).collect();
        let first_file = self.files.first().map_or(file, |first| &first.file);
        if projection.len() < self.column_names.len().max(data_columns.count()) {
            return plan_err!(
                "the columns are {}, but those of {} are {}",
                file.column_names.join(", "),
                first_file.data_file.relative_path.display(),
                first_file.column_names.join(", ")
            );
        }
        self.is_directly_readable &= projection.iter().copied().eq(0..file.column_names.len())
            && file.dialect.delimiter == first_file.dialect.delimiter;
        Ok(projection)
    }

    /// Creates one notice per anomaly, regardless of the number of files in which it occurs.
    pub fn create_notices(&self) -> impl Iterator<Item = Notice> {
        self.anomalies.iter().map(|(anomaly, files)| {
            let path = files[0].relative_path.display();
            let prefix = match files.len() - 1 {
                0 if files[0].is_entire_table() => String::new(),
                0 => format!("{path}: "),
                other_count => format!("{path} and {other_count} more: "),
            };
            match *anomaly {
                Anomaly::TitleRows(count) => {
                    Notice::info(format!("{prefix}Ignored {} above the header.", format_count(count, "row")))
                }
                Anomaly::TotalRow => {
                    Notice::warning(format!("{prefix}the last row looks like a total, but is read as data."))
                }
            }
        })
    }

    pub fn build_schema(&self) -> Schema {
        let fields = self.column_names.iter().enumerate().map(|(index, name)| {
            let is_ambiguous = self.number_formats[index].is_ambiguous();
            Field::new(name, if is_ambiguous { DataType::Utf8 } else { self.column_types[index].data_type() }, true)
        });
        Schema::new(fields.collect::<Vec<_>>())
    }

    pub fn get_max_batch_size(&self) -> usize {
        self.batch_sizer.get_max_batch_size(self.column_names.len())
    }

    /// The format of the files if they are directly readable, and otherwise of their normalized copies.
    pub fn build_format(&self) -> CsvFormat {
        CsvFormat::default()
            .with_has_header(true)
            .with_delimiter(self.get_delimiter())
            .with_newlines_in_values(self.has_multiline_values)
    }

    /// Writes the data rows of the file at `file_index` with the table's header, column order and delimiter.
    pub fn write_normalized(&self, file_index: usize, output: impl Write) -> Result<()> {
        let ProjectedFile { file, projection } = &self.files[file_index];
        let mut writer = csv::WriterBuilder::new().delimiter(self.get_delimiter()).from_writer(output);
        writer.write_record(&self.column_names).map_err(convert_csv_error)?;
        file.visit_rows(|row| {
            writer.write_record(projection.iter().map(|&index| &row[index])).map_err(convert_csv_error)
        })?;
        Ok(writer.flush()?)
    }

    fn get_delimiter(&self) -> u8 {
        self.files[0].file.dialect.delimiter
    }
}
