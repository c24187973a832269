//! Detects CSV cells that a spreadsheet application would evaluate as formulas. The cells are written unchanged.

use std::sync::OnceLock;

use datafusion::arrow::array::{Array, AsArray, RecordBatch};

/// Remembers the first such cell, including header cells, of the batches that it inspects.
#[derive(Debug, Default)]
pub struct FormulaDetector {
    warning: OnceLock<String>,
}

impl FormulaDetector {
    pub fn inspect_batch(&self, batch: &RecordBatch) {
        for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            let name = field.name().as_str();
            if self.warning.get().is_none()
                && let Some(text) = Some(name).filter(|name| is_formula(name)).or_else(|| find_formula(column))
            {
                self.warning.get_or_init(|| {
                    format!(
                        "has the text '{text}' in column '{name}', which a spreadsheet would evaluate as a formula. \
                         For a spreadsheet, write an .xlsx file, in which text stays text"
                    )
                });
            }
        }
    }

    /// Returns a sentence without its subject, which is the file, and without its final period.
    pub fn get_warning(&self) -> Option<String> {
        self.warning.get().cloned()
    }
}

fn find_formula(array: &dyn Array) -> Option<&str> {
    if let Some(dictionary) = array.as_any_dictionary_opt() {
        find_formula(dictionary.values())
    } else if let Some(strings) = array.as_string_view_opt() {
        strings.iter().flatten().find(|text| is_formula(text))
    } else if let Some(strings) = array.as_string_opt::<i32>() {
        strings.iter().flatten().find(|text| is_formula(text))
    } else {
        array.as_string_opt::<i64>()?.iter().flatten().find(|text| is_formula(text))
    }
}

/// A lone sign and a signed number are not formulas.
fn is_formula(text: &str) -> bool {
    let text = text.trim_ascii_start();
    match text.as_bytes() {
        [b'=' | b'@', _, ..] => true,
        [b'+' | b'-', _, ..] => !text.parse::<f64>().is_ok_and(f64::is_finite),
        _ => false,
    }
}
