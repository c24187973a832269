//! Parses dates and timestamps: ISO 8601, as in JSON files, and the formats that spreadsheets export.

use std::sync::LazyLock;

use chrono::{Month, NaiveDate, NaiveTime};
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::compute::kernels::cast_utils::string_to_datetime;

static UTC: LazyLock<Tz> = LazyLock::new(|| "+00:00".parse().expect("a valid offset"));

/// The formats of a time that follows a non-ISO date.
const TIME_FORMATS: [&str; 4] = ["%H:%M", "%H:%M:%S%.f", "%I:%M %p", "%I:%M:%S %p"];
/// The characters that may separate a date from a time.
const TIME_SEPARATORS: [char; 3] = [' ', ',', 'T'];

/// The field order of an ambiguous date such as `01/02/2024`.
#[derive(Clone, Copy)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

/// Parses an ISO 8601 date or timestamp into seconds since the Unix epoch. The default time zone is UTC.
pub fn parse_iso_timestamp(text: &str) -> Option<f64> {
    // Arrow's parser is slow on invalid input, so check for the `-` after the year first.
    let timestamp = (text.as_bytes().get(4) == Some(&b'-')).then(|| string_to_datetime(&*UTC, text).ok())??;
    Some(timestamp.timestamp_micros() as f64 * 1e-6)
}

/// Parses a date or timestamp in any supported format with a four-digit year into seconds since the Unix epoch.
pub fn parse_timestamp(text: &str, order: DateOrder) -> Option<f64> {
    parse_iso_timestamp(text).or_else(|| {
        let DatePrefix { date, format, remainder } = parse_date_prefix(text, order)?;
        let time = match remainder.trim_start_matches(TIME_SEPARATORS) {
            "" => NaiveTime::MIN,
            time => TIME_FORMATS.iter().find_map(|format| NaiveTime::parse_from_str(time, format).ok())?,
        };
        format.contains("%Y").then(|| date.and_time(time).and_utc().timestamp_micros() as f64 * 1e-6)
    })
}

/// Returns the format string for SQL's `to_date` if `text` starts with a date such as `31/01/2024`, `1/31/24` or
/// `31 Jan 2024`. A version number such as `1.2.13` is not a date.
pub fn detect_date_format(text: &str) -> Option<String> {
    let prefix =
        parse_date_prefix(text, DateOrder::DayFirst).or_else(|| parse_date_prefix(text, DateOrder::MonthFirst));
    prefix.map(|prefix| prefix.format)
}

/// The date at the start of a string.
struct DatePrefix<'a> {
    date: NaiveDate,
    format: String,
    remainder: &'a str,
}

fn parse_date_prefix(text: &str, order: DateOrder) -> Option<DatePrefix<'_>> {
    use FieldKind::{MonthName, ShortNumber, Year};
    let first = parse_date_field(text)?;
    let second = parse_date_field(first.remainder)?;
    let third = parse_date_field(second.remainder)?;
    let has_numeric_separators = first.separator == second.separator && ["/", ".", "-"].contains(&first.separator);
    let year = if matches!(third.kind, Year) { "%Y" } else { "%y" };
    let year_last = match order {
        DateOrder::DayFirst => ["%d", "%m", year],
        DateOrder::MonthFirst => ["%m", "%d", year],
    };
    let specifiers = match (first.kind, second.kind, third.kind) {
        (Year, ShortNumber, ShortNumber) if has_numeric_separators => ["%Y", "%m", "%d"],
        (ShortNumber, ShortNumber, Year) if has_numeric_separators => year_last,
        (ShortNumber, ShortNumber, ShortNumber) if has_numeric_separators && first.separator == "/" => year_last,
        (Year, MonthName, ShortNumber) => ["%Y", "%B", "%d"],
        (ShortNumber, MonthName, Year | ShortNumber) => ["%d", "%B", year],
        (MonthName, ShortNumber, Year | ShortNumber) => ["%B", "%d", year],
        _ => return None,
    };
    let format = [specifiers[0], first.separator, specifiers[1], second.separator, specifiers[2]].concat();
    let (date, remainder) = NaiveDate::parse_and_remainder(text, &format).ok()?;
    (remainder.is_empty() || remainder.starts_with(TIME_SEPARATORS)).then_some(DatePrefix { date, format, remainder })
}

enum FieldKind {
    /// One or two digits.
    ShortNumber,
    /// Four digits.
    Year,
    /// In English, full or abbreviated.
    MonthName,
}

/// The day, month or year at the start of a string.
struct DateField<'a> {
    kind: FieldKind,
    /// The punctuation and spaces after the field.
    separator: &'a str,
    remainder: &'a str,
}

fn parse_date_field(text: &str) -> Option<DateField<'_>> {
    let digit_count = text.bytes().take_while(u8::is_ascii_digit).count();
    let letter_count = text.bytes().take_while(u8::is_ascii_alphabetic).count();
    let (token, suffix) = text.split_at(digit_count + letter_count);
    let kind = match digit_count {
        1 | 2 => FieldKind::ShortNumber,
        4 if !token.starts_with('0') => FieldKind::Year,
        _ => token.parse::<Month>().ok().map(|_| FieldKind::MonthName)?,
    };
    let remainder = suffix.trim_start_matches(['/', '.', '-', ',', ' ']);
    Some(DateField { kind, separator: &suffix[..suffix.len() - remainder.len()], remainder })
}
