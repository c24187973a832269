//! Dense and sparse linear algebra, distances and random numbers.

pub mod csr;
pub mod dense;
pub mod distance;
pub mod eigen;
pub mod labels;
pub mod pca;
pub mod random;
pub mod sparse;
