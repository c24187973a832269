//! The clusters of an earlier fit, which initialize a new fit and provide its cluster ids.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use tch::Tensor;

use crate::assignment::MAX_CLUSTERS;
use crate::error::{Error, Result};
use crate::linalg::dense::MatrixExt;
use crate::linalg::labels::{count_labels, encode_one_hot};
use crate::linalg::random::Rng;
use crate::linear_model::lda::Lda;
use crate::metrics::ContingencyTable;
use crate::model_selection::baseline::run_kmeans_on_sample;
use crate::model_selection::context::FitContext;
use crate::progress::Monitor;

/// An earlier clustering of some of the nodes.
#[derive(Clone, Debug)]
pub struct PreviousClusters {
    /// Each node's previous cluster id, or `None` for a new node.
    pub cluster_ids: Vec<Option<i32>>,
    /// The highest previous id, including clusters whose nodes are all gone.
    pub max_cluster_id: i32,
}

impl PreviousClusters {
    /// An id for each of the k `labels`: that of the matched previous cluster, or else the next unused one.
    pub(crate) fn match_cluster_ids(&self, labels: &[u32], k: usize) -> Result<Vec<i32>> {
        let pairs = labels.iter().zip(&self.cluster_ids);
        let counts = pairs.filter_map(|(&label, &id)| Some((label as usize, id? as u32 as usize, 1)));
        let matches = ContingencyTable::from_counts(counts).find_matched_ids().map_err(|error| {
            Error::invalid_input(format!("previous has too many clusters to match; a fit has at most {MAX_CLUSTERS}."))
                .with_source(error)
        })?;
        let mut ids = vec![None; k];
        matches.into_iter().for_each(|(label, id)| ids[label] = Some(id as u32 as i32));
        let mut unused_ids = (self.max_cluster_id.max(-1)..=i32::MAX).skip(1);
        ids.into_iter().map(|id| id.or_else(|| unused_ids.next())).collect::<Option<_>>().ok_or_else(|| {
            Error::invalid_input(format!(
                "previous has the cluster id {}, so the ids of new clusters overflow INT. Renumber its clusters.",
                self.max_cluster_id
            ))
        })
    }
}

/// Previous clusters that still fit the graph, as labels in `0..k`.
pub struct WarmStart {
    pub k: usize,
    labels: Vec<Option<u32>>,
}

impl WarmStart {
    /// `None`, with a warning, if `previous` is not a suitable initialization.
    pub fn new(
        previous: &PreviousClusters,
        allowed_k: RangeInclusive<usize>,
        context: &FitContext,
        rng: &mut Rng,
        monitor: Monitor,
    ) -> Option<Self> {
        let config = &context.config.warm_start;
        let ids = Vec::from_iter(previous.cluster_ids.iter().flatten().collect::<BTreeSet<_>>());
        let get_label = |id: &Option<i32>| ids.binary_search(&id.as_ref()?).ok().map(|label| label as u32);
        let start = Self { k: ids.len(), labels: previous.cluster_ids.iter().map(get_label).collect() };
        let reason = if !allowed_k.contains(&start.k) {
            "their count differs from k"
        } else if (start.labels.iter().flatten().count() as f64) < config.min_coverage * start.labels.len() as f64 {
            "most nodes are new"
        } else if start.is_competitive(context, rng) {
            return Some(start);
        } else {
            "their validation score is too low"
        };
        monitor.warn(format!("reused only the ids of the previous clusters, because {reason}"));
        None
    }

    /// Whether these labels score almost as well as the k-means baseline.
    fn is_competitive(&self, context: &FitContext, rng: &mut Rng) -> bool {
        let FitContext { scorer, selection, config, .. } = context;
        let (features, metric) = (&selection.validation_features.selected, selection.metric);
        let baseline = run_kmeans_on_sample(features, metric, self.k, config.validation.baseline_restarts, scorer, rng);
        let labels = self.predict_labels(&scorer.nodes, &metric.normalize_rows(features));
        let [score, baseline_score] =
            [labels, baseline].map(|labels| scorer.compute_validation_score(&labels, self.k, selection.feature_weight));
        score >= config.warm_start.min_score_ratio * baseline_score
    }

    /// The previous labels of `nodes`. LDA on `points`, which has one row for each of them, labels the new nodes.
    pub fn predict_labels(&self, nodes: &[u32], points: &Tensor) -> Vec<u32> {
        let previous_labels = nodes.iter().map(|&node| self.labels[node as usize]);
        let (rows, labels): (Vec<u32>, Vec<u32>) =
            (0..).zip(previous_labels.clone()).filter_map(|(row, label)| Some((row, label?))).unzip();
        // Excludes the clusters that have no labeled row.
        let score_mask =
            Vec::from_iter(count_labels(&labels, self.k).iter().map(|&size| if size > 0 { 0f32 } else { -1e30 }));
        let model = Lda::new(points.select_rows(&rows)).fit(&encode_one_hot(&labels, self.k, points.device()));
        let predictions = (model.transform(points) + Tensor::from_slice(&score_mask).to(points.device())).argmax_rows();
        previous_labels.zip(predictions).map(|(label, prediction)| label.unwrap_or(prediction)).collect()
    }

    /// Multiplies the probability of each node's previous cluster by `prior`, and renormalizes.
    pub fn apply_previous_prior(&self, probabilities: &Tensor, prior: f64) -> Tensor {
        let labels: Vec<u32> = self.labels.iter().map(|label| label.unwrap_or(self.k as u32)).collect();
        let mut posterior =
            encode_one_hot(&labels, self.k + 1, probabilities.device()).first_columns(self.k) * (prior - 1.0) + 1.0;
        posterior *= probabilities;
        posterior /= posterior.row_sums();
        posterior
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn larger_part_of_split_keeps_id() {
        let previous =
            PreviousClusters { cluster_ids: vec![Some(4), Some(4), Some(4), Some(-1), None], max_cluster_id: 9 };
        assert_eq!(previous.match_cluster_ids(&[0, 2, 2, 1, 3], 4).unwrap(), [10, -1, 4, 11]);
    }

    #[test]
    fn rejects_id_overflow() {
        let previous = PreviousClusters { cluster_ids: vec![Some(i32::MAX), None], max_cluster_id: i32::MAX };
        assert!(previous.match_cluster_ids(&[0, 1], 2).is_err());
    }
}
