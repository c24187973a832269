//! R²FGC's hyperparameters, with the paper's symbols.

use crate::options::OptionSpec;
use crate::training::options::{BATCH_SIZE, LEARNING_RATE, declare_loss_weight, declare_step_count};

pub const EPOCHS: OptionSpec =
    declare_step_count("epochs", 20, "The number of optimizer steps on the total loss, each on one batch.");
pub const PRETRAIN_EPOCHS: OptionSpec = declare_step_count(
    "pretrain_epochs",
    5,
    "The number of steps that pre-train the two autoencoders separately, and of those that pre-train them jointly.",
);
pub const HIDDEN_WIDTH: OptionSpec = OptionSpec::integer(
    "hidden_width",
    48,
    (2, 2048),
    "The size of the first hidden layer, raised to twice the embedding dimension if that is larger. Each further layer \
     doubles it.",
);
pub const CODE_WIDTH: OptionSpec = OptionSpec::integer(
    "code_width",
    16,
    (2, 1024),
    "The embedding dimension, raised to k if that is larger, and limited to the input dimension.",
);
pub const NOISE: OptionSpec =
    OptionSpec::number("noise", 0.1, (0.0, 10.0), "The standard deviation of the multiplicative feature noise.");
pub const PRUNE_SHARE: OptionSpec = OptionSpec::number(
    "prune_share",
    0.1,
    (0.0, 1.0),
    "One view drops a node's edges to this fraction of all nodes, the least similar ones.",
);
pub const TELEPORT: OptionSpec =
    OptionSpec::number("teleport", 0.2, (0.01, 1.0), "The teleport probability of the PageRank diffusion (η).");
pub const GLOBAL_ANCHORS: OptionSpec =
    OptionSpec::integer("global_anchors", 256, (1, 65_536), "The number of anchors sampled from the batch (M₁).");
pub const LOCAL_ANCHORS: OptionSpec =
    OptionSpec::integer("local_anchors", 8, (1, 256), "The number of anchors from each node's diffusion (M₂).");
pub const ANCHOR_SKEW: OptionSpec =
    OptionSpec::number("anchor_skew", 0.8, (0.01, 1.0), "Below 1, favors low-degree nodes as global anchors (β).");
pub const GLOBAL_WEIGHT: OptionSpec =
    declare_loss_weight("global_weight", 1.0, "The weight of the relation loss for global anchors.");
pub const LOCAL_WEIGHT: OptionSpec =
    declare_loss_weight("local_weight", 0.1, "The weight of the relation loss for local anchors.");
pub const PRESERVATION_WEIGHT: OptionSpec = declare_loss_weight(
    "preservation_weight",
    1.0,
    "The weight of the loss term that aligns a node's relations in the two views.",
);
pub const REDUNDANCY_WEIGHT: OptionSpec = declare_loss_weight(
    "redundancy_weight",
    1.0,
    "The weight of the loss term that decorrelates the relations of different nodes.",
);
pub const RECONSTRUCTION_WEIGHT: OptionSpec =
    declare_loss_weight("reconstruction_weight", 1.0, "The weight of the feature reconstruction loss.");
pub const ADJACENCY_WEIGHT: OptionSpec =
    declare_loss_weight("adjacency_weight", 0.1, "The weight of the adjacency reconstruction loss (α).");
pub const PROPAGATION_WEIGHT: OptionSpec =
    declare_loss_weight("propagation_weight", 5000.0, "The weight of propagation regularization (ε).");
pub const CLUSTERING_WEIGHT: OptionSpec =
    declare_loss_weight("clustering_weight", 10.0, "The weight of the self-training loss (κ).");

pub const HYPERPARAMETERS: &[&OptionSpec] = &[
    &EPOCHS,
    &LEARNING_RATE,
    &BATCH_SIZE,
    &PRETRAIN_EPOCHS,
    &HIDDEN_WIDTH,
    &CODE_WIDTH,
    &NOISE,
    &PRUNE_SHARE,
    &TELEPORT,
    &GLOBAL_ANCHORS,
    &LOCAL_ANCHORS,
    &ANCHOR_SKEW,
    &GLOBAL_WEIGHT,
    &LOCAL_WEIGHT,
    &PRESERVATION_WEIGHT,
    &REDUNDANCY_WEIGHT,
    &RECONSTRUCTION_WEIGHT,
    &ADJACENCY_WEIGHT,
    &PROPAGATION_WEIGHT,
    &CLUSTERING_WEIGHT,
];
