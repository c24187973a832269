//! A fit, stage by stage: preprocessing, model selection, the method, post-processing and export.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use tch::Device;

use crate::assignment::{Clustering, MAX_CLUSTERS};
use crate::config::Config;
use crate::device::allocator::raise_mmap_threshold;
use crate::device::select_device;
use crate::error::{Error, Result, catch_panics};
use crate::graph::Graph;
use crate::graph::propagation::GraphFilter;
use crate::graph::weights::ScaledAdjacency;
use crate::linalg::random::Rng;
use crate::methods::method::{Method, MethodInput};
use crate::model::export::{EncodedLabels, ExportOptions, build_predictor};
use crate::model::{Model, ModelMetadata};
use crate::model_selection::ModelSelector;
use crate::model_selection::context::FitContext;
use crate::model_selection::feature_source::{PreprocessedFeatures, get_projected_dimension};
use crate::model_selection::smoothing::SelectionRequest;
use crate::options::{OptionValue, Options, PROBABILITIES, SEED, SMOOTHING};
use crate::postprocessing::labels::finalize_clustering;
use crate::postprocessing::postprocess_assignment;
use crate::preprocessing::imputer::impute_from_neighbors;
use crate::preprocessing::preprocessor::{DimensionBounds, Preprocessor};
use crate::preprocessing::table::FeatureTable;
use crate::progress::{Monitor, Observer};
use crate::training::memory::TrainingShape;
use crate::warm_start::{PreviousClusters, WarmStart};

/// The data of a fit.
#[derive(Clone, Debug)]
pub struct FitInputs {
    pub graph: Graph,
    pub features: FeatureTable,
    pub previous: Option<PreviousClusters>,
    /// Requests [`Clustering::model_bytes`].
    pub export: Option<ExportOptions>,
}

impl FitInputs {
    pub fn new(graph: Graph, features: FeatureTable) -> Self {
        Self { graph, features, previous: None, export: None }
    }
}

/// A method with all its parameters.
#[derive(Clone, Debug)]
pub struct Estimator {
    pub method: &'static dyn Method,
    /// The number of clusters, or `None` to select it.
    pub k: Option<usize>,
    pub options: Options,
    pub config: Config,
}

impl Estimator {
    /// With the default config.
    pub fn new(method: &'static dyn Method, k: Option<usize>, options: Options) -> Self {
        Self { method, k, options, config: Config::default() }
    }

    /// Clusters the nodes. It blocks the calling thread.
    pub fn fit(&self, inputs: FitInputs, observer: &dyn Observer) -> Result<Clustering> {
        catch_panics(|| self.run_stages(inputs, Monitor::new(observer)))
    }

    fn run_stages(&self, inputs: FitInputs, monitor: Monitor) -> Result<Clustering> {
        let FitInputs { graph, features: table, previous, export } = inputs;
        raise_mmap_threshold();
        let device = select_device(&self.options)?;
        let request = self.create_selection_request(self.validate_k(&graph, &table)?, graph.node_count());
        let mut rng = self.create_rng();

        // 1. Preprocessing.
        let (preprocessor, features) = monitor
            .run_phase("prepare features", |monitor| {
                self.preprocess_features(table, &graph, device, &mut rng, monitor)
            })?
            .unzip();
        if features.is_none() && graph.edge_count() == 0 {
            return Err(Error::invalid_input(
                "the graph has no edges and every feature is constant. Provide edges or a feature that varies.",
            ));
        }
        let ScaledAdjacency { adjacency, geometric_mean_weight } = graph.into_log_scaled(None);

        // 2. Model selection. The phase name is part of a public metric name.
        let context = monitor.run_phase("survey", |monitor| {
            ModelSelector::new(adjacency, request, &self.config, &mut rng)
                .select_model(features, device, &mut rng, monitor)
        })?;

        // 3. The method, and 4. post-processing. An export needs the probabilities even if the user does not.
        let returns_probabilities = self.options.get_or_default::<bool>(&PROBABILITIES);
        let options =
            self.options.clone().with(&PROBABILITIES, OptionValue::Flag(returns_probabilities || export.is_some()));
        let mut clustering =
            self.cluster_nodes(&context, request.max_k, previous.as_ref(), &options, &mut rng, monitor)?;

        // 5. Export.
        if let Some(ExportOptions { node_keys, feature_layout, column_options }) = export {
            clustering.model_bytes = Some(monitor.run_phase("make the model", |monitor| {
                let EncodedLabels { cluster_ids, labels } = EncodedLabels::new(&clustering);
                let predictor =
                    build_predictor(&context, preprocessor, &clustering, labels, &node_keys, &mut rng, monitor)?;
                let metadata = ModelMetadata {
                    method: self.method.name().to_owned(),
                    feature_layout,
                    column_options,
                    geometric_mean_weight,
                };
                Model { metadata, cluster_ids, predictor }.to_bytes()
            })?);
            clustering.probabilities.take_if(|_| !returns_probabilities);
        }
        Ok(clustering)
    }

    /// Stage 1. `None` if all columns are constant. It takes `table` by value to free it before the next stage.
    pub(crate) fn preprocess_features(
        &self,
        table: FeatureTable,
        graph: &Graph,
        device: Device,
        rng: &mut Rng,
        monitor: Monitor,
    ) -> Result<Option<(Preprocessor, PreprocessedFeatures)>> {
        let Some(preprocessor) = Preprocessor::fit(&table, device, &self.config.preprocessing, rng, monitor)? else {
            return Ok(None);
        };
        let values = impute_from_neighbors(preprocessor.transform(&table, None, monitor)?, &table, graph.adjacency());
        let features = PreprocessedFeatures { values, has_only_term_counts: preprocessor.has_only_term_counts() };
        Ok(Some((preprocessor, features)))
    }

