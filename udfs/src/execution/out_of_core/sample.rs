//! A staged sample of a graph, and the reader that loads it into memory.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::TaskContext;
use futures::TryStreamExt;
use graphcluster_engine::{DenseMatrix, Graph};
use serde::{Deserialize, Serialize};

use super::keys::{KeyType, index_distinct_ids};
use super::staging::table::StagedTable;
use super::vectors::decode_vectors;
use crate::input::edges::batch::EdgeBatch;
use crate::input::edges::validation::IndexedEdges;
use crate::input::ids::array::IdArray;
use crate::input::ids::index::{NodeIds, NodeIndex};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StagedSample {
    /// The key of each sampled node.
    pub nodes: StagedTable,
    /// Edges between sampled nodes, each in one direction.
    pub edges: StagedTable,
    pub key_type: KeyType,
}

/// Reads the tables of a sample. Node indices follow the order of the ids.
pub struct SampleReader {
    pub sample: StagedSample,
    node_index: NodeIndex,
    task_context: Arc<TaskContext>,
}

impl SampleReader {
    pub async fn open(sample: &StagedSample, task_context: &Arc<TaskContext>) -> Result<Self> {
        let node_index = index_distinct_ids(&sample.nodes.collect_batches(task_context).await?, 1)?;
        Ok(Self { sample: sample.clone(), node_index, task_context: Arc::clone(task_context) })
    }

    pub fn to_node_ids(&self) -> NodeIds {
        self.node_index.to_node_ids(self.sample.key_type.data_type())
    }

    pub async fn read_graph(&self) -> Result<Graph> {
        let mut edges = IndexedEdges::default();
        for batch in self.sample.edges.collect_batches(&self.task_context).await? {
            edges.push(&EdgeBatch::new(&batch)?, &self.node_index, "the sample")?;
        }
        Ok(Graph::from_edges(self.node_index.len(), &edges.blocks))
    }

    /// Reads a `table` of keys and vectors of sampled nodes into a `[node_count, dimension]` matrix.
    pub async fn read_vectors(&self, table: &StagedTable, dimension: usize) -> Result<DenseMatrix> {
        let mut values = vec![0.0; self.node_index.len() * dimension];
        let mut batches = table.stream_batches(Arc::clone(&self.task_context));
        while let Some(batch) = batches.try_next().await? {
            let nodes = self.node_index.find_nodes(&IdArray::new(batch.column(0))?);
            let vectors = decode_vectors(batch.column(1), dimension);
            for (node, vector) in nodes.into_iter().zip(vectors.values.chunks_exact(dimension)) {
                values[node as usize * dimension..][..dimension].copy_from_slice(vector);
            }
        }
        Ok(DenseMatrix { column_count: dimension, values })
    }
}
