//! Writes rows as an Excel workbook with one worksheet. A value that Excel would round is written as text.

use std::io::{self, Seek, Write};

use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime, Timelike};
use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::{DataFusionError, Result};
use graphcluster_udfs::internal::{format_number, run_blocking, unwrap_dictionary};
use rust_xlsxwriter::{Format, Workbook, Worksheet, XlsxError};

use crate::error::{Error, ErrorKind, wrap_external};

/// Excel's limit, less the header.
const MAX_ROW_COUNT: usize = 1_048_575;
const MAX_COLUMN_COUNT: usize = 16_384;
const MAX_CELL_LENGTH: usize = 32_767;
/// Excel replaces further digits with zeros.
const MAX_SIGNIFICANT_DIGITS: usize = 15;
/// Excel's day 0, for dates from March 1900. It treats 1900 as a leap year, so earlier dates differ by application.
const EPOCH: NaiveDateTime = NaiveDate::from_ymd_opt(1899, 12, 30).unwrap().and_time(NaiveTime::MIN);
const MIN_DATE: NaiveDate = NaiveDate::from_ymd_opt(1900, 3, 1).unwrap();
const MILLISECONDS_PER_DAY: f64 = 86_400_000.0;
const INTEGER_FORMAT: &str = "0";
const DATE_FORMAT: &str = "yyyy-mm-dd";
const TIMESTAMP_FORMAT: &str = "yyyy-mm-dd hh:mm:ss";
/// In characters. Excel displays `####` for a number or date that is wider than its column.
const COLUMN_WIDTH: u8 = 20;

/// Buffers the worksheet in an anonymous temporary file.
pub struct XlsxWriter {
    workbook: Workbook,
    row_count: usize,
}

impl XlsxWriter {
    /// Writes the header.
    pub fn new(schema: &Schema) -> Result<Self> {
        let column_count = schema.fields().len();
        if column_count > MAX_COLUMN_COUNT {
            return Err(create_limit_error(&format!("{} columns", format_number(column_count)), MAX_COLUMN_COUNT));
        }
        let mut workbook = Workbook::new();
        let sheet = workbook.add_worksheet_with_constant_memory().map_err(convert_error)?;
        sheet.set_freeze_panes(1, 0).map_err(convert_error)?;
        let header_format = Format::new().set_bold();
        for (column_index, field) in (0..).zip(schema.fields()) {
            sheet.set_column_width(column_index, COLUMN_WIDTH).map_err(convert_error)?;
            let result = sheet.write_string_with_format(0, column_index, field.name(), &header_format);
            result.map_err(|error| convert_cell_error(error, field, "the header"))?;
        }
        Ok(Self { workbook, row_count: 0 })
    }

    pub fn write_batch(&mut self, batch: &RecordBatch) -> Result<()> {
        if self.row_count + batch.num_rows() > MAX_ROW_COUNT {
            return Err(create_limit_error("too many rows", MAX_ROW_COUNT));
        }
        let sheet = self.workbook.worksheet_from_index(0).map_err(convert_error)?;
        let options = FormatOptions::default();
        let mut columns = Vec::new();
        for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            let data_type = unwrap_dictionary(field.data_type());
            let format = Format::new().set_num_format(get_number_format(data_type));
            columns.push((field, data_type, format, array.logical_nulls(), ArrayFormatter::try_new(array, &options)?));
        }
        for row_index in 0..batch.num_rows() {
            self.row_count += 1;
            for (column_index, (field, data_type, format, nulls, formatter)) in (0..).zip(&columns) {
                if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row_index)) {
                    let text = formatter.value(row_index).try_to_string()?;
                    write_cell(sheet, self.row_count as u32, column_index, text, data_type, format).map_err(
                        |error| convert_cell_error(error, field, &format!("row {}", format_number(self.row_count))),
                    )?;
                }
            }
        }
        Ok(())
    }

    /// Compresses the workbook to `output`.
    pub async fn finish(self, mut output: impl Write) -> Result<()> {
        let mut workbook = self.workbook;
        let compress = move || {
            let mut file = tempfile::tempfile()?;
            workbook.save_to_writer(&mut file).map_err(convert_error)?;
            file.rewind()?;
            Ok(file)
        };
        io::copy(&mut run_blocking(compress).await?, &mut output)?;
        Ok(())
    }
}

fn get_number_format(data_type: &DataType) -> &'static str {
    match data_type {
        DataType::Date32 => DATE_FORMAT,
        DataType::Date64 | DataType::Timestamp(..) => TIMESTAMP_FORMAT,
        _ if data_type.is_integer() => INTEGER_FORMAT,
        _ => "General",
    }
}

/// `text` is Arrow's formatting of a value of `data_type`.
fn write_cell(
    sheet: &mut Worksheet,
    row: u32,
    column: u16,
    text: String,
    data_type: &DataType,
    number_format: &Format,
) -> Result<(), XlsxError> {
    match parse_exact_number(&text, data_type) {
        Some(number) => sheet.write_number_with_format(row, column, number, number_format),
        None if *data_type == DataType::Boolean => sheet.write_boolean(row, column, text == "true"),
        None => sheet.write_string(row, column, text),
    }
    .map(drop)
}

/// Returns the number or serial date that represents the value exactly, if there is one.
fn parse_exact_number(text: &str, data_type: &DataType) -> Option<f64> {
    match data_type {
        DataType::Date32 => convert_to_serial_date(text.parse::<NaiveDate>().ok()?.into()),
        DataType::Date64 | DataType::Timestamp(_, None) => convert_to_serial_date(text.parse().ok()?),
        _ if data_type.is_floating() => text.parse().ok().filter(|number: &f64| number.is_finite()),
        _ if data_type.is_numeric() => {
            let digits = if text.contains('.') { text.trim_end_matches('0') } else { text };
            let digit_count = digits.trim_start_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count();
            text.parse().ok().filter(|_| digit_count <= MAX_SIGNIFICANT_DIGITS)
        }
        _ => None,
    }
}

/// Excel's resolution is one millisecond, and its last year is 9999.
fn convert_to_serial_date(time: NaiveDateTime) -> Option<f64> {
    let is_exact = time.date() >= MIN_DATE && time.year() <= 9999 && time.nanosecond().is_multiple_of(1_000_000);
    is_exact.then(|| (time - EPOCH).num_milliseconds() as f64 / MILLISECONDS_PER_DAY)
}

fn create_limit_error(excess: &str, limit: usize) -> DataFusionError {
    let limit = format_number(limit);
    let message = format!("the result has {excess}, but the limit of .xlsx is {limit}. Use Parquet or CSV instead.");
    Error::new(ErrorKind::InvalidInput, message).into()
}

fn convert_cell_error(error: XlsxError, field: &Field, row: &str) -> DataFusionError {
    match error {
        XlsxError::MaxStringLengthExceeded => {
            create_limit_error(&format!("too many characters in {row} of column '{}'", field.name()), MAX_CELL_LENGTH)
        }
        error => convert_error(error),
    }
}

fn convert_error(error: XlsxError) -> DataFusionError {
    match error {
        XlsxError::IoError(error) => error.into(),
        error => wrap_external(error),
    }
}
