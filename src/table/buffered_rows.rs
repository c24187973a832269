//! A materialized query result that can be scanned repeatedly.

use std::fs::File;
use std::io::{self, BufWriter, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use graphcluster_udfs::internal::compact_batch;
use tokio::task::yield_now;

use crate::error::{Error, ErrorKind, wrap_io_error};

/// Rows in an anonymous temporary file, so they use no memory during training and are deleted if the process is killed.
#[derive(Clone, Debug)]
pub struct BufferedRows {
    pub schema: SchemaRef,
    pub row_count: usize,
    file: Arc<File>,
}

impl BufferedRows {
    pub async fn collect(mut batches: SendableRecordBatchStream) -> Result<Self> {
        let schema = batches.schema();
        let file = tempfile::tempfile().map_err(wrap_write_error)?;
        let mut writer = StreamWriter::try_new(BufWriter::new(&file), &schema)?;
        let mut row_count = 0;
        while let Some(batch) = batches.try_next().await? {
            row_count += batch.num_rows();
            writer.write(&compact_batch(&batch)?).map_err(wrap_write_error)?;
            yield_now().await;
        }
        writer.finish().and_then(|()| writer.flush()).map_err(wrap_write_error)?;
        // The writer borrows `file`.
        drop(writer);
        Ok(Self { schema, row_count, file: Arc::new(file) })
    }

    pub fn stream(&self) -> SendableRecordBatchStream {
        let reader = PositionalReader { file: Arc::clone(&self.file), offset: 0 };
        let batches = match StreamReader::try_new_buffered(reader, None) {
            Ok(batches) => stream::iter(batches).boxed(),
            Err(error) => stream::iter([Err(error)]).boxed(),
        };
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), batches.err_into()))
    }

    pub fn to_table_provider(&self) -> Result<Arc<dyn TableProvider>> {
        Ok(Arc::new(StreamingTable::try_new(Arc::clone(&self.schema), vec![Arc::new(self.clone())])?))
    }

    /// Returns the rows of `self` and then those of `other`, which are cast to the types of `self`.
    pub async fn concatenate(&self, other: &Self) -> Result<Self> {
        let fields = self.schema.fields().iter().map(|field| {
            let is_nullable = other.schema.field_with_name(field.name()).is_ok_and(|field| field.is_nullable());
            field.as_ref().clone().with_nullable(field.is_nullable() || is_nullable)
        });
        let schema = Arc::new(Schema::new_with_metadata(Vec::from_iter(fields), self.schema.metadata().clone()));
        Self::collect_as(self.stream().chain(other.stream()).boxed(), schema).await
    }

    /// Applies [`cast_batch`] to all rows.
    pub async fn cast_to(self, schema: SchemaRef) -> Result<Self> {
        if schema == self.schema {
            return Ok(self);
        }
        Self::collect_as(self.stream().boxed(), schema).await
    }

    /// Collects `batches`, cast to `schema`.
    async fn collect_as(batches: BoxStream<'static, Result<RecordBatch>>, schema: SchemaRef) -> Result<Self> {
        let target_schema = Arc::clone(&schema);
        let batches = batches.map(move |batch| cast_batch(&batch?, &target_schema));
        Self::collect(Box::pin(RecordBatchStreamAdapter::new(schema, batches))).await
    }
}

impl PartitionStream for BufferedRows {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _context: Arc<TaskContext>) -> SendableRecordBatchStream {
        self.stream()
    }
}

fn wrap_write_error(error: impl Into<DataFusionError>) -> DataFusionError {
    wrap_io_error("buffer rows in", &std::env::temp_dir().display(), error)
}

/// Selects the columns of `schema` by name and casts them to its types. A value that cannot be cast is an error.
pub fn cast_batch(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let options = CastOptions { safe: false, ..CastOptions::default() };
    let cast_column = |field: &FieldRef| {
        let index = batch.schema_ref().index_of(field.name());
        let column = index.and_then(|index| cast_with_options(batch.column(index), field.data_type(), &options));
        column.map_err(|cause| Error::caused_by(ErrorKind::InvalidInput, format!("column {}", field.name()), cause))
    };
    let columns = schema.fields().iter().map(cast_column).collect::<Result<_, Error>>()?;
    Ok(RecordBatch::try_new(Arc::clone(schema), columns)?)
}

/// Reads at its own offset, so that concurrent scans can share one file descriptor.
struct PositionalReader {
    file: Arc<File>,
    offset: u64,
}

impl Read for PositionalReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let byte_count = self.file.read_at(buffer, self.offset)?;
        self.offset += byte_count as u64;
        Ok(byte_count)
    }
}
