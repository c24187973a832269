//! Feature tables: column selection, reading, and the layout that maps table columns to engine columns.

pub mod batch_reader;
pub mod columns;
pub mod layout;
pub mod layout_v1;
pub mod parsing;
pub mod reader;
pub mod schema;
pub mod time_kind;
