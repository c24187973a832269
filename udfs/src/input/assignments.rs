//! Reads a table that assigns nodes to clusters.

use std::future::ready;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt32Array, new_empty_array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, plan_err};
use datafusion::physical_plan::ExecutionPlan;
use foldhash::HashSet;
use futures::TryStreamExt;
use graphcluster_engine::metrics::Membership;
use graphcluster_engine::options::{DefaultValue, OptionKind, OptionSpec, Options};
use serde::{Deserialize, Serialize};

use super::data_types::unwrap_dictionary;
use super::ids::array::IdArray;
use super::ids::index::{NULL_ID, NodeIds, NodeIndex, UNKNOWN_ID, check_node_count};
use super::ids::schema::{IdColumn, infer_id_column, resolve_id_type};
use super::partitions::read_partitions;
use crate::context::{CallContext, run_blocking};
use crate::error::input_err;
use crate::function::Table;
use crate::message::{format_count, format_number};

/// The `id` option of the functions that take no features.
pub const ASSIGNMENT_ID: OptionSpec = OptionSpec {
    name: "id",
    kind: OptionKind::Text,
    default: DefaultValue::Derived("`node_id`, `id` or `node`"),
    help: "The column of the clusters that holds the node's id.",
};

/// An assignment table, projected to node id and `cluster_id`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AssignmentTable {
    pub table: Table,
}

/// The rows of an [`AssignmentTable`]. A cluster index is a position in the sorted, distinct values of `cluster_id`;
/// [`Membership::UNASSIGNED`] stands for NULL.
pub struct Assignments {
    table_label: String,
    pub(super) node_index: Arc<NodeIndex>,
    /// The cluster index of each node of `node_index`.
    cluster_indices: Vec<u32>,
    /// Maps a cluster index to its `cluster_id`.
    pub(super) cluster_ids: NodeIds,
}

impl AssignmentTable {
    /// The option `id` applies only if `table` has that column, because it may refer to another table of the call.
    pub fn new(table: Option<&Table>, parameter_name: &str, options: &Options) -> Result<Self> {
        let Some(table) = table else { return plan_err!("{parameter_name} must be a table, but is NULL.") };
        let Some(cluster_column) = table.find_column("cluster_id")? else {
            return plan_err!(
                "{} has no column cluster_id; its columns are {}. In a subquery, rename one with AS cluster_id.",
                table.label,
                table.format_column_names()
            );
        };
        let cluster_type = unwrap_dictionary(table.field(cluster_column).data_type());
        if !(cluster_type.is_integer() || cluster_type.is_string() || cluster_type.is_null()) {
            return plan_err!(
                "column cluster_id of {} must hold integers or strings, but is {cluster_type}. In a subquery, use \
                 CAST(cluster_id AS INT).",
                table.label
            );
        } else if table.column_count() == 1 {
            return plan_err!("{} needs a column node_id in addition to cluster_id.", table.label);
        }
        let other_columns = table.filter_columns(|column| column != cluster_column);
        let candidates = table.project(other_columns.iter().copied())?;
        let explicit = options.get::<String>(&ASSIGNMENT_ID).map(|name| candidates.find_column(&name)).transpose()?;
        let id_column = explicit.flatten().map_or_else(|| infer_id_column(&candidates), Ok)?;
        let table = table.project([other_columns[id_column], cluster_column])?;
        resolve_id_type(&[IdColumn::new(&table, 0)], &[])?;
        Ok(Self { table })
    }

    /// Checks that at least one of `tables` has the column that the option `id` names.
    pub fn check_id_option(tables: &[Option<Table>], options: &Options) -> Result<()> {
        let mut results = tables.iter().flatten().map(|table| table.resolve_column(&ASSIGNMENT_ID, options));
        match results.next() {
            Some(Err(error)) if !results.any(|result| result.is_ok()) => Err(error),
            _ => Ok(()),
        }
    }

    /// Checks that the node ids are comparable with the first column of `other`.
    pub fn check_id_compatibility(&self, other: &Table) -> Result<()> {
        resolve_id_type(&[IdColumn::new(&self.table, 0)], &[IdColumn::new(other, 0)]).map(drop)
    }

    /// The type of `cluster_id` in a result.
    pub fn cluster_type(&self) -> DataType {
        match unwrap_dictionary(self.table.field(1).data_type()) {
            DataType::Null => DataType::Int32,
            other => other.clone(),
        }
    }

    /// `plan` is the physical plan of `self.table`.
    pub async fn read_assignments(
        &self,
        plan: &Arc<dyn ExecutionPlan>,
        context: &Arc<CallContext>,
    ) -> Result<Assignments> {
        let partitions = read_partitions(plan, Arc::clone(&context.task_context), |stream| {
            let (table_label, context) = (self.table.label.clone(), Arc::clone(context));
            let mut row_count = 0;
            let read_next = move |batch: RecordBatch| {
                row_count += batch.num_rows();
                ready(check_node_count(row_count).and_then(|()| read_batch(&batch, &table_label, &context)))
            };
            stream.and_then(read_next).try_collect::<Vec<_>>()
        });
        // An empty first chunk gives the concatenation its type if the table has no rows.
        let create_empty = |column| IdArray::new(&new_empty_array(self.table.field(column).data_type()));
        let mut chunks = (vec![create_empty(0)?], vec![create_empty(1)?]);
        chunks.extend(partitions.await?.into_iter().flatten());
        let (node_ids, cluster_ids) = chunks;
        let (table_label, cluster_type) = (self.table.label.clone(), self.cluster_type());
        let assignments = run_blocking(move || {
            Assignments::new(&IdArray::concat(&node_ids)?, &IdArray::concat(&cluster_ids)?, cluster_type, table_label)
        })
        .await?;
        let assigned_count = assignments.count_assigned_nodes();
        let null_summary = match assignments.node_index.len() - assigned_count {
            0 => String::new(),
            null_count => format!("; {} with a NULL cluster", format_number(null_count)),
        };
        context.info(format!(
            "{} in {} of {}, by {}{null_summary}.",
            format_count(assigned_count, "node"),
            format_count(assignments.cluster_count(), "cluster"),
            self.table.label,
            self.table.column_name(0),
        ));
        Ok(assignments)
    }
}

