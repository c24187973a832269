//! The run history: its records, their stored format, and the `runs` table.

mod format_v1;
pub mod record;
pub mod runs_table;
pub mod store;
