//! Reading and writing Parquet, CSV, TSV, JSON and Arrow files, locally or in an object store.
//!
//! A read has four stages: [`listing`] enumerates a location, [`file_set`] selects its data files, `read_plan`
//! infers their schema, and [`provider`] builds the DataFusion table. [`writer`] encodes query results.

mod arrow;
mod csv;
mod data_file;
pub mod delta_detection;
mod download;
pub mod file_set;
pub mod format;
pub mod formula;
pub mod inference;
mod json;
pub mod listing;
pub mod parquet;
pub mod provider;
mod read_plan;
pub mod refresh;
mod snapshot;
mod verified_source;
pub mod writer;
mod xlsx;
