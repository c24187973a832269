//! The heuristic that decides whether a block model describes a graph.

use crate::config::postprocessing::SbmConfig;
use crate::graph::statistics::GraphStatistics;
use crate::preprocessing::feature_kind::FeatureKind;

/// Whether to trust a block model without evidence from validation edges. Belief propagation is near-optimal if
/// neighborhoods are trees, and counts the same evidence repeatedly if they have many triangles.
pub fn is_sbm_applicable(statistics: &GraphStatistics, feature_kind: FeatureKind, config: &SbmConfig) -> bool {
    let is_dense = statistics.mean_degree >= config.min_dense_mean_degree;
    let has_few_triangles = statistics.transitivity < config.max_transitivity;
    let is_locally_tree_like = has_few_triangles
        && statistics.transitivity - statistics.expected_transitivity < config.max_excess_transitivity;
    match feature_kind {
        // The embedding was computed from the validation edges too, so they cannot compare refinements.
        FeatureKind::SpectralEmbedding => is_dense || is_locally_tree_like,
        _ if is_dense => has_few_triangles,
        // Term counts are far from Gaussian, and a sparse graph has too few edges to correct that.
        FeatureKind::TermCounts => false,
        FeatureKind::Numeric => statistics.mean_degree >= config.min_sparse_mean_degree && is_locally_tree_like,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linalg::random::Rng;
    use crate::testing::PlantedGraph;
    use crate::{EdgeBlock, Graph};

    #[test]
    fn ignores_triangles_that_hubs_close_by_chance() {
        let is_applicable = |statistics| is_sbm_applicable(&statistics, FeatureKind::Numeric, &SbmConfig::default());
        let mut rng = Rng::new(0);
        let mut draw_endpoints = || Vec::from_iter((0..8000).map(|_| (2000.0 * rng.draw_uniform().powi(2)) as u32));
        let graph =
            Graph::from_edges(2000, &[EdgeBlock { src: draw_endpoints(), dst: draw_endpoints(), weight: None }]);
        let statistics = GraphStatistics::new(graph.adjacency());
        assert!(statistics.transitivity > 0.02 && is_applicable(statistics));
        assert!(!is_applicable(GraphStatistics::new(PlantedGraph::with_triangles(3000, 3, 0.0).graph.adjacency())));
    }
}
