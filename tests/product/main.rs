//! Integration tests of the SQL functions, the Rust API and the command.

mod arguments;
mod browser;
mod calendar;
mod command;
mod csv;
mod docs;
mod edges;
mod errors;
mod features;
mod files;
mod fixture;
mod float_lists;
mod ids;
mod knn;
mod metrics;
mod models;
mod own_context;
#[cfg(feature = "polars")]
mod polars_frames;
mod previous;
mod profile;
mod public_graphs;
mod queries;
mod report;
mod resources;
mod results;
mod terminal;
mod text_columns;
mod units;
