//! Low-dimensional embeddings of graphs and of points.

pub mod spectral;
pub mod tsne;
