//! The last step of an out-of-core fit: mean-field belief propagation on all edges. The caller runs each iteration.
//! This module estimates the parameters before it, decides when to stop, and accepts or rejects the result.

use tch::{Device, Kind, Tensor};

use super::block::{ClusterTotals, run_block_step};
use super::state::FitState;
use crate::config::postprocessing::StoppingRule;
use crate::error::Result;
use crate::fit::Estimator;
use crate::graph::Graph;
use crate::graph::statistics::GraphStatistics;
use crate::linalg::dense::{DenseMatrix, MatrixExt};
use crate::linear_model::lda::Lda;
use crate::model::refinement::SbmRefinement;
use crate::model_selection::scorer::ValidationScorer;
use crate::model_selection::split::EdgeSplit;
use crate::sbm::applicability::is_sbm_applicable;
use crate::sbm::belief_propagation::should_stop;
use crate::sbm::mean_field::MeanField;
use crate::sbm::model::SbmParameters;

pub struct SampleRefiner {
    mean_field: MeanField,
    lda: Lda,
    scorer: ValidationScorer,
    stopping_rule: StoppingRule,
    is_sbm_applicable: bool,
    /// The sample's labels before the first iteration, and after the latest one.
    initial_labels: Vec<u32>,
    latest_labels: Vec<u32>,
}

impl SampleRefiner {
    /// `graph` and the unsmoothed `features` are the sample's, and `mean_degree` is the full graph's.
    pub fn new(
        state: &FitState,
        graph: Graph,
        features: &DenseMatrix,
        mean_degree: f64,
        estimator: &Estimator,
    ) -> Result<Self> {
        let (feature_kind, k, config) =
            (state.require_transform()?.feature_kind, state.cluster_count(), &estimator.config);
        run_block_step(|| {
            let (adjacency, rng) =
                (graph.into_log_scaled(state.geometric_mean_weight()).adjacency, &mut estimator.create_rng());
            let split = EdgeSplit::new(&adjacency, &config.validation, rng);
            let statistics = GraphStatistics { mean_degree, ..GraphStatistics::new(&adjacency) };
            Ok(Self {
                mean_field: MeanField::new(&adjacency, split.training_mask(), k, Device::Cpu, &config.sbm),
                lda: Lda::new(feature_kind.normalize_features(&features.to_tensor())),
                scorer: ValidationScorer::new(&adjacency, split, k, &config.validation, rng),
                stopping_rule: config.out_of_core.stopping_rule.clone(),
                is_sbm_applicable: is_sbm_applicable(&statistics, feature_kind, &config.sbm),
                initial_labels: Vec::new(),
                latest_labels: Vec::new(),
            })
        })
    }

    /// Stores the parameters of the next iteration in `state`, or returns false if the loop must stop. `beliefs` are the
    /// sample's, and `totals` are over all nodes.
    pub fn prepare_iteration(
        &mut self,
        state: &mut FitState,
        beliefs: &DenseMatrix,
        totals: &ClusterTotals,
    ) -> Result<bool> {
        let completed_count = state.refinement_iterations();
        let predictor = state.require_classifier_mut()?;
        run_block_step(|| {
            let beliefs = beliefs.to_tensor();
            let previous_labels = std::mem::replace(&mut self.latest_labels, beliefs.argmax_rows());
            let moved_count = previous_labels.iter().zip(&self.latest_labels).filter(|(old, new)| old != new).count();
            if completed_count == 0 {
                self.initial_labels.clone_from(&self.latest_labels);
            } else if should_stop(
                &self.stopping_rule,
                completed_count,
                moved_count as f64 / previous_labels.len() as f64,
            ) {
                return Ok(false);
            }
            let to_row_tensor = |values: &[f64]| Tensor::from_slice(values).to_kind(Kind::Float).unsqueeze(0);
            let priors = to_row_tensor(&totals.masses) / totals.sizes.iter().sum::<usize>() as f64;
            let affinities = self.mean_field.estimate_affinities(&beliefs);
            predictor.refinement = Some(SbmRefinement {
                feature_model: self.lda.fit(&beliefs),
                parameters: SbmParameters::new(affinities, &to_row_tensor(&totals.volumes), &priors),
                iteration_count: completed_count + 1,
            });
            Ok(true)
        })
    }

    /// Whether the iterations, which ended in `totals`, are accepted. If not, removes the refinement from `state`.
    /// Where a block model applies they must not be significantly worse; elsewhere they must be significantly better.
    pub fn accept_or_revert(self, state: &mut FitState, totals: &ClusterTotals) -> bool {
        let [initial, refined] = [&self.initial_labels, &self.latest_labels]
            .map(|labels| Vec::from_iter(self.scorer.nodes.iter().map(|&node| labels[node as usize])));
        let passes_validation = match self.is_sbm_applicable {
            true => !self.scorer.is_significantly_better(&initial, &refined, state.cluster_count()),
            false => self.scorer.is_significantly_better(&refined, &initial, state.cluster_count()),
        };
        let is_accepted = passes_validation && !totals.sizes.contains(&0);
        if !is_accepted && let Ok(predictor) = state.require_classifier_mut() {
            predictor.refinement = None;
        }
        is_accepted
    }
}
