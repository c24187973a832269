//! What the neural methods share: their input and batches, the optimizer loop, and the final classifier.

pub mod classifier;
pub mod loader;
pub mod memory;
pub mod options;
pub mod trainer;
