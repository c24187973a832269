//! Scores clusterings without ground truth, by how well they predict the validation edges.

use std::collections::HashMap;

use rayon::prelude::*;
use tch::Tensor;

use super::split::EdgeSplit;
use crate::cluster::kmeans::get_sample_size;
use crate::config::model_selection::ValidationConfig;
use crate::linalg::csr::Csr;
use crate::linalg::dense::MatrixExt;
use crate::linalg::random::Rng;
use crate::neighbors::brute_force::NearestNeighbors;

/// Two indices into [`ValidationScorer::nodes`], and a weight.
#[derive(Clone, Copy)]
struct WeightedPair {
    first: u32,
    second: u32,
    weight: f32,
}

/// How often pairs of nodes share a cluster: 0 for chance, 1 for always.
#[derive(Clone, Copy, Debug)]
pub struct Assortativity {
    /// Over the validation edges.
    pub edges: f64,
    /// Over nearest neighbors in feature space.
    pub features: f64,
}

/// All `labels` arguments have one label for each of [`Self::nodes`].
#[derive(Clone)]
pub struct ValidationScorer {
    /// The validation nodes: a shuffled uniform sample, followed by the other endpoints of the validation edges.
    pub nodes: Vec<u32>,
    /// The length of the uniform sample.
    pub sample_size: usize,
    pub config: ValidationConfig,
    edges: Vec<WeightedPair>,
    feature_pairs: Vec<WeightedPair>,
}

impl ValidationScorer {
    /// If `split` has no validation edges, all edges are scored.
    pub fn new(adjacency: &Csr, split: EdgeSplit, k: usize, config: &ValidationConfig, rng: &mut Rng) -> Self {
        let sample = rng.sample_indices(adjacency.row_count(), get_sample_size(k));
        let mut nodes = rng.shuffle(sample);
        let sample_size = nodes.len();
        let edges = (0..adjacency.row_count()).into_par_iter().flat_map_iter(|node| {
            adjacency
                .row(node)
                .take_while(move |&(neighbor, _)| (neighbor as usize) < node)
                .filter(move |&(neighbor, _)| !split.has_validation_edges() || split.is_validation_edge(node, neighbor))
                .map(move |(neighbor, weight)| WeightedPair { first: node as u32, second: neighbor, weight })
        });
        let mut edges: Vec<WeightedPair> = edges.collect();
        let mut index_by_node: HashMap<u32, u32> = nodes.iter().copied().zip(0..).collect();
        for endpoint in edges.iter_mut().flat_map(|edge| [&mut edge.first, &mut edge.second]) {
            *endpoint = *index_by_node.entry(*endpoint).or_insert_with(|| {
                nodes.push(*endpoint);
                nodes.len() as u32 - 1
            });
        }
        Self { nodes, sample_size, config: config.clone(), edges, feature_pairs: Vec::new() }
    }

    /// Enables [`Assortativity::features`]. `neighbors` are those of the uniform sample, within itself.
    pub fn with_feature_neighbors(self, neighbors: &NearestNeighbors) -> Self {
        let pairs = (0..self.sample_size as u32).flat_map(|first| {
            neighbors.get_neighbors(first as usize).iter().map(move |&second| WeightedPair {
                first,
                second,
                weight: 1.0,
            })
        });
        Self { feature_pairs: pairs.filter(|pair| pair.first != pair.second).collect(), ..self }
    }

    pub fn edge_count(&self) -> usize {
        self.edges.len()
    }

    /// The most probable labels of the validation nodes, from the membership of all nodes.
    pub fn predict_labels(&self, membership: &Tensor) -> Vec<u32> {
        membership.select_rows(&self.nodes).argmax_rows()
    }

    pub fn compute_assortativity(&self, labels: &[u32], k: usize) -> Assortativity {
        let [edges, features] = [&self.edges, &self.feature_pairs].map(|pairs| self.score_pairs(pairs, labels, k));
        Assortativity { edges, features }
    }

    /// Both assortativities as one score. `feature_weight` is from 0 to 1.
    pub fn compute_validation_score(&self, labels: &[u32], k: usize, feature_weight: f64) -> f64 {
        self.combine_scores(self.compute_assortativity(labels, k), feature_weight)
    }

    pub fn combine_scores(&self, score: Assortativity, feature_weight: f64) -> f64 {
        score.edges + feature_weight * score.features * self.config.feature_score_weight
    }

    /// Whether `candidate` has a significantly higher edge assortativity than `baseline`, by a McNemar-style test.
    pub fn is_significantly_better(&self, candidate: &[u32], baseline: &[u32], k: usize) -> bool {
        self.is_significantly_better_with_penalty(candidate, baseline, k, 0.0)
    }

