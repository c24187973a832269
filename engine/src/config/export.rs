//! The configs of model export and of the out-of-core fit, which also ends in a distilled model.

use super::define::define_config;
use super::postprocessing::StoppingRule;

/// One stage of training the refinement parameters.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct RefinementTrainingStage {
    /// The belief propagation iterations that are unrolled.
    pub iterations: usize,
    /// The optimizer steps.
    pub steps: usize,
}

define_config! {
    /// The distillation of a fit's clusters into a saved model.
    DistillationConfig {
        /// The maximum number of nodes that the classifier is trained on.
        sample_size: usize = 1 << 16,
        /// The scale of a node's unsmoothed features in the classifier's input, relative to its smoothed ones.
        unsmoothed_feature_scale: f64 = 0.5,
        /// The PageRank filter of a model whose clusters come from a block model.
        sbm_damping_factor: f64 = 0.7,
        /// Above `large_graph_nodes`, a k-hop filter replaces it, because it is much faster.
        sbm_hop_count: usize = 2,
        large_graph_nodes: usize = 100_000,
        /// Refinement iterations are added until the model reproduces this fraction of the labels.
        target_agreement: f64 = 0.97,
        max_iterations: usize = 8,
        /// A classifier can memorize a block model's clusters and then degrades when edges change, so such a model
        /// gets this many iterations if they reach `target_agreement`.
        min_sbm_iterations: usize = 2,
        /// Below this agreement, the refinement parameters are trained. Each step propagates over the full graph.
        min_untrained_agreement: f64 = 0.96,
        /// They are not trained if one iteration needs more multiplications than this.
        max_iteration_cost: usize = 1 << 30,
        training_stages: Vec<RefinementTrainingStage> = vec![
            RefinementTrainingStage { iterations: 4, steps: 96 },
            RefinementTrainingStage { iterations: 8, steps: 48 },
        ],
        learning_rate: f64 = 0.04,
        /// The approximate number of message values that the training nodes aggregate.
        training_message_values: usize = 1 << 22,
    }
}

define_config! {
    /// The out-of-core fit.
    OutOfCoreConfig {
        /// The sample has at least this many nodes in total, and `min_nodes_per_cluster` for each cluster.
        min_sample_nodes: usize = 1 << 11,
        min_nodes_per_cluster: usize = 16,
        /// `batch_size` is halved to fit the memory limit only while it is above this value.
        min_batch_size: usize = 1 << 9,
        /// Each iteration scans all edges, so this rule stops sooner than the in-memory one.
        stopping_rule: StoppingRule = StoppingRule { min_iterations: 1, max_iterations: 8, tolerance: 0.01 },
    }
}
