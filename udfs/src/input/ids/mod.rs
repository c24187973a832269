//! Node ids: their columns and types, their values, and the mapping to dense node indices.

pub mod array;
pub mod index;
pub mod schema;