    /// The same test, after subtracting `feature_penalty` times any loss in feature assortativity.
    pub fn is_significantly_better_with_penalty(
        &self,
        candidate: &[u32],
        baseline: &[u32],
        k: usize,
        feature_penalty: f64,
    ) -> bool {
        let is_internal =
            |labels: &[u32], edge: &WeightedPair| labels[edge.first as usize] == labels[edge.second as usize];
        let discordant = self.edges.iter().filter(|edge| is_internal(candidate, edge) != is_internal(baseline, edge));
        let variance: f64 = discordant.map(|edge| f64::from(edge.weight).powi(2)).sum();
        let standard_error = variance.sqrt() / sum_weights(&self.edges) / (1.0 - 1.0 / k as f64);
        let [candidate, baseline] = [candidate, baseline].map(|labels| self.compute_assortativity(labels, k));
        let gain =
            candidate.edges - baseline.edges - feature_penalty * (baseline.features - candidate.features).max(0.0);
        gain > self.config.significance_z_score * standard_error
    }

    /// The correlation across the validation edges of the first k - 1 `features` of all nodes. That many principal
    /// components suffice to separate k clusters.
    pub fn compute_feature_correlation(&self, features: &Tensor, k: usize) -> f64 {
        let endpoints: (Vec<u32>, Vec<u32>) = self.edges.iter().map(|edge| (edge.first, edge.second)).unzip();
        compute_edge_correlation(&features.select_rows(&self.nodes).first_columns(k - 1), &endpoints.into())
    }

    /// Modularity divided by its maximum for clusters of these volumes.
    fn score_pairs(&self, pairs: &[WeightedPair], labels: &[u32], k: usize) -> f64 {
        let (mut internal_fraction, mut volumes, total_weight) = (0.0, vec![0.0; k], sum_weights(pairs));
        for pair in pairs {
            let (first, second) = (labels[pair.first as usize], labels[pair.second as usize]);
            let fraction = f64::from(pair.weight) / total_weight;
            volumes[first as usize] += fraction / 2.0;
            volumes[second as usize] += fraction / 2.0;
            internal_fraction += if first == second { fraction } else { 0.0 };
        }
        let expected_fraction: f64 = volumes.iter().map(|volume| volume * volume).sum();
        let min_denominator = self.config.min_denominator_fraction * (1.0 - 1.0 / k as f64);
        (internal_fraction - expected_fraction) / (1.0 - expected_fraction).max(min_denominator)
    }
}

/// The correlation of `values` between the two `endpoints` of some edges, averaged over the columns.
pub fn compute_edge_correlation(values: &Tensor, endpoints: &[Vec<u32>; 2]) -> f64 {
    if endpoints[0].is_empty() {
        return 0.0;
    }
    let [first, second] = endpoints.each_ref().map(|rows| values.select_rows(rows));
    let mean = (&first + &second).column_means() / 2.0;
    let (first, second) = (first - &mean, second - mean);
    let variance = (first.square() + second.square()).column_means() / 2.0;
    ((first * second).column_means() / variance.clamp_min(1e-12)).mean(None).double_value(&[])
}

fn sum_weights(pairs: &[WeightedPair]) -> f64 {
    pairs.iter().map(|pair| f64::from(pair.weight)).sum::<f64>().max(f64::MIN_POSITIVE)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Graph;
    use crate::testing::PlantedGraph;

    fn create_scorer(graph: &Graph) -> (EdgeSplit, ValidationScorer) {
        let config = ValidationConfig::default();
        let split = EdgeSplit::new(graph.adjacency(), &config, &mut Rng::new(0));
        (split, ValidationScorer::new(graph.adjacency(), split, 4, &config, &mut Rng::new(0)))
    }

    #[test]
    fn holds_out_ten_percent_of_edges_symmetrically() {
        let graph = PlantedGraph::new(1000, 4).graph;
        let (split, scorer) = create_scorer(&graph);
        assert!((0.085..0.115).contains(&(scorer.edge_count() as f64 / graph.edge_count() as f64)));
        for edge in &scorer.edges {
            let [first, second] = [edge.first, edge.second].map(|index| scorer.nodes[index as usize]);
            assert!(split.is_validation_edge(second as usize, first));
        }
    }

    #[test]
    fn assortativity_matches_planted_homophily() {
        let planted = PlantedGraph::new(2000, 4);
        let (_, scorer) = create_scorer(&planted.graph);
        let true_labels: Vec<u32> = scorer.nodes.iter().map(|&node| planted.labels[node as usize]).collect();
        assert!((scorer.compute_assortativity(&true_labels, 4).edges - 0.75).abs() < 0.05);
        let unrelated_labels: Vec<u32> = scorer.nodes.iter().map(|node| node / 500).collect();
        assert!(scorer.compute_assortativity(&unrelated_labels, 4).edges.abs() < 0.05);
        assert!(scorer.compute_assortativity(&[0; 2000], 4).edges.abs() < 1e-6);
    }
}
