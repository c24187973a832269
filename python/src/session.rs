//! The Python binding of [`graphcluster::Session`].

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use arrow_pyarrow::{PyArrowType, Table};
use chrono::NaiveDate;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Fields, Schema};
use datafusion::common::Result;
use datafusion::sql::parser::Statement;
use futures::future::FusedFuture;
use futures::{FutureExt, TryFutureExt};
use graphcluster::{Pipeline, RunOptions, Settings, collect_batches, with_schema};
use pyo3::prelude::*;
use tokio::sync::oneshot;

use crate::error::{Error, InvalidPipeline, convert_pipeline_error, convert_query_error};
use crate::listener::BufferedListener;
use crate::parameters;
use crate::runtime::{self, block_on_interruptible};

#[pyclass(frozen, module = "graphcluster._native")]
pub struct Session {
    pub inner: graphcluster::Session,
    pub listener: Arc<BufferedListener>,
}

#[pymethods]
impl Session {
    #[new]
    pub fn new(reporter: Py<PyAny>, memory_limit: Option<usize>) -> PyResult<Self> {
        let handle = runtime::get_handle()?;
        let _runtime_guard = handle.enter();
        let listener = Arc::new(BufferedListener::new(reporter));
        let mut settings = Settings { listener: Some(Arc::clone(&listener) as _), ..Settings::default() };
        settings.memory_limit = memory_limit.unwrap_or(settings.memory_limit);
        Ok(Self { inner: graphcluster::Session::new(settings).map_err(convert_query_error)?, listener })
    }

    fn register_path(&self, py: Python<'_>, name: &str, path: PathBuf) -> PyResult<()> {
        let context = self.inner.context();
        let previous_table = context.deregister_table(name).map_err(convert_query_error)?;
        let result = py.detach(|| {
            block_on_interruptible(&self.listener, self.inner.register_path(name, &path).map_err(convert_query_error))
        });
        if let (Err(_), Some(previous_table)) = (&result, previous_table) {
            // This fails, as intended, if the new table is registered and only a notice raised an exception.
            let _ = context.register_table(name, previous_table);
        }
        result
    }

    fn register_arrow(&self, name: &str, table: PyArrowType<Table>) -> PyResult<()> {
        self.inner.register_batches(name, &table.0.schema(), table.0.record_batches()).map_err(convert_query_error)
    }

    fn deregister_table(&self, name: &str) -> PyResult<()> {
        self.inner.context().deregister_table(name).map(drop).map_err(convert_query_error)
    }

    fn run_sql(
        &self,
        py: Python<'_>,
        script: &str,
        parameters: HashMap<String, Bound<'_, PyAny>>,
    ) -> PyResult<PyArrowType<Table>> {
        let statements = parameters::parse_and_bind(script, parameters)?;
        py.detach(|| {
            block_on_interruptible(&self.listener, self.collect_last_result(statements).map_err(convert_query_error))
        })
        .map(PyArrowType)
    }

    /// Returns the run's record as JSON.
    fn run_pipeline(
        &self,
        py: Python<'_>,
        path: PathBuf,
        params: BTreeMap<String, String>,
        date: Option<&str>,
        force: bool,
        dry_run: bool,
    ) -> PyResult<String> {
        let options = RunOptions { params, date: date.map(parse_date).transpose()?, force, dry_run };
        let record = py.detach(|| {
            let pipeline = Pipeline::load(&path).map_err(convert_pipeline_error)?;
            let (stop_sender, stop_receiver) = oneshot::channel::<()>();
            let run = self.inner.run_until(&pipeline, &options, stop_receiver.map(drop).boxed().shared());
            let mut run = Box::pin(run.map_err(convert_pipeline_error).fuse());
            let result = block_on_interruptible(&self.listener, &mut run);
            if !run.is_terminated() {
                // After an exception such as `KeyboardInterrupt`, let the run record its interruption in the history.
                drop(stop_sender);
                let _ = block_on_interruptible(&self.listener, run);
            }
            result
        })?;
        serde_json::to_string(&record).map_err(|error| Error::new_err(error.to_string()))
    }
}

fn parse_date(text: &str) -> PyResult<NaiveDate> {
    text.parse().map_err(|error| {
        InvalidPipeline::new_err(format!("date must be a date such as 2026-01-31, but is '{text}': {error}."))
    })
}

impl Session {
    /// Executes `statements`, and returns the rows of the last.
    async fn collect_last_result(&self, statements: Vec<Statement>) -> Result<Table> {
        let frame = self.inner.execute_script(statements).await?;
        let planned_schema = Arc::clone(frame.schema().inner());
        let batches = collect_batches(frame).await?;
        // Batches may differ in the nullability of their fields, but a table has a single schema.
        let batch_schema = batches.first().map_or(planned_schema, RecordBatch::schema);
        let fields = batch_schema.fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
        let schema = Arc::new(Schema::new(fields.collect::<Fields>()));
        let batches = batches.iter().map(|batch| with_schema(batch, &schema)).collect::<Result<_>>()?;
        Ok(Table::try_new(batches, schema)?)
    }
}
