//! The update rule of approximate message passing (AMP), for graphs with almost no short cycles.
//!
//! A message should exclude the receiver's own influence on the sender, or beliefs reinforce themselves. Exact
//! messages need `edge_count × k` values, so that influence is estimated for each node and subtracted instead: the
//! Onsager correction.

use std::sync::Arc;

use tch::{Device, Kind, Tensor};

use super::model::{MessagePassingGraph, normalize_edge_counts};
use crate::config::postprocessing::SbmConfig;
use crate::graph::statistics::find_bipartition;
use crate::linalg::csr::Csr;
use crate::linalg::dense::{MatrixExt, map_row_blocks, to_column_tensor};
use crate::linalg::random::Rng;

/// The rows that are processed together, so that temporaries stay in the cache.
const BLOCK_ROWS: usize = 1 << 13;

pub struct ApproximateMessagePassing<'a> {
    graph: MessagePassingGraph,
    /// The edges from which the affinities are estimated.
    sample: Vec<EdgeSampleBlock>,
    /// The number of distinct edges in `sample`. A small graph's edges are sampled in both directions.
    distinct_edge_count: usize,
    /// On a bipartite graph: each node's degree with the sign of its side, divided by the root of the total volume.
    signed_degrees: Option<Tensor>,
    previous_messages: Option<Tensor>,
    config: &'a SbmConfig,
}

struct EdgeSampleBlock {
    endpoints: [Vec<u32>; 2],
    weights: Tensor,
}

/// The cluster confusion that uncertain beliefs cause.
struct Confusion {
    /// Row-stochastic, with shape `[k, k]`.
    matrix: Tensor,
    regularized_inverse: Tensor,
    /// Each cluster's fraction of the sampled volume, with shape `[1, k]`.
    volume_fractions: Tensor,
}

impl<'a> ApproximateMessagePassing<'a> {
    pub fn new(adjacency: &Arc<Csr>, k: usize, device: Device, config: &'a SbmConfig) -> Self {
        let sample_size = (config.amp_edges_per_pair * k * k).clamp(config.min_amp_edges, config.max_amp_edges);
        let sampled_entries = Rng::new(0).sample_indices(adjacency.entry_count(), sample_size);
        let sample = sampled_entries.chunks(BLOCK_ROWS).map(|entries| {
            let weights = Vec::from_iter(entries.iter().map(|&entry| adjacency.values[entry as usize]));
            EdgeSampleBlock {
                endpoints: adjacency.get_coordinates(entries),
                weights: to_column_tensor(&weights, device),
            }
        });
        let graph = MessagePassingGraph::new(adjacency, device);
        let signed_degrees = find_bipartition(adjacency).map(|sides| {
            to_column_tensor(&sides, device) * &graph.degrees / graph.degrees.sum(None).clamp_min(1e-9).sqrt()
        });
        Self {
            graph,
            sample: sample.collect(),
            distinct_edge_count: sampled_entries.len().min(adjacency.entry_count() / 2).max(1),
            signed_degrees,
            previous_messages: None,
            config,
        }
    }

    /// One iteration: re-estimates the parameters, and returns each node's unnormalized log-posterior.
    pub fn compute_scores(&mut self, beliefs: &Tensor) -> Tensor {
        let affinities = self.estimate_affinities(beliefs);
        let (k, diagonal) = (beliefs.column_count() as f64, affinities.diag(0));
        // A message is defined only up to a constant, so its row mean carries the sender's susceptibility. One sparse
        // product then aggregates both.
        let messages = map_row_blocks(beliefs, BLOCK_ROWS, |beliefs| {
            let expected_affinities = beliefs.matmul(&affinities);
            let susceptibility = ((beliefs * &diagonal / &expected_affinities).row_sums() - 1.0) / (k - 1.0);
            let messages = expected_affinities.log();
            &messages + (susceptibility - messages.row_sums() / k)
        });
        let mut aggregated = self.graph.adjacency.matmul(&messages);
        let side_imbalance = self.signed_degrees.as_ref().map(|signed| (signed, signed.tr().matmul(&messages)));
        // The Onsager correction.
        if let Some(previous_messages) = self.previous_messages.replace(messages) {
            let _ = aggregated.addcmul_(&previous_messages, &(aggregated.row_sums() / -k));
        }
        // Removes the difference between the mean messages of the two sides, which would otherwise oscillate.
        if let Some((signed_degrees, imbalance)) = side_imbalance {
            let _ = aggregated.addmm_(signed_degrees, &imbalance);
        }
        let mut parameters = self.graph.build_parameters(affinities, beliefs);
        parameters.log_priors *= self.config.prior_weight;
        parameters.compute_scores(aggregated, &self.graph.degrees)
    }

    fn estimate_affinities(&self, beliefs: &Tensor) -> Tensor {
        let identity = Tensor::eye(beliefs.column_count() as i64, (Kind::Float, beliefs.device()));
        let (mut edge_counts, mut overlaps) = (identity.zeros_like(), identity.zeros_like());
        for EdgeSampleBlock { endpoints, weights } in &self.sample {
            // The cavity beliefs: each endpoint's beliefs without the message from the other.
            let [first, second] = [0, 1].map(|side| {
                let beliefs = beliefs.select_rows(&endpoints[side]);
                let Some(messages) = &self.previous_messages else { return beliefs };
                (beliefs.clamp_min(1e-30).log() - messages.select_rows(&endpoints[1 - side]) * weights).softmax(1, None)
            });
            let weighted = (&first * weights).tr();
            edge_counts += weighted.matmul(&second);
            overlaps += weighted.matmul(&first);
        }
        // Uncertain beliefs confuse the clusters at both endpoints. That biases the affinities towards 1, which would
        // keep the beliefs uncertain, so the confusion is inverted.
        let volumes = overlaps.row_sums().clamp_min(1e-9);
        let matrix = overlaps / &volumes;
        let confusion = Confusion {
            regularized_inverse: (&matrix + identity * self.config.confusion_regularization).inverse(),
            matrix,
            volume_fractions: volumes.tr() / volumes.sum(None),
        };
        let excess = self.shrink_affinities(normalize_edge_counts(&(edge_counts * 2.0)) - 1.0, &confusion);
        let inverse = &confusion.regularized_inverse;
        (inverse.matmul(&excess).matmul(&inverse.tr()) + 1.0).clamp_min(self.config.min_affinity)
    }

