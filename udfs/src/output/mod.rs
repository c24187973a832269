//! Converts the engine's results to Arrow record batches.

pub mod batches;
pub mod edges;
pub mod nodes;
