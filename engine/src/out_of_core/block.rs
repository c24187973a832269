//! Operations on a block of nodes that need no model.

use std::cell::Cell;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};
use tch::{Device, Kind, Tensor};

use crate::assignment::ensure_finite;
use crate::device::initialize_libtorch;
use crate::error::{Result, catch_panics};
use crate::graph::propagation::HopSum;
use crate::linalg::dense::{DenseMatrix, MatrixExt, to_column_tensor};
use crate::linalg::labels::count_labels;

/// Each cluster's totals over a set of nodes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ClusterTotals {
    /// The number of nodes for which it is the most probable cluster.
    pub sizes: Vec<usize>,
    /// The sum of its probabilities.
    pub(super) masses: Vec<f64>,
    /// The sum of its probabilities times the degrees.
    pub(super) volumes: Vec<f64>,
}

impl ClusterTotals {
    pub fn from_beliefs(beliefs: &DenseMatrix, degrees: &[f32]) -> Result<Self> {
        run_block_step(|| {
            let beliefs = beliefs.to_tensor();
            ensure_finite(&beliefs)?;
            let sum_columns = |values: &Tensor| Vec::try_from(values.sum_dim_intlist(0, false, Kind::Double));
            Ok(Self {
                sizes: count_labels(&beliefs.argmax_rows(), beliefs.column_count()),
                masses: sum_columns(&beliefs)?,
                volumes: sum_columns(&(&beliefs * to_column_tensor(degrees, Device::Cpu)))?,
            })
        })
    }

    /// Adds the totals of a disjoint set of nodes.
    pub fn add(&mut self, other: &Self) {
        fn add_elementwise<T: Copy + Default + AddAssign>(totals: &mut Vec<T>, values: &[T]) {
            totals.resize(totals.len().max(values.len()), T::default());
            totals.iter_mut().zip(values).for_each(|(total, value)| *total += *value);
        }
        add_elementwise(&mut self.sizes, &other.sizes);
        add_elementwise(&mut self.masses, &other.masses);
        add_elementwise(&mut self.volumes, &other.volumes);
    }
}

/// The weighted sum of several hops of the same nodes. At least one of the `weights` is positive.
pub fn mix_hops(hops: &[DenseMatrix], weights: &[f64]) -> Result<DenseMatrix> {
    run_block_step(|| {
        let mut sum = HopSum::default();
        hops.iter().zip(weights).for_each(|(hop, &weight)| sum.add_hop(&hop.to_tensor(), weight));
        Ok(DenseMatrix::from_tensor(&sum.into_tensor()))
    })
}

/// Runs a libtorch `operation` on any of the caller's threads.
pub(super) fn run_block_step<T>(operation: impl FnOnce() -> Result<T>) -> Result<T> {
    thread_local! {
        // Initialization costs more than a step does, so each thread does it once.
        static IS_INITIALIZED: Cell<bool> = const { Cell::new(false) };
    }
    if !IS_INITIALIZED.replace(true) {
        initialize_libtorch();
    }
    catch_panics(operation)
}
