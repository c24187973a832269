//! Version 1 of the commit markers: the idempotency keys, and the form in which each table format stores them.
//!
//! FROZEN. Existing tables contain these strings, field names and hashes. After a change to any of them, a pipeline
//! would not recognize its earlier commits and would append duplicate rows. `tests/history-v1` pins them.

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};

use crate::storage::compute_digest;

// Idempotency keys.

/// Returns the prefix of the keys of all appends to a table for one run date and parameter set.
pub fn compute_table_key_prefix(run_date: NaiveDate, params_hash: &str) -> String {
    // No step has an empty name.
    compute_step_key_prefix(run_date, params_hash, "")
}

/// Returns the prefix of keys that are specific to `step`. Existing tables contain them; new appends do not use them.
pub fn compute_step_key_prefix(run_date: NaiveDate, params_hash: &str, step: &str) -> String {
    format!("{run_date}-{}", &compute_digest(&(params_hash, step))[..16])
}

/// Returns the key of an append by a run with this input `fingerprint`.
pub fn compute_append_key(key_prefix: &str, fingerprint: &str) -> String {
    format!("{key_prefix}-{}", &compute_digest(&fingerprint)[..12])
}

/// Returns the key of a write that replaces rows. `forced_run_id` makes the key of a forced run unique.
pub fn compute_replace_key(fingerprint: &str, sink_index: usize, forced_run_id: Option<&str>) -> String {
    compute_digest(&(fingerprint, sink_index, forced_run_id))
}

// Delta Lake.

/// The `commitInfo` field that holds a [`DeltaCommitMarker`].
pub const DELTA_COMMIT_INFO_FIELD: &str = "graphcluster";

#[derive(Serialize, Deserialize)]
pub struct DeltaCommitMarker {
    pub pipeline: String,
    #[serde(rename = "edition")]
    pub idempotency_key: String,
    /// The version that the write read. The commit is the next version, unless another writer committed first.
    #[serde(rename = "base")]
    pub base_version: Option<u64>,
    /// The latest version up to `base_version` that `pipeline` did not commit.
    #[serde(rename = "foreign")]
    pub external_version: Option<u64>,
}

/// Returns the application transaction id of an append. `key` is an idempotency key or a key prefix.
pub fn format_delta_append_id(pipeline: &str, key: &str) -> String {
    format!("graphcluster/{pipeline}/{key}")
}

/// Returns the application transaction id of a write that replaces rows.
pub fn format_delta_replace_id(pipeline: &str) -> String {
    format!("graphcluster/{pipeline}")
}

// Iceberg.

/// The snapshot summary property that names the committing pipeline.
pub const ICEBERG_PIPELINE_PROPERTY: &str = "graphcluster.pipeline";

/// Returns the name of the table property that records an append; its value is the row count. Unlike a snapshot
/// summary, a table property survives snapshot expiration.
pub fn format_iceberg_append_property(pipeline: &str, key: &str) -> String {
    format!("graphcluster.appended.{pipeline}.{key}")
}

// Plain files.

/// Precedes the extension in the name of every file that a pipeline writes to a directory.
const FILE_NAME_MARKER: &str = ".graphcluster";

/// Returns the start of the file name of an append. `key` is an idempotency key or a key prefix.
pub fn format_append_file_stem(pipeline: &str, key: &str) -> String {
    format!("{pipeline}.{key}")
}

/// `stem` is the result of [`format_append_file_stem`] for an append, and the pipeline's name otherwise.
/// `extension` includes its dot.
pub fn format_file_name(stem: &str, extension: &str) -> String {
    format!("{stem}{FILE_NAME_MARKER}{extension}")
}

/// Whether any pipeline wrote the file at `path`.
pub fn has_file_marker(path: &str) -> bool {
    path.contains(&format!("{FILE_NAME_MARKER}."))
}

/// Returns the idempotency key or key prefix in `file_name`, if it names an append by `pipeline`.
pub fn parse_append_key<'a>(file_name: &'a str, pipeline: &str) -> Option<&'a str> {
    let (stem, _extension) = file_name.rsplit_once(&format!("{FILE_NAME_MARKER}."))?;
    stem.strip_prefix(pipeline)?.strip_prefix('.')
}

pub fn is_written_by_pipeline(file_name: &str, pipeline: &str) -> bool {
    has_file_marker(file_name) && file_name.split('.').next() == Some(pipeline)
}
