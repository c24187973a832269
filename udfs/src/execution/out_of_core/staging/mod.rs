//! Intermediate tables that one stage writes and later stages read.

pub mod directory;
pub mod file;
pub mod scan;
pub mod table;
