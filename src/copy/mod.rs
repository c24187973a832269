//! Executes `COPY`. DataFusion writes to the target directly, so a query that fails midway would leave a partial
//! result. Here the rows are staged, and published only once the query has succeeded.

mod null_partitions;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use datafusion::common::{Result, internal_err, plan_datafusion_err, plan_err};
use datafusion::datasource::sink::DataSinkExec;
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::dml::CopyTo;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};
use datafusion::sql::parser::{CopyToStatement, Statement};
use futures::{StreamExt, TryStreamExt};
use graphcluster_udfs::Notice;
use graphcluster_udfs::internal::{TemporaryDirectoryGuard, get_listener};
use tempfile::TempDir;
use url::Url;

use self::null_partitions::NullPartitionEncoder;
use crate::error::wrap_io_error;
use crate::formats::formula::FormulaDetector;
use crate::formats::writer::{OutputFormat, write_batches};
use crate::sql_limits::validate_plan_size;
use crate::storage::{AtomicFile, AtomicWriter, Location};
use crate::table::{BufferedRows, TableOpener, publish_copied_files, publish_copy_to_delta};

/// DataFusion adds the prefix to an option whose name has no dot.
const OPTION_PREFIX: &str = "format.";
const OVERWRITE_SCHEMA_OPTION: &str = "overwrite_schema";
const KEEP_COLUMNS_OPTION: &str = "execution.keep_partition_by_columns";

/// Executes `statement`, and returns a frame with the row count. The caller must be a detached task.
pub async fn execute_copy(
    context: &SessionContext,
    opener: &Arc<TableOpener>,
    mut statement: CopyToStatement,
) -> Result<DataFrame> {
    let location = Location::parse(statement.target.as_ref(), Path::new(""))?;
    let format_name = statement.stored_as.as_deref().map(str::to_ascii_lowercase);
    let is_delta = format_name.as_deref() == Some("delta");
    let is_xlsx = match format_name {
        Some(name) => name == "xlsx",
        None => OutputFormat::from_path(statement.target.as_ref()) == Some(OutputFormat::Xlsx),
    };
    if is_delta || is_xlsx {
        // DataFusion plans only the formats that it can write. Its writer is not used for these.
        statement.stored_as = Some("parquet".to_owned());
    }
    let plan = context.state().statement_to_plan(Statement::CopyTo(statement)).await?;
    validate_plan_size(&plan)?;
    let LogicalPlan::Copy(plan) = plan else { return internal_err!("COPY was planned as another statement") };
    let keeps_columns = match plan.options.get(KEEP_COLUMNS_OPTION) {
        Some(value) => value.trim() == "true",
        None => context.copied_config().options().execution.keep_partition_by_columns,
    };
    let null_encoder = NullPartitionEncoder::new(plan.partition_by.clone(), keeps_columns);
    let copy = CopyJob { context, opener, location, plan, null_encoder };
    let row_count = match (is_delta, is_xlsx) {
        (true, _) => copy.write_delta_table().await?,
        (_, true) => copy.write_workbook().await?,
        _ if copy.is_single_file() => copy.write_single_file().await?,
        _ => copy.write_directory().await?,
    };
    let counts: ArrayRef = Arc::new(UInt64Array::from(vec![row_count]));
    context.read_batch(RecordBatch::try_from_iter([("count", counts)])?)
}

struct CopyJob<'a> {
    context: &'a SessionContext,
    opener: &'a Arc<TableOpener>,
    location: Location,
    plan: CopyTo,
    null_encoder: NullPartitionEncoder,
}

