//! The options that every clustering method accepts.

use super::spec::{DefaultValue, OptionKind, OptionSpec};

pub const SEED: OptionSpec =
    OptionSpec::integer("seed", 0, (i64::MIN, i64::MAX), "The seed of the random number generator.");

pub const DEVICE: OptionSpec = OptionSpec {
    name: "device",
    kind: OptionKind::Text,
    default: DefaultValue::Text("auto"),
    help: "'cpu', 'cuda', 'cuda:N', or 'auto' for CUDA if it is available.",
};

pub const EMBEDDING: OptionSpec = OptionSpec {
    name: "embedding",
    kind: OptionKind::Flag,
    default: DefaultValue::Flag(false),
    help: "Adds a list column with each node's smoothed features. It holds a learned embedding only for an in-memory \
           fit of at most `batch_size` nodes by `r2fgc_cluster`, or by `dsagc_cluster` with `classifier_epochs` 0.",
};

pub const PROBABILITIES: OptionSpec = OptionSpec {
    name: "probabilities",
    kind: OptionKind::Flag,
    default: DefaultValue::Flag(false),
    help: "Adds a list column with each node's probability for each cluster.",
};

pub const SMOOTHING: OptionSpec = OptionSpec {
    name: "smoothing",
    kind: OptionKind::Number { min: 0.0, max: 0.99 },
    default: DefaultValue::Derived("selected on validation edges"),
    help: "The damping factor of the personalized PageRank filter that smooths the features; 0 disables smoothing.",
};
