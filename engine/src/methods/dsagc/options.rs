//! DSAGC's hyperparameters, with the paper's symbols.

use crate::options::{DefaultValue, OptionKind, OptionSpec};
use crate::training::options::{BATCH_SIZE, LEARNING_RATE, declare_loss_weight, declare_step_count};

pub const EPOCHS: OptionSpec =
    declare_step_count("epochs", 10, "The number of optimizer steps with the similarity loss, each on one batch.");
pub const PRETRAIN_EPOCHS: OptionSpec =
    declare_step_count("pretrain_epochs", 10, "The number of steps on the reconstruction loss alone.");
pub const CLASSIFIER_EPOCHS: OptionSpec = declare_step_count(
    "classifier_epochs",
    40,
    "The number of steps that train the final classifier. With 0, a graph of one batch keeps its pseudo-labels.",
);
pub const HIDDEN_WIDTH: OptionSpec =
    OptionSpec::integer("hidden_width", 128, (2, 8192), "The size of the hidden layers.");
pub const CODE_WIDTH: OptionSpec =
    OptionSpec::integer("code_width", 32, (2, 1024), "The embedding dimension, limited to the input dimension.");
pub const RECONSTRUCTION_WEIGHT: OptionSpec = declare_loss_weight(
    "reconstruction_weight",
    1.0,
    "The weight of the feature reconstruction loss after pre-training.",
);
pub const SIMILARITY_WEIGHT: OptionSpec =
    declare_loss_weight("similarity_weight", 5.0, "The weight of the self-supervised similarity loss (γ).");
pub const CONTRAST: OptionSpec = OptionSpec::number(
    "contrast",
    0.5,
    (0.0, 0.99),
    "The fraction by which the target distribution raises similarity within clusters and lowers it between them (t).",
);
pub const REFRESH_EVERY: OptionSpec = OptionSpec::integer(
    "refresh_every",
    5,
    (1, 100_000),
    "The number of steps between updates of the pseudo-labels (T).",
);
pub const NEIGHBORS: OptionSpec = OptionSpec {
    name: "neighbors",
    kind: OptionKind::Integer { min: 2, max: 2048 },
    default: DefaultValue::Derived("both 1/12 and 1/5 of the mean cluster size in the sample"),
    help: "The number of neighbors in the kNN graph for spectral clustering.",
};
pub const CENTRAL_SHARE: OptionSpec = OptionSpec::number(
    "central_share",
    0.8,
    (0.01, 1.0),
    "The fraction of each cluster that passes the centrality test for reliable pseudo-labels (k₁).",
);
pub const MARGIN_SHARE: OptionSpec = OptionSpec::number(
    "margin_share",
    0.8,
    (0.01, 1.0),
    "The minimum fraction of each cluster that passes the margin test for reliable pseudo-labels (k₂).",
);
pub const FILTER_ORDER: OptionSpec = OptionSpec::integer(
    "filter_order",
    2,
    (0, 100),
    "The order of the Laplacian filter on the classifier's input (α).",
);

pub const HYPERPARAMETERS: &[&OptionSpec] = &[
    &EPOCHS,
    &LEARNING_RATE,
    &BATCH_SIZE,
    &PRETRAIN_EPOCHS,
    &CLASSIFIER_EPOCHS,
    &HIDDEN_WIDTH,
    &CODE_WIDTH,
    &RECONSTRUCTION_WEIGHT,
    &SIMILARITY_WEIGHT,
    &CONTRAST,
    &REFRESH_EVERY,
    &NEIGHBORS,
    &CENTRAL_SHARE,
    &MARGIN_SHARE,
    &FILTER_ORDER,
];