impl CopyJob<'_> {
    fn is_single_file(&self) -> bool {
        let target = &self.plan.output_url;
        let is_directory = matches!(&self.location, Location::Local(path) if path.is_dir());
        let has_file_name = Path::new(target).extension().is_some() && !target.ends_with('/');
        has_file_name && !is_directory && self.plan.partition_by.is_empty()
    }

    async fn write_single_file(&self) -> Result<u64> {
        if let Location::Local(path) = &self.location {
            let atomic_file = AtomicFile::new(path)?;
            let row_count = self.stage_files(Url::from_file_path(atomic_file.staging_path())).await?;
            atomic_file.commit()?;
            return Ok(row_count);
        }
        let writer = AtomicWriter::new(&self.location, self.opener.registry())?;
        let (directory, _guard) = create_staging_directory()?;
        let staging_path = directory.path().join("rows.partial");
        let row_count = self.stage_files(Url::from_file_path(&staging_path)).await?;
        std::io::copy(&mut File::open(staging_path)?, &mut writer.file())?;
        writer.commit().await?;
        Ok(row_count)
    }

    async fn write_directory(&self) -> Result<u64> {
        let (directory, _guard) = create_staging_directory()?;
        let row_count = self.stage_files(Url::from_directory_path(directory.path())).await?;
        self.null_encoder.rename_directories(directory.path())?;
        let outcome = publish_copied_files(self.opener, directory.path(), &self.location).await;
        self.emit_warning(outcome.map_err(|error| wrap_io_error("write", &self.location, error))?.warning);
        Ok(row_count)
    }

    async fn write_delta_table(&self) -> Result<u64> {
        self.validate_options("DELTA", &[OVERWRITE_SCHEMA_OPTION])?;
        let overwrite_schema = match self.plan.options.get(&format!("{OPTION_PREFIX}{OVERWRITE_SCHEMA_OPTION}")) {
            Some(text) => text.to_ascii_lowercase().parse().map_err(|_| {
                plan_datafusion_err!("{OVERWRITE_SCHEMA_OPTION} must be true or false, but is '{text}'")
            })?,
            None => false,
        };
        let rows = BufferedRows::collect(self.create_input_frame().execute_stream().await?).await?;
        let row_count = rows.row_count as u64;
        // The write runs in this process, even if the query ran on Ballista.
        let config = SessionConfig::new().with_target_partitions(self.context.copied_config().target_partitions());
        let local_context = SessionContext::new_with_config_rt(config, self.context.runtime_env());
        let (registry, partition_by) = (self.opener.registry(), self.plan.partition_by.clone());
        let outcome =
            publish_copy_to_delta(rows, &self.location, registry, partition_by, overwrite_schema, &local_context).await;
        self.emit_warning(outcome.map_err(|error| wrap_io_error("write", &self.location, error))?.warning);
        Ok(row_count)
    }

    async fn write_workbook(&self) -> Result<u64> {
        self.validate_options("XLSX", &[])?;
        if !self.is_single_file() {
            return plan_err!("COPY writes XLSX only to one file, without PARTITIONED BY. End the path with .xlsx");
        }
        let writer = AtomicWriter::new(&self.location, self.opener.registry())?;
        let batches = self.create_input_frame().execute_stream().await?;
        let (schema, mut row_count) = (batches.schema(), 0);
        let batches = batches.inspect_ok(|batch| row_count += batch.num_rows() as u64);
        write_batches(batches, schema, OutputFormat::Xlsx, writer.file()).await?;
        writer.commit().await?;
        Ok(row_count)
    }

    /// Runs DataFusion's writer, with the statement's options, on `staging_url` instead of the target.
    async fn stage_files(&self, staging_url: Result<Url, ()>) -> Result<u64> {
        let output_url = staging_url.map_err(|()| plan_datafusion_err!("{} is not a valid path", self.location))?;
        let plan = LogicalPlan::Copy(CopyTo { output_url: output_url.into(), ..self.plan.clone() });
        let frame = DataFrame::new(self.context.state(), plan);
        let task_context = Arc::new(frame.task_ctx());
        let plan = frame.create_physical_plan().await?;
        let Some(plan) = plan.downcast_ref::<DataSinkExec>() else { return internal_err!("COPY has no sink") };
        let batches = execute_stream(Arc::clone(plan.input()), Arc::clone(&task_context))?;
        let (null_encoder, detector) = (self.null_encoder.clone(), Arc::new(FormulaDetector::default()));
        let csv_detector = (self.plan.file_type.get_ext() == "csv").then(|| Arc::clone(&detector));
        let schema = null_encoder.encode_batch(RecordBatch::new_empty(batches.schema()))?.schema();
        let batches = batches
            .inspect_ok(move |batch| csv_detector.iter().for_each(|detector| detector.inspect_batch(batch)))
            .map(move |batch| null_encoder.encode_batch(batch?));
        let batches = Box::pin(RecordBatchStreamAdapter::new(schema, batches));
        let row_count = plan.sink().write_all(batches, &task_context).await?;
        self.emit_warning(detector.get_warning());
        Ok(row_count)
    }

    fn create_input_frame(&self) -> DataFrame {
        DataFrame::new(self.context.state(), LogicalPlan::clone(&self.plan.input))
    }

    fn validate_options(&self, format_name: &str, known_names: &[&str]) -> Result<()> {
        let mut names = self.plan.options.keys().map(|key| key.trim_start_matches(OPTION_PREFIX));
        match names.find(|name| !known_names.contains(name)) {
            Some(name) => plan_err!("COPY has no option '{name}' for {format_name}. Remove it"),
            None => Ok(()),
        }
    }

    /// `warning` is a sentence without its subject.
    fn emit_warning(&self, warning: Option<String>) {
        if let Some(warning) = warning {
            let notice = Notice::warning(format!("{} {warning}.", self.location));
            get_listener(&self.context.copied_config()).handle_notice("COPY", &notice);
        }
    }
}

fn create_staging_directory() -> Result<(TempDir, TemporaryDirectoryGuard)> {
    let directory = tempfile::Builder::new().prefix("graphcluster-").tempdir();
    let directory =
        directory.map_err(|error| wrap_io_error("stage rows in", &std::env::temp_dir().display(), error))?;
    let guard = TemporaryDirectoryGuard::new(directory.path());
    Ok((directory, guard))
}
