//! Binds Python values to the placeholders of SQL statements, as literals.

use std::collections::HashMap;

use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    Array, DataType, DictionaryField, ExactNumberInfo, Expr, Ident, TimezoneInfo, Value,
};
use graphcluster::literals::{bind_placeholders, create_string_literal, create_typed_literal};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyMapping, PyString};

use crate::error::convert_query_error;

/// The nesting limit of a value. It exceeds that of any option, and prevents a stack overflow on a recursive list.
const MAX_DEPTH: usize = 16;
/// How NumPy and pandas format a missing timestamp.
const NOT_A_TIME: &str = "NaT";

/// Parses `script`, and replaces each placeholder `$name` with the literal of `parameters[name]`.
pub fn parse_and_bind(script: &str, parameters: HashMap<String, Bound<'_, PyAny>>) -> PyResult<Vec<Statement>> {
    let literals = parameters.iter().map(|(name, value)| Ok((name.as_str(), convert_to_literal(name, value, 0)?)));
    let literals: HashMap<_, _> = literals.collect::<PyResult<_>>()?;
    let mut statements = graphcluster::Session::parse(script).map_err(convert_query_error)?;
    for statement in &mut statements {
        bind_placeholders(statement, |name| Ok(literals.get(name).cloned())).map_err(convert_query_error)?;
    }
    Ok(statements)
}

/// `name` identifies `value` in error messages.
fn convert_to_literal(name: &str, value: &Bound<'_, PyAny>, depth: usize) -> PyResult<Expr> {
    let py = value.py();
    let create_type_error =
        || PyTypeError::new_err(format!("'{name}' cannot be converted to a SQL value: it is a {}.", value.get_type()));
    Ok(if depth > MAX_DEPTH || value.is_instance_of::<PyBytes>() {
        return Err(create_type_error());
    } else if value.is_none() {
        Expr::value(Value::Null)
    } else if let Ok(flag) = value.extract::<bool>() {
        Expr::value(Value::Boolean(flag))
    } else if value.is_instance_of::<PyString>() {
        create_string_literal(value.extract()?)
    } else if value.hasattr("__fspath__")? {
        // A relative path such as `models` would be ambiguous with a table name.
        create_string_literal(py.import("os.path")?.call_method1("abspath", (value,))?.extract()?)
    } else if value.get_type().is(py.import("datetime")?.getattr("date")?) {
        create_typed_literal(value.to_string(), DataType::Date)
    } else if value.is_instance(&py.import("datetime")?.getattr("datetime")?)? {
        let is_naive = value.getattr("tzinfo")?.is_none();
        let time_zone = if is_naive { TimezoneInfo::None } else { TimezoneInfo::WithTimeZone };
        create_timestamp_literal(value.call_method0("isoformat")?.extract()?, time_zone)
    } else if value.is_instance(&py.import("decimal")?.getattr("Decimal")?)? {
        let digits: String = value.call_method1("__format__", ("f",))?.extract()?;
        let scale = digits.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i64);
        create_typed_literal(digits, DataType::Decimal(ExactNumberInfo::PrecisionAndScale(38, scale)))
    } else if let Ok(entries) = value.cast::<PyMapping>() {
        let convert_entry = |entry: Bound<'_, PyAny>| {
            let (key, value): (String, Bound<'_, PyAny>) = entry.extract()?;
            let value = Box::new(convert_to_literal(&key, &value, depth + 1)?);
            Ok(DictionaryField { key: Ident::with_quote('\'', key), value })
        };
        let fields: Vec<_> = entries.items()?.iter().map(convert_entry).collect::<PyResult<_>>()?;
        // SQL has no empty struct, and NULL selects an option's default.
        if fields.is_empty() { Expr::value(Value::Null) } else { Expr::Dictionary(fields) }
    } else if let Ok(items) = value.try_iter() {
        let elements = items.map(|item| convert_to_literal(name, &item?, depth + 1)).collect::<PyResult<_>>()?;
        Expr::Array(Array { elem: elements, named: false })
    } else if let Ok(kind) = value.getattr("dtype").and_then(|dtype| dtype.getattr("kind")?.extract::<char>())
        && matches!(kind, 'M' | 'm')
    {
        // NumPy's `datetime64` and `timedelta64` would convert to a number without its unit.
        if kind == 'M' { convert_datetime64(value)? } else { return Err(create_type_error()) }
    } else if value.hasattr("__index__")? {
        let integer: i128 = value.extract()?;
        let fits_i64 = integer <= i128::from(i64::MAX);
        create_typed_literal(
            integer.to_string(),
            if fits_i64 { DataType::BigInt(None) } else { DataType::BigIntUnsigned(None) },
        )
    } else if let Ok(number) = value.extract::<f64>() {
        create_typed_literal(number.to_string(), DataType::Double(ExactNumberInfo::None))
    } else {
        return Err(create_type_error());
    })
}

fn convert_datetime64(value: &Bound<'_, PyAny>) -> PyResult<Expr> {
    let numpy = value.py().import("numpy")?;
    let (unit, _): (String, i64) = numpy.call_method1("datetime_data", (value.getattr("dtype")?,))?.extract()?;
    let format_value = |unit: &str| numpy.call_method1("datetime_as_string", (value, unit))?.str()?.extract::<String>();
    Ok(match unit.as_str() {
        "Y" | "M" | "W" | "D" if format_value("D")? != NOT_A_TIME => {
            create_typed_literal(format_value("D")?, DataType::Date)
        }
        "ns" | "ps" | "fs" | "as" => create_timestamp_literal(format_value("ns")?, TimezoneInfo::None),
        _ => create_timestamp_literal(format_value("us")?, TimezoneInfo::None),
    })
}

/// `text` is in ISO 8601 format. The unit is microseconds unless it has more digits, since nanoseconds end in 2262.
fn create_timestamp_literal(text: String, time_zone: TimezoneInfo) -> Expr {
    if text == NOT_A_TIME {
        return Expr::value(Value::Null);
    }
    let fraction = text.split_once('.').map_or("", |(_, fraction)| fraction);
    let precision = if fraction.bytes().take_while(u8::is_ascii_digit).count() > 6 { 9 } else { 6 };
    create_typed_literal(text, DataType::Timestamp(Some(precision), time_zone))
}
