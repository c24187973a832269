//! The predictor of a fit that used features: preprocess, smooth, classify, and optionally refine.

use std::sync::Arc;

use tch::Tensor;

use super::refinement::SbmRefinement;
use super::transform::FeatureTransform;
use crate::error::Result;
use crate::linalg::csr::Csr;
use crate::linalg::dense::map_row_blocks;
use crate::preprocessing::imputer::impute_from_neighbors;
use crate::preprocessing::table::FeatureTable;
use crate::progress::Monitor;
use crate::sbm::model::MessagePassingGraph;
use crate::training::classifier::MlpClassifier;

const BLOCK_ROWS: usize = 1 << 13;

pub struct ClassifierPredictor {
    pub transform: FeatureTransform,
    /// The factor on each column of the classifier's input.
    pub input_scales: Tensor,
    pub classifier: MlpClassifier,
    pub refinement: Option<SbmRefinement>,
}

impl ClassifierPredictor {
    /// Each large intermediate is moved into the phase that uses it last, so that it is freed there.
    pub fn predict_probabilities(&self, adjacency: &Arc<Csr>, table: FeatureTable, monitor: Monitor) -> Result<Tensor> {
        let transform = &self.transform;
        let features = monitor.run_phase("prepare features", move |monitor| {
            Ok(impute_from_neighbors(transform.transform_table(&table, monitor)?, &table, adjacency))
        })?;
        let points =
            monitor.run_phase("smooth", |monitor| transform.compute_classifier_input(&features, adjacency, monitor))?;
        let beliefs = monitor.run_phase("classify", move |_| Ok(self.classify_points(&points)))?;
        let Some(refinement) = &self.refinement else { return Ok(beliefs) };
        monitor.run_phase("refine", move |monitor| {
            let graph = MessagePassingGraph::new(adjacency, beliefs.device());
            refinement.refine_beliefs(&graph, &transform.feature_kind.normalize_features(&features), beliefs, monitor)
        })
    }

    /// The cluster probabilities before refinement. `points` are the transform's classifier input.
    pub fn classify_points(&self, points: &Tensor) -> Tensor {
        map_row_blocks(points, BLOCK_ROWS, |block| self.classifier.predict_probabilities(&(block * &self.input_scales)))
    }
}
