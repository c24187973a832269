//! The third stage of a fit: the clustering methods. A method returns its own output, and does no post-processing.

mod dsagc;
mod ensemble;
pub mod method;
mod pseudo_labels;
mod r2fgc;
#[cfg(test)]
mod tests;

use method::Method;

/// All methods, the recommended one first.
pub static METHODS: &[&dyn Method] = &[&ensemble::Ensemble, &r2fgc::R2fgc, &dsagc::Dsagc];
