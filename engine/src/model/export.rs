//! The last stage of a fit: builds the model that reproduces its clusters.

use std::collections::BTreeSet;

use tch::Tensor;

use super::Predictor;
use super::classifier::ClassifierPredictor;
use super::distillation::{Teacher, distill_classifier, distill_refinement};
use super::lookup::LookupPredictor;
use super::transform::FeatureTransform;
use crate::assignment::Clustering;
use crate::error::{Error, Result};
use crate::graph::propagation::GraphFilter;
use crate::linalg::dense::MatrixExt;
use crate::linalg::random::Rng;
use crate::model_selection::context::FitContext;
use crate::preprocessing::preprocessor::Preprocessor;
use crate::progress::Monitor;

/// What the caller provides to export a model.
#[derive(Clone, Debug, Default)]
pub struct ExportOptions {
    /// The `hash_node_id` of each node.
    pub node_keys: Vec<u64>,
    /// The caller's description of how it built the feature columns. The model stores it unchanged.
    pub feature_layout: serde_json::Value,
    /// The caller's description of how it read its other input columns, also stored unchanged.
    pub column_options: serde_json::Value,
}

/// Cluster ids as consecutive labels.
pub(crate) struct EncodedLabels {
    /// The distinct ids in ascending order.
    pub cluster_ids: Vec<i32>,
    /// Each node's index into `cluster_ids`.
    pub labels: Vec<u32>,
}

impl EncodedLabels {
    pub fn new(clustering: &Clustering) -> Self {
        let cluster_ids = Vec::from_iter(clustering.cluster_ids.iter().copied().collect::<BTreeSet<_>>());
        let labels = clustering.cluster_ids.iter().map(|id| cluster_ids.partition_point(|other| other < id) as u32);
        Self { labels: labels.collect(), cluster_ids }
    }
}

/// The predictor that reproduces the `labels` of `clustering`, which must include its probabilities.
pub(crate) fn build_predictor(
    context: &FitContext,
    preprocessor: Option<Preprocessor>,
    clustering: &Clustering,
    labels: Vec<u32>,
    node_keys: &[u64],
    rng: &mut Rng,
    monitor: Monitor,
) -> Result<Predictor> {
    let FitContext { dataset, selection, config, .. } = context;
    let Some((preprocessor, components)) = preprocessor.zip(selection.components.as_ref().map(Tensor::shallow_clone))
    else {
        monitor.info("the clusters come from the edges alone, so the model lists their members by hashed id");
        return Ok(Predictor::Lookup(LookupPredictor::new(node_keys, &labels)));
    };
    let (feature_kind, metric, filter) = (dataset.feature_kind, selection.metric, select_model_filter(context));
    let transform = FeatureTransform { preprocessor, components, feature_kind, metric, filter };
    let probabilities =
        clustering.probabilities.as_ref().ok_or_else(|| Error::internal("export requires probabilities"))?;
    let teacher = Teacher { labels, probabilities: probabilities.to_tensor().to(dataset.device()) };

    let points = transform.compute_classifier_input(&dataset.features, &dataset.adjacency, monitor)?;
    let k = teacher.probabilities.column_count();
    let predictor = distill_classifier(transform, &points, &teacher.labels, k, config, rng, monitor)?;
    let initial_beliefs = predictor.classify_points(&points);
    drop(points);
    let student = distill_refinement(context, initial_beliefs, &teacher, rng, monitor)?;
    monitor.info(format!("the model reproduces the clusters of {:.1}% of the nodes", 100.0 * student.agreement));
    Ok(Predictor::Classifier(Box::new(ClassifierPredictor { refinement: student.refinement, ..predictor })))
}

/// With a block model, the selected filter may be the identity although the edges matter, or so strong that a few new
/// hubs would shift every node by more than the clusters differ. A fixed filter replaces it.
fn select_model_filter(context: &FitContext) -> GraphFilter {
    let config = &context.config.distillation;
    if !context.is_sbm_applicable() {
        context.selection.filter
    } else if context.dataset.node_count() > config.large_graph_nodes {
        GraphFilter::KHop(config.sbm_hop_count)
    } else {
        GraphFilter::PageRank(config.sbm_damping_factor)
    }
}
