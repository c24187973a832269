//! A saved model's belief propagation, with fixed parameters. Clusters that a block model refined depend on the
//! neighbors' clusters in a way that no function of smoothed features reproduces.

use tch::Tensor;

use crate::error::Result;
use crate::linear_model::affine::AffineMap;
use crate::progress::Monitor;
use crate::sbm::belief_propagation::propagate_beliefs;
use crate::sbm::model::{MessagePassingGraph, SbmParameters};

pub struct SbmRefinement {
    /// Maps a node's normalized unsmoothed features to log-likelihoods.
    pub feature_model: AffineMap,
    pub parameters: SbmParameters,
    pub iteration_count: usize,
}

impl SbmRefinement {
    /// The beliefs after all iterations. `features` are normalized and unsmoothed.
    pub fn refine_beliefs(
        &self,
        graph: &MessagePassingGraph,
        features: &Tensor,
        beliefs: Tensor,
        monitor: Monitor,
    ) -> Result<Tensor> {
        propagate_beliefs(beliefs, self.iteration_count, monitor, self.create_update_rule(graph, features))
    }

    /// The function from beliefs to scores of one iteration.
    pub fn create_update_rule(&self, graph: &MessagePassingGraph, features: &Tensor) -> impl Fn(&Tensor) -> Tensor {
        let log_likelihoods = self.feature_model.transform(features);
        move |beliefs| {
            let mut scores = graph.compute_scores(&self.parameters, beliefs);
            scores += &log_likelihoods;
            scores
        }
    }
}
