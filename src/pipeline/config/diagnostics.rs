//! Collects errors with their lines, so that one `validate` reports all of them.

use std::fmt::Display;
use std::path::Path;

use datafusion::common::{DataFusionError, Result};
use graphcluster_udfs::internal::find_closest_match;

use super::yaml::find_line;
use crate::error::{ErrorKind, classify_error, format_error, reword_error};
use crate::pipeline::error::PipelineError;
use crate::redaction::redact;

const MAX_MESSAGES: usize = 20;

/// The mapping keys and sequence indices that lead to a YAML node, such as `[&"steps", &0, &"sql"]`.
pub type KeyPath<'a> = &'a [&'a (dyn Display + Sync)];

pub struct Diagnostics<'a> {
    file_path: &'a Path,
    file_text: &'a str,
    messages: Vec<String>,
    /// Whether any error is caused by the file or its parameters.
    is_invalid: bool,
    /// The errors caused by the state of a table, store or server.
    environment_errors: Vec<DataFusionError>,
}

impl<'a> Diagnostics<'a> {
    pub fn new(file_path: &'a Path, file_text: &'a str) -> Self {
        Self { file_path, file_text, messages: Vec::new(), is_invalid: false, environment_errors: Vec::new() }
    }

    /// Adds a validation error.
    pub fn add_error(&mut self, key_path: KeyPath, message: impl Display) {
        self.is_invalid = true;
        self.add_message(key_path, message);
    }

    /// Returns the value of `result`, or records its error and returns `None`.
    pub fn check_result<T>(&mut self, key_path: KeyPath, result: Result<T>) -> Option<T> {
        match result {
            Ok(value) => return Some(value),
            Err(error) if is_environment_error(classify_error(&error)) => {
                self.add_message(key_path, format_error(&error));
                self.environment_errors.push(error);
            }
            Err(error) => self.add_error(key_path, format_error(&error)),
        }
        None
    }

    fn add_message(&mut self, key_path: KeyPath, message: impl Display) {
        if self.messages.len() < MAX_MESSAGES {
            let keys: Vec<_> = key_path.iter().map(ToString::to_string).collect();
            let format_key =
                |key: &String| if key.parse::<usize>().is_ok() { format!("[{key}]") } else { format!(".{key}") };
            let dotted_path: String = keys.iter().map(format_key).collect();
            let position = format_position(self.file_path, find_line(self.file_text, &keys));
            self.messages.push(format!("{position}: {}: {message}", dotted_path.trim_start_matches('.')));
        }
    }

    /// Combines all errors into one. Any validation error makes it [`PipelineError::Invalid`]. Otherwise its cause is
    /// the first transient error, so that the run is retried, or else the first error.
    pub fn into_result(self) -> Result<(), PipelineError> {
        let message = redact(&self.messages.join("\n\t"));
        if self.is_invalid {
            return Err(PipelineError::Invalid(message));
        }
        match self.environment_errors.into_iter().min_by_key(|error| !classify_error(error).is_transient()) {
            Some(cause) => Err(reword_error(cause, |_| message).into()),
            None => Ok(()),
        }
    }
}

/// Whether an error of this `kind`, raised while planning, can be resolved without changing the file or parameters.
fn is_environment_error(kind: ErrorKind) -> bool {
    kind.is_transient() || matches!(kind, ErrorKind::Io | ErrorKind::MemoryLimit | ErrorKind::Cancelled)
}

pub fn format_position(file_path: &Path, line: Option<usize>) -> String {
    line.map_or_else(|| file_path.display().to_string(), |line| format!("{}, line {line}", file_path.display()))
}

/// Returns " Did you mean 'x'?" if `name` is close to one of `candidates`, and otherwise an empty string.
pub fn format_suggestion<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    find_closest_match(name, candidates).map(|closest| format!(" Did you mean '{closest}'?")).unwrap_or_default()
}