    /// James-Stein shrinkage of the `observed` excess affinities towards those of a planted partition model. Later
    /// iterations would otherwise amplify the sampling noise.
    fn shrink_affinities(&self, observed: Tensor, confusion: &Confusion) -> Tensor {
        let Confusion { matrix, regularized_inverse, volume_fractions } = confusion;
        let target = (matrix / volume_fractions).matmul(&matrix.tr()) - 1.0;
        // In the whitened basis the sampling noise is isotropic.
        let [whitened_observed, whitened_target] =
            [&observed, &target].map(|affinities| regularized_inverse.matmul(affinities) * volume_fractions);
        let trace_product = |first: &Tensor, second: &Tensor| (first * second.tr()).sum(None);
        let target_scale = trace_product(&whitened_observed, &whitened_target)
            / trace_product(&whitened_target, &whitened_target).clamp_min(1e-12);
        let residual = whitened_observed - whitened_target * &target_scale;
        // Twice the expected noise, because the beliefs were fitted to the same edges.
        let rank = trace_product(regularized_inverse, matrix) - 1.0;
        let noise = &rank * (&rank + 1.0) / self.distinct_edge_count as f64;
        let shrinkage = (noise / trace_product(&residual, &residual).clamp_min(1e-12)).clamp(0.0, 1.0);
        observed.lerp_tensor(&(target * target_scale), &shrinkage)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linalg::labels::encode_one_hot;
    use crate::sbm::belief_propagation::propagate_beliefs;
    use crate::sbm::mean_field::MeanField;
    use crate::testing::{PlantedGraph, assert_close, compute_accuracy, get_device, noop_monitor};

    /// Calibrated beliefs about binary `labels`.
    fn create_noisy_beliefs(labels: &[u32], error_rate: f64) -> Tensor {
        let mut rng = Rng::new(0);
        let labels: Vec<u32> = labels.iter().map(|label| label ^ u32::from(rng.draw_uniform() < error_rate)).collect();
        encode_one_hot(&labels, 2, get_device()) * (1.0 - 2.0 * error_rate) + error_rate
    }

    fn estimate_affinities(planted: PlantedGraph, beliefs: &Tensor) -> Tensor {
        let (adjacency, config) = (planted.graph.into_log_scaled(None).adjacency, SbmConfig::default());
        let rule = ApproximateMessagePassing::new(&adjacency, beliefs.column_count(), get_device(), &config);
        rule.estimate_affinities(beliefs)
    }

    #[test]
    fn recovers_affinities_from_uncertain_beliefs() {
        let planted = PlantedGraph::with_signal(20_000, 2, 0.5, 0.0);
        let beliefs = create_noisy_beliefs(&planted.labels, 0.2);
        assert_close(
            &estimate_affinities(planted, &beliefs),
            &(Tensor::eye(2, (Kind::Float, get_device())) + 0.5),
            0.08,
        );
    }

    #[test]
    fn shrinkage_removes_noise_but_keeps_structure() {
        let random_beliefs = (Rng::new(0).draw_normal(4000, 8, get_device()) * 1.5).softmax(1, None);
        let actual = estimate_affinities(PlantedGraph::with_signal(4000, 8, 0.0, 0.0), &random_beliefs);
        assert_close(&actual, &actual.ones_like(), 0.1);

        // Each planted cluster is split in two, so its halves have the same affinity to each other as to themselves.
        let halves = encode_one_hot(&Vec::from_iter((0..4000).map(|node| node % 4)), 4, get_device());
        let actual = estimate_affinities(PlantedGraph::with_signal(4000, 2, 0.5, 0.0), &halves);
        assert_close(&actual, &(Tensor::eye(2, (Kind::Float, get_device())).repeat([2, 2]) + 0.5), 0.08);
    }

    #[test]
    fn outperforms_mean_field_on_weak_clusters() {
        let (planted, config) = (PlantedGraph::with_signal(8000, 2, 0.42, 0.0), SbmConfig::default());
        let adjacency = planted.graph.into_log_scaled(None).adjacency;
        let measure_accuracy = |compute_scores: &mut dyn FnMut(&Tensor) -> Tensor| {
            let initial_beliefs = create_noisy_beliefs(&planted.labels, 0.3);
            let beliefs = propagate_beliefs(initial_beliefs, 20, noop_monitor(), compute_scores).unwrap();
            compute_accuracy(&planted.labels, &beliefs.argmax_rows())
        };
        let mean_field = MeanField::new(&adjacency, |_, _| true, 2, get_device(), &config);
        let mut amp = ApproximateMessagePassing::new(&adjacency, 2, get_device(), &config);
        let baseline = measure_accuracy(&mut |beliefs| mean_field.compute_scores(beliefs));
        let accuracy = measure_accuracy(&mut |beliefs| amp.compute_scores(beliefs));
        assert!(accuracy > 0.72 && accuracy > baseline + 0.02, "{accuracy} against {baseline}");
    }
}
