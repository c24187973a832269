//! Writes rows as one file per partition.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::prelude::ident;
use futures::{StreamExt, TryStreamExt, stream};

use super::partitioning::{PartitionBatch, get_file_name, is_in_partition, split_batch};
use super::replacement::FileSource;
use super::staging::FileStager;
use crate::formats::format::FileFormat;
use crate::formats::writer::{BatchStream, write_batches};
use crate::table::buffered_rows::BufferedRows;
use crate::table::interface::{CommitContext, WriteMode, WriteOperation};
use crate::table::markers_v1::{is_written_by_pipeline, parse_append_key};

/// A write of `rows` to a file named `file_name` in each partition.
pub struct PartitionWriter<'a> {
    pub rows: &'a BufferedRows,
    pub operation: &'a WriteOperation,
    pub commit: &'a CommitContext,
    pub format: FileFormat,
    pub file_name: String,
    /// The `column=value/` directories of the partition that `operation` replaces.
    pub replaced_directories: Vec<String>,
    /// Receives the first warning about a written file.
    pub warning: &'a OnceLock<String>,
}

#[async_trait]
impl FileSource for PartitionWriter<'_> {
    fn is_replaced(&self, path: &str) -> bool {
        match self.operation.mode {
            WriteMode::Append => is_earlier_append(get_file_name(path), self.commit),
            _ => is_overwritten(path, &self.commit.pipeline, &self.replaced_directories),
        }
    }

    /// A consumer that loads each new file of a directory must not receive an unchanged append again.
    fn keeps_identical_files(&self) -> bool {
        self.operation.mode == WriteMode::Append
    }

    async fn stage_files(&self, stager: &mut FileStager<'_>) -> Result<()> {
        let Self { rows, operation, replaced_directories, .. } = self;
        let partition_columns = operation.get_partition_columns();
        let is_single_partition = partition_columns.len() == replaced_directories.len();
        let is_data_column = |index: &usize| !partition_columns.contains(rows.schema.field(*index).name());
        let data_indices: Vec<_> = (0..rows.schema.fields().len()).filter(is_data_column).collect();
        let file_schema = Arc::new(rows.schema.project(&data_indices)?);

        let sorted_batches = if is_single_partition {
            rows.stream()
        } else {
            let sort_keys = partition_columns.iter().map(|column| ident(column).sort(true, true)).collect();
            self.commit.session.read_table(rows.to_table_provider()?)?.sort(sort_keys)?.execute_stream().await?
        };
        let mut slices = sorted_batches
            .and_then(move |batch| std::future::ready(split_batch(&batch, &partition_columns, &data_indices)))
            .map_ok(|slices| stream::iter(slices).map(Ok))
            .try_flatten()
            .boxed()
            .peekable();

        while let Some(first_slice) = slices.next().await {
            let PartitionBatch { partition_path, batch } = first_slice?;
            // An error is consumed as part of the current partition, so that its file is not committed.
            let is_same_partition = |slice: &Result<PartitionBatch>| {
                slice.as_ref().map_or(true, |slice| slice.partition_path == partition_path)
            };
            let remaining_batches = stream::unfold(&mut slices, async |slices| {
                let slice = Pin::new(&mut *slices).next_if(is_same_partition).await?;
                Some((slice.map(|slice| slice.batch), slices))
            });
            let batches = stream::iter([Ok(batch)]).chain(remaining_batches).boxed();
            self.stage_file(stager, &partition_path, batches, &file_schema).await?;
        }
        // An empty result still replaces the partition's file.
        if rows.row_count == 0 && operation.mode != WriteMode::Append && is_single_partition {
            self.stage_file(stager, &replaced_directories.concat(), stream::empty(), &file_schema).await?;
        }
        Ok(())
    }
}

impl PartitionWriter<'_> {
    async fn stage_file(
        &self,
        stager: &mut FileStager<'_>,
        partition_path: &str,
        batches: impl BatchStream,
        schema: &SchemaRef,
    ) -> Result<()> {
        let path = format!("{partition_path}{}", self.file_name);
        let writer = stager.create_writer(&path)?;
        if let Some(warning) = write_batches(batches, Arc::clone(schema), self.format, writer.file()).await? {
            self.warning.get_or_init(|| warning);
        }
        stager.add_file(path, writer).await
    }
}

/// Whether `file_name` belongs to an append for the run date and parameters of `commit`.
pub fn is_earlier_append(file_name: &str, commit: &CommitContext) -> bool {
    parse_append_key(file_name, &commit.pipeline).is_some_and(|key| commit.is_same_append(key))
}

/// Whether `pipeline` replaces the file at `path` when it overwrites the partition `directories`.
pub fn is_overwritten(path: &str, pipeline: &str, directories: &[String]) -> bool {
    is_in_partition(path, directories) && is_written_by_pipeline(get_file_name(path), pipeline)
}
