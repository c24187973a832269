//! One entry of a Delta table's transaction log.

use chrono::{DateTime, Utc};
use datafusion::common::{Result, exec_datafusion_err};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::Value;

use crate::table::markers_v1::{DELTA_COMMIT_INFO_FIELD, DeltaCommitMarker};

/// Paths are percent-decoded, and relative to the table's root.
#[derive(Default)]
pub struct LogEntry {
    pub version: u64,
    pub added_paths: Vec<String>,
    pub removed_paths: Vec<String>,
    /// The files of the change data feed.
    pub change_data_paths: Vec<String>,
    pub application_ids: Vec<String>,
    /// Present if a pipeline made the commit.
    pub marker: Option<DeltaCommitMarker>,
    commit_info: Value,
}

/// One line of an entry. Other actions and fields are ignored.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Action {
    add: Option<FileAction>,
    remove: Option<FileAction>,
    cdc: Option<FileAction>,
    txn: Option<TransactionAction>,
    commit_info: Option<Value>,
}

#[derive(Deserialize)]
struct FileAction {
    path: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TransactionAction {
    app_id: String,
}

impl LogEntry {
    pub fn parse(version: u64, bytes: &[u8]) -> Result<Self> {
        let decode_path = |file: FileAction| percent_decode_str(&file.path).decode_utf8_lossy().into_owned();
        let mut entry = Self { version, ..Self::default() };
        for action in serde_json::Deserializer::from_slice(bytes).into_iter::<Action>() {
            let action = action
                .map_err(|error| exec_datafusion_err!("version {version} of the Delta log is invalid: {error}"))?;
            entry.added_paths.extend(action.add.map(decode_path));
            entry.removed_paths.extend(action.remove.map(decode_path));
            entry.change_data_paths.extend(action.cdc.map(decode_path));
            entry.application_ids.extend(action.txn.map(|transaction| transaction.app_id));
            if let Some(commit_info) = action.commit_info {
                entry.marker = DeltaCommitMarker::deserialize(&commit_info[DELTA_COMMIT_INFO_FIELD]).ok();
                entry.commit_info = commit_info;
            }
        }
        Ok(entry)
    }

    pub fn get_idempotency_key(&self) -> Option<&str> {
        self.marker.as_ref().map(|marker| marker.idempotency_key.as_str())
    }

    /// Present if the table has in-commit timestamps enabled.
    pub fn get_timestamp(&self) -> Option<DateTime<Utc>> {
        self.commit_info["inCommitTimestamp"].as_i64().and_then(DateTime::from_timestamp_millis)
    }

    pub fn is_restore(&self) -> bool {
        self.commit_info["operation"] == "RESTORE"
    }

    /// The target of a `RESTORE`, unless it was given as a time.
    pub fn get_restored_version(&self) -> Option<u64> {
        let version = &self.commit_info["operationParameters"]["version"];
        version.as_u64().or_else(|| version.as_str()?.parse().ok()).filter(|_| self.is_restore())
    }

    /// Returns the latest version, up to this entry's, that `pipeline` did not commit.
    pub fn find_external_version(&self, pipeline: Option<&str>) -> Option<u64> {
        let previous_version = self.version.checked_sub(1);
        match self.marker.as_ref().filter(|marker| pipeline == Some(&marker.pipeline)) {
            Some(marker) if marker.base_version == previous_version => marker.external_version,
            // Another writer committed between the read and the commit.
            Some(_) => previous_version,
            None => Some(self.version),
        }
    }
}
