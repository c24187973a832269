//! The steps that train. Each runs as one task, which holds a sample or a small graph in memory.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use futures::future::try_join_all;
use graphcluster_engine::out_of_core::{FitState, FullGraph, GraphSample, fit_preprocessor, fit_sample};
use graphcluster_engine::{FitInputs, PreviousClusters};
use serde::{Deserialize, Serialize};

use super::statistics::StageStatistics;
use crate::context::{CallContext, run_blocking, start_device};
use crate::error::convert_engine_error;
use crate::execution::in_memory::fit_in_memory;
use crate::execution::out_of_core::sample::{SampleReader, StagedSample};
use crate::execution::out_of_core::staging::file::{read_file, write_file};
use crate::execution::out_of_core::staging::table::StagedTable;
use crate::execution::request::{FitOutput, FitRequest};
use crate::input::graph::{LoadedGraph, UnknownNodes};
use crate::memory::MemoryWaiter;

#[derive(Debug, Serialize, Deserialize)]
pub struct TrainingStep {
    pub request: FitRequest,
    pub input: TrainingInput,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum TrainingInput {
    /// Runs the in-memory fit on copies of the call's tables. Only this variant outputs rows.
    FullGraph { tables: Vec<StagedTable>, exports_model: bool },
    /// Fits the feature preprocessor to a sample. Outputs no model if every feature is constant.
    Preprocessor(PreprocessorInput),
    /// Runs the method on a sample, and distills its clusters into a model.
    Sample(SampleInput),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PreprocessorInput {
    pub sample_edges: StagedTable,
    /// The sampled rows of the user's feature table.
    pub sample_features: StagedTable,
    /// Of the full graph, as is `geometric_mean_weight`.
    pub node_count: usize,
    pub geometric_mean_weight: Option<f64>,
}

/// Every table has one row for each sampled node.
#[derive(Debug, Serialize, Deserialize)]
pub struct SampleInput {
    pub sample: StagedSample,
    pub preprocessor_url: String,
    pub features: StagedTable,
    /// The values after 0, 1, ... hops of propagation over the full graph.
    pub hops: Vec<StagedTable>,
    pub previous: Option<SampledPrevious>,
    /// The memory to reserve for training.
    pub required_bytes: usize,
}

/// The sampled rows of the `previous` table.
#[derive(Debug, Serialize, Deserialize)]
pub struct SampledPrevious {
    pub rows: StagedTable,
    /// The maximum over the whole table.
    pub max_cluster_id: i32,
}

impl TrainingStep {
    /// Trains, stages the resulting model in `directory_url`, and records the model's URL in `statistics`.
    pub(super) async fn run_training(
        &self,
        directory_url: &str,
        statistics: &mut StageStatistics,
        context: &Arc<CallContext>,
    ) -> Result<Vec<RecordBatch>> {
        // An executor's tasks share its memory.
        let attempt = |context: Arc<CallContext>| async move { self.train(&context).await };
        let FitOutput { model, rows } = MemoryWaiter::new(context).run_attempts(attempt).await?;
        if let Some(model) = model {
            statistics.model_url = Some(write_file(directory_url, model, &context.task_context).await?);
        }
        Ok(rows)
    }

    async fn train(&self, context: &Arc<CallContext>) -> Result<FitOutput<Vec<RecordBatch>>> {
        let model = match &self.input {
            TrainingInput::FullGraph { tables, exports_model } => {
                let plans = tables.iter().map(StagedTable::scan).collect::<Result<_>>()?;
                return fit_in_memory(&self.request, plans, *exports_model, context).await;
            }
            TrainingInput::Preprocessor(input) => self.train_preprocessor(input, context).await?,
            TrainingInput::Sample(input) => Some(self.train_on_sample(input, context).await?),
        };
        Ok(FitOutput { model, rows: Vec::new() })
    }

    async fn train_preprocessor(
        &self,
        input: &PreprocessorInput,
        context: &Arc<CallContext>,
    ) -> Result<Option<Vec<u8>>> {
        // The full graph is already validated, and a sampled node may have no feature row.
        let mut source = self.request.source.clone();
        source.unknown_nodes = UnknownNodes::Keep;
        let plans = [input.sample_edges.scan()?, input.sample_features.scan()?];
        let LoadedGraph { graph, features, layout, .. } = source.load_graph(&plans, context).await?;

        let export = Some(self.request.create_export_options(Vec::new(), &layout));
        let fit_inputs = FitInputs { export, ..FitInputs::new(graph, features) };
        let full_graph = FullGraph { node_count: input.node_count, geometric_mean_weight: input.geometric_mean_weight };
        let (estimator, context) = (self.request.to_estimator(), Arc::clone(context));
        run_blocking(move || {
            fit_preprocessor(&estimator, fit_inputs, full_graph, &*context).map_err(convert_engine_error)
        })
        .await
    }

    async fn train_on_sample(&self, input: &SampleInput, context: &Arc<CallContext>) -> Result<Vec<u8>> {
        start_device(&self.request.options, context).await?;
        let reader = SampleReader::open(&input.sample, &context.task_context).await?;
        let preprocessor = read_file(&input.preprocessor_url, &context.task_context).await?;
        let previous = match self.request.previous.as_ref().zip(input.previous.as_ref()) {
            Some((table, SampledPrevious { rows, max_cluster_id })) => {
                let labels = table.read_labels(&rows.scan()?, &reader.to_node_ids(), context).await?;
                labels.map(|labels| PreviousClusters { max_cluster_id: *max_cluster_id, ..labels })
            }
            None => None,
        };
        context.reserve_total("training on a sample", input.required_bytes)?;
        let feature_count =
            FitState::open(&preprocessor, "the staged preprocessor").map_err(convert_engine_error)?.feature_count();
        let sample = GraphSample {
            hops: try_join_all(input.hops.iter().map(|hop| reader.read_vectors(hop, feature_count))).await?,
            graph: reader.read_graph().await?,
            features: reader.read_vectors(&input.features, feature_count).await?,
            previous,
        };
        let (estimator, context) = (self.request.to_estimator(), Arc::clone(context));
        run_blocking(move || fit_sample(&estimator, &preprocessor, sample, &*context).map_err(convert_engine_error))
            .await
    }
}