/// Returns the node ids and the cluster ids of `batch`.
fn read_batch(batch: &RecordBatch, table_label: &str, context: &CallContext) -> Result<(IdArray, IdArray)> {
    let (node_ids, cluster_ids) = (IdArray::new(batch.column(0))?, IdArray::new(batch.column(1))?);
    node_ids.check_no_nulls(batch.schema_ref().field(0).name(), table_label)?;
    // Cluster ids are indexed too, and there may be one per node.
    context
        .reserve_input(NodeIndex::estimate_build_bytes(&node_ids) + NodeIndex::estimate_build_bytes(&cluster_ids))?;
    Ok((node_ids, cluster_ids))
}

impl Assignments {
    fn new(node_ids: &IdArray, cluster_ids: &IdArray, cluster_type: DataType, table_label: String) -> Result<Self> {
        let node_index = NodeIndex::new(node_ids, &table_label)?;
        let non_null_rows = (0..cluster_ids.len()).filter(|&row| cluster_ids.as_array().is_valid(row));
        let distinct_ids: HashSet<_> = non_null_rows.map(|row| cluster_ids.get(row)).collect();
        let cluster_lookup = NodeIndex::new(&IdArray::from_ids(&Vec::from_iter(distinct_ids))?, &table_label)?;
        let clusters_by_row = cluster_lookup.find_nodes(cluster_ids);
        let get_cluster = |&row: &u32| match clusters_by_row[row as usize] {
            NULL_ID => Membership::UNASSIGNED,
            cluster => cluster,
        };
        Ok(Self {
            table_label,
            cluster_indices: node_index.source_rows().iter().map(get_cluster).collect(),
            node_index: Arc::new(node_index),
            cluster_ids: cluster_lookup.to_node_ids(cluster_type),
        })
    }

    pub fn cluster_count(&self) -> usize {
        self.cluster_ids.sorted_ids().len()
    }

    /// Counts the nodes whose `cluster_id` is not NULL.
    pub fn count_assigned_nodes(&self) -> usize {
        count_assigned(&self.cluster_indices)
    }

    /// The ids of the nodes, in ascending order.
    pub fn node_ids(&self) -> &IdArray {
        self.node_index.sorted_ids()
    }

    /// The cluster index of each of [`Self::node_ids`].
    pub fn cluster_indices(&self) -> &[u32] {
        &self.cluster_indices
    }

    /// Returns the cluster index of each of `node_ids`, with [`Membership::UNASSIGNED`] for an id that is not in this table.
    pub fn find_clusters(&self, node_ids: &IdArray) -> Vec<u32> {
        let get_cluster =
            |node| if node == UNKNOWN_ID { Membership::UNASSIGNED } else { self.cluster_indices[node as usize] };
        self.node_index.find_nodes(node_ids).into_iter().map(get_cluster).collect()
    }

    /// Like [`Self::find_clusters`], for the nodes of the table `other_label`, which should be the same nodes.
    /// A partial overlap is reported, and no overlap is an error.
    pub fn match_nodes(&self, node_ids: &IdArray, other_label: &str, context: &CallContext) -> Result<Vec<u32>> {
        let clusters = self.find_clusters(node_ids);
        let (label, assigned_count, matched_count) =
            (&self.table_label, self.count_assigned_nodes(), count_assigned(&clusters));
        if matched_count == 0
            && let Some(example) = self.cluster_indices.iter().position(|&cluster| cluster != Membership::UNASSIGNED)
        {
            let other_ids =
                if clusters.is_empty() { "none".to_owned() } else { format!("ids such as {}", node_ids.get(0)) };
            return input_err!(
                "{label} shares no id with {other_label}: it has ids such as {}, and {other_label} has {other_ids}.",
                self.node_ids().get(example)
            );
        }
        if assigned_count > 0 && matched_count < assigned_count.max(clusters.len()) {
            context.info(format!(
                "{label} has no cluster for {} of {other_label}, and has {} missing from {other_label}.",
                format_count(clusters.len() - matched_count, "node"),
                format_count(assigned_count - matched_count, "node")
            ));
        }
        Ok(clusters)
    }

    /// Returns the `cluster_id` of each of `cluster_indices`, with NULL for [`Membership::UNASSIGNED`].
    pub fn take_cluster_ids(&self, cluster_indices: impl Iterator<Item = u32>) -> Result<ArrayRef> {
        let clusters: UInt32Array =
            cluster_indices.map(|cluster| (cluster != Membership::UNASSIGNED).then_some(cluster)).collect();
        let non_null_ids = self.cluster_ids.take_ids(clusters.iter().flatten())?;
        let mut offsets = 0..;
        let indices: UInt32Array = clusters.iter().map(|cluster| cluster.and_then(|_| offsets.next())).collect();
        Ok(take(&non_null_ids, &indices, None)?)
    }
}

fn count_assigned(cluster_indices: &[u32]) -> usize {
    cluster_indices.iter().filter(|&&cluster| cluster != Membership::UNASSIGNED).count()
}
