//! JSON files as one table. The schema is inferred from every object: with a sample of leading rows, a later 1.5
//! would be read as 1, and a later key would be dropped.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Write};
use std::iter;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::reader::infer_json_schema_from_iterator;
use datafusion::arrow::json::{LineDelimitedWriter, ReaderBuilder};
use datafusion::common::{Result, plan_datafusion_err};
use datafusion_datasource_json::utils::JsonArrayToNdjsonReader;
use serde_json::{Deserializer, Value};

use super::data_file::DataFile;

type JsonObjects = Box<dyn Iterator<Item = Result<Value>>>;

pub struct JsonTable {
    pub schema: SchemaRef,
    /// Whether every file is newline-delimited, and no string column contains a number or a boolean.
    pub is_directly_readable: bool,
}

impl JsonTable {
    pub fn infer_schema(files: &[DataFile]) -> Result<Self> {
        let mut current_file = &files[0];
        let mut has_array_file = false;
        let mut non_string_keys = HashSet::new();
        let objects = files.iter().flat_map(|file| {
            current_file = file;
            let objects = is_array_file(file).and_then(|is_array| {
                has_array_file |= is_array;
                if is_array { read_array_elements(file) } else { read_lines(file) }
            });
            objects.unwrap_or_else(|error| Box::new(iter::once(Err(error))))
        });
        let objects = objects.map(|object| {
            object.inspect(|object| collect_non_string_keys("", object, &mut non_string_keys)).map_err(ArrowError::from)
        });
        let schema =
            infer_json_schema_from_iterator(objects).map_err(|error| current_file.add_file_context(error.into()))?;
        let needs_coercion =
            schema.fields().iter().any(|field| has_mixed_values(field.name(), field.data_type(), &non_string_keys));
        Ok(Self { schema: Arc::new(schema), is_directly_readable: !has_array_file && !needs_coercion })
    }

    /// Writes `file` as newline-delimited JSON, coercing the numbers and booleans of string columns to strings.
    pub fn write_normalized(&self, file: &DataFile, output: impl Write) -> Result<()> {
        let reader = ReaderBuilder::new(Arc::clone(&self.schema)).with_coerce_primitive(true);
        let mut writer = LineDelimitedWriter::new(output);
        let write_batch = |batch: Result<_, _>| writer.write(&batch?);
        if is_array_file(file)? {
            let mut elements = JsonArrayToNdjsonReader::new(file.open_text()?);
            reader.build(&mut elements)?.try_for_each(write_batch)?;
            elements.validate_complete()?;
        } else {
            reader.build(BufReader::new(file.open_text()?))?.try_for_each(write_batch)?;
        }
        Ok(writer.finish()?)
    }
}

/// Adds to `keys` every key, at any depth, whose value is a number, a boolean, or a list that contains one.
fn collect_non_string_keys(key: &str, value: &Value, keys: &mut HashSet<String>) {
    match value {
        Value::Object(entries) => entries.iter().for_each(|(key, value)| collect_non_string_keys(key, value, keys)),
        Value::Array(items) => items.iter().for_each(|item| collect_non_string_keys(key, item, keys)),
        Value::Number(_) | Value::Bool(_) if !keys.contains(key) => {
            keys.insert(key.to_owned());
        }
        _ => {}
    }
}

/// Whether `key`, or a key nested in it, was inferred as a string although it is among `non_string_keys`.
fn has_mixed_values(key: &str, data_type: &DataType, non_string_keys: &HashSet<String>) -> bool {
    match data_type {
        DataType::Struct(fields) => {
            fields.iter().any(|field| has_mixed_values(field.name(), field.data_type(), non_string_keys))
        }
        DataType::List(item) => has_mixed_values(key, item.data_type(), non_string_keys),
        _ => *data_type == DataType::Utf8 && non_string_keys.contains(key),
    }
}

/// Whether the file is one top-level array rather than newline-delimited objects.
fn is_array_file(file: &DataFile) -> Result<bool> {
    Ok(file.read_text_prefix()?.trim_ascii_start().starts_with(b"["))
}

fn read_array_elements(file: &DataFile) -> Result<JsonObjects> {
    let elements = Deserializer::from_reader(JsonArrayToNdjsonReader::new(file.open_text()?)).into_iter();
    Ok(Box::new(elements.zip(1..).map(|(element, position)| {
        element.map_err(|error| plan_datafusion_err!("array element {position} is not valid JSON: {error}"))
    })))
}

fn read_lines(file: &DataFile) -> Result<JsonObjects> {
    let lines = BufReader::new(file.open_text()?).lines().zip(1..);
    let lines = lines.filter(|(line, _)| !line.as_ref().is_ok_and(|line| line.trim().is_empty()));
    Ok(Box::new(lines.map(|(line, line_number)| {
        serde_json::from_str(&line?)
            .map_err(|_| plan_datafusion_err!("line {line_number} is not a complete JSON object"))
    })))
}
