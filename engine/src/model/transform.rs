//! The fitted transformation from raw columns to a saved classifier's input.

use tch::Tensor;

use crate::error::Result;
use crate::graph::propagation::{GraphFilter, TransitionMatrix};
use crate::linalg::csr::Csr;
use crate::linalg::dense::MatrixExt;
use crate::linalg::distance::Metric;
use crate::preprocessing::feature_kind::FeatureKind;
use crate::preprocessing::preprocessor::Preprocessor;
use crate::preprocessing::table::FeatureTable;
use crate::progress::Monitor;

pub struct FeatureTransform {
    pub preprocessor: Preprocessor,
    /// The projection that follows the preprocessor.
    pub components: Tensor,
    pub feature_kind: FeatureKind,
    pub metric: Metric,
    pub filter: GraphFilter,
}

impl FeatureTransform {
    pub fn feature_count(&self) -> usize {
        self.components.column_count()
    }

    /// The unsmoothed features of each node.
    pub fn transform_table(&self, table: &FeatureTable, monitor: Monitor) -> Result<Tensor> {
        self.preprocessor.transform(table, Some(&self.components), monitor)
    }

    /// Smooths `features` over the graph, and returns [`Self::concatenate_features`].
    pub fn compute_classifier_input(&self, features: &Tensor, adjacency: &Csr, monitor: Monitor) -> Result<Tensor> {
        let smoothed = TransitionMatrix::from_adjacency(adjacency, features.device()).smooth_features(
            &self.feature_kind.scale_by_degree(features, || adjacency.row_sums()),
            self.filter,
            monitor,
        )?;
        Ok(self.concatenate_features(features, &smoothed))
    }

    /// The normalized unsmoothed and smoothed features, with shape `[node_count, 2 * feature_count]`.
    pub fn concatenate_features(&self, features: &Tensor, smoothed: &Tensor) -> Tensor {
        Tensor::cat(&[self.feature_kind.normalize_features(features), self.metric.normalize_rows(smoothed)], 1)
    }
}
