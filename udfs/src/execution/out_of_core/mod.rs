//! Fits and predictions that never hold the whole graph in memory.
//!
//! The work is a sequence of stages. A stage is an ordinary plan of sorts, sort-merge joins and aggregates over staged
//! tables, followed by a step that transforms its rows and writes them as a new staged table. The `StageRunner`
//! executes stages locally, where they spill to disk, or on a `RemoteExecutor`.
//!
//! ```text
//! graph (validate and partition the tables) -> sampling and training (fit only) -> propagation -> result rows
//! ```

pub mod fit;
mod graph;
mod keys;
pub mod memory;
mod model;
pub mod operators;
pub mod predict;
mod propagation;
pub mod runner;
mod sample;
mod sampling;
pub mod stage;
pub mod staging;
pub mod vector_sum;
mod vectors;
