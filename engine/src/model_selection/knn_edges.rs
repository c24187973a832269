//! Low-weight edges between nodes with similar features. They let smoothing work where the graph is sparse.

use tch::Tensor;

use super::scorer::ValidationScorer;
use crate::config::model_selection::FeatureSourceConfig;
use crate::linalg::csr::Csr;
use crate::linalg::dense::MatrixExt;
use crate::linalg::distance::Metric;
use crate::neighbors::brute_force::NearestNeighbors;
use crate::preprocessing::feature_kind::FeatureKind;

/// The nearest neighbors in feature space within the scorer's uniform sample.
pub struct FeatureNeighbors {
    /// `neighbor_count + 1` for each sampled node, since a node finds itself.
    pub sample_neighbors: NearestNeighbors,
    sample_nodes: Vec<u32>,
    /// The normalized features of `sample_nodes`.
    references: Tensor,
    metric: Metric,
    neighbor_count: usize,
}

impl FeatureNeighbors {
    pub fn search(
        features: &Tensor,
        feature_kind: FeatureKind,
        scorer: &ValidationScorer,
        k: usize,
        config: &FeatureSourceConfig,
    ) -> Self {
        let metric = feature_kind.get_candidate_metrics(features.column_count())[0];
        let neighbor_count = (scorer.sample_size / (config.knn_cluster_divisor * k)).clamp(1, config.max_knn_neighbors);
        let sample_nodes = scorer.nodes[..scorer.sample_size].to_vec();
        let references = metric.normalize_rows(&features.select_rows(&sample_nodes));
        let sample_neighbors = NearestNeighbors::search(&references, &references, neighbor_count + 1, metric);
        Self { sample_neighbors, sample_nodes, references, metric, neighbor_count }
    }

    /// Symmetric edges within the sample, and directed edges to it from the other nodes of low degree. A node whose
    /// features are all missing selects no neighbors.
    pub fn into_edges(self, features: &Tensor, adjacency: &Csr, k: usize, config: &FeatureSourceConfig) -> Csr {
        let Self { sample_neighbors, sample_nodes, references, metric, neighbor_count } = self;
        let node_count = adjacency.row_count();
        let mut sample_index_by_node = vec![None; node_count];
        sample_nodes.iter().zip(0u32..).for_each(|(&node, index)| sample_index_by_node[node as usize] = Some(index));
        let low_degree_nodes = Vec::from_iter((0..node_count as u32).filter(|&node| {
            adjacency.row(node as usize).len() <= config.max_knn_degree && sample_index_by_node[node as usize].is_none()
        }));
        let low_degree_neighbors = (!low_degree_nodes.is_empty()).then(|| {
            let reference_count = (config.max_knn_comparisons / low_degree_nodes.len())
                .max(config.min_references_per_neighbor * neighbor_count)
                .max(config.min_references_per_cluster * k);
            let queries = metric.normalize_rows(&features.select_rows(&low_degree_nodes));
            NearestNeighbors::search(&queries, &references.first_rows(reference_count), neighbor_count, metric)
        });

        let norms = features.norm_scalaropt_dim(2, 1, false).to_vec();
        let weight = config.knn_total_weight / neighbor_count as f32;
        let sample_edges = Csr::from_rows(sample_nodes.len(), |index, entries| {
            if norms[sample_nodes[index] as usize] > 0.0 {
                let neighbors =
                    sample_neighbors.get_neighbors(index).iter().filter(|&&neighbor| neighbor as usize != index);
                entries.extend(neighbors.take(neighbor_count).map(|&neighbor| (neighbor, weight)));
            }
        });
        let sample_edges = sample_edges.symmetrize();
        Csr::from_rows(node_count, |node, entries| {
            if let Some(index) = sample_index_by_node[node] {
                let edges = sample_edges.row(index as usize);
                entries.extend(edges.map(|(neighbor, weight)| (sample_nodes[neighbor as usize], weight)));
            } else if let Some(nearest) = &low_degree_neighbors
                && let Ok(query) = low_degree_nodes.binary_search(&(node as u32))
                && norms[node] > 0.0
            {
                let neighbors = nearest.get_neighbors(query).iter();
                entries.extend(neighbors.map(|&neighbor| (sample_nodes[neighbor as usize], weight)));
            }
        })
    }
}
