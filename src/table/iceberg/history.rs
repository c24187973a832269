//! Searches a table's snapshot history.

use chrono::{DateTime, Utc};
use datafusion::common::{Result, plan_err};
use iceberg::spec::{SnapshotRef, TableMetadata, TableMetadataRef};
use iceberg::util::snapshot::ancestors_of;

use crate::table::markers_v1::ICEBERG_PIPELINE_PROPERTY;

/// Returns the id of the snapshot that was current at `time`, or `None` if the table had none yet. Fails if that
/// snapshot has expired.
///
/// Expiration removes a snapshot from the log, and some writers also clear its child's parent id. It is then
/// detectable only as a gap in the sequence numbers.
pub fn find_snapshot_as_of(metadata: &TableMetadataRef, time: DateTime<Utc>) -> Result<Option<i64>> {
    let (log, time_ms) = (metadata.history(), time.timestamp_millis());
    let split_index = log.iter().rposition(|entry| entry.timestamp_ms <= time_ms).map_or(0, |index| index + 1);
    let (earlier_entries, later_entries) = log.split_at(split_index);
    let snapshot_id = earlier_entries.last().map(|entry| entry.snapshot_id);
    let sequence_number =
        snapshot_id.and_then(|id| metadata.snapshot_by_id(id)).map_or(0, |snapshot| snapshot.sequence_number());
    let next_id = later_entries.first().map(|entry| entry.snapshot_id);
    let next_id = next_id.or(metadata.current_snapshot_id().filter(|_| log.is_empty()));
    let oldest_ancestor = next_id.and_then(|id| ancestors_of(metadata, id).last());
    let follows_expired_snapshot = |ancestor: SnapshotRef| {
        (snapshot_id.is_none() || ancestor.timestamp_ms() > time_ms)
            && (ancestor.parent_snapshot_id().is_some() || ancestor.sequence_number() > sequence_number + 1)
    };
    if oldest_ancestor.is_some_and(follows_expired_snapshot) {
        return plan_err!("the snapshot as of {time} has expired");
    }
    Ok(snapshot_id)
}

/// Returns the latest of `snapshot_id` and its ancestors that `pipeline` did not commit.
pub fn find_external_snapshot(metadata: &TableMetadata, mut snapshot_id: i64, pipeline: Option<&str>) -> Option<i64> {
    let is_from_pipeline = |snapshot: &&SnapshotRef| {
        let committer = snapshot.summary().additional_properties.get(ICEBERG_PIPELINE_PROPERTY);
        committer.is_some_and(|name| Some(name.as_str()) == pipeline)
    };
    while let Some(snapshot) = metadata.snapshot_by_id(snapshot_id).filter(is_from_pipeline) {
        snapshot_id = snapshot.parent_snapshot_id()?;
    }
    Some(snapshot_id)
}
