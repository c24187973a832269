//! The configs of the post-processing stage.

use super::define::define_config;

define_config! {
    /// The baseline fallback, the choice of refinement, label propagation and ridge smoothing.
    PostprocessingConfig {
        /// If false, a fit returns the method's own labels.
        is_enabled: bool = true,
        /// The k-means baseline replaces a network's clusters only from this validation assortativity.
        min_fallback_assortativity: f64 = 0.3,
        /// It must also have this multiple of the network's assortativity.
        min_fallback_ratio: f64 = 2.0,
        /// The mean-field iterations from the k-means labels, from the propagated labels, and finally on all edges.
        kmeans_mean_field_iterations: usize = 6,
        propagated_mean_field_iterations: usize = 4,
        final_mean_field_iterations: usize = 3,
        /// When refinements are compared, a loss in feature assortativity is weighted by the candidate's edge
        /// assortativity plus this offset, up to `max_feature_penalty`.
        feature_penalty_offset: f64 = 0.1,
        max_feature_penalty: f64 = 0.5,
        /// The cap on the damping factor of label propagation.
        max_propagation_damping_factor: f64 = 0.8,
        /// The softmax temperature of the feature likelihood in label propagation.
        likelihood_temperature: f64 = 2.0,
        /// The inverse temperature of the propagated scores, divided by √k.
        propagation_sharpness: f64 = 3.0,
        /// The penalty of ridge smoothing, relative to the total variance of the features.
        ridge_penalty: f64 = 1.0 / 16.0,
        /// The damping factor of the ridge scores at feature weight 0. It falls linearly to 0 at weight 1.
        ridge_damping_factor: f64 = 0.9,
        /// The damping factor of the ridge scores after a block model.
        ridge_sbm_damping_factor: f64 = 0.5,
        /// The weight of the input probabilities in the ridge scores, at feature weight 1.
        ridge_input_weight: f64 = 0.3,
        /// The inverse temperature of the ridge scores, divided by √k.
        ridge_sharpness: f64 = 1.5,
        /// A fit of k > 2 that yields one cluster is an error from this many nodes for each cluster.
        min_collapse_nodes_per_cluster: usize = 10,
    }
}

define_config! {
    /// When belief propagation stops.
    StoppingRule {
        /// The iterations before the first convergence test. Early messages are dominated by the initial labels.
        min_iterations: usize = 3,
        max_iterations: usize = 30,
        /// It has converged once an iteration moves less than this fraction of the probability mass.
        tolerance: f64 = 0.003,
    }
}

define_config! {
    /// The stochastic block model: where it applies, how it is estimated, and when its result is rejected.
    SbmConfig {
        /// A graph is dense from this mean degree.
        min_dense_mean_degree: f64 = 12.0,
        /// The mean degree that a sparse graph with numeric features needs.
        min_sparse_mean_degree: f64 = 2.0,
        /// A graph has few triangles below this transitivity.
        max_transitivity: f64 = 0.125,
        /// A locally tree-like graph also exceeds the configuration model's transitivity by less than this.
        max_excess_transitivity: f64 = 0.02,
        /// The mean-field affinities are estimated from this many edges for each cluster pair.
        mean_field_edges_per_pair: usize = 256,
        min_mean_field_edges: usize = 1 << 21,
        /// The affinities of approximate message passing are estimated from this many edges for each cluster pair.
        amp_edges_per_pair: usize = 4,
        min_amp_edges: usize = 1 << 15,
        max_amp_edges: usize = 1 << 18,
        /// The weight of the log-priors. They are estimated from the beliefs that they influence, so at weight 1
        /// the largest cluster would grow without bound.
        prior_weight: f64 = 0.9,
        /// Added to the diagonal of the confusion matrix before it is inverted.
        confusion_regularization: f64 = 0.02,
        min_affinity: f64 = 0.05,
        stopping_rule: StoppingRule = StoppingRule::default(),
        /// The result has diverged if it keeps less than this fraction of the initial assortativity.
        min_assortativity_ratio: f64 = 0.6,
        /// That test applies only above this initial assortativity, which chance can reach.
        chance_assortativity: f64 = 0.04,
        /// The beliefs have collapsed to uniform below this root mean square distance from their mean.
        min_belief_deviation: f64 = 0.02,
    }
}
