//! `cluster_quality(edges, clusters)`: the size, conductance and modularity of each cluster.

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

pub struct QualityFunction;

impl TableFunction for QualityFunction {
    fn name(&self) -> &'static str {
        "cluster_quality"
    }

    fn signature(&self) -> Signature {
        Signature { parameters: &[Parameter::Table("edges"), Parameter::Table("clusters")], required_count: 2 }
    }

    fn options(&self) -> Vec<&'static OptionSpec> {
        ClusteredGraphSource::list_options()
    }

    fn bind(&self, arguments: &Arguments) -> Result<Arc<dyn Job>> {
        Ok(Arc::new(QualityJob { source: ClusteredGraphSource::new(arguments)? }))
    }
}

#[derive(Debug)]
struct QualityJob {
    source: ClusteredGraphSource,
}

#[async_trait]
impl Job for QualityJob {
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(vec![
            Field::new("cluster_id", self.source.clusters.cluster_type(), false),
            Field::new("size", DataType::Int64, false),
            Field::new("conductance", DataType::Float64, true),
            Field::new("modularity", DataType::Float64, true),
        ]))
    }

    fn inputs(&self) -> Vec<&Table> {
        self.source.tables()
    }

    async fn run(&self, inputs: &dyn InputPlans, context: &Arc<CallContext>) -> Result<Vec<RecordBatch>> {
        let inputs = inputs.create_plans().await?;
        let ClusteredGraph { assignments, membership, links } = self.source.load_graph(&inputs, context).await?;
        let (schema, context) = (self.schema(), Arc::clone(context));
        run_blocking(move || {
            build_batches(&schema, assignments.cluster_count(), &context, |clusters| {
                let sizes = clusters.clone().map(|cluster| membership.get_cluster_size(cluster) as i64);
                let qualities: Vec<_> = clusters.clone().map(|cluster| links.compute_quality(cluster)).collect();
                Ok(vec![
                    assignments.take_cluster_ids(clusters.map(|cluster| cluster as u32))?,
                    Arc::new(Int64Array::from_iter_values(sizes)),
                    Arc::new(Float64Array::from_iter(qualities.iter().map(|quality| quality.conductance))),
                    Arc::new(Float64Array::from_iter(qualities.iter().map(|quality| quality.modularity))),
                ])
            })
        })
        .await
    }
}
