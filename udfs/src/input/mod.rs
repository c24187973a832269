//! Reads the table arguments of a function into the engine's graph and feature types.
//!
//! At plan time, the `schema` modules select and check columns. At execution time, the `reader` modules read the rows.
//! `graph` combines an edge table and a feature table, and `assignments` reads tables of cluster ids.

pub mod assignments;
pub mod clustered_graph;
pub mod column_options;
pub mod columns;
pub mod data_types;
pub mod edges;
pub mod examples;
pub mod features;
pub mod graph;
pub mod ids;
pub mod key_columns;
pub mod partitions;
pub mod prediction;
pub mod previous;
