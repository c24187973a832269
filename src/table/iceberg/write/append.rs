//! The commit loop of an idempotent append.

use std::time::Duration;

use datafusion::common::Result;
use iceberg::TableUpdate;
use iceberg::spec::{MAIN_BRANCH, SnapshotReference};
use iceberg::table::Table;

use super::data_files::write_data_files;
use super::replacement::{ReplacedManifest, find_replaced_manifests};
use super::retention::read_retention;
use super::snapshot::SnapshotWriter;
use crate::error::{Error, ErrorKind, wrap_external};
use crate::table::buffered_rows::BufferedRows;
use crate::table::iceberg::append_log::{AppendCommit, AppendLog, SnapshotPosition};
use crate::table::iceberg::catalog::Catalog;
use crate::table::interface::{AppendScope, CommitContext, PublishOutcome};

/// What an append has to do to one version of the table.
enum AppendPlan {
    Skip(PublishOutcome),
    Commit(AppendLog, Vec<ReplacedManifest>),
}

async fn plan_append(table: &Table, commit: &CommitContext) -> Result<AppendPlan> {
    let scope = AppendScope { pipeline: commit.pipeline.clone(), key_prefixes: commit.key_prefixes.clone() };
    let log = AppendLog::load(table, &scope).await?;
    if let Some(latest) = log.live_commits.last()
        && log.live_commits.iter().all(|earlier| commit.skip_keys.contains(&earlier.key))
    {
        let snapshot_id = latest.snapshot.map(|snapshot| snapshot.id).or(table.metadata().current_snapshot_id());
        let (version, commit_id) = (snapshot_id.map(|id| id.to_string()), Some(latest.key.clone()));
        return Ok(AppendPlan::Skip(PublishOutcome { is_new: false, version, commit_id, warning: None }));
    }
    let replaced_manifests = find_replaced_manifests(table, &log).await?;
    Ok(AppendPlan::Commit(log, replaced_manifests))
}

/// Fails if the table has an earlier append for `commit` that can be neither kept nor replaced.
pub async fn validate_append(table: &Table, commit: &CommitContext) -> Result<()> {
    plan_append(table, commit).await.map(drop)
}

/// Commits `rows` in place of the earlier append, unless that has one of `commit.skip_keys`.
pub async fn append_rows(
    catalog: &dyn Catalog,
    mut table: Table,
    rows: &BufferedRows,
    commit: &CommitContext,
) -> Result<PublishOutcome> {
    let mut plan = plan_append(&table, commit).await?;
    if let AppendPlan::Skip(outcome) = plan {
        return Ok(outcome);
    }
    let writer = SnapshotWriter::new(&table, &commit.pipeline, write_data_files(&table, rows).await?).await?;
    let (table_uuid, mut retry_delays) = (table.metadata().uuid(), compute_retry_delays(&table)?);
    loop {
        let (log, replaced_manifests) = match plan {
            AppendPlan::Skip(outcome) => return Ok(outcome),
            AppendPlan::Commit(log, replaced_manifests) => (log, replaced_manifests),
        };
        let snapshot = writer.write_snapshot(&table, replaced_manifests).await?;
        let position = SnapshotPosition::from_snapshot(&snapshot);
        let (key, row_count) = (commit.idempotency_key.clone(), rows.row_count as u64);
        let append = AppendCommit { key, row_count, snapshot: Some(position), is_replacement: true };
        let reference = SnapshotReference::new(position.id, read_retention(&table).await?);
        let updates = vec![
            TableUpdate::AddSnapshot { snapshot },
            TableUpdate::SetSnapshotRef { ref_name: MAIN_BRANCH.to_owned(), reference },
            TableUpdate::SetProperties { updates: log.build_properties(&append)? },
        ];
        let (version, commit_id) = (Some(position.id.to_string()), Some(append.key));
        let outcome = PublishOutcome { is_new: true, version, commit_id, warning: None };
        // A commit may have succeeded even though its response is an error, or a conflict after a proxy's retry.
        let has_snapshot = |table: &Table| table.metadata().snapshot_by_id(position.id).is_some();
        match catalog.commit_updates(&table, updates).await {
            Ok(true) => return Ok(outcome),
            Ok(false) => {}
            Err(error) => {
                let reloaded_table = catalog.find_table(table.identifier()).await.ok().flatten();
                return if reloaded_table.is_some_and(|table| has_snapshot(&table)) { Ok(outcome) } else { Err(error) };
            }
        }
        let create_conflict_error = || Error::new(ErrorKind::Conflict, "another writer changed the table concurrently");
        tokio::time::sleep(retry_delays.next().ok_or_else(create_conflict_error)?).await;
        let reloaded_table = catalog.find_table(table.identifier()).await?;
        table =
            reloaded_table.filter(|table| table.metadata().uuid() == table_uuid).ok_or_else(create_conflict_error)?;
        if has_snapshot(&table) {
            return Ok(outcome);
        }
        plan = plan_append(&table, commit).await?;
    }
}

/// Exponential backoff, as the table's `commit.retry` properties configure it.
fn compute_retry_delays(table: &Table) -> Result<impl Iterator<Item = Duration> + use<>> {
    let properties = table.metadata().table_properties();
    let min_delay_ms = properties.commit_min_retry_wait_ms().map_err(wrap_external)?;
    let max_delay_ms = properties.commit_max_retry_wait_ms().map_err(wrap_external)?;
    let delays =
        std::iter::successors(Some(min_delay_ms), move |delay| Some(delay.saturating_mul(2).min(max_delay_ms)));
    Ok(delays.map(Duration::from_millis).take(properties.commit_num_retries().map_err(wrap_external)?))
}
