//! Reads an edge table into memory, concurrently with the table that defines the nodes.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, internal_datafusion_err, resources_err};
use datafusion::execution::SendableRecordBatchStream;
use foldhash::HashSet;
use futures::TryStreamExt;
use graphcluster_engine::MAX_EDGES;
use rayon::prelude::*;
use tokio::sync::SetOnce;

use super::batch::EdgeBatch;
use super::validation::IndexedEdges;
use crate::context::CallContext;
use crate::input::data_types::is_string_or_binary;
use crate::input::features::parsing::inference::is_null_marker;
use crate::input::ids::array::Id;
use crate::input::ids::index::{NULL_ID, NodeIndex, UNKNOWN_ID};
use crate::message::format_number;

/// The maximum number of rows buffered until the node index is ready. Ids take at least twice the memory of indices.
const MAX_BUFFERED_ROWS: usize = 1 << 20;

/// State shared by all partitions of one scan of an edge table.
pub struct EdgeReader {
    table_label: String,
    has_string_ids: bool,
    node_index: SetOnce<Arc<NodeIndex>>,
    row_count: AtomicUsize,
    context: Arc<CallContext>,
}

impl EdgeReader {
    /// `id_type` is the type of the graph's node ids.
    pub fn new(table_label: &str, id_type: &DataType, context: &Arc<CallContext>) -> Self {
        Self {
            table_label: table_label.to_owned(),
            has_string_ids: is_string_or_binary(id_type),
            node_index: SetOnce::new(),
            row_count: AtomicUsize::new(0),
            context: Arc::clone(context),
        }
    }

    /// Provides the index that [`Self::read_indexed`] waits for.
    pub fn set_node_index(&self, index: Arc<NodeIndex>) -> Result<()> {
        self.node_index
            .set(index)
            .map_err(|_| internal_datafusion_err!("`EdgeReader::set_node_index` was called twice"))
    }

    /// Reads one partition, and converts ids to node indices as soon as the node index is ready.
    pub async fn read_indexed(self: Arc<Self>, mut stream: SendableRecordBatchStream) -> Result<IndexedEdges> {
        let (mut edges, mut buffered_batches) = (IndexedEdges::default(), Vec::new());
        loop {
            let batch = self.read_batch(&mut stream).await?;
            let is_exhausted = batch.is_none();
            buffered_batches.extend(batch);
            if is_exhausted
                || self.node_index.initialized()
                || self.row_count.load(Ordering::Relaxed) > MAX_BUFFERED_ROWS
            {
                let index = self.node_index.wait().await;
                buffered_batches.drain(..).try_for_each(|batch| edges.push(&batch, index, &self.table_label))?;
            }
            if is_exhausted {
                return Ok(edges);
            }
        }
    }

    /// Reads one partition and keeps the ids, for [`Self::index_with_added_nodes`].
    pub async fn read_unindexed(self: Arc<Self>, mut stream: SendableRecordBatchStream) -> Result<Vec<EdgeBatch>> {
        let mut batches = Vec::new();
        while let Some(batch) = self.read_batch(&mut stream).await? {
            let batch = if self.has_string_ids { batch.with_string_ids() } else { batch };
            self.context.reserve_input(batch.size_in_bytes())?;
            batches.push(batch);
        }
        Ok(batches)
    }

    /// Extends `index` with the endpoints that are missing from it, and converts all ids to the new node indices.
    pub fn index_with_added_nodes(
        &self,
        index: &NodeIndex,
        batches: Vec<EdgeBatch>,
    ) -> Result<(NodeIndex, IndexedEdges)> {
        let unknown_ids = find_unknown_ids(&batches, index);
        self.context.reserve_input(4 * NodeIndex::BYTES_PER_NODE * unknown_ids.len())?;
        if let Some(id) = unknown_ids.iter().filter(|id| is_null_placeholder(**id)).min() {
            warn_null_placeholder(id, &self.table_label, &self.context);
        }
        let index = index.with_added_ids(&Vec::from_iter(unknown_ids))?;
        let edges = batches
            .into_par_iter()
            .try_fold(IndexedEdges::default, |mut edges, batch| {
                edges.push(&batch, &index, &self.table_label).map(|()| edges)
            })
            .try_reduce(IndexedEdges::default, |left, right| Ok(left.concat(right)))?;
        Ok((index, edges))
    }

    async fn read_batch(&self, stream: &mut SendableRecordBatchStream) -> Result<Option<EdgeBatch>> {
        let Some(batch) = stream.try_next().await? else { return Ok(None) };
        if self.row_count.fetch_add(batch.num_rows(), Ordering::Relaxed) + batch.num_rows() > MAX_EDGES {
            return resources_err!(
                "{} has more than the limit of {} rows.",
                self.table_label,
                format_number(MAX_EDGES)
            );
        }
        let batch = EdgeBatch::new(&batch)?;
        self.context.reserve_input(batch.indexed_size_in_bytes())?;
        Ok(Some(batch))
    }
}

/// Returns the endpoints that are missing from `index`, ignoring rows with a NULL endpoint.
fn find_unknown_ids<'a>(batches: &'a [EdgeBatch], index: &NodeIndex) -> HashSet<Id<'a>> {
    let add_batch = |mut unknown_ids: HashSet<Id<'a>>, batch: &'a EdgeBatch| {
        let nodes = batch.endpoints.each_ref().map(|ids| index.find_nodes(ids));
        for row in (0..batch.row_count()).filter(|&row| nodes[0][row] != NULL_ID && nodes[1][row] != NULL_ID) {
            let unknown_sides = (0..2).filter(|&side| nodes[side][row] == UNKNOWN_ID);
            unknown_ids.extend(unknown_sides.map(|side| batch.endpoints[side].get(row)));
        }
        unknown_ids
    };
    // One set per thread, because each set ends up holding nearly all the ids.
    let chunk_size = batches.len().div_ceil(rayon::current_num_threads()).max(1);
    let sets = batches.par_chunks(chunk_size).map(|chunk| chunk.iter().fold(HashSet::default(), add_batch));
    sets.reduce(HashSet::default, |mut union, set| {
        union.extend(set);
        union
    })
}

/// Whether `id` is a common placeholder for a missing value, such as `'N/A'`.
pub fn is_null_placeholder(id: Id) -> bool {
    matches!(id, Id::Bytes(bytes) if str::from_utf8(bytes).is_ok_and(is_null_marker))
}

/// Warns that an `id` for which [`is_null_placeholder`] holds became a node.
pub fn warn_null_placeholder(id: impl Display, table_label: &str, context: &CallContext) {
    context.warn(format!("{id} in {table_label} is treated as a node id. Use NULL for a missing endpoint."));
}
