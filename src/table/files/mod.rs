//! Tables of plain Parquet, CSV, JSON Lines or Arrow files, without a transaction log.
//!
//! A pipeline identifies its own files in a directory by their names. A write reuses the name of the files that it
//! replaces, so that a reader never sees the old and the new rows of a partition together.

mod directory;
mod lock;
mod partitioning;
mod replacement;
mod staging;
mod writer;

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::{Result, plan_err};
use datafusion::prelude::SessionContext;
use graphcluster_udfs::internal::format_count;

pub(super) use self::directory::list_files;
use self::directory::{FileListing, compute_files_digest};
pub(super) use self::partitioning::get_file_name;
use self::partitioning::{format_directory, format_replaced_directories, is_in_partition, parse_partition_columns};
pub(super) use self::replacement::{FileSource, replace_files};
pub(super) use self::staging::FileStager;
use self::writer::{PartitionWriter, is_earlier_append, is_overwritten};
use super::buffered_rows::BufferedRows;
use super::interface::{
    CommitContext, PublishOutcome, RecordedCommit, Table, TableLookup, TableVersion, WriteMode, WriteOperation,
    WriteTarget,
};
use super::markers_v1::{format_append_file_stem, format_file_name, has_file_marker, parse_append_key};
use super::opener::TableOpener;
use super::partition_values::collect_partition_values;
use super::schema::{to_storage_type, validate_partition_columns};
use crate::formats::delta_detection::reject_delta_partition;
use crate::formats::format::FileFormat;
use crate::formats::writer::{OutputFormat, write_batches};
use crate::storage::{AtomicWriter, Location};

/// The limit of S3, Google Cloud Storage and Azure on the length of an object's key.
const MAX_OBJECT_KEY_BYTES: usize = 1024;
/// An upper bound of the length of the file names that a pipeline generates.
const MAX_FILE_NAME_BYTES: usize = 170;

pub struct FileTable {
    pub opener: Arc<TableOpener>,
    pub location: Location,
    /// If `None`, reads infer the format from the file extensions, and writes use Parquet.
    pub format: Option<FileFormat>,
    /// Whether `location` is a file instead of a directory.
    pub is_single_file: bool,
}

impl FileTable {
    fn get_write_format(&self) -> FileFormat {
        self.format.unwrap_or(FileFormat::Parquet)
    }

    async fn list_files(&self) -> Result<FileListing> {
        list_files(&self.location, self.opener.registry(), self.is_single_file).await
    }

    /// Compares `result_schema` with the Parquet file at `path`. Files with different types for a column cannot be
    /// read as one table.
    async fn validate_column_types(&self, result_schema: &Schema, path: &str) -> Result<()> {
        // A corrupt file of another writer does not block the write.
        let Ok(TableLookup::Found(file)) = self.opener.find_table(&self.location.join(path), None).await else {
            return Ok(());
        };
        for file_field in file.provider.schema().fields() {
            let name = file_field.name();
            let Ok(result_field) = result_schema.field_with_name(name) else { continue };
            let result_type = to_storage_type(result_field.data_type());
            let file_type = to_storage_type(file_field.data_type());
            if result_type != file_type && !file_type.is_null() {
                return plan_err!(
                    "column {name} is {file_type} in {path}, but {result_type} in the result. Add a CAST"
                );
            }
        }
        Ok(())
    }

    /// The commit id is the digest of the file's version.
    async fn write_single_file(&self, rows: &BufferedRows) -> Result<PublishOutcome> {
        let writer = AtomicWriter::new(&self.location, self.opener.registry())?;
        let format = OutputFormat::from_path(self.location.to_string().as_ref());
        let format = format.unwrap_or(self.get_write_format().into());
        let warning = write_batches(rows.stream(), Arc::clone(&rows.schema), format, writer.file()).await?;
        writer.commit().await?;
        let commit_id = compute_files_digest(&self.list_files().await?, |_| true);
        Ok(PublishOutcome { is_new: true, commit_id: Some(commit_id), warning, ..PublishOutcome::default() })
    }

    /// Replaces the files of the earlier append for the run date. The commit id is `{digest} {file name}`.
    async fn append_rows(&self, mut writer: PartitionWriter<'_>) -> Result<PublishOutcome> {
        let (commit, extension) = (writer.commit, writer.format.extension());
        let files = self.list_files().await?;
        let names = files.keys().map(|path| get_file_name(path));
        let earlier_name = names.filter(|name| is_earlier_append(name, commit) && name.ends_with(extension)).min();
        let new_name = format_file_name(&format_append_file_stem(&commit.pipeline, &commit.key_prefix), extension);
        writer.file_name = earlier_name.map_or(new_name, str::to_owned);
        let replacement = replace_files(&self.location, self.opener.registry(), &writer).await?;
        Ok(PublishOutcome {
            is_new: replacement.has_changes || writer.rows.row_count == 0,
            commit_id: Some(format_append_id(&replacement.files, &writer.file_name)),
            ..PublishOutcome::default()
        })
    }

    /// Replaces the pipeline's files in the table or the replaced partition. Files of other writers are kept.
    /// The commit id is the digest of the new files.
    async fn overwrite_rows(&self, writer: PartitionWriter<'_>) -> Result<PublishOutcome> {
        let files = replace_files(&self.location, self.opener.registry(), &writer).await?.files;
        let is_external = |path: &&String| {
            is_in_partition(path, &writer.replaced_directories)
                && !writer.is_replaced(path)
                && FileFormat::from_path(path.as_ref()) == Some(writer.format)
        };
        let external_file_count = files.keys().filter(is_external).count();
        let warning = (external_file_count > 0).then(|| {
            let files = format_count(external_file_count, "file");
            format!("keeps {files} that this pipeline did not write; readers see those rows and the new ones")
        });
        let commit_id = compute_files_digest(&files, |path| writer.is_replaced(path));
        Ok(PublishOutcome { is_new: true, version: None, commit_id: Some(commit_id), warning })
    }
}

