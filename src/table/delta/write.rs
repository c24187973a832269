//! Idempotent writes to a Delta table, with optimistic concurrency control.

use std::sync::Arc;

use datafusion::common::{Column, Result, ScalarValue};
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::utils::conjunction;
use datafusion::prelude::{Expr, SessionContext, ident, lit};
use deltalake::delta_datafusion::DeltaSessionContext;
use deltalake::kernel::Transaction;
use deltalake::kernel::transaction::{CommitProperties, TransactionError};
use deltalake::operations::write::SchemaMode;
use deltalake::protocol::SaveMode;
use deltalake::table::state::DeltaTableState;
use deltalake::{DeltaResult, DeltaTable, DeltaTableError};
use futures::TryStreamExt;
use serde_json::json;

use super::append::{WritePlan, plan_append};
use super::commit_status::CommitId;
use super::commit_store::{prepare_commit, sync_log};
use super::entry::LogEntry;
use super::log::DeltaLog;
use super::scan::CorrectDeltaScans;
use super::validation::{is_schema_overwrite, resolve_partition_columns};
use crate::error::{Error, ErrorKind, wrap_external};
use crate::table::buffered_rows::BufferedRows;
use crate::table::interface::{CommitContext, PublishOutcome, TableVersion, WriteMode, WriteOperation};
use crate::table::markers_v1::{
    DELTA_COMMIT_INFO_FIELD, DeltaCommitMarker, format_delta_append_id, format_delta_replace_id,
};

/// The limit on attempts of a write whose commit conflicts with another writer's.
const MAX_COMMIT_ATTEMPTS: usize = 5;

/// Implements [`Table::publish`](crate::table::interface::Table::publish).
pub async fn publish_rows(
    log: &DeltaLog,
    rows: &BufferedRows,
    operation: &WriteOperation,
    commit: &CommitContext,
) -> Result<PublishOutcome> {
    let mut attempt = 1;
    loop {
        let table = log.load_table(TableVersion::Latest).await?;
        let (removals, last_entry) = match table.snapshot() {
            Err(_) => (Vec::new(), None),
            Ok(state) => {
                let last_entry = log.read_last_entry(state).await?;
                match plan_write(log, state, &last_entry, operation, commit).await? {
                    WritePlan::Write { removals } => (removals, Some(last_entry)),
                    // A commit whose response was lost is reported as a conflict, and is detected on the retry.
                    WritePlan::Skip(commit_id) => return finish_publish(log, &commit_id, attempt > 1, None).await,
                }
            }
        };
        let base_version = table.version();
        let hides_files = base_version.is_none() && has_plain_parquet_files(log).await?;
        let marker = DeltaCommitMarker {
            pipeline: commit.pipeline.clone(),
            idempotency_key: commit.idempotency_key.clone(),
            base_version,
            external_version: last_entry.as_ref().and_then(|entry| entry.find_external_version(Some(&commit.pipeline))),
        };
        let properties = build_commit_properties(&marker, operation, commit, !removals.is_empty());
        let session = create_write_session(&table, &commit.session);
        let table = prepare_commit(log, table, removals);
        let result = match (&operation.mode, base_version) {
            (WriteMode::Merge(key_columns), Some(_)) => {
                merge_rows(table, rows, key_columns, properties, &session).await
            }
            _ => write_rows(table, rows, operation, properties, &session).await,
        };
        match result {
            Ok(table) => {
                let state = table.snapshot().map_err(wrap_external)?;
                let idempotency_key = match &last_entry {
                    // A merge that changes nothing makes no commit.
                    Some(entry) if entry.version == state.version() => entry.get_idempotency_key(),
                    _ => Some(commit.idempotency_key.as_str()),
                };
                let warning = hides_files
                    .then(|| "had plain Parquet files, whose rows are not in the new Delta table".to_owned());
                return finish_publish(log, &CommitId::new(state, state.version(), idempotency_key), true, warning)
                    .await;
            }
            Err(error) if !is_commit_conflict(&error) => return Err(wrap_external(error)),
            Err(_) if attempt < MAX_COMMIT_ATTEMPTS => attempt += 1,
            Err(error) => {
                let message = format!("the commit conflicted with another writer in all {attempt} attempts: {error}");
                return Err(Error::new(ErrorKind::Conflict, message).with_cause(error).into());
            }
        }
    }
}

async fn plan_write(
    log: &DeltaLog,
    state: &DeltaTableState,
    last_entry: &LogEntry,
    operation: &WriteOperation,
    commit: &CommitContext,
) -> Result<WritePlan> {
    if operation.mode == WriteMode::Append {
        return plan_append(log, state, commit).await;
    }
    // Only the last commit counts, because any later one may have replaced the rows again.
    Ok(match last_entry.get_idempotency_key() {
        Some(key) if key == commit.idempotency_key => WritePlan::Skip(CommitId::new(state, state.version(), Some(key))),
        _ => WritePlan::Write { removals: Vec::new() },
    })
}

/// Also syncs a commit that is not new, because the run that made it may have been killed before its sync.
async fn finish_publish(
    log: &DeltaLog,
    commit_id: &CommitId,
    is_new: bool,
    warning: Option<String>,
) -> Result<PublishOutcome> {
    sync_log(log, commit_id.version).await?;
    let version = Some(commit_id.version.to_string());
    Ok(PublishOutcome { is_new, version, commit_id: Some(commit_id.to_string()), warning })
}

