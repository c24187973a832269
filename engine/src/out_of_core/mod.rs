//! Fit and prediction for a graph that does not fit in memory. The engine trains on a sample and transforms blocks of
//! nodes. The caller stores all nodes, and computes the weighted sums over neighbors between those steps.
//!
//! ```text
//! fit:      fit_preprocessor -> hops -> fit_sample -> initial beliefs -> SampleRefiner -> finalize_cluster_ids
//! predict:  transform_features -> compute_propagation_input -> (sum, complete_hop)... -> mix_hops
//!           -> compute_initial_beliefs -> (compute_messages, sum, update_beliefs)... -> assign_clusters
//! ```

mod block;
mod fit;
mod refinement;
mod sample_size;
mod state;
#[cfg(test)]
mod tests;

pub use block::{ClusterTotals, mix_hops};
pub use fit::{FullGraph, GraphSample, fit_preprocessor, fit_sample, list_validation_edges};
pub use refinement::SampleRefiner;
pub use sample_size::{SampleSize, TableSize};
pub use state::FitState;

pub use crate::fit::get_seed;
pub use crate::graph::propagation::{GraphFilter, complete_hop};
