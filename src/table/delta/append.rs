//! Finds the earlier append of a run date, which a second append replaces.

use std::collections::HashSet;

use datafusion::common::{Result, plan_err};
use deltalake::kernel::Remove;
use deltalake::table::config::TablePropertiesExt;
use deltalake::table::state::DeltaTableState;

use super::commit_status::{CommitId, CommitStatus, find_commit_status};
use super::entry::LogEntry;
use super::log::DeltaLog;
use crate::table::interface::CommitContext;
use crate::table::markers_v1::format_delta_append_id;

const RESTATE_ADVICE: &str = "Restate the run date with mode: replace_partition or mode: merge";

/// The commits of one pipeline's appends for one run date and parameter set.
pub struct EarlierAppend {
    /// The version of the last commit's application transactions.
    transaction_version: u64,
    /// The table version of the last commit. It exceeds `transaction_version` if another writer committed first.
    table_version: u64,
    is_rolled_back: bool,
    pub status: AppendStatus,
}

pub enum AppendStatus {
    /// The rows are those of the table's files with these paths.
    Intact(HashSet<String>),
    /// The commit of this version has mixed the rows with others, or may have.
    Rewritten(u64),
    /// Log cleanup has removed the entries that list the files.
    Expired,
}

pub enum WritePlan {
    /// The table already has this write.
    Skip(CommitId),
    /// Commits the rows. `removals` are the files of the append that they replace.
    Write { removals: Vec<Remove> },
}

/// Returns `None` if `state` has no append under any of `key_prefixes`.
pub async fn find_append(
    log: &DeltaLog,
    state: &DeltaTableState,
    pipeline: &str,
    key_prefixes: &[String],
) -> Result<Option<EarlierAppend>> {
    let application_ids: Vec<_> = key_prefixes.iter().map(|prefix| format_delta_append_id(pipeline, prefix)).collect();
    let Some(mut transaction) = find_last_transaction(log, state, &application_ids).await? else { return Ok(None) };
    let (transaction_version, mut table_version, mut is_rolled_back) = (transaction.version, None, false);
    let mut paths = HashSet::new();
    // Visits the commits from the last to the first.
    let status = loop {
        let Some(entry) = find_entry(log, &transaction).await? else { break AppendStatus::Expired };
        let commit_status = find_commit_status(log, state, &entry).await?;
        if table_version.is_none() {
            (table_version, is_rolled_back) = (Some(entry.version), commit_status == CommitStatus::RolledBack);
        }
        if let CommitStatus::Rewritten(version) = commit_status {
            break AppendStatus::Rewritten(version);
        }
        paths.extend(entry.added_paths);
        // A commit under the first prefix has replaced its predecessors. One under a step's prefix only added to them.
        let is_complete = application_ids.first() == Some(transaction.application_id);
        if entry.version == 0 || is_complete && commit_status == CommitStatus::Intact {
            break AppendStatus::Intact(paths);
        }
        let Some(past_state) = log.load_past_state(entry.version - 1).await? else { break AppendStatus::Expired };
        match find_last_transaction(log, &past_state, &application_ids).await? {
            Some(earlier_transaction) => transaction = earlier_transaction,
            None => break AppendStatus::Intact(paths),
        }
    };
    let table_version = table_version.unwrap_or(transaction_version);
    Ok(Some(EarlierAppend { transaction_version, table_version, is_rolled_back, status }))
}

/// An application transaction. Its version is the first table version that its commit attempted.
struct Transaction<'a> {
    application_id: &'a String,
    version: u64,
}

async fn find_last_transaction<'a>(
    log: &DeltaLog,
    state: &DeltaTableState,
    application_ids: &'a [String],
) -> Result<Option<Transaction<'a>>> {
    let mut transactions = Vec::new();
    for application_id in application_ids {
        let version = log.find_transaction(state, application_id).await?;
        transactions.extend(version.map(|version| Transaction { application_id, version }));
    }
    Ok(transactions.into_iter().max_by_key(|transaction| transaction.version))
}

/// Returns `None` if log cleanup has removed the entry.
async fn find_entry(log: &DeltaLog, transaction: &Transaction<'_>) -> Result<Option<LogEntry>> {
    let mut version = transaction.version;
    while let Some(entry) = log.read_entry(version).await? {
        if entry.application_ids.contains(transaction.application_id) {
            return Ok(Some(entry));
        }
        version += 1;
    }
    Ok(None)
}

impl EarlierAppend {
    /// Returns the last commit if it has one of `commit.skip_keys` and is still in effect.
    async fn find_equivalent_commit(
        &self,
        log: &DeltaLog,
        state: &DeltaTableState,
        commit: &CommitContext,
    ) -> Result<Option<CommitId>> {
        if self.is_rolled_back {
            return Ok(None);
        }
        for key in &commit.skip_keys {
            let version = log.find_transaction(state, &format_delta_append_id(&commit.pipeline, key)).await?;
            if version == Some(self.transaction_version) {
                return Ok(Some(CommitId::new(state, self.table_version, Some(key))));
            }
        }
        Ok(None)
    }
}

/// Decides how to append to the table at `state`.
pub async fn plan_append(log: &DeltaLog, state: &DeltaTableState, commit: &CommitContext) -> Result<WritePlan> {
    let Some(append) = find_append(log, state, &commit.pipeline, &commit.key_prefixes).await? else {
        return Ok(WritePlan::Write { removals: Vec::new() });
    };
    if let Some(commit_id) = append.find_equivalent_commit(log, state, commit).await? {
        return Ok(WritePlan::Skip(commit_id));
    }
    let (reason, advice) = match &append.status {
        AppendStatus::Intact(paths) => {
            let files = state.log_data().iter().filter(|file| paths.contains(&*file.path())).collect::<Vec<_>>();
            if files.is_empty() || !state.table_config().append_only() {
                return Ok(WritePlan::Write { removals: files.iter().map(|file| file.remove_action(true)).collect() });
            }
            ("the table is append-only".to_owned(), "Set the table property delta.appendOnly to false")
        }
        AppendStatus::Rewritten(version) => {
            (format!("version {version} has compacted or changed its files"), RESTATE_ADVICE)
        }
        AppendStatus::Expired => ("log cleanup has removed the list of its files".to_owned(), RESTATE_ADVICE),
    };
    plan_err!(
        "the inputs have changed, but this run date's earlier append (version {}) cannot be replaced: {reason}. {advice}",
        append.table_version
    )
}
