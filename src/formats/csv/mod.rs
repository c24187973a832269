//! CSV and TSV files, including spreadsheet exports with titles, padding and other delimiters.

mod dialect;
mod file;
mod header;
mod limits;
pub mod table;
mod thousands;
