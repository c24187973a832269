//! Reads a snapshot. The `iceberg` crate only parses the metadata and position deletes: its scan returns wrong rows
//! after a type promotion, for nested fields that have evolved, and for imported files.

mod delete_index;
mod deletes;
mod parquet_file;
mod projection;
mod provider;
mod pruning;

pub use delete_index::DeleteIndex;
pub use provider::SnapshotProvider;
pub use pruning::{is_in_calendar_range, may_have_incomplete_bounds};
