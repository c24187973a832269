//! Converts a whole string column to numbers or dates. Null markers become NaN.
//!
//! An ambiguous column is rejected. The `Err` string states the problem and the SQL that resolves it, without a
//! final period, and the caller embeds it in an error that names the column.

use datafusion::arrow::array::StringViewArray;
use datafusion::common::utils::quote_identifier;

use super::amounts::{Amount, is_digits};
use super::dates::{DateOrder, detect_date_format, parse_timestamp};
use super::inference::{TextStatistics, is_null_marker};

/// Parses all `chunks` of a column as numbers, with the one decimal separator that fits every value.
pub fn parse_number_column(
    column_name: &str,
    chunks: &[StringViewArray],
    statistics: &TextStatistics,
) -> Result<Vec<f64>, String> {
    let column = quote_identifier(column_name);
    if let Some(text) = statistics.get_unparsed_example() {
        return Err(describe_invalid_value(&column, text));
    }
    // A number without a unit is compatible with a currency, but not with percentages: 5% may be 5 or 0.05.
    let has_percentages = statistics.units.contains("%");
    let units: Vec<_> = statistics.units.iter().filter(|unit| !unit.is_empty() || has_percentages).collect();
    if let [first, second, ..] = units[..] {
        let first = if first.is_empty() { "plain numbers" } else { first };
        return Err(format!("it mixes {first} and {second}. Convert them to one unit in a subquery"));
    }
    // `1.250` is read as a decimal number, unless currencies or bare integers such as `950` show that the column is
    // formatted for display, where the point may separate thousands.
    let is_integer = |text: &str| is_digits(text.trim_start_matches('-'));
    let is_formatted = || units.iter().any(|unit| **unit != "%") || iter_trimmed(chunks).any(is_integer);
    let describe_ambiguity = |name: &str, text: &str, separator: char, alternative: char| {
        format!(
            "the {name} in '{text}' may be a decimal or a thousands separator. Convert it in a subquery: {} for \
             decimals, or {} for thousands",
            build_number_cast(&column, separator),
            build_number_cast(&column, alternative)
        )
    };
    let find_ambiguity = || match iter_trimmed(chunks).find(|text| text.contains(',')) {
        Some(text) => Some(describe_ambiguity("comma", text, ',', '.')),
        None => iter_trimmed(chunks)
            .find(|text| text.contains('.') && !is_null_marker(text))
            .filter(|_| is_formatted())
            .map(|text| describe_ambiguity("point", text, '.', ',')),
    };
    match ['.', ','].map(|separator| parse_values(chunks, |text| Amount::new(text).parse_value(separator))) {
        [Ok(_), Ok(_)] if let Some(ambiguity) = find_ambiguity() => Err(ambiguity),
        [Ok(values), _] | [_, Ok(values)] => Ok(values),
        [Err(first), Err(second)] => {
            Err(match [first, second].into_iter().find(|text| !Amount::new(text).is_number()) {
                Some(text) => describe_invalid_value(&column, text),
                None => format!(
                    "'{first}' and '{second}' have different decimal separators. Convert them to one format in a subquery"
                ),
            })
        }
    }
}

/// Parses all `chunks` of a column as seconds since the Unix epoch, with the one [`DateOrder`] that fits every value.
pub fn parse_date_column(
    column_name: &str,
    chunks: &[StringViewArray],
    statistics: &TextStatistics,
) -> Result<Vec<f64>, String> {
    let column = quote_identifier(column_name);
    if let Some(text) = statistics.get_unparsed_example() {
        return Err(describe_invalid_value(&column, text));
    }
    let orders = [DateOrder::DayFirst, DateOrder::MonthFirst];
    let describe_date = |text: &str, problem: &str| match detect_date_format(text) {
        Some(format) => format!("'{text}' {problem}. Convert it in a subquery, as in to_date({column}, '{format}')"),
        None => describe_invalid_value(&column, text),
    };
    let is_invalid = |text: &&str| orders.iter().all(|&order| parse_timestamp(text, order).is_none());
    match orders.map(|order| parse_values(chunks, |text| parse_timestamp(text, order))) {
        [Ok(day_first), Ok(month_first)]
            if let Some(row) = day_first.iter().zip(&month_first).position(|(a, b)| a.total_cmp(b).is_ne()) =>
        {
            let text = iter_trimmed(chunks).nth(row).unwrap_or_default();
            Err(describe_date(text, "may start with the day or the month"))
        }
        [Ok(values), _] | [_, Ok(values)] => Ok(values),
        [Err(first), Err(second)] => Err(match [first, second].into_iter().find(is_invalid) {
            Some(text) => describe_date(text, "has a two-digit year or an unsupported time format"),
            None => format!(
                "'{first}' starts with the month and '{second}' with the day. Convert them to one format in a subquery"
            ),
        }),
    }
}

/// Iterates over the trimmed strings, with the empty string for NULL.
fn iter_trimmed(chunks: &[StringViewArray]) -> impl Iterator<Item = &str> {
    chunks.iter().flatten().map(|text| text.unwrap_or_default().trim())
}

/// Returns all values, or the first string that `parse` rejects and that is not a null marker.
fn parse_values(chunks: &[StringViewArray], parse: impl Fn(&str) -> Option<f64>) -> Result<Vec<f64>, &str> {
    let parse_value = |text| parse(text).or_else(|| is_null_marker(text).then_some(f64::NAN)).ok_or(text);
    iter_trimmed(chunks).map(parse_value).collect()
}

fn describe_invalid_value(quoted_column: &str, text: &str) -> String {
    let literal = text.replace('\'', "''");
    format!("'{text}' cannot be parsed. Convert it in a subquery, as in nullif({quoted_column}, '{literal}')")
}

/// Returns a hint with the SQL that converts a column of formatted numbers, for each decimal separator.
pub fn suggest_number_casts(column_name: &str) -> String {
    let [point, comma] = ['.', ','].map(|separator| build_number_cast(&quote_identifier(column_name), separator));
    format!("Convert it in a subquery: {point} for decimal points, or {comma} for decimal commas")
}

/// Builds the SQL expression that converts a column of formatted numbers to DOUBLE.
fn build_number_cast(quoted_column: &str, decimal_separator: char) -> String {
    let mut expression =
        format!("regexp_replace(translate({quoted_column}, '(−', '--'), '[^0-9{decimal_separator}-]', '', 'g')");
    if decimal_separator != '.' {
        expression = format!("replace({expression}, '{decimal_separator}', '.')");
    }
    format!("TRY_CAST({expression} AS DOUBLE)")
}
