//! The record of one run. `format_v1` defines how it is serialized.

use chrono::{DateTime, NaiveDate, Utc};

use crate::redaction::redact;

/// One run of a pipeline. It serializes to the JSON of a history file.
#[derive(Clone, Debug, Default)]
pub struct RunRecord {
    /// A unique id. Ids sort by start time.
    pub run_id: String,
    /// The pipeline's name.
    pub pipeline: String,
    /// Digest of the pipeline file, ignoring comments and formatting.
    pub pipeline_hash: String,
    /// The logical date of the run.
    pub run_date: NaiveDate,
    /// The state or outcome of the run.
    pub status: Status,
    /// The start time.
    pub started_at: DateTime<Utc>,
    /// The end time. `None` if the run is in progress or was killed.
    pub finished_at: Option<DateTime<Utc>>,
    /// The cron time, if the scheduler started the run.
    pub scheduled_for: Option<DateTime<Utc>>,
    /// The host name.
    pub host: String,
    /// The number of attempts: 1 plus the number of retries.
    pub attempts: u32,
    /// The error message, if the run failed.
    pub error: Option<String>,
    /// Digest of the pipeline, its parameters, the run date, and other writers' changes to its inputs and models.
    pub fingerprint: Option<String>,
    /// The fingerprints of this run's earlier attempts that started publishing.
    pub earlier_fingerprints: Vec<String>,
    /// Digest of the parameters, including the values of secrets.
    pub params_hash: String,
    /// The parameters, with secrets redacted.
    pub params: Vec<ParamRecord>,
    /// The sources, and the paths referenced in SQL.
    pub inputs: Vec<InputRecord>,
    /// The steps that completed.
    pub steps: Vec<StepRecord>,
    /// The checks that completed.
    pub checks: Vec<CheckRecord>,
    /// The sinks. Empty until publishing starts.
    pub sinks: Vec<SinkRecord>,
    /// The models that the SQL reads or saves.
    pub models: Vec<ModelRecord>,
    /// The first line of each distinct warning that the run logged, such as that of a fit on a sample.
    pub warnings: Vec<String>,
}

/// The state or outcome of a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Status {
    /// The run is in progress, or its outcome is unknown.
    #[default]
    Running,
    /// All sinks and models were published.
    Succeeded,
    /// A successful run had the same pipeline, parameters, run date, inputs and models.
    Skipped,
    /// A check failed, and nothing was published.
    CheckFailed,
    /// The run ended with an error.
    Failed,
    /// The run received a stop signal.
    Interrupted,
    /// A later run on the same host detected that this run's process had exited.
    Killed,
    /// The outcome of a dry run that would not be skipped. Never stored.
    Planned,
}

/// A parameter of a run.
#[derive(Clone, Debug, PartialEq)]
pub struct ParamRecord {
    /// The parameter's name.
    pub name: String,
    /// The value, as text.
    pub value: String,
}

/// A table that a run read.
#[derive(Clone, Debug)]
pub struct InputRecord {
    /// The source's name, or the path as written in SQL.
    pub name: String,
    /// The path, URL or `catalog:table`.
    pub location: String,
    /// The Delta version, the Iceberg snapshot id, or a digest of the files' names, sizes and modification times.
    /// `None` for a missing optional source.
    pub version: Option<String>,
}

/// A step of a run.
#[derive(Clone, Debug)]
pub struct StepRecord {
    /// The step's name.
    pub name: String,
    /// The row count. `None` if the step was inlined into its only consumer.
    pub rows: Option<u64>,
    /// The elapsed time. `None` if the step was inlined into its only consumer.
    pub seconds: Option<f64>,
}

/// A check of a run.
#[derive(Clone, Debug)]
pub struct CheckRecord {
    /// The check's name.
    pub name: String,
    /// Whether the query returned no rows.
    pub passed: bool,
    /// The number of rows that the query returned.
    pub rows: u64,
}

/// A sink of a run.
#[derive(Clone, Debug)]
pub struct SinkRecord {
    /// The step or source that the sink publishes.
    pub step: String,
    /// The path, URL or `catalog:table`.
    pub location: String,
    /// Digest of the location and partition whose rows the sink replaces. `None` for an append.
    pub replaces: Option<String>,
    /// The state of the write.
    pub status: SinkStatus,
    /// The number of rows to publish.
    pub rows: u64,
    /// The Delta version or Iceberg snapshot id that contains the rows.
    pub version: Option<String>,
    /// Identifies the commit or the files that contain the rows, so that a later run can check that they exist.
    pub commit_id: Option<String>,
}

/// The state of a sink's write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SinkStatus {
    /// The write is not known to be committed.
    Pending,
    /// This run committed the write.
    Published,
    /// An earlier run had already committed the write.
    Unchanged,
}

/// A model that a run reads or saves.
#[derive(Clone, Debug, PartialEq)]
pub struct ModelRecord {
    /// The path or URL.
    pub location: String,
    /// Whether a step saves the model. If false, it is only read.
    pub saved: bool,
    /// The size, modification time and ETag of the file before the run. `None` if it did not exist.
    pub version: Option<String>,
    /// Like `version`, of the file that this run published.
    pub saved_version: Option<String>,
}

impl RunRecord {
    /// Redacts the fields that can contain text from a parameter or a server. Hashes, ids and versions are unchanged.
    pub(crate) fn redact_secrets(&mut self) {
        let texts = (self.error.iter_mut().chain(&mut self.warnings))
            .chain(self.params.iter_mut().map(|param| &mut param.value))
            .chain(self.inputs.iter_mut().flat_map(|input| [&mut input.name, &mut input.location]))
            .chain(self.sinks.iter_mut().map(|sink| &mut sink.location))
            .chain(self.models.iter_mut().map(|model| &mut model.location));
        texts.for_each(|text| *text = redact(text));
    }

    /// Whether this run overwrote or started to overwrite `target`: a sink's `replaces`, or a model's location.
    pub(crate) fn has_replaced(&self, target: &str) -> bool {
        // A stored location is redacted.
        let redacted_target = redact(target);
        self.list_replaced_targets().any(|other| other == target || *other == redacted_target)
    }

    /// Lists what this run overwrote or started to overwrite: its sinks' `replaces`, and its saved models' locations.
    pub(crate) fn list_replaced_targets(&self) -> impl Iterator<Item = &String> {
        let started_publishing = self.status == Status::Succeeded || !self.sinks.is_empty();
        let saved_models = self.models.iter().filter(move |model| model.saved && started_publishing);
        self.sinks.iter().filter_map(|sink| sink.replaces.as_ref()).chain(saved_models.map(|model| &model.location))
    }
}
