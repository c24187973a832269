//! Linear models that predict cluster membership from features.

pub mod affine;
pub mod lda;
pub mod ridge;
