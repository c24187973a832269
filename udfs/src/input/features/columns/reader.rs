//! The interface of the column readers, and the types that they share.

use std::collections::BTreeMap;
use std::sync::Mutex;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::{DataFusionError, Result};
use graphcluster_engine::FeatureColumn;
use serde::{Deserialize, Serialize};

use crate::context::{CallContext, lock_ignoring_poison};
use crate::error::input_datafusion_err;
use crate::input::features::layout::ColumnKind;
use crate::input::ids::array::{Id, IdArray};

/// The maximum length of a list, and the maximum number of distinct keys in a map column.
pub(super) const MAX_DIMENSION: usize = 1_000_000;
pub(super) const NO_VALUES: ColumnOutcome = ColumnOutcome::Skipped { reason: "no values" };

/// Reads one column in chunks, which may arrive on several threads and in any order.
pub trait ColumnReader: Send + Sync {
    /// Stores the chunk that starts at `row_offset`, and returns the bytes retained. `ids` identify rows in errors.
    fn read_chunk(&self, row_offset: usize, array: &ArrayRef, ids: &IdArray) -> Result<usize>;
    /// Concatenates the chunks in row order. A reader created for a model's column can be reused afterwards.
    fn finish_column(&self, context: &CallContext) -> Result<ColumnOutcome>;
}

pub enum ColumnOutcome {
    Used { column: FeatureColumn, kind: ColumnKind, counts: MissingCounts },
    Skipped { reason: &'static str },
}

/// Counts the values of a column that carry no information.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct MissingCounts {
    /// NULL and NaN values. A NULL list counts once per dimension.
    pub missing: usize,
    /// Categories or map keys that are not in the model's vocabulary.
    pub unseen: usize,
}

impl MissingCounts {
    pub fn merge(&mut self, other: Self) {
        self.missing += other.missing;
        self.unseen += other.unseen;
    }
}

/// Builds the error for a list or map element that is not finite as an `f32`.
pub(super) fn overflow_error(column_name: &str, node_id: Id) -> DataFusionError {
    input_datafusion_err!(
        "column '{column_name}' has a value that is infinite, or beyond 3.4e38, for node {node_id}. Use NULL for a \
         missing value."
    )
}

/// A thread-safe buffer of chunks, keyed by row offset.
pub struct ChunkBuffer<T>(Mutex<BTreeMap<usize, T>>);

impl<T> Default for ChunkBuffer<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> ChunkBuffer<T> {
    pub fn insert(&self, row_offset: usize, chunk: T) {
        lock_ignoring_poison(&self.0).insert(row_offset, chunk);
    }

    /// Removes all chunks, and returns them in row order.
    pub fn drain(&self) -> impl Iterator<Item = T> + use<T> {
        std::mem::take(&mut *lock_ignoring_poison(&self.0)).into_values()
    }
}
