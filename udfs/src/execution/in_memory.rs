//! The fit of a graph that fits in the memory of one process.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::physical_plan::ExecutionPlan;
use futures::try_join;
use graphcluster_engine::FitInputs;

use super::request::{FitOutput, FitRequest};
use crate::context::{CallContext, run_blocking, start_device};
use crate::error::convert_engine_error;
use crate::input::graph::LoadedGraph;
use crate::output::nodes::build_node_batches;

/// `inputs` are the plans of the tables of `request.source`, followed by that of `request.previous`.
pub async fn fit_in_memory(
    request: &FitRequest,
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    exports_model: bool,
    context: &Arc<CallContext>,
) -> Result<FitOutput<Vec<RecordBatch>>> {
    let (LoadedGraph { ids, graph, features, layout }, ()) =
        try_join!(request.source.load_graph(&inputs, context), start_device(&request.options, context))?;
    let previous = match request.previous.as_ref().zip(inputs.last()) {
        Some((previous, plan)) => previous.read_labels(plan, &ids, context).await?,
        None => None,
    };
    let input_bytes = ids.size_in_bytes() + graph.adjacency().byte_size() + features.byte_size();
    let export = exports_model.then(|| request.create_export_options(ids.compute_hashes(), &layout));
    let (estimator, fit_inputs) = (request.to_estimator(), FitInputs { graph, features, previous, export });
    context.reserve_total("training", input_bytes.saturating_add(estimator.estimate_memory(&fit_inputs)))?;

    let (schema, context) = (request.schema(), Arc::clone(context));
    run_blocking(move || {
        let mut clustering = estimator.fit(fit_inputs, &*context).map_err(convert_engine_error)?;
        let model = clustering.model_bytes.take();
        Ok(FitOutput { model, rows: build_node_batches(clustering, &ids, &schema, &context)? })
    })
    .await
}
