//! Decides which plan nodes a cluster executes with the same result as a local session.

use std::path::Path;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, Result};
use datafusion::datasource::physical_plan::ParquetSource;
use datafusion::datasource::sink::DataSinkExec;
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, PartitionMode};
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_extension_codec, physical_plan_to_bytes_with_extension_codec,
};
use url::Url;

use super::codec::PlanCodec;

/// The URL schemes of the object stores that an executor configures from its own environment.
const SHARED_SCHEMES: [&str; 7] = ["s3", "s3a", "gs", "az", "azure", "abfs", "abfss"];

/// The client's local files that the executors can read at the same path.
pub enum SharedFiles {
    None,
    AllExceptTemporary,
    All,
}

pub struct ClusterCapabilities {
    pub shared_files: SharedFiles,
    /// Configured like an executor's context, to test locally whether an executor can decode a node.
    pub executor_context: Arc<TaskContext>,
}

impl ClusterCapabilities {
    /// Whether the cluster can execute `node`, given the output of its children.
    pub fn can_execute(&self, node: &Arc<dyn ExecutionPlan>) -> bool {
        let is_supported_node = match node.downcast_ref::<DataSourceExec>() {
            Some(scan) => self.can_scan(scan),
            // The scheduler cannot split other leaf nodes into tasks, and a job with one in a UNION never finishes.
            None => !node.children().is_empty() && !node.is::<DataSinkExec>(),
        };
        is_supported_node
            // A placeholder row's columns are untyped, so it cannot be staged.
            && !node.children().iter().any(|child| child.is::<PlaceholderRowExec>())
            && !is_changed_by_scheduling(node)
            && !has_unserializable_window_options(&**node)
            && self.has_identical_functions(&**node)
            && self.preserves_types_in_round_trip(node).unwrap_or(false)
    }

    /// Only Parquet scans qualify: serialization loses some options of the other formats.
    fn can_scan(&self, scan: &DataSourceExec) -> bool {
        scan.downcast_to_file_source::<ParquetSource>().is_some_and(|(config, _)| {
            match (AsRef::<Url>::as_ref(&config.object_store_url).scheme(), &self.shared_files) {
                ("file", SharedFiles::None) => false,
                ("file", SharedFiles::AllExceptTemporary) => {
                    let mut files = config.file_groups.iter().flat_map(|group| group.iter());
                    !files.any(|file| is_temporary_file(file.object_meta.location.as_ref()))
                }
                ("file", SharedFiles::All) => true,
                (scheme, _) => SHARED_SCHEMES.contains(&scheme),
            }
        })
    }

    /// A scalar function is serialized by name, but the session's instance may differ from an executor's, for example
    /// in its time zone.
    fn has_identical_functions(&self, node: &dyn ExecutionPlan) -> bool {
        let executor_functions = self.executor_context.scalar_functions();
        let is_mismatch = |expression: &Arc<dyn PhysicalExpr>| {
            let function = expression.downcast_ref::<ScalarFunctionExpr>().map(ScalarFunctionExpr::fun);
            Ok(function.is_some_and(|udf| executor_functions.get(udf.name()).map(Arc::as_ref) != Some(udf)))
        };
        let traversal = node.apply_expressions(&mut |expression| {
            Ok(if expression.exists(is_mismatch)? { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        });
        traversal.is_ok_and(|recursion| recursion != TreeNodeRecursion::Stop)
    }

    /// Whether `node`, with placeholder children, has the same output types after encoding and decoding.
    fn preserves_types_in_round_trip(&self, node: &Arc<dyn ExecutionPlan>) -> Result<bool> {
        let create_placeholder = |child: &Arc<dyn ExecutionPlan>| {
            Arc::new(EmptyExec::new(child.schema()).with_partitions(child.output_partitioning().partition_count())) as _
        };
        let placeholders = node.children().into_iter().map(create_placeholder).collect();
        let isolated_node = replace_children_if_necessary(Arc::clone(node), placeholders)?;
        let codec = PlanCodec::default();
        let bytes = physical_plan_to_bytes_with_extension_codec(isolated_node, &codec)?;
        let decoded_node = physical_plan_from_bytes_with_extension_codec(&bytes, &self.executor_context, &codec)?;
        let (expected, actual) = (node.schema(), decoded_node.schema());
        let expected_types = expected.fields().iter().map(|field| field.data_type());
        Ok(expected_types.eq(actual.fields().iter().map(|field| field.data_type())))
    }
}

/// Whether `node` joins each partition of its right input with its entire left input. The scheduler may repartition
/// such a join to `target_partitions` without updating its parent nodes.
pub fn is_broadcast_join(node: &dyn ExecutionPlan) -> bool {
    node.downcast_ref::<HashJoinExec>()
        .is_some_and(|join| join.null_aware || *join.partition_mode() == PartitionMode::CollectLeft)
}

/// Whether splitting `node` into tasks, or the scheduler's optimizer, would change its result.
fn is_changed_by_scheduling(node: &Arc<dyn ExecutionPlan>) -> bool {
    use JoinType::{Inner, Right, RightAnti, RightMark, RightSemi};
    // Each task would decide whether a left row has a match from only its own partition of the right input.
    let tracks_left_matches =
        |join: &NestedLoopJoinExec| !matches!(join.join_type(), Inner | Right | RightSemi | RightAnti | RightMark);
    let needs_single_task = is_broadcast_join(&**node) || node.downcast_ref().is_some_and(tracks_left_matches);
    // The scheduler optimizes each stage again, which removes the sort below an OFFSET without a LIMIT.
    let is_offset_only = node.downcast_ref::<GlobalLimitExec>().is_some_and(|limit| limit.fetch().is_none());
    is_offset_only || (needs_single_task && node.output_partitioning().partition_count() > 1)
}

/// A serialized window function loses IGNORE NULLS, FILTER, and whether it was reversed to reuse a sort order.
fn has_unserializable_window_options(node: &dyn ExecutionPlan) -> bool {
    let bounded_expressions = node.downcast_ref().map(BoundedWindowAggExec::window_expr);
    bounded_expressions.or(node.downcast_ref().map(WindowAggExec::window_expr)).is_some_and(|expressions| {
        // DataFusion exposes these fields only through `Debug`.
        let debug_text = format!("{expressions:?}");
        ["ignore_nulls: true", "filter: Some(", "is_reversed: true"].iter().any(|field| debug_text.contains(field))
    })
}

/// Whether `path`, which is relative to `/`, is in the client's temporary directory, as downloaded files are.
fn is_temporary_file(path: &str) -> bool {
    std::env::temp_dir().canonicalize().is_ok_and(|directory| Path::new("/").join(path).starts_with(directory))
}
