//! Planning: resolves sources, sinks and models, and plans every query. Nothing here trains or writes a sink.

pub mod models;
mod placeholder;
pub mod planner;
mod resolver;
pub mod sinks;
mod sources;
