//! `cluster_links(edges, clusters)`: the edge count and total weight within each cluster and between each pair.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{Float64Array, Int64Array, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::Result;
use graphcluster_engine::options::OptionSpec;

use crate::context::{CallContext, run_blocking};
use crate::function::{Arguments, InputPlans, Job, Parameter, Signature, Table, TableFunction};
use crate::input::clustered_graph::{ClusteredGraph, ClusteredGraphSource};
use crate::output::batches::build_batches;

/// The estimated memory per result row: its entry in the list of links, and its four values.
const BYTES_PER_ROW: usize = 64;

pub struct LinksFunction;

impl TableFunction for LinksFunction {
    fn name(&self) -> &'static str {
        "cluster_links"
    }

    fn signature(&self) -> Signature {
        Signature { parameters: &[Parameter::Table("edges"), Parameter::Table("clusters")], required_count: 2 }
    }

    fn options(&self) -> Vec<&'static OptionSpec> {
        ClusteredGraphSource::list_options()
    }

    fn bind(&self, arguments: &Arguments) -> Result<Arc<dyn Job>> {
        Ok(Arc::new(LinksJob { source: ClusteredGraphSource::new(arguments)? }))
    }
}

#[derive(Debug)]
struct LinksJob {
    source: ClusteredGraphSource,
}

#[async_trait]
impl Job for LinksJob {
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(vec![
            Field::new("cluster_id", self.source.clusters.cluster_type(), false),
            Field::new("other_cluster", self.source.clusters.cluster_type(), true),
            Field::new("edges", DataType::Int64, false),
            Field::new("weight", DataType::Float64, false),
        ]))
    }

    fn inputs(&self) -> Vec<&Table> {
        self.source.tables()
    }

    async fn run(&self, inputs: &dyn InputPlans, context: &Arc<CallContext>) -> Result<Vec<RecordBatch>> {
        let inputs = inputs.create_plans().await?;
        let ClusteredGraph { assignments, links, .. } = self.source.load_graph(&inputs, context).await?;
        let (schema, context) = (self.schema(), Arc::clone(context));
        run_blocking(move || {
            let rows = (0..assignments.cluster_count())
                .flat_map(|cluster| links.get_links(cluster).iter().map(move |link| (cluster as u32, link)));
            context.reserve_total("the result", context.reserved_bytes() + BYTES_PER_ROW * rows.clone().count())?;
            let rows: Vec<_> = rows.collect();
            build_batches(&schema, rows.len(), &context, |range| {
                let rows = &rows[range];
                Ok(vec![
                    assignments.take_cluster_ids(rows.iter().map(|(cluster, _)| *cluster))?,
                    assignments.take_cluster_ids(rows.iter().map(|(_, link)| link.other_cluster))?,
                    Arc::new(Int64Array::from_iter_values(rows.iter().map(|(_, link)| link.edge_count as i64))),
                    Arc::new(Float64Array::from_iter_values(rows.iter().map(|(_, link)| link.weight))),
                ])
            })
        })
        .await
    }
}
