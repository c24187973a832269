//! Clustering algorithms for points. Each is fitted to a bounded sample of rows.

pub mod consensus;
pub mod kmeans;
pub mod spectral;
