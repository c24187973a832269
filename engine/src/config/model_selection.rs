//! The configs of the model selection stage.

use super::define::define_config;

define_config! {
    /// The edge split and the validation score.
    ValidationConfig {
        /// A graph with fewer edges is not split, and is scored on its training edges.
        min_split_edges: usize = 500,
        /// The fraction of the edges that is held out for validation.
        validation_fraction: f64 = 0.1,
        /// The cap on the expected number of validation edges.
        max_validation_edges: usize = 4000,
        /// A difference in assortativity is significant above this many standard errors.
        significance_z_score: f64 = 2.5,
        /// The weight of assortativity on feature neighbors, relative to that on validation edges.
        feature_score_weight: f64 = 0.5,
        /// The floor of assortativity's denominator, relative to its value for equal clusters. Without a floor, one
        /// giant cluster and a few small components would score best.
        min_denominator_fraction: f64 = 0.5,
        /// The k-means baseline uses the first k + 1 principal components, up to this many.
        max_baseline_components: usize = 64,
        /// The restarts of the k-means baseline.
        baseline_restarts: usize = 4,
    }
}

define_config! {
    /// The grid search over graph filters and metrics, and the feature weights that derive from it.
    SmoothingConfig {
        /// The PageRank filters of the grid, in ascending order. Must include 0.
        damping_factors: Vec<f64> = vec![0.0, 0.3, 0.55, 0.7, 0.8, 0.9, 0.97],
        /// The k-hop filters of the grid.
        hop_counts: Vec<usize> = vec![2, 4, 8],
        /// The PageRank filters for a spectral embedding, best first. They are not searched.
        embedding_damping_factors: Vec<f64> = vec![0.9, 0.8, 0.97],
        /// The k of the search if the user omits k.
        provisional_k: usize = 10,
        /// The k-means restarts of a trial.
        trial_restarts: usize = 2,
        /// Added to both terms of a filter's score relative to the best, for stability near 0.
        relative_score_offset: f64 = 0.01,
        /// Added to both terms of the feature relevance, so that it is 1 if the edges carry no signal.
        relevance_offset: f64 = 0.02,
        /// The feature weight is 0 up to this feature relevance.
        min_relevance: f64 = 0.2,
        /// Above `min_relevance`, the feature weight rises linearly to 1 over this range.
        relevance_range: f64 = 0.25,
        /// Term counts are informative from this feature relevance.
        min_term_relevance: f64 = 0.35,
        /// The maximum number of filters that the ensemble clusters under.
        max_candidate_filters: usize = 4,
        /// The largest damping factor among the candidates for informative term counts.
        max_term_damping_factor: f64 = 0.9,
        /// With fewer features for each cluster, the feature likelihood is down-weighted proportionally.
        min_features_per_cluster: usize = 4,
    }
}

define_config! {
    /// The projection of the features, their kNN edges, and the choice between features and a spectral embedding.
    FeatureSourceConfig {
        /// The number of rows that the projection and the denoising are fitted to.
        sample_size: usize = 1 << 15,
        /// The number of columns that are smoothed.
        max_dimension: usize = 128,
        /// Above this node count, only 2k columns are smoothed, but at least `min_dimension`.
        large_graph_nodes: usize = 100_000,
        min_dimension: usize = 32,
        /// The maximum number of kNN edges of a node.
        max_knn_neighbors: usize = 20,
        /// A node's kNN edges reach at most one in this many nodes of an average sampled cluster.
        knn_cluster_divisor: usize = 4,
        /// The total weight of a node's kNN edges, where one graph edge has weight 1.
        knn_total_weight: f32 = 0.5,
        /// kNN edges are also scaled by the feature weight to this power.
        knn_weight_exponent: i32 = 3,
        /// Outside the sample, only nodes up to this degree get kNN edges.
        max_knn_degree: usize = 4,
        /// The budget of similarity computations for those nodes.
        max_knn_comparisons: usize = 1 << 28,
        /// Regardless of the budget, they are compared with this many nodes for each neighbor and for each cluster.
        min_references_per_neighbor: usize = 16,
        min_references_per_cluster: usize = 8,
        /// Below this validation assortativity, smoothing removes almost no noise.
        weak_assortativity: f64 = 0.05,
        /// The floor of the factor by which denoising shrinks a component.
        min_denoising_scale: f32 = 0.3,
        /// The number of feature values that the test for homophily reads.
        homophily_test_values: usize = 1 << 21,
        /// Homophily is significant above this many standard errors.
        homophily_z_score: f64 = 5.0,
        /// Features are kept if their correlation across validation edges exceeds this many standard errors.
        correlation_z_score: f64 = 3.0,
        /// The bounds of that correlation threshold.
        min_correlation_threshold: f64 = 0.02,
        max_correlation_threshold: f64 = 0.08,
        /// A spectral embedding replaces the features only if it gains this much assortativity over them.
        min_embedding_gain: f64 = 0.1,
    }
}

define_config! {
    /// The spectral embedding that replaces missing or uninformative features.
    SpectralEmbeddingConfig {
        /// The multiple of the mean degree that is added to each degree, on a sparse and on a dense graph.
        sparse_regularization: f64 = 1.5,
        dense_regularization: f64 = 1.0,
        /// The eigenvectors for each cluster, on a sparse and on a dense graph.
        sparse_vectors_per_cluster: f64 = 3.0,
        dense_vectors_per_cluster: f64 = 1.5,
        /// The eigenvectors that are added to those.
        extra_vectors: usize = 2,
        max_dimension: usize = 128,
        /// The floor of the eigenvalue that weights a vector.
        min_eigenvalue: f64 = 1e-3,
        /// The value of the constant column, relative to the root mean square norm of a row.
        constant_column_scale: f64 = 0.1,
        /// The maximum number of smoothing hops on a sparse graph.
        max_smoothing_hops: usize = 40,
    }
}

define_config! {
    /// The selection of k.
    ClusterCountConfig {
        /// The initial grid below `max_k`.
        candidates: Vec<usize> = vec![2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 19, 24, 30, 38],
        /// The largest k that is selected.
        max_k: usize = 50,
        /// A larger k wins if its score is within this fraction of the best.
        tie_tolerance: f64 = 0.015,
        /// Below this k, the tolerance shrinks quadratically.
        full_tolerance_k: usize = 24,
        /// The k of the previous clusters is kept while it has this fraction of the best score.
        min_previous_score_ratio: f64 = 0.85,
    }
}
