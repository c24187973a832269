//! Edge tables: column selection, row validation and reading.

pub mod batch;
pub mod reader;
pub mod schema;
pub mod validation;
