//! `cluster_changes(before, after)`: the number of nodes for each pair of old and new cluster.

use std::iter::zip;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{Int64Array, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::Result;
use futures::try_join;
use graphcluster_engine::metrics::Membership;
use graphcluster_engine::options::OptionSpec;
use rayon::prelude::*;

use crate::context::{CallContext, run_blocking};
use crate::function::{Arguments, InputPlans, Job, Parameter, Signature, Table, TableFunction};
use crate::input::assignments::{ASSIGNMENT_ID, AssignmentTable, Assignments};
use crate::output::batches::build_batches;

pub struct ChangesFunction;

impl TableFunction for ChangesFunction {
    fn name(&self) -> &'static str {
        "cluster_changes"
    }

    fn signature(&self) -> Signature {
        Signature { parameters: &[Parameter::Table("before"), Parameter::Table("after")], required_count: 2 }
    }

    fn options(&self) -> Vec<&'static OptionSpec> {
        vec![&ASSIGNMENT_ID]
    }

    fn bind(&self, Arguments { tables, options, .. }: &Arguments) -> Result<Arc<dyn Job>> {
        AssignmentTable::check_id_option(tables, options)?;
        let before = AssignmentTable::new(tables[0].as_ref(), "before", options)?;
        let after = AssignmentTable::new(tables[1].as_ref(), "after", options)?;
        before.check_id_compatibility(&after.table)?;
        Ok(Arc::new(ChangesJob { before, after }))
    }
}

#[derive(Debug)]
struct ChangesJob {
    before: AssignmentTable,
    after: AssignmentTable,
}

#[async_trait]
impl Job for ChangesJob {
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(vec![
            Field::new("old_cluster", self.before.cluster_type(), true),
            Field::new("new_cluster", self.after.cluster_type(), true),
            Field::new("nodes", DataType::Int64, false),
        ]))
    }

    fn inputs(&self) -> Vec<&Table> {
        vec![&self.before.table, &self.after.table]
    }

    async fn run(&self, inputs: &dyn InputPlans, context: &Arc<CallContext>) -> Result<Vec<RecordBatch>> {
        let inputs = inputs.create_plans().await?;
        let read_tables = async {
            try_join!(
                self.before.read_assignments(&inputs[0], context),
                self.after.read_assignments(&inputs[1], context)
            )
        };
        // The memory reserved for sorting the ids also covers the transitions.
        let (before, after) = context.run_phase("reading", read_tables).await?;
        let (schema, context) = (self.schema(), Arc::clone(context));
        let disjoint_warning = format!("{} and {} share no id.", self.before.table.label, self.after.table.label);
        run_blocking(move || {
            let transitions = list_transitions(&before, &after);
            let (before_count, after_count) = (before.count_assigned_nodes(), after.count_assigned_nodes());
            if transitions.len() == before_count + after_count && before_count.min(after_count) > 0 {
                context.warn(disjoint_warning);
            }
            let groups: Vec<_> = transitions.chunk_by(Transition::eq).collect();
            build_batches(&schema, groups.len(), &context, |rows| {
                let groups = &groups[rows];
                Ok(vec![
                    before.take_cluster_ids(groups.iter().map(|group| group[0].old_cluster))?,
                    after.take_cluster_ids(groups.iter().map(|group| group[0].new_cluster))?,
                    Arc::new(Int64Array::from_iter_values(groups.iter().map(|group| group.len() as i64))),
                ])
            })
        })
        .await
    }
}

/// The cluster indices of one node. Either may be [`Membership::UNASSIGNED`].
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Transition {
    old_cluster: u32,
    new_cluster: u32,
}

/// Returns the sorted transitions of all nodes that have a cluster in `before` or in `after`.
fn list_transitions(before: &Assignments, after: &Assignments) -> Vec<Transition> {
    let create_transition = |(old_cluster, new_cluster)| Transition { old_cluster, new_cluster };
    let current_nodes = zip(before.find_clusters(after.node_ids()), after.cluster_indices().iter().copied())
        .filter(|&(_, new)| new != Membership::UNASSIGNED);
    let removed_nodes = zip(before.cluster_indices().iter().copied(), after.find_clusters(before.node_ids()))
        .filter(|&(old, new)| old != Membership::UNASSIGNED && new == Membership::UNASSIGNED);
    let mut transitions: Vec<_> = current_nodes.chain(removed_nodes).map(create_transition).collect();
    transitions.par_sort_unstable();
    transitions
}
