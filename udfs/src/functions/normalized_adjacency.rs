//! `normalized_adjacency(edges)`: the entries of D^-1/2 (A + I) D^-1/2.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use graphcluster_engine::options::OptionSpec;

use crate::context::{CallContext, run_blocking};
use crate::function::{Arguments, InputPlans, Job, Parameter, Signature, Table, TableFunction};
use crate::input::edges::schema::EDGE_OPTIONS;
use crate::input::graph::{GraphSource, LoadedGraph};
use crate::output::edges::{build_edge_batches, build_edge_schema, estimate_edge_batch_bytes};

pub struct NormalizedAdjacencyFunction;

impl TableFunction for NormalizedAdjacencyFunction {
    fn name(&self) -> &'static str {
        "normalized_adjacency"
    }

    fn signature(&self) -> Signature {
        Signature { parameters: &[Parameter::Table("edges")], required_count: 1 }
    }

    fn options(&self) -> Vec<&'static OptionSpec> {
        EDGE_OPTIONS.to_vec()
    }

    fn bind(&self, Arguments { tables, options, .. }: &Arguments) -> Result<Arc<dyn Job>> {
        Ok(Arc::new(NormalizedAdjacencyJob { source: GraphSource::new(tables[0].as_ref(), None, options)? }))
    }
}

#[derive(Debug)]
struct NormalizedAdjacencyJob {
    source: GraphSource,
}

#[async_trait]
impl Job for NormalizedAdjacencyJob {
    fn schema(&self) -> SchemaRef {
        build_edge_schema(self.source.id_type())
    }

    fn inputs(&self) -> Vec<&Table> {
        self.source.tables()
    }

    async fn run(&self, inputs: &dyn InputPlans, context: &Arc<CallContext>) -> Result<Vec<RecordBatch>> {
        let inputs = inputs.create_plans().await?;
        let LoadedGraph { ids, graph, .. } = self.source.load_graph(&inputs, context).await?;
        // Both directions of each edge, and a self-loop per node.
        let entry_count = 2 * graph.edge_count() + graph.node_count();
        let result_bytes = estimate_edge_batch_bytes(&ids, graph.node_count(), entry_count);
        context.reserve_total("the result", graph.adjacency().byte_size() + result_bytes)?;
        let (schema, context) = (self.schema(), Arc::clone(context));
        run_blocking(move || build_edge_batches(graph.compute_normalized_adjacency(), &ids, &schema, &context)).await
    }
}
