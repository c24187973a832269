//! The tables of a session of Python's `datafusion` package (the host).
//!
//! The host executes each scan and returns the batches. Its plans could be imported through DataFusion's FFI, but
//! would then execute without the host's object stores.

use std::sync::{Arc, Mutex, PoisonError};

use arrow_pyarrow::FromPyArrow;
use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider, UrlTableFactory};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{Result, project_schema};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use graphcluster::with_schema;
use graphcluster_udfs::internal::{Error, ErrorKind, table_function_names};
use pyo3::prelude::*;
use pyo3::types::PyIterator;

use crate::error::convert_python_exception;
use crate::runtime::run_with_gil;

/// The number of batches that a reader may prefetch.
const PREFETCH_BATCH_COUNT: usize = 2;

/// A Python callable that maps a table name to a `graphcluster._datafusion.HostTable`.
#[derive(Debug)]
pub struct HostCatalog(pub Arc<Py<PyAny>>);

#[async_trait]
impl UrlTableFactory for HostCatalog {
    async fn try_new(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let is_function = table_function_names().contains(&name);
        let find_table = Arc::clone(&self.0);
        let name = name.to_owned();
        // The host is planning on the calling thread, and is not reentrant.
        let lookup = SpawnedTask::spawn_blocking(move || {
            call_python(|py| {
                let table = find_table.bind(py).call1((name,))?;
                let schema = Arc::new(Schema::from_pyarrow_bound(&table.getattr("schema")?)?);
                Ok(HostTable { table: Arc::new(table.unbind()), schema })
            })
        });
        match lookup.join().await.map_err(|error| Error::caused_by(ErrorKind::Internal, "internal error", error))? {
            // DataFusion also looks up the name of a table function as a table.
            Err(_) if is_function => Ok(None),
            table => Ok(Some(Arc::new(table?))),
        }
    }
}

#[derive(Debug)]
struct HostTable {
    table: Arc<Py<PyAny>>,
    schema: SchemaRef,
}

#[async_trait]
impl TableProvider for HostTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = project_schema(&self.schema, projection)?;
        let scan = Arc::new(HostScan {
            table: Arc::clone(&self.table),
            schema: schema.clone(),
            pending_partitions: Mutex::default(),
        });
        let readers =
            (0..state.config().target_partitions()).map(|_| Arc::new(PartitionReader(Arc::clone(&scan))) as _);
        Ok(Arc::new(StreamingTableExec::try_new(schema, readers.collect(), None, [], false, None)?))
    }
}

/// One scan of a host table, shared by its readers.
#[derive(Debug)]
struct HostScan {
    table: Arc<Py<PyAny>>,
    schema: SchemaRef,
    /// The host's partitions that no reader has claimed. `None` until the first reader opens them.
    pending_partitions: Mutex<Option<Vec<Py<PyIterator>>>>,
}

impl HostScan {
    fn claim_partition(&self) -> Result<Option<Py<PyIterator>>> {
        let mut pending_partitions = self.pending_partitions.lock().unwrap_or_else(PoisonError::into_inner);
        if pending_partitions.is_none() {
            let columns: Vec<_> = self.schema.fields().iter().map(|field| field.name()).collect();
            *pending_partitions =
                Some(call_python(|py| self.table.call_method1(py, "open_partitions", (columns,))?.extract(py))?);
        }
        Ok(pending_partitions.as_mut().and_then(Vec::pop))
    }

    fn read_batch(&self, partition: &Py<PyIterator>) -> Result<Option<RecordBatch>> {
        let read_next = |py: Python<'_>| {
            partition.bind(py).clone().next().map(|batch| RecordBatch::from_pyarrow_bound(&batch?)).transpose()
        };
        call_python(read_next)?.map(|batch| with_schema(&batch, &self.schema)).transpose()
    }
}

/// Claims and reads the host's partitions until none remains.
#[derive(Debug)]
struct PartitionReader(Arc<HostScan>);

impl PartitionStream for PartitionReader {
    fn schema(&self) -> &SchemaRef {
        &self.0.schema
    }

    fn execute(&self, _context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut stream = RecordBatchReceiverStreamBuilder::new(Arc::clone(self.schema()), PREFETCH_BATCH_COUNT);
        let scan = Arc::clone(&self.0);
        let sender = stream.tx();
        stream.spawn_blocking(move || {
            while let Some(partition) = scan.claim_partition()? {
                while let Some(batch) = scan.read_batch(&partition)? {
                    if sender.blocking_send(Ok(batch)).is_err() {
                        return Ok(());
                    }
                }
            }
            Ok(())
        });
        stream.build()
    }
}

fn call_python<T>(action: impl FnOnce(Python<'_>) -> PyResult<T>) -> Result<T> {
    run_with_gil(action).map_err(convert_python_exception)
}