/// Returns a session with `deltalake`'s planner, and with the memory pool and stores of `parent`.
fn create_write_session(table: &DeltaTable, parent: &SessionContext) -> SessionContext {
    let session_state = DeltaSessionContext::with_runtime_env(parent.runtime_env()).state();
    let mut builder = SessionStateBuilder::new_from_existing(session_state);
    if let Ok(state) = table.snapshot() {
        builder = builder.with_physical_optimizer_rule(Arc::new(CorrectDeltaScans::new(state)));
    }
    SessionContext::new_with_state(builder.build())
}

fn is_commit_conflict(error: &DeltaTableError) -> bool {
    use TransactionError::{CommitConflict, MaxCommitAttempts};
    matches!(error, DeltaTableError::Transaction { source: CommitConflict(_) | MaxCommitAttempts(_) })
}

/// Ignores Delta data files (`-c000.`), which a killed run leaves without a commit.
async fn has_plain_parquet_files(log: &DeltaLog) -> Result<bool> {
    let is_plain = |name: &str| name == "_SUCCESS" || name.ends_with(".parquet") && !name.contains("-c000.");
    let files = log.get_object_store().list(None);
    Ok(files.try_any(|file| std::future::ready(file.location.filename().is_some_and(is_plain))).await?)
}

fn build_commit_properties(
    marker: &DeltaCommitMarker,
    operation: &WriteOperation,
    commit: &CommitContext,
    has_removals: bool,
) -> CommitProperties {
    // Concurrent commits with the same application id always conflict, whichever rows they change.
    let application_ids = match operation.mode {
        WriteMode::Append => [&commit.idempotency_key, &commit.key_prefix]
            .map(|key| format_delta_append_id(&commit.pipeline, key))
            .into(),
        _ => vec![format_delta_replace_id(&commit.pipeline)],
    };
    let version = marker.base_version.map_or(0, |base_version| base_version as i64 + 1);
    let mut commit_info = vec![(DELTA_COMMIT_INFO_FIELD.to_owned(), json!(marker))];
    commit_info.extend(has_removals.then(|| ("isBlindAppend".to_owned(), json!(false))));
    let properties = CommitProperties::default()
        .with_metadata(commit_info)
        .with_application_transactions(application_ids.iter().map(|id| Transaction::new(id, version)).collect())
        // Expired log entries may belong to other writers, and backfills need them for time travel.
        .with_cleanup_expired_logs(Some(false));
    // If another writer creates the table first, a retry inside `deltalake` would overwrite its metadata. Nor
    // would a retry notice that another writer has rewritten the files to remove.
    if marker.base_version.is_none() || has_removals { properties.with_max_retries(0) } else { properties }
}

/// Upserts `rows` into an existing table.
async fn merge_rows(
    table: DeltaTable,
    rows: &BufferedRows,
    key_columns: &[String],
    properties: CommitProperties,
    session: &SessionContext,
) -> DeltaResult<DeltaTable> {
    let qualify = |alias: &str, name: &String| Expr::Column(Column::new(Some(alias), name));
    let predicate = conjunction(key_columns.iter().map(|name| qualify("target", name).eq(qualify("source", name))));
    let column_names = || rows.schema.fields().iter().map(|field| field.name());
    let merge = table
        .merge(session.read_table(rows.to_table_provider()?)?, predicate.unwrap_or(lit(false)))
        .with_source_alias("source")
        .with_target_alias("target")
        .with_session_state(Arc::new(session.state()))
        .with_commit_properties(properties)
        .when_matched_update(|update| {
            column_names().fold(update, |update, name| update.update(Column::from_name(name), qualify("source", name)))
        })?
        .when_not_matched_insert(|insert| {
            column_names().fold(insert, |insert, name| insert.set(Column::from_name(name), qualify("source", name)))
        })?;
    let (table, _metrics) = merge.await?;
    Ok(table)
}

/// Creates the table, appends to it, or overwrites all of it or one partition.
async fn write_rows(
    table: DeltaTable,
    rows: &BufferedRows,
    operation: &WriteOperation,
    properties: CommitProperties,
    session: &SessionContext,
) -> DeltaResult<DeltaTable> {
    let is_new_table = table.version().is_none();
    let overwrites_schema = table.snapshot().is_ok_and(|state| is_schema_overwrite(state, &rows.schema, operation));
    let partition_columns = resolve_partition_columns(table.snapshot().ok(), &rows.schema, operation);
    let write = table
        .write([])
        .with_input_plan(session.read_table(rows.to_table_provider()?)?.into_unoptimized_plan())
        .with_session_state(Arc::new(session.state()))
        .with_partition_columns(partition_columns)
        .with_commit_properties(properties);
    let write = match &operation.mode {
        _ if is_new_table => write,
        _ if overwrites_schema => write.with_save_mode(SaveMode::Overwrite).with_schema_mode(SchemaMode::Overwrite),
        WriteMode::Overwrite => write.with_save_mode(SaveMode::Overwrite),
        WriteMode::ReplacePartition(values) => {
            let build_equality = |(name, value): &(String, ScalarValue)| {
                DeltaResult::Ok(ident(name).eq(lit(value.cast_to(rows.schema.field_with_name(name)?.data_type())?)))
            };
            let predicate = conjunction(values.iter().map(build_equality).collect::<DeltaResult<Vec<_>>>()?);
            write.with_save_mode(SaveMode::Overwrite).with_replace_where(predicate.unwrap_or(lit(false)))
        }
        WriteMode::Append | WriteMode::Merge(_) => write,
    };
    write.await
}
