//! The options that all neural methods declare.

use crate::options::OptionSpec;

pub const BATCH_SIZE: OptionSpec = OptionSpec::integer(
    "batch_size",
    8192,
    (64, 1 << 20),
    "The number of nodes in a batch. A larger graph is sampled into at most 8 batches, and each step uses one.",
);

pub const LEARNING_RATE: OptionSpec = OptionSpec::number("learning_rate", 5e-4, (1e-9, 10.0), "Adam's learning rate.");

/// Declares a number of optimizer steps.
pub const fn declare_step_count(name: &'static str, default: i64, help: &'static str) -> OptionSpec {
    OptionSpec::integer(name, default, (0, 100_000), help)
}

/// Declares the weight of a loss term. 0 disables the term.
pub const fn declare_loss_weight(name: &'static str, default: f64, help: &'static str) -> OptionSpec {
    OptionSpec::number(name, default, (0.0, 1e6), help)
}
