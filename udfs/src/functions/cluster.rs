//! `graph_cluster`, `r2fgc_cluster` and `dsagc_cluster`: one table function per method of the engine.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, plan_err};
use futures::future::OptionFuture;
use graphcluster_engine::options::{DefaultValue, OptionKind, OptionSpec, OptionValue};
use graphcluster_engine::{MAX_CLUSTERS, Method};

use crate::context::CallContext;
use crate::execution::{
    FitOutput, FitRequest, OutOfCoreJob, StageRunner, StagedTable, execute_in_memory_or_out_of_core, fit_in_memory,
    fit_out_of_core, unwrap_remote_plans,
};
use crate::function::{Arguments, InputPlans, Job, JobOutput, Parameter, Signature, Table, TableFunction};
use crate::input::edges::schema::EDGE_OPTIONS;
use crate::input::graph::{FEATURE_OPTIONS, GraphSource};
use crate::input::previous::{PREVIOUS, PreviousTable};
use crate::io::model_file::ModelFile;

const SAVE_MODEL: OptionSpec = OptionSpec {
    name: "save_model",
    kind: OptionKind::Text,
    default: DefaultValue::Derived("none"),
    help: "A path or URL at which to save a model for cluster_predict.",
};

pub struct ClusterFunction {
    pub method: &'static dyn Method,
}

impl TableFunction for ClusterFunction {
    fn name(&self) -> &'static str {
        self.method.name()
    }

    fn signature(&self) -> Signature {
        let parameters = &[Parameter::Table("edges"), Parameter::Table("features"), Parameter::Value("k")];
        Signature { parameters, required_count: if self.method.can_select_k() { 2 } else { 3 } }
    }

    fn options(&self) -> Vec<&'static OptionSpec> {
        [EDGE_OPTIONS, FEATURE_OPTIONS, &[&PREVIOUS, &SAVE_MODEL], &self.method.options()].concat()
    }

    fn bind(&self, Arguments { tables, values, options }: &Arguments) -> Result<Arc<dyn Job>> {
        let cluster_count = match values[0] {
            OptionValue::Null if self.method.can_select_k() => None,
            OptionValue::Integer(k) if (2..=MAX_CLUSTERS as i64).contains(&k) => Some(k as usize),
            ref other => return plan_err!("k must be an integer from 2 to {MAX_CLUSTERS}, but is {other}."),
        };
        let source = GraphSource::new(tables[0].as_ref(), tables[1].as_ref(), options)?;
        let previous = tables[2].as_ref().map(|table| PreviousTable::new(table, &source, options)).transpose()?;
        let model_file =
            options.get::<String>(&SAVE_MODEL).map(|path| ModelFile::new(&path, SAVE_MODEL.name)).transpose()?;
        let request = FitRequest { method: self.method, source, previous, cluster_count, options: options.clone() };
        Ok(Arc::new(FitJob { request, model_file }))
    }
}

#[derive(Debug)]
struct FitJob {
    request: FitRequest,
    /// The value of `save_model`.
    model_file: Option<ModelFile>,
}

impl FitJob {
    /// Runs `fit`, whose argument says whether to export a model, and saves that model. The destination is opened
    /// first, so that an invalid path fails before training.
    async fn fit_and_save<T, F>(&self, context: &CallContext, fit: impl FnOnce(bool) -> F) -> Result<T>
    where
        F: Future<Output = Result<FitOutput<T>>>,
    {
        let open_writer = self.model_file.as_ref().map(|file| file.open_writer(&context.task_context));
        let writer = OptionFuture::from(open_writer).await.transpose()?;
        let FitOutput { model, rows } = fit(writer.is_some()).await?;
        if let Some((writer, model)) = writer.zip(model) {
            context.run_phase("saving the model", writer.write(model)).await?;
        }
        Ok(rows)
    }
}

#[async_trait]
impl Job for FitJob {
    fn schema(&self) -> SchemaRef {
        self.request.schema()
    }

    fn inputs(&self) -> Vec<&Table> {
        let FitRequest { source, previous, .. } = &self.request;
        source.tables().into_iter().chain(previous.as_ref().map(PreviousTable::table)).collect()
    }

    async fn run(&self, inputs: &dyn InputPlans, context: &Arc<CallContext>) -> Result<Vec<RecordBatch>> {
        let inputs = inputs.create_plans().await?;
        self.fit_and_save(context, |exports_model| fit_in_memory(&self.request, inputs, exports_model, context)).await
    }

    async fn execute(&self, inputs: &dyn InputPlans, context: &Arc<CallContext>) -> Result<Box<dyn JobOutput>> {
        execute_in_memory_or_out_of_core(self, inputs, context).await
    }
}

#[async_trait]
impl OutOfCoreJob for FitJob {
    async fn run_out_of_core(&self, inputs: &dyn InputPlans, runner: &StageRunner) -> Result<StagedTable> {
        let inputs = unwrap_remote_plans(inputs.create_plans().await?);
        let fit = |exports_model| fit_out_of_core(&self.request, inputs, exports_model, runner);
        self.fit_and_save(&runner.call_context, fit).await
    }
}
