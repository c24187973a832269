//! The out-of-core fit: draw a sample, train on it in one task, and assign every node as a prediction does.

use datafusion::arrow::array::new_null_array;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DataFusionError, Result, internal_datafusion_err};
use graphcluster_engine::out_of_core::{
    FitState, SampleRefiner, SampleSize, TableSize, get_seed, list_validation_edges,
};
use graphcluster_engine::{Graph, Notice, Observer};

use super::graph::{StagedGraph, sort_unique_keys, stage_keys};
use super::keys::KeyType;
use super::model::{STAGED_MODEL_LABEL, StagedModel};
use super::operators::{Plan, build_batch};
use super::propagation::{Propagator, StagedBeliefs};
use super::runner::{Backend, StageRunner};
use super::sample::{SampleReader, StagedSample};
use super::sampling::{draw_sample, stage_sampled_rows};
use super::stage::step::StageStep;
use super::stage::table_step::TableStep;
use super::stage::training_step::{PreprocessorInput, SampleInput, SampledPrevious, TrainingInput, TrainingStep};
use super::staging::file::read_file;
use super::staging::table::StagedTable;
use super::staging::table::TableLayout::Arbitrary;
use crate::context::run_blocking;
use crate::error::{Error, ErrorKind, convert_engine_error, describe_error, input_err};
use crate::execution::request::{FitOutput, FitRequest};
use crate::input::features::schema::NodeTable;
use crate::input::ids::array::Id;
use crate::message::{format_bytes, format_count, format_number};

/// The dimension of the propagated vectors of a large graph with a small k. The actual one is known only after sampling.
const TYPICAL_VECTOR_DIMENSION: usize = 32;
/// Indices into the inputs of a fit. The `previous` table, if there is one, is last.
const EDGE_INPUT: usize = 0;
const FEATURE_INPUT: usize = 1;

/// Fits a small graph on a remote executor in one task, and any other graph on a sample. Sampling requires a feature
/// that varies.
///
/// `inputs` are the plans of the tables of `request.source`, followed by that of `request.previous`.
pub async fn fit_out_of_core(
    request: &FitRequest,
    inputs: Vec<Plan>,
    exports_model: bool,
    runner: &StageRunner,
) -> Result<FitOutput<StagedTable>> {
    let node_table = request.source.nodes.as_ref().filter(|nodes| nodes.has_features());
    let local_memory_error = match &runner.backend {
        Backend::Local { memory_error } => Some(memory_error),
        Backend::Remote(_) => None,
    };
    if let (None, Some(memory_error)) = (node_table, local_memory_error) {
        return Err(build_full_graph_error(memory_error));
    }
    // The inputs are read several times, and a subquery may return different rows each time.
    let mut tables = Vec::new();
    for (index, input) in inputs.into_iter().enumerate() {
        let max_batch_rows =
            node_table.filter(|_| index == FEATURE_INPUT).map_or(usize::MAX, NodeTable::max_batch_rows);
        let copy = runner.run_stage(TableStep::CopyInput { max_batch_rows }, input, Arbitrary);
        tables.push(runner.call_context.run_phase("reading", copy).await?);
    }
    let mut fit = OutOfCoreFit { request: request.clone(), tables, exports_model, runner };

    let mut remote_memory_error = None;
    if let Some(node_table) = node_table {
        if local_memory_error.is_none() && fit.tables[FEATURE_INPUT].row_count <= SampleSize::MAX_NODES {
            match fit.fit_full_graph().await {
                Err(error) if ErrorKind::of(&error) == ErrorKind::MemoryLimit => remote_memory_error = Some(error),
                result => return result,
            }
        }
        if let Some(output) = fit.fit_on_sample(node_table).await? {
            return Ok(output);
        }
        fit.request.options.clone_from(&request.options);
    }
    if let Some(memory_error) = remote_memory_error.as_ref().or(local_memory_error) {
        return Err(build_full_graph_error(memory_error));
    }
    let result = fit.fit_full_graph().await;
    result.map_err(
        |error| if ErrorKind::of(&error) == ErrorKind::MemoryLimit { build_full_graph_error(&error) } else { error },
    )
}

/// The error for a graph that cannot be sampled, and whose full fit failed with `memory_error`.
fn build_full_graph_error(memory_error: &DataFusionError) -> DataFusionError {
    let reason = "Without features that vary, a fit needs the whole graph in one process.";
    Error::new(ErrorKind::of(memory_error), format!("{} {reason}", describe_error(memory_error))).into()
}

