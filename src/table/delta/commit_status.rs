//! Determines what later commits have done to the rows of a commit.

use std::collections::HashSet;
use std::fmt;

use datafusion::common::Result;
use deltalake::table::state::DeltaTableState;
use futures::{StreamExt, TryStreamExt, stream};

use super::entry::LogEntry;
use super::log::DeltaLog;
use crate::storage::compute_digest;
use crate::table::interface::{RecordedCommit, TableVersion, WriteMode, WriteOperation};

const MAX_CONCURRENT_READS: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum CommitStatus {
    /// Each of its remaining rows is in a file that it added.
    Intact,
    /// The commit of this version may have copied its rows to other files, or marked some as deleted.
    Rewritten(u64),
    /// A `RESTORE` has undone it.
    RolledBack,
}

/// Returns the status of `entry` in `state`. The later entries are read only if one of its files has changed.
pub async fn find_commit_status(log: &DeltaLog, state: &DeltaTableState, entry: &LogEntry) -> Result<CommitStatus> {
    let paths: HashSet<&str> = entry.added_paths.iter().map(String::as_str).collect();
    let unchanged_count = state
        .log_data()
        .iter()
        .filter(|file| paths.contains(&*file.path()) && file.deletion_vector_descriptor().is_none())
        .count();
    if unchanged_count == paths.len() && !paths.is_empty() {
        return Ok(CommitStatus::Intact);
    }
    let versions = entry.version + 1..=state.version();
    let mut later_entries =
        stream::iter(versions).map(|version| log.read_entry(version)).buffered(MAX_CONCURRENT_READS);
    let mut status = CommitStatus::Intact;
    // The status at each version since `entry.version`.
    let mut statuses = vec![status];
    while let Some(later) = later_entries.try_next().await? {
        let version = entry.version + statuses.len() as u64;
        status = match later {
            // A concurrent log cleanup removed the entry.
            None => CommitStatus::Rewritten(version),
            Some(later) => {
                let includes_file = |others: &[String]| others.iter().any(|path| paths.contains(path.as_str()));
                match later.get_restored_version().map(|target| target.checked_sub(entry.version)) {
                    Some(None) => CommitStatus::RolledBack,
                    Some(Some(offset)) => statuses.get(offset as usize).copied().unwrap_or(status),
                    None if later.is_restore() && includes_file(&later.added_paths) => CommitStatus::Rewritten(version),
                    None if status != CommitStatus::Intact || !includes_file(&later.removed_paths) => status,
                    None if later.is_restore() => CommitStatus::RolledBack,
                    // A commit that only removes files deletes their rows.
                    None if later.added_paths.is_empty() => status,
                    None => CommitStatus::Rewritten(version),
                }
            }
        };
        statuses.push(status);
    }
    Ok(status)
}

/// Identifies a commit in the run history, where its text form is stored.
#[derive(PartialEq)]
pub struct CommitId {
    table_id: String,
    pub version: u64,
    /// Distinguishes the commit from one that took its version after it was lost.
    key_digest: String,
}

impl CommitId {
    pub fn new(state: &DeltaTableState, version: u64, idempotency_key: Option<&str>) -> Self {
        Self { table_id: state.metadata().id().to_owned(), version, key_digest: compute_digest(&idempotency_key) }
    }

    fn parse(text: &str) -> Option<Self> {
        let (version, suffix) = text.split_once(' ')?;
        let (key_digest, table_id) = suffix.split_once(' ')?;
        Some(Self { table_id: table_id.to_owned(), version: version.parse().ok()?, key_digest: key_digest.to_owned() })
    }
}

impl fmt::Display for CommitId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.version, self.key_digest, self.table_id)
    }
}

/// Implements [`Table::has_commit`](crate::table::interface::Table::has_commit).
pub async fn has_commit(log: &DeltaLog, operation: &WriteOperation, commit: &RecordedCommit) -> Result<bool> {
    let table = log.load_table(TableVersion::Latest).await?;
    let Ok(state) = table.snapshot() else { return Ok(false) };
    let commit_id = commit.commit_id.as_deref().and_then(CommitId::parse);
    let version = commit_id.as_ref().map(|id| id.version).or_else(|| commit.version.as_ref()?.parse().ok());
    let Some(version) = version else { return Ok(true) };
    if version > state.version() || commit_id.as_ref().is_some_and(|id| id.table_id != state.metadata().id()) {
        return Ok(false);
    }
    // Log cleanup removes an entry only after a checkpoint has included it.
    let Some(entry) = log.read_entry(version).await? else { return Ok(true) };
    let is_same_commit = match commit_id {
        Some(id) => id == CommitId::new(state, version, entry.get_idempotency_key()),
        // An append's key starts with its run date.
        None => entry.marker.as_ref().is_some_and(|marker| {
            let has_run_date = marker.idempotency_key.starts_with(&commit.run_date.to_string());
            marker.pipeline == commit.pipeline && (has_run_date || operation.mode != WriteMode::Append)
        }),
    };
    if operation.mode == WriteMode::Append {
        for application_id in &entry.application_ids {
            // A later append for the same run date has replaced this one.
            if log.find_transaction(state, application_id).await? > Some(version) {
                return Ok(false);
            }
        }
    }
    Ok(is_same_commit && find_commit_status(log, state, &entry).await? != CommitStatus::RolledBack)
}
