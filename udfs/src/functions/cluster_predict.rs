//! `cluster_predict(model, edges, features)`: assigns nodes to the clusters of a saved model, without training.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, plan_err};
use graphcluster_engine::Model;
use graphcluster_engine::options::{OptionSpec, OptionValue, Options};

use crate::context::{CallContext, run_blocking, start_device};
use crate::error::convert_engine_error;
use crate::execution::{
    OutOfCoreJob, StageRunner, StagedTable, execute_in_memory_or_out_of_core, predict_out_of_core, unwrap_remote_plans,
};
use crate::function::{Arguments, InputPlans, Job, JobOutput, Parameter, Signature, Table, TableFunction};
use crate::input::column_options::PREDICTION_COLUMN_OPTIONS;
use crate::input::graph::{GraphSource, LoadedGraph};
use crate::input::prediction::PredictionTables;
use crate::io::model_file::ModelFile;
use crate::message::format_count;
use crate::output::nodes::{build_node_batches, build_node_schema};

pub struct PredictFunction;

impl TableFunction for PredictFunction {
    fn name(&self) -> &'static str {
        "cluster_predict"
    }

    fn signature(&self) -> Signature {
        let parameters = &[Parameter::Value("model"), Parameter::Table("edges"), Parameter::Table("features")];
        Signature { parameters, required_count: 3 }
    }

    fn options(&self) -> Vec<&'static OptionSpec> {
        [PREDICTION_COLUMN_OPTIONS, Model::OPTIONS].concat()
    }

    fn bind(&self, Arguments { tables, values, options }: &Arguments) -> Result<Arc<dyn Job>> {
        let model_file = match &values[0] {
            OptionValue::Text(path) => ModelFile::new(path, "model")?,
            other => return plan_err!("model must be a path or URL in quotes, but is {other}."),
        };
        let tables = PredictionTables::new(tables[0].as_ref(), tables[1].as_ref(), options)?;
        Ok(Arc::new(PredictJob { model_file, tables, options: options.clone() }))
    }
}

/// Each execution reads the model file again, so a view picks up a replaced file.
#[derive(Debug)]
struct PredictJob {
    model_file: ModelFile,
    tables: PredictionTables,
    options: Options,
}

struct LoadedModel {
    model: Model,
    /// The job's tables, set up to read the model's columns.
    source: GraphSource,
    file_size: usize,
}

impl PredictJob {
    /// `open_model` takes the contents and the name of the file.
    async fn load_model(
        &self,
        context: &CallContext,
        open_model: impl FnOnce(&[u8], &str) -> graphcluster_engine::Result<Model> + Send + 'static,
    ) -> Result<LoadedModel> {
        let (bytes, name) = (self.model_file.read(context).await?, self.model_file.to_string());
        let file_size = bytes.len();
        let decode_model = run_blocking(move || open_model(&bytes, &name).map_err(convert_engine_error));
        let model = context.run_phase("reading the model", decode_model).await?;
        let source = self.tables.resolve_source(&model, &self.model_file.to_string(), &self.options)?;
        let clusters = format_count(model.cluster_count(), "cluster");
        context.info(format!("{} has {clusters}, from {}.", self.model_file, model.method()));
        Ok(LoadedModel { model, source, file_size })
    }
}

#[async_trait]
impl Job for PredictJob {
    fn schema(&self) -> SchemaRef {
        build_node_schema(self.tables.id_type(), &self.options)
    }

    fn inputs(&self) -> Vec<&Table> {
        self.tables.tables()
    }

    async fn run(&self, inputs: &dyn InputPlans, context: &Arc<CallContext>) -> Result<Vec<RecordBatch>> {
        start_device(&self.options, context).await?;
        let options = self.options.clone();
        let LoadedModel { model, source, file_size } =
            self.load_model(context, move |bytes, name| Model::open(bytes, name, &options)).await?;
        let inputs = inputs.create_plans_for(&source.tables()).await?;
        let LoadedGraph { ids, graph, features, .. } = source.load_graph(&inputs, context).await?;
        let input_bytes = file_size + ids.size_in_bytes() + graph.adjacency().byte_size() + features.byte_size();
        context.reserve_total("predicting", input_bytes + model.estimate_memory(&graph))?;
        let (options, schema, context) = (self.options.clone(), self.schema(), Arc::clone(context));
        run_blocking(move || {
            let clustering = model.predict(graph, features, || ids.compute_hashes(), &options, &*context);
            build_node_batches(clustering.map_err(convert_engine_error)?, &ids, &schema, &context)
        })
        .await
    }

    async fn execute(&self, inputs: &dyn InputPlans, context: &Arc<CallContext>) -> Result<Box<dyn JobOutput>> {
        execute_in_memory_or_out_of_core(self, inputs, context).await
    }
}

#[async_trait]
impl OutOfCoreJob for PredictJob {
    async fn run_out_of_core(&self, inputs: &dyn InputPlans, runner: &StageRunner) -> Result<StagedTable> {
        let LoadedModel { model, source, .. } =
            self.load_model(&runner.create_local_context(), Model::open_on_host).await?;
        let inputs = unwrap_remote_plans(inputs.create_plans_for(&source.tables()).await?);
        predict_out_of_core(model, &source, inputs, &self.options, runner).await
    }
}
