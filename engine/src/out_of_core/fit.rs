//! The stages of a fit, on a sample of the nodes. A sample keeps few of its nodes' edges, so the caller smooths the
//! features on the full graph between the two steps.
//!
//! Each step creates its own generator, whose first draw splits the edges, so all steps agree on the split.

use super::state::FittedPreprocessor;
use crate::device::select_device;
use crate::error::{Result, catch_panics};
use crate::fit::{Estimator, FitInputs};
use crate::graph::Graph;
use crate::graph::propagation::{GraphFilter, HopFeatures};
use crate::linalg::dense::{DenseMatrix, MatrixExt};
use crate::linalg::distance::Metric;
use crate::model::distillation::distill_classifier;
use crate::model::export::{EncodedLabels, ExportOptions};
use crate::model::transform::FeatureTransform;
use crate::model::{Model, ModelMetadata, Predictor};
use crate::model_selection::ModelSelector;
use crate::model_selection::feature_source::{PreprocessedFeatures, fit_projection};
use crate::model_selection::smoothing::SelectionRequest;
use crate::model_selection::split::EdgeSplit;
use crate::options::SMOOTHING;
use crate::preprocessing::feature_kind::FeatureKind;
use crate::progress::{Monitor, Observer};
use crate::warm_start::PreviousClusters;

/// The largest value of the `smoothing` option. The hops that it needs suffice for every filter.
const MAX_DAMPING_FACTOR: f64 = 0.99;

/// The properties of the graph that a sample was drawn from.
#[derive(Clone, Copy, Debug)]
pub struct FullGraph {
    pub node_count: usize,
    /// `None` for an unweighted graph.
    pub geometric_mean_weight: Option<f64>,
}

/// The sampled nodes after propagation on the full graph.
pub struct GraphSample {
    /// The subgraph that they induce.
    pub graph: Graph,
    /// Their unsmoothed features.
    pub features: DenseMatrix,
    /// Their values from hop 0 on, computed without the edges of [`list_validation_edges`].
    pub hops: Vec<DenseMatrix>,
    pub previous: Option<PreviousClusters>,
}

/// The edges of a sample's `graph` that the caller must exclude from propagation, each in both directions.
pub fn list_validation_edges(graph: &Graph, estimator: &Estimator) -> Vec<(u32, u32)> {
    let adjacency = graph.adjacency();
    let split = EdgeSplit::new(adjacency, &estimator.config.validation, &mut estimator.create_rng());
    (0..graph.node_count())
        .flat_map(|node| adjacency.row_columns(node).iter().map(move |&neighbor| (node as u32, neighbor)))
        .filter(|&(node, neighbor)| split.is_validation_edge(node as usize, neighbor))
        .collect()
}

/// The first step: fits preprocessing and the projection to a `sample`. Returns a serialized `FitState`, or `None` if
/// all columns are constant.
pub fn fit_preprocessor(
    estimator: &Estimator,
    sample: FitInputs,
    full_graph: FullGraph,
    observer: &dyn Observer,
) -> Result<Option<Vec<u8>>> {
    catch_panics(|| {
        let FitInputs { graph, features: table, export, .. } = sample;
        let FullGraph { node_count, geometric_mean_weight } = full_graph;
        let (device, monitor) = (select_device(&estimator.options)?, Monitor::new(observer));
        let (max_k, rng) = (estimator.validate_k(&graph, &table)?, &mut estimator.create_rng());
        let Some((preprocessor, features)) = estimator.preprocess_features(table, &graph, device, rng, monitor)? else {
            return Ok(None);
        };
        let (adjacency, config) =
            (graph.into_log_scaled(geometric_mean_weight).adjacency, &estimator.config.feature_source);
        let components = fit_projection(&features.values, &adjacency, node_count, max_k, config, rng);
        let transform = FeatureTransform {
            preprocessor,
            feature_kind: FeatureKind::new(features.has_only_term_counts, components.column_count()),
            components,
            metric: Metric::Euclidean,
            filter: GraphFilter::PageRank(estimator.options.get(&SMOOTHING).unwrap_or(MAX_DAMPING_FACTOR)),
        };
        let ExportOptions { feature_layout, column_options, .. } = export.unwrap_or_default();
        let metadata = ModelMetadata {
            method: estimator.method.name().to_owned(),
            feature_layout,
            column_options,
            geometric_mean_weight,
        };
        FittedPreprocessor { metadata, max_k, transform }.to_bytes().map(Some)
    })
}

/// The second step: selects the filter, runs the in-memory stages on the smoothed `sample`, and returns a serialized
/// model that assigns the other nodes.
pub fn fit_sample(
    estimator: &Estimator,
    preprocessor_bytes: &[u8],
    sample: GraphSample,
    observer: &dyn Observer,
) -> Result<Vec<u8>> {
    catch_panics(|| {
        let (options, config) = (&estimator.options, &estimator.config);
        let (device, monitor) = (select_device(options)?, Monitor::new(observer));
        let FittedPreprocessor { metadata, max_k, transform } =
            FittedPreprocessor::open(preprocessor_bytes, "the staged preprocessor", device)?;
        let request = estimator.create_selection_request(max_k, sample.graph.node_count());
        let adjacency = sample.graph.into_log_scaled(metadata.geometric_mean_weight).adjacency;
        let features = sample.features.to_tensor().to(device);
        let hops = HopFeatures(sample.hops.into_iter().map(|hop| hop.to_tensor().to(device)).collect());

        let rng = &mut estimator.create_rng();
        let selector = ModelSelector::new(adjacency.clone(), request, config, rng);
        let search = selector.search_recorded_hops(&features, transform.feature_kind, &hops, rng, monitor)?;
        let transform = FeatureTransform { filter: search.best().filter, metric: search.best().metric, ..transform };
        let smoothed = hops.apply_filter(transform.filter);
        drop(hops);

        // The smoothed features are the input of an ordinary fit. A fixed filter must not be applied again.
        let normalized = transform.metric.normalize_rows(&smoothed);
        let input =
            PreprocessedFeatures { values: &normalized - normalized.column_means(), has_only_term_counts: false };
        drop(normalized);
        let request =
            SelectionRequest { fixed_filter: request.fixed_filter.map(|_| GraphFilter::PageRank(0.0)), ..request };
        let rng = &mut estimator.create_rng();
        let context =
            ModelSelector::new(adjacency, request, config, rng).select_model(Some(input), device, rng, monitor)?;
        let clustering = estimator.cluster_nodes(&context, max_k, sample.previous.as_ref(), options, rng, monitor)?;

        let EncodedLabels { cluster_ids, labels } = EncodedLabels::new(&clustering);
        let points = transform.concatenate_features(&features, &smoothed);
        let predictor = distill_classifier(transform, &points, &labels, cluster_ids.len(), config, rng, monitor)?;
        Model { metadata, cluster_ids, predictor: Predictor::Classifier(Box::new(predictor)) }.to_bytes()
    })
}
