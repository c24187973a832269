//! Loads a pipeline file.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::calendar::Calendar;
use super::diagnostics::{Diagnostics, format_position};
use super::spec::PipelineSpec;
use super::validation::validate_spec;
use super::yaml;
use crate::pipeline::error::PipelineError;
use crate::storage::compute_digest;

const MAX_FILE_BYTES: usize = 256 << 10;

/// A pipeline file that has passed static validation. Its tables and SQL are validated when a run is planned.
#[derive(Debug)]
pub struct Pipeline {
    /// The path as given, for messages.
    path: PathBuf,
    text: String,
    /// The file's directory, against which relative paths are resolved.
    pub(crate) base_directory: PathBuf,
    /// Digest of the normalized YAML. Omitted keys do not contribute, so adding a key to the format changes no hash.
    pub(crate) hash: String,
    pub(crate) spec: PipelineSpec,
    calendar: Calendar,
}

impl Pipeline {
    /// Reads and validates a pipeline file.
    pub fn load(path: &Path) -> Result<Self, PipelineError> {
        let to_error = |line, message| PipelineError::Invalid(format!("{}: {message}", format_position(path, line)));
        let to_read_error = |error| to_error(None, format!("cannot read the file: {error}"));
        let text = read_text(path).map_err(to_read_error)?;
        let base_directory = std::path::absolute(path).map_err(to_read_error)?.with_file_name("");
        let spec = yaml::parse_spec(&text).map_err(|error| to_error(error.line, error.message))?;
        let calendar = validate_spec(&spec, Diagnostics::new(path, &text))?;
        let hash = compute_digest(&yaml::normalize_text(&text));
        Ok(Self { path: path.to_owned(), text, base_directory, hash, spec, calendar })
    }

    /// The file's `name`.
    pub fn name(&self) -> &str {
        &self.spec.name
    }

    /// The cron pattern and time zone of the file's `schedule`.
    pub fn calendar(&self) -> &Calendar {
        &self.calendar
    }

    /// Returns the JSON Schema of pipeline files, for editors.
    pub fn generate_json_schema() -> String {
        format!("{:#}\n", schemars::schema_for!(PipelineSpec).as_value())
    }

    /// Returns an empty collector of errors that refer to this file's lines.
    pub(crate) fn create_diagnostics(&self) -> Diagnostics<'_> {
        Diagnostics::new(&self.path, &self.text)
    }
}

/// Decodes UTF-8, or UTF-16 with a byte order mark. Reads at most one byte beyond [`MAX_FILE_BYTES`].
fn read_text(path: &Path) -> io::Result<String> {
    let file = File::open(path)?.take(MAX_FILE_BYTES as u64 + 1);
    let mut text = String::new();
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file).read_to_string(&mut text)?;
    if text.len().max(path.metadata()?.len() as usize) > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("its size exceeds {} KiB", MAX_FILE_BYTES >> 10)));
    }
    Ok(text)
}
