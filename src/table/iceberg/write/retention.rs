//! Reads the retention settings of the main branch, which a commit must restate to keep them.

use std::collections::HashMap;
use std::io::Cursor;

use datafusion::common::{Result, plan_err};
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use iceberg::spec::{FormatVersion, MAIN_BRANCH, SnapshotReference, SnapshotRetention};
use iceberg::table::Table;
use serde::Deserialize;

use crate::error::wrap_external;

const GZIP_MAGIC: [u8; 2] = [0x1F, 0x8B];

/// The part of the table's metadata that `TableMetadata` keeps private.
#[derive(Deserialize)]
struct References {
    refs: Option<HashMap<String, SnapshotReference>>,
}

/// Fails if a commit would lose a branch, a tag or a retention setting.
pub async fn read_retention(table: &Table) -> Result<SnapshotRetention> {
    let default_retention = SnapshotRetention::branch(None, None, None);
    if table.metadata().format_version() != FormatVersion::V1 {
        let json = serde_json::to_vec(table.metadata()).map_err(wrap_external)?;
        let references: References = serde_json::from_slice(&json).map_err(wrap_external)?;
        let main_branch = references.refs.unwrap_or_default().remove(MAIN_BRANCH);
        return Ok(main_branch.map_or(default_retention, |branch| branch.retention));
    }
    // The `iceberg` crate drops the references of version 1 when it parses the metadata.
    let read_file = async { table.file_io().new_input(table.metadata_location_result()?)?.read().await };
    let bytes = read_file.await.map_err(wrap_external)?;
    let compression = match bytes.starts_with(&GZIP_MAGIC) {
        true => FileCompressionType::GZIP,
        false => FileCompressionType::UNCOMPRESSED,
    };
    let json = std::io::read_to_string(compression.convert_read(Cursor::new(bytes))?)?;
    let references = serde_json::from_str::<References>(&json).map_err(wrap_external)?.refs.unwrap_or_default();
    if references.iter().any(|(name, reference)| name != MAIN_BRANCH || reference.retention != default_retention) {
        return plan_err!(
            "an append would lose the branches, tags or retention settings of a table in format version 1. Upgrade the \
             table to format version 2"
        );
    }
    Ok(default_retention)
}
