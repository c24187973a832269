//! Staged tables and their file format.
//!
//! A file is a sequence of batches, each a little-endian `u64` length followed by a self-contained Arrow IPC stream.
//! This supports every type, including dictionaries that change between batches, and batches share no buffers.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::ipc::CompressionType;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::object_store::buffered::BufReader;
use futures::future::OptionFuture;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt};

use super::directory::StagingDirectory;
use super::file::{StagedFileWriter, open_file};
use crate::function::JobOutput;
use crate::io::ipc::{decode_batch, encode_batch};
use crate::output::batches::{compact_batch, with_schema};

/// The partitioning and order of a table's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TableLayout {
    Arbitrary,
    /// Hash-partitioned by the first column, exactly as a shuffle would.
    Hashed,
    /// Hashed, and sorted by the first column within each partition.
    Sorted,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableProperties {
    #[serde(with = "crate::io::ipc::serde_schema")]
    pub schema: SchemaRef,
    pub layout: TableLayout,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StagedTable {
    pub properties: TableProperties,
    /// The file URLs of each partition.
    pub partitions: Vec<Vec<String>>,
    pub row_count: usize,
    pub byte_count: usize,
}

impl StagedTable {
    pub fn new_empty(schema: SchemaRef, layout: TableLayout, partition_count: usize) -> Self {
        let partitions = vec![Vec::new(); partition_count];
        Self { properties: TableProperties { schema, layout }, partitions, row_count: 0, byte_count: 0 }
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.properties.schema
    }

    /// Concatenates two tables that have the same hash partitioning. The result is not sorted.
    pub fn concat(mut self, other: Self) -> Self {
        self.partitions.iter_mut().zip(other.partitions).for_each(|(files, other_files)| files.extend(other_files));
        self.properties.layout = TableLayout::Hashed;
        Self { row_count: self.row_count + other.row_count, byte_count: self.byte_count + other.byte_count, ..self }
    }

    /// Streams all rows, one partition after another.
    pub fn stream_batches(&self, task_context: Arc<TaskContext>) -> BoxStream<'static, Result<RecordBatch>> {
        read_batches(self.partitions.concat(), Arc::clone(self.schema()), task_context)
    }

    pub async fn collect_batches(&self, task_context: &Arc<TaskContext>) -> Result<Vec<RecordBatch>> {
        self.stream_batches(Arc::clone(task_context)).try_collect().await
    }
}

/// The result of a call. Its files exist until it and all its streams are dropped.
pub struct StagedOutput {
    pub table: StagedTable,
    pub directory: Arc<StagingDirectory>,
}

impl JobOutput for StagedOutput {
    fn stream_batches(&self, task_context: Arc<TaskContext>) -> BoxStream<'static, Result<RecordBatch>> {
        let directory = Arc::clone(&self.directory);
        let batches = self.table.stream_batches(task_context).inspect(move |_| {
            let _keep_alive = &directory;
        });
        batches.boxed()
    }
}

/// Streams the batches of the files at `urls`, with the column names of `schema`.
pub fn read_batches(
    urls: Vec<String>,
    schema: SchemaRef,
    task_context: Arc<TaskContext>,
) -> BoxStream<'static, Result<RecordBatch>> {
    let readers = stream::iter(urls).then(move |url| {
        let task_context = Arc::clone(&task_context);
        async move { open_file(&url, &task_context).await }
    });
    let batches = readers.map_ok(|reader| stream::try_unfold(reader, read_next_batch)).try_flatten();
    batches.map(move |batch| with_schema(&batch?, &schema)).boxed()
}

async fn read_next_batch(mut reader: BufReader) -> Result<Option<(RecordBatch, BufReader)>> {
    if reader.fill_buf().await?.is_empty() {
        return Ok(None);
    }
    let mut bytes = vec![0; reader.read_u64_le().await? as usize];
    reader.read_exact(&mut bytes).await?;
    Ok(Some((decode_batch(bytes)?, reader)))
}

/// Writes batches to one staged file, which it creates at the first non-empty batch.
pub struct BatchWriter {
    directory_url: String,
    task_context: Arc<TaskContext>,
    compression: Option<CompressionType>,
    file: Option<StagedFileWriter>,
    pub row_count: usize,
    pub byte_count: usize,
}

impl BatchWriter {
    pub fn new(directory_url: &str, compression: Option<CompressionType>, task_context: &Arc<TaskContext>) -> Self {
        let (directory_url, task_context) = (directory_url.to_owned(), Arc::clone(task_context));
        Self { directory_url, task_context, compression, file: None, row_count: 0, byte_count: 0 }
    }

    pub async fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let bytes = encode_batch(&compact_batch(batch)?, self.compression)?;
        self.row_count += batch.num_rows();
        self.byte_count += bytes.len();
        let file = match &mut self.file {
            Some(file) => file,
            unopened => unopened.insert(StagedFileWriter::create(&self.directory_url, &self.task_context)?),
        };
        file.write((bytes.len() as u64).to_le_bytes().into()).await?;
        file.write(bytes).await
    }

    /// Returns the URL of the file, or `None` if no row was written.
    pub async fn finish(self) -> Result<Option<String>> {
        OptionFuture::from(self.file.map(StagedFileWriter::finish)).await.transpose()
    }

    pub async fn abort(self) {
        OptionFuture::from(self.file.map(StagedFileWriter::abort)).await;
    }
}
