//! The numerical core of graphcluster, on libtorch. It depends on neither Arrow nor DataFusion, and does no I/O.
//!
//! An [`Estimator`] takes a [`Graph`] and a [`FeatureTable`] and returns a [`Clustering`]. `fit.rs` lists the stages:
//!
//! ```text
//! preprocessing -> model selection -> method -> post-processing -> export
//! ```
//!
//! The modules are declared bottom-up: each imports only from its own group and from earlier ones.

// Infrastructure.
mod config;
mod device;
mod error;
pub mod options;
mod progress;

// Data structures and numerical routines.
mod cluster;
mod embedding;
mod graph;
mod linalg;
mod linear_model;
pub mod metrics;
mod neighbors;
mod nn;
mod preprocessing;
mod sbm;

// The stages of a fit.
mod assignment;
mod dataset;
mod methods;
mod model;
mod model_selection;
mod postprocessing;
mod training;
mod warm_start;

// Entry points.
mod benchmark;
mod fit;
pub mod out_of_core;

#[cfg(test)]
mod testing;

pub use assignment::{Clustering, MAX_CLUSTERS};
pub use benchmark::{Throughput, measure_throughput};
pub use config::Config;
pub use device::allocator::release_free_memory;
pub use device::{DeviceInfo, get_device_info, initialize_device, set_thread_count};
pub use embedding::tsne::{MAX_TSNE_POINTS, compute_tsne};
pub use error::{Error, ErrorKind, Result, hide_caught_panics};
pub use fit::{Estimator, FitInputs};
pub use graph::builder::EdgeBlock;
pub use graph::weights::{log_scale_weight, merge_direction_weights};
pub use graph::{Graph, MAX_EDGES, MAX_NODES};
pub use linalg::csr::Csr;
pub use linalg::dense::DenseMatrix;
pub use methods::METHODS;
pub use methods::method::Method;
pub use model::Model;
pub use model::export::ExportOptions;
pub use model::lookup::hash_node_id;
pub use neighbors::knn_graph::NeighborSearch;
pub use preprocessing::table::{ColumnRole, FeatureColumn, FeatureTable, VectorBlock};
pub use progress::{NoopObserver, Notice, NoticeLevel, Observer};
pub use warm_start::PreviousClusters;
