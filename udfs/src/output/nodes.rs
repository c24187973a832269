//! Converts a clustering to one row per node.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float32Array, Int32Array, ListArray, RecordBatch};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::common::Result;
use graphcluster_engine::options::{EMBEDDING, Options, PROBABILITIES};
use graphcluster_engine::{Clustering, DenseMatrix};

use super::batches::build_batches;
use crate::context::CallContext;
use crate::input::ids::index::NodeIds;

/// The result schema of the clustering functions and `cluster_predict`.
pub fn build_node_schema(id_type: &DataType, options: &Options) -> SchemaRef {
    let mut fields = vec![
        Field::new("node_id", id_type.clone(), false),
        Field::new("cluster_id", DataType::Int32, false),
        Field::new("confidence", DataType::Float32, false),
    ];
    let enabled_lists = [&EMBEDDING, &PROBABILITIES].into_iter().filter(|spec| options.get_or_default(spec));
    fields.extend(enabled_lists.map(|spec| Field::new(spec.name, DataType::List(create_element_field()), false)));
    Arc::new(Schema::new(fields))
}

pub fn build_node_batches(
    clustering: Clustering,
    ids: &NodeIds,
    schema: &SchemaRef,
    context: &CallContext,
) -> Result<Vec<RecordBatch>> {
    let columns = NodeColumns::new(clustering);
    build_batches(schema, columns.cluster_ids.len(), context, |nodes| {
        Ok(columns.slice(ids.take_ids(nodes.clone().map(|node| node as u32))?, nodes))
    })
}

/// A clustering as Arrow arrays, which can be sliced without copying.
pub struct NodeColumns {
    cluster_ids: Int32Array,
    confidence: Float32Array,
    /// The embedding and the probabilities, if requested.
    matrices: Vec<MatrixColumn>,
}

impl NodeColumns {
    pub fn new(clustering: Clustering) -> Self {
        let matrices = [clustering.embedding, clustering.probabilities].into_iter().flatten();
        let convert_matrix =
            |DenseMatrix { column_count, values }| MatrixColumn { list_length: column_count, values: values.into() };
        Self {
            cluster_ids: clustering.cluster_ids.into(),
            confidence: clustering.confidence.into(),
            matrices: matrices.map(convert_matrix).collect(),
        }
    }

    /// Returns the result columns for the range `nodes`, whose ids are `node_ids`.
    pub fn slice(&self, node_ids: ArrayRef, nodes: Range<usize>) -> Vec<ArrayRef> {
        let mut columns: Vec<ArrayRef> = vec![
            node_ids,
            Arc::new(self.cluster_ids.slice(nodes.start, nodes.len())),
            Arc::new(self.confidence.slice(nodes.start, nodes.len())),
        ];
        columns.extend(self.matrices.iter().map(|matrix| matrix.slice(&nodes)));
        columns
    }
}

/// A row-major matrix that becomes a list column. The type is not `FixedSizeList`, because the length is known only
/// after training.
struct MatrixColumn {
    list_length: usize,
    values: Float32Array,
}

impl MatrixColumn {
    fn slice(&self, rows: &Range<usize>) -> ArrayRef {
        let offsets = OffsetBuffer::from_repeated_length(self.list_length, rows.len());
        let values = self.values.slice(rows.start * self.list_length, rows.len() * self.list_length);
        Arc::new(ListArray::new(create_element_field(), offsets, Arc::new(values), None))
    }
}

fn create_element_field() -> FieldRef {
    Arc::new(Field::new_list_field(DataType::Float32, true))
}