fn format_append_id(files: &FileListing, file_name: &str) -> String {
    format!("{} {file_name}", compute_files_digest(files, |path| get_file_name(path) == file_name))
}

#[async_trait]
impl Table for FileTable {
    async fn read(&self, _version: TableVersion, _pipeline: Option<&str>) -> Result<TableLookup> {
        self.opener.find_table(&self.location, self.format).await
    }

    async fn validate_write(&self, result_schema: &SchemaRef, operation: &WriteOperation) -> Result<WriteTarget> {
        reject_delta_partition(&self.location, self.opener.registry()).await?;
        let paths = Vec::from_iter(self.list_files().await?.into_keys());
        let partition_columns = operation.get_partition_columns();
        if operation.mode != WriteMode::Overwrite
            && let Some(path) = paths.iter().find(|path| has_file_marker(path))
        {
            validate_partition_columns(&partition_columns, &parse_partition_columns(path))?;
        }
        if let Some(name) = partition_columns.iter().find(|name| name.contains(['/', '=']) || name.starts_with('.')) {
            return plan_err!("partition column '{name}' must not contain / or =, or start with a dot. Rename it");
        }
        if matches!(self.get_write_format(), FileFormat::Csv | FileFormat::Tsv)
            && let Some(field) = result_schema.fields().iter().find(|field| field.data_type().is_nested())
        {
            let (name, data_type) = (field.name(), field.data_type());
            return plan_err!("CSV and TSV cannot store column {name} of nested type {data_type}. Use Parquet");
        }
        let replaced_directories = format_replaced_directories(operation)?;
        let is_in_target = |path: &String| is_in_partition(path, &replaced_directories);
        let mut retained_paths = paths.iter().filter(|path| operation.mode == WriteMode::Append || !is_in_target(path));
        if let Some(path) = retained_paths.find(|path| path.ends_with(".parquet")) {
            self.validate_column_types(result_schema, path).await?;
        }
        Ok(WriteTarget { exists: paths.iter().any(is_in_target), schema: Arc::clone(result_schema) })
    }

    async fn validate_rows(
        &self,
        rows: &BufferedRows,
        operation: &WriteOperation,
        session: &SessionContext,
    ) -> Result<()> {
        let columns = operation.get_partition_columns();
        let prefix_bytes = match self.location {
            Location::Local(_) => None,
            Location::Remote(_) => Some(self.location.resolve_object(self.opener.registry())?.1.as_ref().len() + 1),
        };
        for values in collect_partition_values(rows, &columns, session).await? {
            let directories = columns.iter().zip(&values).map(|(column, value)| format_directory(column, value));
            let path_bytes = directories.collect::<Result<String>>()?.len();
            let max_path_bytes = MAX_OBJECT_KEY_BYTES - MAX_FILE_NAME_BYTES;
            if let Some(byte_count) = prefix_bytes.map(|bytes| bytes + path_bytes).filter(|&n| n > max_path_bytes) {
                return plan_err!(
                    "the path of a partition has {byte_count} bytes, but the limit in an object store is \
                     {max_path_bytes}. Shorten or hash the values of {}",
                    columns.join(", ")
                );
            }
        }
        Ok(())
    }

    async fn has_commit(&self, operation: &WriteOperation, commit: &RecordedCommit) -> Result<bool> {
        let files = self.list_files().await?;
        let replaced_directories = format_replaced_directories(operation)?;
        let is_in_commit = |path: &str| match operation.mode {
            _ if self.is_single_file => true,
            WriteMode::Append => parse_append_key(get_file_name(path), &commit.pipeline)
                .is_some_and(|key| key.starts_with(&commit.run_date.to_string())),
            _ => is_overwritten(path, &commit.pipeline, &replaced_directories),
        };
        let Some(commit_id) = &commit.commit_id else { return Ok(files.keys().any(|path| is_in_commit(path))) };
        let current_id = match commit_id.split_once(' ') {
            Some((_digest, file_name)) => format_append_id(&files, file_name),
            None => compute_files_digest(&files, is_in_commit),
        };
        Ok(current_id == *commit_id)
    }

    async fn publish(
        &self,
        rows: &BufferedRows,
        operation: &WriteOperation,
        commit: &CommitContext,
    ) -> Result<PublishOutcome> {
        if self.is_single_file {
            return self.write_single_file(rows).await;
        }
        let format = self.get_write_format();
        let file_name = format_file_name(&commit.pipeline, format.extension());
        let replaced_directories = format_replaced_directories(operation)?;
        let warning = OnceLock::new();
        let writer =
            PartitionWriter { rows, operation, commit, format, file_name, replaced_directories, warning: &warning };
        let mut outcome = match operation.mode {
            WriteMode::Append => self.append_rows(writer).await?,
            _ => self.overwrite_rows(writer).await?,
        };
        let warnings = outcome.warning.take().into_iter().chain(warning.into_inner());
        outcome.warning = warnings.reduce(|first, second| format!("{first}. It also {second}"));
        Ok(outcome)
    }
}
