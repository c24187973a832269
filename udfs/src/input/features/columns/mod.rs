//! Converts Arrow columns to the engine's feature columns. There is one reader for each kind of column.

mod categories;
mod lists;
mod maps;
mod numbers;
pub mod reader;
pub mod reader_kind;
pub mod text;
mod vocabulary;
