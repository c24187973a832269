//! Finds the commits of an append: all that a pipeline has made for one run date and parameter set.
//!
//! Each commit sets a marker property, and extends the JSON array in the append's log property. Table properties
//! survive snapshot expiration, but also a rollback, so the log locates each commit in the table's history.

use std::collections::HashMap;

use datafusion::common::Result;
use iceberg::spec::{Snapshot, TableMetadata, TableMetadataRef};
use iceberg::table::Table;
use iceberg::util::snapshot::ancestors_of;
use serde::{Deserialize, Serialize};

use crate::error::{add_context, wrap_external};
use crate::table::interface::AppendScope;
use crate::table::markers_v1::format_iceberg_append_property;

/// FROZEN: tables store this struct in the log property.
#[derive(Clone, Serialize, Deserialize)]
pub struct AppendCommit {
    pub key: String,
    pub row_count: u64,
    /// `None` if the commit has only a marker, and the metadata file of its time is gone.
    pub snapshot: Option<SnapshotPosition>,
    /// Whether the commit removed the rows of the commits before it. One that has only a marker did not.
    pub is_replacement: bool,
}

/// FROZEN, as part of [`AppendCommit`].
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SnapshotPosition {
    pub id: i64,
    /// Always 0 in format version 1.
    pub sequence_number: i64,
    pub timestamp_ms: i64,
}

impl SnapshotPosition {
    pub fn from_snapshot(snapshot: &Snapshot) -> Self {
        let (sequence_number, timestamp_ms) = (snapshot.sequence_number(), snapshot.timestamp_ms());
        Self { id: snapshot.snapshot_id(), sequence_number, timestamp_ms }
    }

    /// Whether the ancestors of the current snapshot go back to an earlier one without including this one.
    pub fn is_rolled_back(&self, metadata: &TableMetadataRef) -> bool {
        let Some(current_id) = metadata.current_snapshot_id() else { return true };
        let is_earlier = |snapshot: &Snapshot| {
            (snapshot.sequence_number(), snapshot.timestamp_ms()) < (self.sequence_number, self.timestamp_ms)
        };
        ancestors_of(metadata, current_id).all(|ancestor| ancestor.snapshot_id() != self.id)
            && ancestors_of(metadata, current_id).any(|ancestor| is_earlier(&ancestor))
    }
}

pub struct AppendLog {
    pipeline: String,
    property_name: String,
    /// Oldest first, including those that were replaced or rolled back.
    pub all_commits: Vec<AppendCommit>,
    /// The commits whose rows the table should have now.
    pub live_commits: Vec<AppendCommit>,
}

impl AppendLog {
    pub async fn load(table: &Table, scope: &AppendScope) -> Result<Self> {
        let (pipeline, properties) = (&scope.pipeline, table.metadata().properties());
        let key_prefix = scope.key_prefixes.first().map_or("", String::as_str);
        let property_name = format!("graphcluster.commits.{pipeline}.{key_prefix}");
        let mut all_commits: Vec<AppendCommit> = match properties.get(&property_name) {
            Some(json) => serde_json::from_str(json)
                .map_err(|error| add_context(format_args!("table property {property_name}"), wrap_external(error)))?,
            None => Vec::new(),
        };
        let marker_prefix = format_iceberg_append_property(pipeline, "");
        for (marker, row_count) in properties {
            if let Some(key) = marker.strip_prefix(&marker_prefix).filter(|key| scope.contains_key(key))
                && all_commits.iter().all(|commit| commit.key != key)
            {
                let row_count = row_count.parse::<u64>();
                let row_count = row_count
                    .map_err(|error| add_context(format_args!("table property {marker}"), wrap_external(error)))?;
                let snapshot = find_marker_snapshot(table, marker).await?;
                all_commits.push(AppendCommit { key: key.to_owned(), row_count, snapshot, is_replacement: false });
            }
        }
        let metadata = table.metadata_ref();
        let is_applied =
            |commit: &&AppendCommit| commit.snapshot.is_none_or(|snapshot| !snapshot.is_rolled_back(&metadata));
        let mut live_commits = Vec::from_iter(all_commits.iter().filter(is_applied).cloned());
        let replaced_count = live_commits.iter().rposition(|commit| commit.is_replacement).unwrap_or(0);
        live_commits.drain(..replaced_count);
        // A user removes a marker after deleting its rows.
        live_commits.retain(|commit| properties.contains_key(&format_iceberg_append_property(pipeline, &commit.key)));
        Ok(Self { pipeline: pipeline.clone(), property_name, all_commits, live_commits })
    }

    pub fn format_marker(&self, commit: &AppendCommit) -> String {
        format_iceberg_append_property(&self.pipeline, &commit.key)
    }

    /// Returns the table properties that record `commit`.
    pub fn build_properties(&self, commit: &AppendCommit) -> Result<HashMap<String, String>> {
        let commits = Vec::from_iter(self.all_commits.iter().chain([commit]));
        let json = serde_json::to_string(&commits).map_err(wrap_external)?;
        let marker = (self.format_marker(commit), commit.row_count.to_string());
        Ok(HashMap::from([marker, (self.property_name.clone(), json)]))
    }
}

/// Returns the snapshot that was committed with `marker`, by a binary search of the table's earlier metadata files.
async fn find_marker_snapshot(table: &Table, marker: &str) -> Result<Option<SnapshotPosition>> {
    let get_position = |metadata: &TableMetadata| Some(SnapshotPosition::from_snapshot(metadata.current_snapshot()?));
    let (log, file_io) = (table.metadata().metadata_log(), table.file_io());
    let (mut start, mut end) = (0, log.len());
    // `position` is from the file at `end`, and `has_predecessor` says that the file before `start` exists.
    let (mut position, mut has_predecessor) = (get_position(table.metadata()), false);
    while start < end {
        let middle = start.midpoint(end);
        let location = &log[middle].metadata_file;
        if !file_io.exists(location).await.map_err(wrap_external)? {
            (start, has_predecessor) = (middle + 1, false);
            continue;
        }
        let metadata = TableMetadata::read_from(file_io, location).await.map_err(wrap_external)?;
        match metadata.properties().contains_key(marker) {
            true => (end, position) = (middle, get_position(&metadata)),
            false => (start, has_predecessor) = (middle + 1, true),
        }
    }
    Ok(position.filter(|_| has_predecessor))
}
