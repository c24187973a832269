//! The degree-corrected stochastic block model (SBM), and inference by belief propagation.
//!
//! `belief_propagation` has the loop. `mean_field` and `amp` are its two update rules.

pub mod amp;
pub mod applicability;
pub mod belief_propagation;
pub mod mean_field;
pub mod model;
