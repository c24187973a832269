//! Tables that queries and pipelines read and publish to: Delta Lake, Iceberg and plain files.

mod buffered_rows;
mod copy;
#[cfg(feature = "delta")]
mod delta;
mod factory;
mod files;
#[cfg(feature = "iceberg")]
mod iceberg;
mod interface;
#[cfg_attr(not(all(feature = "delta", feature = "iceberg")), expect(dead_code))]
pub mod markers_v1;
pub mod opener;
mod partition_values;
#[cfg_attr(not(any(feature = "delta", feature = "iceberg")), expect(dead_code))]
mod schema;
mod snapshot_cache;

pub use buffered_rows::BufferedRows;
pub use copy::{publish_copied_files, publish_copy_to_delta};
pub use factory::{open_delta_table, open_iceberg_table};
pub use files::FileTable;
pub use interface::{
    AppendScope, CatalogConfig, CommitContext, PublishOutcome, RecordedCommit, Table, TableLookup, TableVersion,
    WriteMode, WriteOperation, WriteTarget,
};
pub use opener::{PipelineScope, TableOpener};
pub use schema::validate_schema;
pub use snapshot_cache::SnapshotRequest;
