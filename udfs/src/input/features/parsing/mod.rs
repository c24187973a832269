//! Numbers and dates in string columns.
//!
//! One decimal comma or "N/A" makes a file reader infer a string type for a whole numeric column, which must not be
//! mistaken for a categorical one. `amounts` and `dates` parse single values, `inference` infers what a column
//! contains, and `conversion` converts a whole column.

pub mod amounts;
pub mod conversion;
pub mod dates;
pub mod inference;
