//! The configs of the methods. Their user-facing hyperparameters are options.

use super::define::define_config;

define_config! {
    /// The warm start from previous clusters.
    WarmStartConfig {
        /// The fraction of the nodes that must have a previous cluster.
        min_coverage: f64 = 0.5,
        /// The previous clusters must reach this fraction of the k-means baseline's validation score.
        min_score_ratio: f64 = 0.95,
        /// The factor on the probability of a node's previous cluster.
        previous_label_prior: f64 = 2.0,
    }
}

define_config! {
    /// The ensemble method.
    EnsembleConfig {
        /// The principal components in which spectral clustering searches for neighbors.
        spectral_components: usize = 64,
        /// The maximum number of clusterings in the consensus.
        max_ensemble_size: usize = 8,
        /// Each of them must reach this fraction of the best validation score.
        min_score_ratio: f64 = 0.85,
        /// The restarts of the k-means that competes with the consensus.
        kmeans_restarts: usize = 8,
        /// Below this validation assortativity, a kNN graph is mostly noise, so the consensus must beat k-means
        /// significantly to initialize the block model.
        min_consensus_assortativity: f64 = 0.2,
        /// The penalty of the ridge regression that relabels term counts, relative to their total variance.
        ridge_penalty: f64 = 1.0 / 64.0,
        ridge_iterations: usize = 2,
    }
}

define_config! {
    /// The input features and batches of the neural methods.
    TrainingConfig {
        /// The number of rows that the input's principal components are fitted to.
        sample_size: usize = 1 << 15,
        /// The floor of the factor by which denoising shrinks a component of smoothed features.
        min_denoising_scale: f32 = 0.05,
        /// The maximum number of batches. Training cycles through them.
        max_batches: usize = 8,
        /// A batch has at least this many nodes for each cluster, regardless of `batch_size`.
        min_batch_nodes_per_cluster: usize = 8,
        /// The length of the random walks that sample a batch.
        walk_length: usize = 8,
        /// The fraction of an average node's weight that is on its edges and not on its self-loop, for a damping
        /// factor of 1. It is well below 1 because the input is already smoothed.
        max_edge_fraction: f64 = 0.6,
        min_edge_fraction: f64 = 0.01,
        /// The iterations of spherical k-means that correct the initial labels of unsmoothed features.
        spherical_kmeans_iterations: usize = 20,
    }
}

define_config! {
    /// The MLP classifier that extends labels to all nodes.
    ClassifierConfig {
        /// The hidden layer has 2k units, but at least this many.
        min_hidden_dim: usize = 128,
        learning_rate: f64 = 0.02,
        /// For noisy labels, weight decay is `min(weight_decay_scale / rows, max_weight_decay) / k`.
        weight_decay_scale: f64 = 160.0,
        max_weight_decay: f64 = 0.08,
        /// For distillation, weight decay is this value divided by `rows * k`.
        distillation_weight_decay_scale: f64 = 13.0,
        distillation_steps: usize = 300,
        distillation_batch_size: usize = 4096,
    }
}

define_config! {
    /// R²FGC.
    R2fgcConfig {
        /// The input uses the weakest filter with this fraction of the best score, since the networks smooth further.
        min_filter_score_ratio: f64 = 0.96,
        /// The root mean square norm of an input row. The paper's loss weights assume about this scale.
        input_norm: f64 = 2.4,
        /// The rows that approximate a batch in the self-correlation and in the pruning threshold.
        sampled_keys: usize = 128,
        /// The rows of the self-correlation at inference.
        inference_keys: usize = 512,
        /// The entries that are kept in a row of the diffusion matrix.
        diffusion_entries: usize = 16,
        /// The PageRank residual for each edge at which pushing stops.
        diffusion_tolerance: f32 = 1e-3,
        /// The weight of the autoencoder's relation loss, relative to the graph autoencoder's.
        attribute_relation_weight: f64 = 0.1,
        /// The k-means restarts for the initial clusters.
        kmeans_restarts: usize = 8,
        /// The steps of the classifier that assigns a graph of several batches.
        classifier_steps: usize = 40,
    }
}

define_config! {
    /// DSAGC.
    DsagcConfig {
        /// The input uses the weakest filter with this fraction of the best score, since a Laplacian filter follows.
        min_filter_score_ratio: f64 = 0.92,
        /// The columns of the similarity matrix that one step uses.
        sampled_keys: usize = 128,
    }
}
