//! A specialised Parquet reader for feature tables with lists of floats.
//!
//! Parquet stores a repetition level and a definition level for each list element, and Arrow's reader expands and
//! checks them one by one. In a feature table these levels form long runs, as do the zeros of sparse features, so this
//! reader processes whole runs. It falls back to Arrow's reader for NULLs, empty lists and other encodings.

mod list_decoder;
mod rle;
mod row_group;
pub mod rule;