    /// Stages 3 and 4. The method draws from a copy of `rng`, so a warm start or an export does not change its draws.
    pub(crate) fn cluster_nodes(
        &self,
        context: &FitContext,
        max_k: usize,
        previous: Option<&PreviousClusters>,
        options: &Options,
        rng: &mut Rng,
        monitor: Monitor,
    ) -> Result<Clustering> {
        let (method_rng, selects_k) = (rng.clone(), self.k.is_none());
        let allowed_k = self.k.unwrap_or(2)..=max_k;
        let warm_start = previous.and_then(|previous| WarmStart::new(previous, allowed_k, context, rng, monitor));
        let warm_start = warm_start.as_ref();
        let input = MethodInput { context, k: max_k, selects_k, warm_start, options, rng: method_rng, monitor };
        let output = self.method.assign_clusters(input)?;

        let mut assignment = postprocess_assignment(context, output, warm_start.is_some(), monitor)?;
        if let Some(start) = warm_start.filter(|start| start.k == assignment.cluster_count()) {
            monitor.info("started from the previous clusters");
            let prior = self.config.warm_start.previous_label_prior;
            assignment.probabilities = start.apply_previous_prior(&assignment.probabilities, prior);
        }
        finalize_clustering(&assignment, previous, options, &self.config.postprocessing, monitor)
    }

    /// The bytes of host memory that [`Self::fit`] needs in addition to its inputs.
    pub fn estimate_memory(&self, inputs: &FitInputs) -> usize {
        let FitInputs { graph, features: table, export, .. } = inputs;
        let (node_count, k) = (graph.node_count(), self.get_max_k().min(graph.node_count()));
        let get_matrix_bytes = |column_count: usize| 4 * node_count * column_count;
        let dimension = get_projected_dimension(node_count, k, &self.config.feature_source);
        let feature_bytes = get_matrix_bytes(dimension);
        let bounds = DimensionBounds::new(table, &self.config.preprocessing);
        let preprocessing_bytes = get_matrix_bytes(bounds.output) + bounds.estimate_fit_memory();
        // The peak holds three transition matrices and five feature matrices, but no longer the table.
        let transition_bytes = graph.adjacency().byte_size() + 8 * node_count;
        let clustering_bytes = 3 * transition_bytes + 5 * feature_bytes + 4 * get_matrix_bytes(k);
        let export_bytes = if export.is_some() { 3 * get_matrix_bytes(k) + feature_bytes } else { 0 };
        preprocessing_bytes.max((clustering_bytes + export_bytes).saturating_sub(table.byte_size()))
            + self.method.estimate_working_memory(self.get_training_shape(node_count, dimension), &self.options)
    }

    pub(crate) fn get_training_shape(&self, node_count: usize, input_dim: usize) -> TrainingShape {
        let k = self.get_max_k().min(node_count);
        TrainingShape { node_count, input_dim, k, min_batch_size: self.config.training.min_batch_nodes_per_cluster * k }
    }

    /// k, or the largest k that can be selected.
    pub(crate) fn get_max_k(&self) -> usize {
        self.k.unwrap_or(self.config.cluster_count.max_k)
    }

    pub(crate) fn create_rng(&self) -> Rng {
        Rng::new(get_seed(&self.options))
    }

    /// Returns [`Self::get_max_k`], limited to the number of distinct nodes if k is omitted.
    pub(crate) fn validate_k(&self, graph: &Graph, table: &FeatureTable) -> Result<usize> {
        let (node_count, k) = (graph.node_count(), self.k.unwrap_or(2));
        let message = if self.k.is_none() && !self.method.can_select_k() {
            "k, the number of clusters, is missing.".to_owned()
        } else if !(2..=MAX_CLUSTERS).contains(&k) {
            format!("k must be from 2 to {MAX_CLUSTERS}, but is {k}.")
        } else if k > node_count {
            format!("k = {k} is above the number of nodes, {node_count}. Reduce k.")
        } else {
            let distinct_count = count_distinct_nodes(graph, table, self.get_max_k());
            if distinct_count >= k {
                return Ok(distinct_count);
            }
            format!(
                "k = {k} is above the number of distinct nodes: only {distinct_count} of the nodes differ in their \
                 features or their edges. Reduce k."
            )
        };
        Err(Error::invalid_input(message))
    }

    pub(crate) fn create_selection_request(&self, max_k: usize, node_count: usize) -> SelectionRequest {
        let provisional_k = self.config.smoothing.provisional_k.min(max_k).min(node_count.isqrt().max(2));
        let fixed_filter = self.options.get(&SMOOTHING).map(GraphFilter::PageRank);
        SelectionRequest { k: self.k.unwrap_or(provisional_k), max_k, fixed_filter }
    }
}

/// The value of the `seed` option.
pub fn get_seed(options: &Options) -> u64 {
    options.get_or_default::<i64>(&SEED) as u64
}

/// The number of nodes that differ in their features or their edges, up to `limit`.
fn count_distinct_nodes(graph: &Graph, table: &FeatureTable, limit: usize) -> usize {
    let (mut hashes, hash_features) = (HashSet::new(), table.create_node_hasher());
    for node in 0..graph.node_count() {
        let mut hasher = DefaultHasher::new();
        hash_features(node, &mut hasher);
        graph.adjacency().row(node).for_each(|(neighbor, weight)| (neighbor, weight.to_bits()).hash(&mut hasher));
        hashes.insert(hasher.finish());
        if hashes.len() == limit {
            break;
        }
    }
    hashes.len()
}
