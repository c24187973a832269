//! Version 1 of the history format, pinned by `tests/history-v1`.
//!
//! The field and variant names here are the stored names: do not rename them. A field may be added with a default.
//! Any other change requires a new format version and a migration.

use chrono::{DateTime, NaiveDate, Utc};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::record::{
    CheckRecord, InputRecord, ModelRecord, ParamRecord, RunRecord, SinkRecord, SinkStatus, Status, StepRecord,
};

pub const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct RunV1 {
    format: u32,
    run_id: String,
    pipeline: String,
    pipeline_hash: String,
    run_date: NaiveDate,
    status: StatusV1,
    started_at: DateTime<Utc>,
    finished_at: Option<DateTime<Utc>>,
    scheduled_for: Option<DateTime<Utc>>,
    host: String,
    attempts: u32,
    error: Option<String>,
    fingerprint: Option<String>,
    earlier_fingerprints: Vec<String>,
    params_hash: String,
    params: Vec<ParamV1>,
    inputs: Vec<InputV1>,
    steps: Vec<StepV1>,
    checks: Vec<CheckV1>,
    sinks: Vec<SinkV1>,
    models: Vec<ModelV1>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StatusV1 {
    Running,
    Succeeded,
    Skipped,
    CheckFailed,
    Failed,
    Interrupted,
    Killed,
    Planned,
}

#[derive(Serialize, Deserialize)]
struct ParamV1 {
    name: String,
    value: String,
}

#[derive(Serialize, Deserialize)]
struct InputV1 {
    name: String,
    location: String,
    version: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct StepV1 {
    name: String,
    rows: Option<u64>,
    seconds: Option<f64>,
}

#[derive(Serialize, Deserialize)]
struct CheckV1 {
    name: String,
    passed: bool,
    rows: u64,
}

#[derive(Serialize, Deserialize)]
struct SinkV1 {
    step: String,
    location: String,
    replaces: Option<String>,
    status: SinkStatusV1,
    rows: u64,
    version: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    commit_id: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum SinkStatusV1 {
    Pending,
    Published,
    Unchanged,
}

#[derive(Serialize, Deserialize)]
struct ModelV1 {
    location: String,
    saved: bool,
    version: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    saved_version: Option<String>,
}

/// Implements `From` in both directions for types whose members have the same names. Renaming a member of a domain
/// type is therefore a compile error here, not a format change; write that type's conversions by hand.
macro_rules! impl_conversions {
    ($kind:tt $stored:ident <=> $domain:ident $members:tt) => {
        impl_conversions!($kind $stored => $domain $members);
        impl_conversions!($kind $domain => $stored $members);
    };
    (struct $source:ident => $target:ident { $($field:ident),* }) => {
        impl From<$source> for $target {
            fn from(source: $source) -> Self {
                Self { $($field: source.$field.into()),* }
            }
        }
    };
    (enum $source:ident => $target:ident { $($variant:ident),* }) => {
        impl From<$source> for $target {
            fn from(source: $source) -> Self {
                match source {
                    $($source::$variant => Self::$variant),*
                }
            }
        }
    };
}

impl_conversions!(enum StatusV1 <=> Status {
    Running, Succeeded, Skipped, CheckFailed, Failed, Interrupted, Killed, Planned
});
impl_conversions!(enum SinkStatusV1 <=> SinkStatus { Pending, Published, Unchanged });
impl_conversions!(struct ParamV1 <=> ParamRecord { name, value });
impl_conversions!(struct InputV1 <=> InputRecord { name, location, version });
impl_conversions!(struct StepV1 <=> StepRecord { name, rows, seconds });
impl_conversions!(struct CheckV1 <=> CheckRecord { name, passed, rows });
impl_conversions!(struct SinkV1 <=> SinkRecord { step, location, replaces, status, rows, version, commit_id });
impl_conversions!(struct ModelV1 <=> ModelRecord { location, saved, version, saved_version });

fn convert_items<T, U: From<T>>(items: Vec<T>) -> Vec<U> {
    items.into_iter().map(U::from).collect()
}

impl From<RunRecord> for RunV1 {
    fn from(run: RunRecord) -> Self {
        Self {
            format: FORMAT_VERSION,
            run_id: run.run_id,
            pipeline: run.pipeline,
            pipeline_hash: run.pipeline_hash,
            run_date: run.run_date,
            status: run.status.into(),
            started_at: run.started_at,
            finished_at: run.finished_at,
            scheduled_for: run.scheduled_for,
            host: run.host,
            attempts: run.attempts,
            error: run.error,
            fingerprint: run.fingerprint,
            earlier_fingerprints: run.earlier_fingerprints,
            params_hash: run.params_hash,
            params: convert_items(run.params),
            inputs: convert_items(run.inputs),
            steps: convert_items(run.steps),
            checks: convert_items(run.checks),
            sinks: convert_items(run.sinks),
            models: convert_items(run.models),
            warnings: run.warnings,
        }
    }
}

impl From<RunV1> for RunRecord {
    fn from(run: RunV1) -> Self {
        Self {
            run_id: run.run_id,
            pipeline: run.pipeline,
            pipeline_hash: run.pipeline_hash,
            run_date: run.run_date,
            status: run.status.into(),
            started_at: run.started_at,
            finished_at: run.finished_at,
            scheduled_for: run.scheduled_for,
            host: run.host,
            attempts: run.attempts,
            error: run.error,
            fingerprint: run.fingerprint,
            earlier_fingerprints: run.earlier_fingerprints,
            params_hash: run.params_hash,
            params: convert_items(run.params),
            inputs: convert_items(run.inputs),
            steps: convert_items(run.steps),
            checks: convert_items(run.checks),
            sinks: convert_items(run.sinks),
            models: convert_items(run.models),
            warnings: run.warnings,
        }
    }
}

impl Serialize for RunRecord {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        RunV1::from(self.clone()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for RunRecord {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        RunV1::deserialize(deserializer).map(Self::from)
    }
}
