//! Opens a version of a Delta table for reading.

use std::sync::Arc;

use datafusion::common::{Result, plan_datafusion_err, plan_err};
use deltalake::kernel::transaction::PROTOCOL;

use super::append::{AppendStatus, find_append};
use super::log::DeltaLog;
use super::scan::DeltaProvider;
use super::validation::convert_protocol_error;
use crate::table::interface::{AppendScope, TableLookup, TableSnapshot, TableVersion};

/// Implements [`Table::read`](crate::table::interface::Table::read).
pub async fn read_snapshot(log: &DeltaLog, requested: TableVersion, pipeline: Option<&str>) -> Result<TableLookup> {
    let table = log.load_table(requested).await?;
    let Ok(state) = table.snapshot() else { return Ok(TableLookup::Missing("there is no Delta table".to_owned())) };
    PROTOCOL.can_read_from(state).map_err(|error| convert_protocol_error(error, "read"))?;
    let version = state.version();
    if let TableVersion::AsOf(time) = requested {
        let commit_time = log.read_commit_time(version).await?;
        if commit_time.timestamp_millis() > time.timestamp_millis() {
            let reason = format!("the oldest version, {version}, was committed at {commit_time}, after as_of = {time}");
            return if version == 0 { Ok(TableLookup::Missing(reason)) } else { plan_err!("{reason}") };
        }
    }
    // The table id distinguishes this table from a deleted one at the same path.
    let external_version = log.read_last_entry(state).await?.find_external_version(pipeline);
    let external_version = external_version.map(|version| format!("{} {version}", state.metadata().id()));
    Ok(TableLookup::Found(TableSnapshot {
        provider: Arc::new(DeltaProvider::new(log, state, |_| true).await?),
        version: version.to_string(),
        external_version: external_version.unwrap_or_default(),
    }))
}

/// Implements [`Table::exclude_append`](crate::table::interface::Table::exclude_append).
pub async fn exclude_append(log: &DeltaLog, snapshot: TableSnapshot, scope: &AppendScope) -> Result<TableSnapshot> {
    let provider = snapshot.provider.downcast_ref::<DeltaProvider>();
    let state = &provider.ok_or_else(|| plan_datafusion_err!("the snapshot is not of a Delta table"))?.state;
    let append = find_append(log, state, &scope.pipeline, &scope.key_prefixes).await?;
    let Some(AppendStatus::Intact(paths)) = append.map(|append| append.status) else { return Ok(snapshot) };
    let provider = Arc::new(DeltaProvider::new(log, state, |path| !paths.contains(path)).await?);
    Ok(TableSnapshot { provider, ..snapshot })
}
