//! `knn_graph(features, neighbors)`: an edge from each node to each of its nearest neighbours.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::{Result, plan_err};
use graphcluster_engine::NeighborSearch;
use graphcluster_engine::options::{OptionSpec, OptionValue, Options};

use crate::context::{CallContext, run_blocking};
use crate::error::convert_engine_error;
use crate::function::{Arguments, InputPlans, Job, Parameter, Signature, Table, TableFunction};
use crate::input::features::layout::{ColumnKind, ColumnLayout};
use crate::input::features::reader::read_features;
use crate::input::features::schema::{COLUMN_WEIGHTS, NODE_OPTIONS, NodeTable};
use crate::output::edges::{build_edge_batches, build_edge_schema, estimate_edge_batch_bytes};

pub struct KnnGraphFunction;

impl TableFunction for KnnGraphFunction {
    fn name(&self) -> &'static str {
        "knn_graph"
    }

    fn signature(&self) -> Signature {
        Signature { parameters: &[Parameter::Table("features"), Parameter::Value("neighbors")], required_count: 2 }
    }

    fn options(&self) -> Vec<&'static OptionSpec> {
        [NODE_OPTIONS, &[&COLUMN_WEIGHTS], NeighborSearch::OPTIONS].concat()
    }

    fn bind(&self, Arguments { tables, values, options }: &Arguments) -> Result<Arc<dyn Job>> {
        let max_count = NeighborSearch::MAX_NEIGHBORS;
        let neighbor_count = match values[0] {
            OptionValue::Integer(count) if (1..=max_count as i64).contains(&count) => count as usize,
            ref other => return plan_err!("neighbors must be an integer from 1 to {max_count}, but is {other}."),
        };
        let Some(features) = &tables[0] else { return plan_err!("features must be a table, but is NULL.") };
        let nodes = NodeTable::new(features, options)?;
        Ok(Arc::new(KnnGraphJob { id_type: nodes.resolve_id_type()?, nodes, neighbor_count, options: options.clone() }))
    }
}

#[derive(Debug)]
struct KnnGraphJob {
    nodes: NodeTable,
    id_type: DataType,
    neighbor_count: usize,
    options: Options,
}

#[async_trait]
impl Job for KnnGraphJob {
    fn schema(&self) -> SchemaRef {
        build_edge_schema(&self.id_type)
    }

    fn inputs(&self) -> Vec<&Table> {
        vec![&self.nodes.table]
    }

    async fn run(&self, inputs: &dyn InputPlans, context: &Arc<CallContext>) -> Result<Vec<RecordBatch>> {
        let inputs = inputs.create_plans().await?;
        let (index, features) = context.run_phase("reading", read_features(&self.nodes, &inputs[0], context)).await?;
        let ids = index.to_node_ids(self.id_type.clone());
        let (table, layout) = features.into_table(&index);
        // Frees the id lookup before the search.
        drop(index);
        let is_single_list = matches!(layout.columns[..], [ColumnLayout { kind: ColumnKind::List { .. }, .. }]);
        let search = NeighborSearch::new(&table, is_single_list, self.neighbor_count, &self.options)
            .map_err(convert_engine_error)?;
        let search_bytes = ids.size_in_bytes() + table.byte_size() + search.estimate_memory(&table);
        let result_bytes =
            estimate_edge_batch_bytes(&ids, table.node_count(), table.node_count() * self.neighbor_count);
        context.reserve_total("the search", search_bytes.max(result_bytes))?;
        let (schema, context) = (self.schema(), Arc::clone(context));
        run_blocking(move || {
            let adjacency = search.build_graph(table, &*context).map_err(convert_engine_error)?;
            build_edge_batches(adjacency, &ids, &schema, &context)
        })
        .await
    }
}
