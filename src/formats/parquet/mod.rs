//! Parquet scans that return what the files hold, whatever their statistics claim.

pub mod external_table;
pub mod format;
mod reader;
pub mod scan;
pub mod statistics;
