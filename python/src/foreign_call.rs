//! Function calls from a session of Python's `datafusion` package (the host), which links its own copy of DataFusion.
//!
//! A call is planned and executed in a graphcluster session that reads the host's tables, and is exported to the host
//! as an FFI table provider.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::DynamicFileCatalog;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext, TaskContextProvider};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion_ffi::table_provider::FFI_TableProvider;
use datafusion_ffi::udaf::FFI_AggregateUDF;
use futures::{TryFutureExt, stream};
use graphcluster_udfs::internal::{self, Error, ErrorKind, create_aggregates, rewrite_table_arguments};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tokio::sync::oneshot;

use crate::error::{convert_python_exception, convert_query_error};
use crate::host_table::HostCatalog;
use crate::listener::BufferedListener;
use crate::parameters;
use crate::runtime::{self, block_on_interruptible};
use crate::session::Session;

/// Returns the aggregate functions, each in a capsule for `AggregateUDF.from_pycapsule`.
#[pyfunction]
pub fn export_aggregates(py: Python<'_>) -> PyResult<Vec<Bound<'_, PyCapsule>>> {
    let export_aggregate =
        |udaf| PyCapsule::new_with_value(py, FFI_AggregateUDF::from(Arc::new(udaf)), c"datafusion_aggregate_udf");
    create_aggregates().into_iter().map(export_aggregate).collect()
}

/// Whether the table argument `table_name` would refer to a CTE at some call of `function` in the host's `query`.
#[pyfunction]
pub fn is_cte_in_scope(query: &str, function: &str, table_name: &str) -> PyResult<bool> {
    let mut statements = graphcluster::Session::parse(query).map_err(convert_query_error)?;
    Ok(statements.iter_mut().any(|statement| internal::is_cte_in_scope(statement, function, table_name)))
}

/// A planned call, as a table that the host can register.
#[pyclass(frozen, module = "graphcluster._native")]
pub struct ForeignCall(Arc<PlannedCall>);

#[pymethods]
impl ForeignCall {
    #[new]
    fn new(
        py: Python<'_>,
        query: &str,
        parameters: HashMap<String, Bound<'_, PyAny>>,
        find_table: Py<PyAny>,
        reporter: Py<PyAny>,
    ) -> PyResult<Self> {
        let Session { inner: session, listener } = Session::new(reporter, None)?;
        let context = session.context().clone();
        let host_catalog = Arc::new(HostCatalog(Arc::new(find_table)));
        let empty_catalogs = Arc::clone(SessionContext::new().state().catalog_list());
        context.register_catalog_list(Arc::new(DynamicFileCatalog::new(empty_catalogs, host_catalog)));
        let mut statements = parameters::parse_and_bind(query, parameters)?;
        // Pass every table name to the host verbatim, so that the host's name resolution applies.
        statements.iter_mut().for_each(|statement| rewrite_table_arguments(statement, |_| true));
        let frame = py.detach(|| {
            block_on_interruptible(&listener, session.execute_script(statements).map_err(convert_query_error))
        })?;
        Ok(Self(Arc::new(PlannedCall { frame, listener, context: Arc::new(context) })))
    }

    fn __datafusion_table_provider__<'py>(&self, session: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyCapsule>> {
        let table = StreamingTable::try_new(Arc::clone(self.0.schema()), vec![Arc::clone(&self.0) as _]);
        let table = Arc::new(table.map_err(convert_query_error)?);
        let context: Arc<dyn TaskContextProvider> = self.0.context.clone();
        let provider = FFI_TableProvider::new(table, false, Some(runtime::get_handle()?), &context, None);
        PyCapsule::new_with_value(session.py(), provider, c"datafusion_table_provider")
    }
}

struct PlannedCall {
    frame: DataFrame,
    listener: Arc<BufferedListener>,
    /// Keeps the context alive, since the exported provider holds only a weak reference.
    context: Arc<SessionContext>,
}

impl fmt::Debug for PlannedCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PlannedCall").finish_non_exhaustive()
    }
}

impl PartitionStream for PlannedCall {
    fn schema(&self) -> &SchemaRef {
        self.frame.schema().inner()
    }

    fn execute(&self, _context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = collect_batches(self.frame.clone(), Arc::clone(&self.listener));
        let batches = batches.map_ok(|batches| stream::iter(batches.into_iter().map(Ok))).try_flatten_stream();
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(self.schema()), batches))
    }
}

/// Executes `frame` on a blocking thread, which may wait for the GIL to report progress. A panic on that thread
/// becomes an error, whereas on the host's thread it would abort the process.
async fn collect_batches(frame: DataFrame, listener: Arc<BufferedListener>) -> Result<Vec<RecordBatch>> {
    let (mut sender, receiver) = oneshot::channel();
    runtime::get_handle().map_err(convert_python_exception)?.spawn_blocking(move || {
        let cancellable_query = async {
            tokio::select! {
                batches = frame.collect() => batches.map_err(convert_query_error),
                () = sender.closed() => Ok(Vec::new()),
            }
        };
        let result = block_on_interruptible(&listener, cancellable_query).map_err(convert_python_exception);
        let _ = sender.send(result);
    });
    receiver
        .await
        .map_err(|error| Error::caused_by(ErrorKind::Internal, "internal error: the call returned no result", error))?
}
