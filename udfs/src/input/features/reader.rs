//! Reads a whole feature table into memory.

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::array::{RecordBatch, new_empty_array};
use datafusion::common::Result;
use datafusion::physical_plan::ExecutionPlan;
use futures::TryStreamExt;
use graphcluster_engine::{ColumnRole, FeatureColumn, FeatureTable};

use super::columns::reader::{ChunkBuffer, ColumnOutcome, ColumnReader};
use super::layout::{ColumnLayout, FeatureLayout};
use super::schema::NodeTable;
use crate::context::{CallContext, run_blocking};
use crate::input::ids::array::IdArray;
use crate::input::ids::index::{NodeIndex, check_node_count};
use crate::input::partitions::{read_partitions, with_batch_size};

/// The feature columns of a table, with rows in arrival order.
#[derive(Default)]
pub struct Features {
    pub columns: Vec<FeatureColumn>,
    pub layout: FeatureLayout,
    /// The `column_weights` entry of each column.
    weights: Vec<f64>,
}

impl Features {
    /// Converts to the engine's table, which is addressed by the node indices of `index`.
    pub fn into_table(self, index: &NodeIndex) -> (FeatureTable, FeatureLayout) {
        let create_role = |(column, &weight): (&ColumnLayout, &f64)| ColumnRole {
            weight: (weight as f32).max(f32::MIN_POSITIVE),
            is_category: column.kind.is_category(),
        };
        let roles = self.layout.columns.iter().zip(&self.weights).map(create_role).collect();
        (FeatureTable::new(self.columns, index.source_rows().to_vec()).with_roles(roles), self.layout)
    }
}

/// Executes `plan`, the physical plan of `nodes.table`. Node `i` is row `index.source_rows()[i]` of the features.
pub async fn read_features(
    nodes: &NodeTable,
    plan: &Arc<dyn ExecutionPlan>,
    context: &Arc<CallContext>,
) -> Result<(NodeIndex, Features)> {
    let reader = Arc::new(FeatureReader {
        nodes: nodes.clone(),
        column_readers: nodes.create_readers(),
        id_chunks: ChunkBuffer::default(),
        row_count: AtomicUsize::new(0),
    });
    read_partitions(plan, with_batch_size(&context.task_context, nodes.max_batch_rows()), |stream| {
        let (reader, context) = (Arc::clone(&reader), Arc::clone(context));
        stream.try_for_each(move |batch| ready(reader.read_batch(&batch, &context)))
    })
    .await?;
    let context = Arc::clone(context);
    run_blocking(move || {
        let index = reader.build_index()?;
        let features = reader.finish_columns(index.len(), &context)?;
        Ok((index, features))
    })
    .await
}

/// State shared by all partitions of one scan of a feature table.
struct FeatureReader {
    nodes: NodeTable,
    /// One per entry of `nodes.features`.
    column_readers: Vec<Box<dyn ColumnReader>>,
    id_chunks: ChunkBuffer<IdArray>,
    row_count: AtomicUsize,
}

impl FeatureReader {
    fn read_batch(&self, batch: &RecordBatch, context: &CallContext) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let row_offset = self.row_count.fetch_add(batch.num_rows(), Ordering::Relaxed);
        check_node_count(row_offset + batch.num_rows())?;
        let (ids, table) = (IdArray::new(batch.column(0))?, &self.nodes.table);
        ids.check_no_nulls(table.column_name(0), &table.label)?;
        let mut byte_count = NodeIndex::estimate_build_bytes(&ids);
        for (reader, feature) in self.column_readers.iter().zip(&self.nodes.features) {
            byte_count += reader.read_chunk(row_offset, batch.column(feature.column), &ids)?;
        }
        self.id_chunks.insert(row_offset, ids);
        context.reserve_input(byte_count)
    }

    fn build_index(&self) -> Result<NodeIndex> {
        let table = &self.nodes.table;
        // An empty first chunk gives the concatenation its type if the table has no rows.
        let mut chunks = vec![IdArray::new(&new_empty_array(table.field(0).data_type()))?];
        chunks.extend(self.id_chunks.drain());
        let ids = IdArray::concat(&chunks)?;
        // Frees the chunks before the index makes its sorted copy.
        drop(chunks);
        NodeIndex::new(&ids, &table.format_column_label(0))
    }

    /// Concatenates the chunks of each column, and reports which columns are used.
    fn finish_columns(&self, node_count: usize, context: &CallContext) -> Result<Features> {
        let NodeTable { table, features, skipped_columns } = &self.nodes;
        let (mut used_columns, mut missing_counts, mut skipped_columns) =
            (Vec::new(), Vec::new(), skipped_columns.clone());
        for (reader, feature) in self.column_readers.iter().zip(features) {
            let name = table.column_name(feature.column);
            match reader.finish_column(context)? {
                ColumnOutcome::Used { column, kind, counts } => {
                    used_columns.push((ColumnLayout { name: name.to_owned(), kind }, column, feature.weight));
                    missing_counts.push(counts);
                }
                ColumnOutcome::Skipped { reason } => skipped_columns.push(format!("{name} ({reason})")),
            }
        }
        let layouts: Vec<_> = used_columns.iter().map(|(layout, ..)| layout.clone()).collect();
        self.nodes.report_features(node_count, &layouts, &missing_counts, &skipped_columns, context);
        // In a prediction, the columns are already in the order of the model.
        if features.iter().all(|feature| feature.model_kind.is_none()) {
            used_columns.sort_by_cached_key(|(layout, ..)| (layout.name.to_lowercase(), layout.name.clone()));
        }
        let (layouts, columns, weights) = used_columns.into_iter().collect();
        Ok(Features { columns, layout: FeatureLayout { columns: layouts }, weights })
    }
}
