//! The plan node that scans a staged table.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use futures::TryStreamExt;

use super::table::{StagedTable, TableLayout, TableProperties, read_batches};
use crate::execution::out_of_core::operators::{Plan, get_column};

/// Each partition of the child is one row that lists the files of the table's partition. A scheduler that assigns a
/// task some partitions of the child thereby assigns it the same partitions of the table.
#[derive(Debug)]
pub struct StagedScanExec {
    pub table_properties: TableProperties,
    file_lists: Plan,
    properties: Arc<PlanProperties>,
}

impl StagedTable {
    /// Builds a plan that scans this table.
    pub fn scan(&self) -> Result<Plan> {
        let schema = Arc::new(Schema::new(vec![Field::new("files", DataType::Utf8, false)]));
        let build_file_list = |files: &Vec<String>| {
            let files = StringArray::from(vec![files.join("\n")]);
            Ok(vec![RecordBatch::try_new(Arc::clone(&schema), vec![Arc::new(files)])?])
        };
        let file_lists = self.partitions.iter().map(build_file_list).collect::<Result<Vec<_>>>()?;
        Ok(Arc::new(StagedScanExec::new(
            self.properties.clone(),
            MemorySourceConfig::try_new_exec(&file_lists, schema, None)?,
        )))
    }
}

impl StagedScanExec {
    pub fn new(table_properties: TableProperties, file_lists: Plan) -> Self {
        let (schema, partition_count) = (&table_properties.schema, file_lists.output_partitioning().partition_count());
        let partitioning = match table_properties.layout {
            TableLayout::Arbitrary => Partitioning::UnknownPartitioning(partition_count),
            TableLayout::Hashed | TableLayout::Sorted => {
                Partitioning::Hash(vec![get_column(schema, 0)], partition_count)
            }
        };
        let ordering = (table_properties.layout == TableLayout::Sorted)
            .then(|| [PhysicalSortExpr::new_default(get_column(schema, 0))]);
        let equivalences = EquivalenceProperties::new_with_orderings(Arc::clone(schema), ordering);
        let properties =
            PlanProperties::new(equivalences, partitioning, EmissionType::Incremental, Boundedness::Bounded);
        Self { table_properties, file_lists, properties: Arc::new(properties) }
    }
}

impl DisplayAs for StagedScanExec {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "StagedScanExec: {:?}", self.table_properties.layout)
    }
}

impl ExecutionPlan for StagedScanExec {
    fn name(&self) -> &str {
        "StagedScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.file_lists]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self::new(self.table_properties.clone(), Arc::clone(&children[0]))))
    }

    fn execute(&self, partition: usize, task_context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let schema = self.schema();
        let batches = self.file_lists.execute(partition, Arc::clone(&task_context))?.map_ok(move |batch| {
            let urls = batch.column(0).as_string::<i32>().iter().flatten().flat_map(str::lines).map(str::to_owned);
            read_batches(urls.collect(), Arc::clone(&schema), Arc::clone(&task_context))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.try_flatten())))
    }
}
