//! The optimizer rule that replaces eligible Parquet scans with the specialised reader.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::datasource::physical_plan::{FileSource, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::object_store::ObjectMeta;
use datafusion::object_store::local::LocalFileSystem;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderMetadata;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{TryStreamExt, stream};

use super::row_group::{ParquetFile, RowGroupReader, is_float_list};
use crate::io::file_version::verify_local_file;
use crate::planner::exec::GraphExec;

/// A physical optimizer rule that speeds up reading Parquet lists of floats. Add it after all other rules.
///
/// It applies to a scan of whole local files that is a direct input of a table function, where nothing depends on
/// the scan's ordering, statistics or filters.
#[derive(Debug)]
pub struct ReadFloatLists;

impl PhysicalOptimizerRule for ReadFloatLists {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, config: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let replace_scan = |input: &Arc<dyn ExecutionPlan>| match open_eligible_files(&**input) {
            Some(files) => create_scan(input.schema(), &files, config.execution.target_partitions),
            None => Ok(Arc::clone(input)),
        };
        let rewrite_node = |node: Arc<dyn ExecutionPlan>| {
            let Some(call) = node.downcast_ref::<GraphExec>() else { return Ok(Transformed::no(node)) };
            let inputs = call.children().into_iter().map(replace_scan).collect::<Result<_>>()?;
            Ok(Transformed::yes(Arc::new(call.with_inputs(inputs)) as _))
        };
        plan.transform_up(rewrite_node).data()
    }

    fn name(&self) -> &str {
        "read_float_lists"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Loads the metadata of the files that `plan` scans. Returns `None` unless `plan` is a local Parquet scan without
/// a filter, limit or computed column, and one of its columns is a list of floats.
fn open_eligible_files(plan: &dyn ExecutionPlan) -> Option<Vec<Arc<ParquetFile>>> {
    let (scan, parquet) = plan.downcast_ref::<DataSourceExec>()?.downcast_to_file_source::<ParquetSource>()?;
    let schema = plan.schema();
    let reads_all_rows = scan.limit.is_none() && parquet.filter().is_none();
    let is_local = scan.object_store_url == ObjectStoreUrl::local_filesystem();
    if !(reads_all_rows && is_local && schema.fields().iter().any(|field| is_float_list(field.data_type()))) {
        return None;
    }
    let column_names = parquet.projection()?.iter().map(|column| {
        Some(scan.file_schema().fields().get(column.expr.downcast_ref::<Column>()?.index())?.name().as_str())
    });
    let column_names: Vec<_> = column_names.collect::<Option<_>>()?;
    // A file that is split across partitions is listed once per byte range.
    let files = scan.file_groups.iter().flat_map(|group| group.iter());
    let versions: BTreeMap<_, _> = files.map(|file| (file.path(), &file.object_meta)).collect();
    let open_file = |version: &ObjectMeta| {
        let path = LocalFileSystem::new().path_to_filesystem(&version.location).ok()?;
        let file = File::open(&path).ok()?;
        let metadata = ArrowReaderMetadata::load(&file, Default::default()).ok()?;
        // The original scan reports a changed file.
        verify_local_file(&path, version, file.metadata()).ok()?;
        let root_indices = column_names.iter().zip(schema.fields()).map(|(name, output_field)| {
            let (root_index, file_field) = metadata.schema().column_with_name(name)?;
            let (file_type, output_type) = (file_field.data_type(), output_field.data_type());
            let is_same_logical_type = (file_type.is_string() && output_type.is_string())
                || (file_type.is_binary() && output_type.is_binary());
            (file_type == output_type || is_same_logical_type).then_some(root_index)
        });
        let root_indices = root_indices.collect::<Option<_>>()?;
        Some(Arc::new(ParquetFile {
            path,
            version: version.clone(),
            metadata,
            output_schema: Arc::clone(&schema),
            root_indices,
        }))
    };
    versions.into_values().map(open_file).collect()
}

/// Distributes the row groups of `files` round-robin over at most `max_partitions` partitions.
fn create_scan(schema: SchemaRef, files: &[Arc<ParquetFile>], max_partitions: usize) -> Result<Arc<dyn ExecutionPlan>> {
    let mut row_groups = Vec::new();
    for file in files {
        let indices = 0..file.metadata.metadata().num_row_groups();
        row_groups.extend(indices.map(|index| RowGroupLocation { file: Arc::clone(file), index }));
    }
    let partition_count = max_partitions.min(row_groups.len()).max(1);
    let create_partition = |partition| {
        let row_groups = row_groups.iter().skip(partition).step_by(partition_count).cloned().collect();
        Arc::new(RowGroupPartition { schema: Arc::clone(&schema), row_groups }) as _
    };
    let partitions = (0..partition_count).map(create_partition).collect();
    Ok(Arc::new(StreamingTableExec::try_new(schema, partitions, None, [], false, None)?))
}

#[derive(Clone, Debug)]
struct RowGroupLocation {
    file: Arc<ParquetFile>,
    index: usize,
}

#[derive(Debug)]
struct RowGroupPartition {
    schema: SchemaRef,
    row_groups: Vec<RowGroupLocation>,
}

impl PartitionStream for RowGroupPartition {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Decodes on the polling thread, so that a batch is still in that core's cache when the consumer copies it.
    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batch_size = context.session_config().batch_size();
        let streams = self.row_groups.clone().into_iter().map(move |RowGroupLocation { file, index }| {
            let mut reader = RowGroupReader::open(file, index, batch_size)?;
            Result::<_>::Ok(stream::iter(std::iter::from_fn(move || reader.read_batch().transpose())))
        });
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), stream::iter(streams).try_flatten()))
    }
}
