//! The pipeline file: parsing, static validation and parameter binding. Nothing here opens a table.

pub mod calendar;
pub mod diagnostics;
pub mod literals;
pub mod params;
pub mod pipeline;
pub mod spec;
mod time_zone;
mod validation;
mod yaml;
