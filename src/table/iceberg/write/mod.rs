//! Appends rows to a table, in place of the earlier append for the same run date.

mod append;
mod data_files;
mod replacement;
mod retention;
mod snapshot;

pub use append::{append_rows, validate_append};
pub use data_files::validate_partition_types;
pub use retention::read_retention;
