//! Builders for DataFusion's physical operators, which address columns by index. The first column is the key.
//!
//! The plans bypass the optimizer, because staged tables are already partitioned and sorted, and because it might
//! choose a hash join, which cannot spill.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{JoinType, NullEquality, Result, internal_datafusion_err};
use datafusion::logical_expr::AggregateUDF;
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_expr::{LexOrdering, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use datafusion::physical_plan::joins::SortMergeJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlan, Partitioning};

pub type Plan = Arc<dyn ExecutionPlan>;
pub type Expression = Arc<dyn PhysicalExpr>;

/// An aggregate function and its arguments.
pub struct AggregateCall {
    pub function: Arc<AggregateUDF>,
    pub arguments: Vec<Expression>,
}

/// Columns are named by index, so that no two have the same name.
fn format_column_name(index: usize) -> String {
    format!("c{index}")
}

pub fn build_schema(data_types: impl IntoIterator<Item = DataType>) -> SchemaRef {
    let build_field = |(index, data_type)| Field::new(format_column_name(index), data_type, true);
    Arc::new(Schema::new(Vec::from_iter(data_types.into_iter().enumerate().map(build_field))))
}

pub fn build_batch(columns: Vec<ArrayRef>) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new(build_schema(columns.iter().map(|column| column.data_type().clone())), columns)?)
}

pub fn get_column(schema: &Schema, index: usize) -> Expression {
    Arc::new(Column::new(schema.field(index).name(), index))
}

pub fn cast_to_float64(schema: &Schema, index: usize) -> Expression {
    Arc::new(CastExpr::new(get_column(schema, index), DataType::Float64, None))
}

pub fn project_expressions(plan: Plan, expressions: impl IntoIterator<Item = Expression>) -> Result<Plan> {
    let named = expressions.into_iter().enumerate().map(|(index, expression)| (expression, format_column_name(index)));
    Ok(Arc::new(ProjectionExec::try_new(named, plan)?))
}

pub fn select_columns(plan: Plan, indices: impl IntoIterator<Item = usize>) -> Result<Plan> {
    let schema = plan.schema();
    project_expressions(plan, indices.into_iter().map(|index| get_column(&schema, index)))
}

/// Hash-partitions the rows by key.
pub fn shuffle_by_key(plan: Plan, partition_count: usize) -> Result<Plan> {
    let partitioning = Partitioning::Hash(vec![get_column(&plan.schema(), 0)], partition_count);
    Ok(Arc::new(RepartitionExec::try_new(plan, partitioning)?))
}

/// Sorts each partition by its first `column_count` columns.
pub fn sort_partitions(plan: Plan, column_count: usize) -> Result<Plan> {
    Ok(Arc::new(SortExec::new(build_ordering(&plan, column_count)?, plan).with_preserve_partitioning(true)))
}

/// Produces the partitioning and order that [`join_by_key`] requires of its inputs.
pub fn shuffle_and_sort(plan: Plan, partition_count: usize) -> Result<Plan> {
    sort_partitions(shuffle_by_key(plan, partition_count)?, 1)
}

/// Merges partitions that are sorted by key into one.
pub fn merge_partitions(plan: Plan) -> Result<Plan> {
    Ok(Arc::new(SortPreservingMergeExec::new(build_ordering(&plan, 1)?, plan)))
}

/// A sort-merge join. The result has the order and columns of `left`, then the columns of `right` without its key.
pub fn join_by_key(left: Plan, right: Plan, join_type: JoinType) -> Result<Plan> {
    let keys = (get_column(&left.schema(), 0), get_column(&right.schema(), 0));
    let right_key_index = left.schema().fields().len();
    let joined: Plan = Arc::new(SortMergeJoinExec::try_new(
        left,
        right,
        vec![keys],
        None,
        join_type,
        vec![SortOptions::default()],
        NullEquality::NullEqualsNothing,
    )?);
    let indices = (0..joined.schema().fields().len()).filter(|&index| index != right_key_index);
    select_columns(joined, indices)
}

/// Groups `plan`, which must be partitioned by key, by its first `column_count` columns. Sorted input is streamed.
pub fn aggregate_groups(plan: Plan, column_count: usize, calls: Vec<AggregateCall>) -> Result<Plan> {
    let schema = plan.schema();
    let group_columns = (0..column_count).map(|index| (get_column(&schema, index), format_column_name(index)));
    let groups = PhysicalGroupBy::new_single(group_columns.collect());
    let build_aggregate = |(AggregateCall { function, arguments }, index)| {
        let builder = AggregateExprBuilder::new(function, arguments).schema(Arc::clone(&schema));
        builder.alias(format_column_name(index)).build().map(Arc::new)
    };
    let aggregates = calls.into_iter().zip(column_count..).map(build_aggregate).collect::<Result<Vec<_>>>()?;
    let filters = vec![None; aggregates.len()];
    Ok(Arc::new(AggregateExec::try_new(AggregateMode::SinglePartitioned, groups, aggregates, filters, plan, schema)?))
}

fn build_ordering(plan: &Plan, column_count: usize) -> Result<LexOrdering> {
    let keys = (0..column_count).map(|index| PhysicalSortExpr::new_default(get_column(&plan.schema(), index)));
    LexOrdering::new(keys).ok_or_else(|| internal_datafusion_err!("a sort requires column_count > 0"))
}