struct OutOfCoreFit<'a> {
    /// [`Self::fit_on_sample`] adjusts its options to the memory budget.
    request: FitRequest,
    /// Staged copies of the inputs.
    tables: Vec<StagedTable>,
    exports_model: bool,
    runner: &'a StageRunner,
}

struct TrainingOutput {
    model_url: Option<String>,
    rows: StagedTable,
}

impl OutOfCoreFit<'_> {
    async fn fit_full_graph(&self) -> Result<FitOutput<StagedTable>> {
        let input = TrainingInput::FullGraph { tables: self.tables.clone(), exports_model: self.exports_model };
        let TrainingOutput { model_url, rows } = self.run_training(input, "").await?;
        self.runner.call_context.info("Trained on the whole graph, in one task.");
        let model = match model_url {
            Some(url) => Some(read_file(&url, &self.runner.task_context).await?.into()),
            None => None,
        };
        Ok(FitOutput { model, rows })
    }

    /// Returns `None` if every feature is constant.
    async fn fit_on_sample(&mut self, node_table: &NodeTable) -> Result<Option<FitOutput<StagedTable>>> {
        let (runner, context) = (self.runner, &self.runner.call_context);
        let graph = context.run_phase("building the graph", self.build_graph(node_table)).await?;
        let mean_degree = 2.0 * graph.edge_count as f64 / graph.nodes.row_count as f64;

        // Sample the graph, and fit the preprocessor.
        let size = self.select_sample_size(&graph)?;
        self.request.options.clone_from(&size.options);
        let sample = self.draw_training_sample(&graph, &size).await?;
        let previous = self.sample_previous(&sample, graph.partition_count()).await?;
        let Some(preprocessor) = self.fit_preprocessor(&graph, &sample, &size).await? else { return Ok(None) };

        // Smooth the features over the full graph, because a sample keeps few of its nodes' edges.
        let reader = SampleReader::open(&sample, &runner.task_context).await?;
        let subgraph = reader.read_graph().await?;
        let preparation = self.create_propagator(&preprocessor, graph, &reader, &subgraph);
        let mut propagator = context.run_phase("prepare features", preparation).await?;
        context.run_phase("smooth", propagator.propagate_features(&preprocessor)).await?;

        // Train on the sample.
        let features = stage_sampled_rows(&sample, propagator.scan_features()?, runner).await?;
        let mut hops = Vec::new();
        for hop in 0..=propagator.hop_count() {
            hops.push(stage_sampled_rows(&sample, propagator.scan_hop(hop)?, runner).await?);
        }
        let has_previous = previous.is_some();
        let input = TrainingInput::Sample(SampleInput {
            sample: sample.clone(),
            preprocessor_url: preprocessor.url,
            features: features.clone(),
            hops,
            previous,
            required_bytes: size.required_bytes,
        });
        let model_url = self.run_training(input, "").await?.model_url;
        let model_url = model_url.ok_or_else(|| internal_datafusion_err!("training on a sample returned no model"))?;
        let mut state = self.read_state(&model_url).await?;
        let model = StagedModel::new(model_url, &state)?;

        // Classify all nodes, and refine with the edges that training did not see.
        let smoothed = propagator.mix_hops(&model).await?;
        let mut beliefs = context.run_phase("classify", propagator.compute_initial_beliefs(&model, &smoothed)).await?;
        if mean_degree > 0.0 {
            let features = reader.read_vectors(&features, model.feature_count).await?;
            let refiner = SampleRefiner::new(&state, subgraph, &features, mean_degree, &self.request.to_estimator())
                .map_err(convert_engine_error)?;
            let refinement = self.refine_beliefs(refiner, &mut state, beliefs, &propagator, &reader);
            beliefs = context.run_phase("refine", refinement).await?;
        }
        state.finalize_cluster_ids(&beliefs.totals, has_previous).map_err(convert_engine_error)?;
        let model_bytes = self.exports_model.then(|| state.to_bytes()).transpose().map_err(convert_engine_error)?;
        let model = StagedModel::write(&state, runner)?.await?;
        let FitRequest { source, options, .. } = &self.request;
        let rows = propagator.assign_clusters(&model, &beliefs, &smoothed, source.id_type(), options).await?;
        Ok(Some(FitOutput { model: model_bytes, rows }))
    }

    fn get_key_type(&self) -> KeyType {
        KeyType::from_id_type(self.request.source.id_type())
    }

    async fn build_graph(&self, node_table: &NodeTable) -> Result<StagedGraph> {
        let [edges, features] = [EDGE_INPUT, FEATURE_INPUT].map(|index| self.tables[index].scan());
        let keys = stage_keys(&node_table.table, features?, self.get_key_type(), self.runner).await?;
        StagedGraph::build(&self.request.source, edges?, Some(&keys), TYPICAL_VECTOR_DIMENSION, self.runner).await
    }

    fn select_sample_size(&self, graph: &StagedGraph) -> Result<SampleSize> {
        let features = &self.tables[FEATURE_INPUT];
        let bytes_per_row = features.byte_count / features.row_count.max(1);
        let table_size = TableSize { node_count: graph.nodes.row_count, bytes_per_row };
        let budget_bytes = self.runner.memory_budget().process_bytes;
        let size = SampleSize::new(&self.request.to_estimator(), table_size, budget_bytes);
        if size.required_bytes > budget_bytes {
            let message = format!(
                "training on a sample needs an estimated {}, but the memory limit leaves {}. Raise the limit, or reduce \
                 k or the size of the network.",
                format_bytes(size.required_bytes),
                format_bytes(budget_bytes)
            );
            return Err(Error::new(ErrorKind::MemoryLimit, message).into());
        }
        Ok(size)
    }

    async fn draw_sample(&self, graph: &StagedGraph, sample_size: usize) -> Result<StagedSample> {
        draw_sample(graph, self.get_key_type(), sample_size, get_seed(&self.request.options), self.runner).await
    }

    async fn draw_training_sample(&self, graph: &StagedGraph, size: &SampleSize) -> Result<StagedSample> {
        let context = &self.runner.call_context;
        let sample = context.run_phase("sampling", self.draw_sample(graph, size.node_count)).await?;
        context.warn(format!(
            "Training on a sample: {} of {}, with {} among them. The clusters can differ from those of an in-memory fit.",
            format_number(sample.nodes.row_count),
            format_count(graph.nodes.row_count, "node"),
            format_count(sample.edges.row_count, "edge")
        ));
        if let Some(batch_size) = size.reduced_batch_size {
            context
                .warn(format!("Lowered batch_size to {}, to stay within the memory limit.", format_number(batch_size)));
        }
        Ok(sample)
    }

    /// Validates the whole `previous` table, and stages its sampled rows. Returns `None` if it is absent or empty.
    async fn sample_previous(&self, sample: &StagedSample, partition_count: usize) -> Result<Option<SampledPrevious>> {
        let Some((previous, all_rows)) = self.request.previous.as_ref().zip(self.tables.last()) else {
            return Ok(None);
        };
        let (table, runner) = (previous.table(), self.runner);
        let key_type = KeyType::from_id_type(all_rows.schema().field(0).data_type());
        let keys = stage_keys(table, all_rows.scan()?, key_type, runner).await?;
        sort_unique_keys(table, &keys, partition_count, runner).await?;
        let (_, statistics) =
            runner.run_stage_with_statistics(TableStep::FindMaxClusterId, all_rows.scan()?, Arbitrary).await?;
        let Some(max_cluster_id) = statistics.max_cluster_id else {
            previous.report_empty(&runner.call_context);
            return Ok(None);
        };
        let max_cluster_id = previous.convert_cluster_id(Id::Integer(max_cluster_id.into()))?;
        let rows = stage_sampled_rows(sample, all_rows.scan()?, runner).await?;
        if rows.row_count == 0 {
            let sampled_nodes = format_count(sample.nodes.row_count, "node");
            return input_err!("{} shares no id with the {sampled_nodes} that were sampled.", table.label);
        }
        Ok(Some(SampledPrevious { rows, max_cluster_id }))
    }

    /// Fits the preprocessor to `sample`, or to a larger sample if memory allows. `None` if every feature is constant.
    async fn fit_preprocessor(
        &self,
        graph: &StagedGraph,
        sample: &StagedSample,
        size: &SampleSize,
    ) -> Result<Option<StagedModel>> {
        let sample = if size.preprocessor_node_count > size.node_count {
            self.draw_sample(graph, size.preprocessor_node_count).await?
        } else {
            sample.clone()
        };
        let input = TrainingInput::Preprocessor(PreprocessorInput {
            sample_features: stage_sampled_rows(&sample, self.tables[FEATURE_INPUT].scan()?, self.runner).await?,
            sample_edges: sample.edges,
            node_count: graph.nodes.row_count,
            geometric_mean_weight: graph.geometric_mean_weight,
        });
        let Some(url) = self.run_training(input, "In a sample: ").await?.model_url else { return Ok(None) };
        let state = self.read_state(&url).await?;
        StagedModel::new(url, &state).map(Some)
    }

    /// Preprocesses all features, deletes the copies of the inputs, and holds out the validation edges of `subgraph`.
    async fn create_propagator(
        &self,
        preprocessor: &StagedModel,
        graph: StagedGraph,
        reader: &SampleReader,
        subgraph: &Graph,
    ) -> Result<Propagator<'_>> {
        let (runner, source) = (self.runner, self.request.source.with_layout(&preprocessor.layout)?);
        let features = preprocessor.transform_features(&source, self.tables[FEATURE_INPUT].scan()?, runner).await?;
        for table in &self.tables {
            runner.delete_table(table.clone()).await;
        }
        let (sources, targets): (Vec<u32>, Vec<u32>) =
            list_validation_edges(subgraph, &self.request.to_estimator()).into_iter().unzip();
        let ids = reader.to_node_ids();
        let endpoints = build_batch(vec![ids.take_ids(sources.into_iter())?, ids.take_ids(targets.into_iter())?])?;
        let validation_edges = runner.stage_batch(&endpoints).await?;
        Propagator::new(preprocessor, graph, Some(features), Some(validation_edges), runner).await
    }

    /// Runs belief propagation over the full graph. Before each iteration, `refiner` refits the block model to the
    /// sample and decides whether to continue. Returns the `initial` beliefs if it rejects the result.
    async fn refine_beliefs(
        &self,
        mut refiner: SampleRefiner,
        state: &mut FitState,
        initial: StagedBeliefs,
        propagator: &Propagator<'_>,
        reader: &SampleReader,
    ) -> Result<StagedBeliefs> {
        let (runner, cluster_count) = (self.runner, state.cluster_count());
        let mut latest = None;
        loop {
            let beliefs = latest.as_ref().unwrap_or(&initial);
            let sampled_rows = stage_sampled_rows(&reader.sample, beliefs.table.scan()?, runner).await?;
            let sampled_beliefs = reader.read_vectors(&sampled_rows, cluster_count).await?;
            if !refiner.prepare_iteration(state, &sampled_beliefs, &beliefs.totals).map_err(convert_engine_error)? {
                break;
            }
            let model = StagedModel::write(state, runner)?.await?;
            if let Some(superseded) = latest.replace(propagator.update_beliefs(&model, beliefs).await?) {
                runner.delete_table(superseded.table).await;
            }
        }
        let Some(refined) = latest.filter(|beliefs| refiner.accept_or_revert(state, &beliefs.totals)) else {
            return Ok(initial);
        };
        let iterations = format_count(state.refinement_iterations(), "iteration");
        runner.call_context.info(format!("refined with {iterations} of a stochastic block model"));
        Ok(refined)
    }

    /// Runs one training task, and forwards its notices with their levels and `notice_prefix`.
    async fn run_training(&self, input: TrainingInput, notice_prefix: &str) -> Result<TrainingOutput> {
        let (runner, context) = (self.runner, &self.runner.call_context);
        let step = StageStep::Training(Box::new(TrainingStep { request: self.request.clone(), input }));
        let placeholder_row = runner.stage_batch(&build_batch(vec![new_null_array(&DataType::Boolean, 1)])?).await?;
        let stage = runner.run_stage_with_statistics(step, placeholder_row.scan()?, Arbitrary);
        let (rows, statistics) = context.run_phase("train", stage).await?;
        for Notice { level, text } in statistics.notices {
            context.notice(&Notice { level, text: format!("{notice_prefix}{text}") });
        }
        Ok(TrainingOutput { model_url: statistics.model_url, rows })
    }

    async fn read_state(&self, url: &str) -> Result<FitState> {
        let bytes = read_file(url, &self.runner.task_context).await?;
        run_blocking(move || FitState::open(&bytes, STAGED_MODEL_LABEL).map_err(convert_engine_error)).await
    }
}
