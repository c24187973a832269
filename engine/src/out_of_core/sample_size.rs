//! Sizes the training sample to a memory limit.

use crate::fit::Estimator;
use crate::model_selection::feature_source::get_projected_dimension;
use crate::options::{OptionValue, Options};
use crate::training::options::BATCH_SIZE;

const BYTES_PER_EDGE: usize = 48;
/// The bytes for each node while the preprocessor is fitted, in addition to its edges and raw features.
const PREPROCESSING_BYTES_PER_NODE: usize = 2048;

/// The size of the full feature table.
#[derive(Clone, Copy, Debug)]
pub struct TableSize {
    pub node_count: usize,
    pub bytes_per_row: usize,
}

/// How much of a graph a fit trains on.
#[derive(Debug)]
pub struct SampleSize {
    pub node_count: usize,
    /// The nodes for `fit_preprocessor`, which needs less memory for each and may therefore get more.
    pub preprocessor_node_count: usize,
    /// The `batch_size`, if the limit requires a smaller one than requested.
    pub reduced_batch_size: Option<usize>,
    /// The estimator's options, with that batch size.
    pub options: Options,
    /// The memory of training. It exceeds the limit if even the smallest sample does.
    pub required_bytes: usize,
}

impl SampleSize {
    /// A larger sample does not improve accuracy.
    pub const MAX_NODES: usize = 1 << 16;
    /// The maximum ratio of a sample's edges to its nodes.
    pub const MAX_EDGES_PER_NODE: usize = 16;

    /// The largest sample that trains within `memory_limit` bytes.
    pub fn new(estimator: &Estimator, table: TableSize, memory_limit: usize) -> Self {
        let (k, config) = (estimator.get_max_k(), &estimator.config.out_of_core);
        let dimension = get_projected_dimension(table.node_count, k, &estimator.config.feature_source);
        let edge_bytes = BYTES_PER_EDGE * Self::MAX_EDGES_PER_NODE;
        // Model selection holds every hop, and frees them before the method starts.
        let (selection_bytes, method_bytes) =
            (edge_bytes + 4 * 22 * dimension, edge_bytes + 4 * (10 * dimension + 4 * k));
        let min_node_count = config.min_sample_nodes.max(config.min_nodes_per_cluster * k).min(table.node_count);
        let preprocessor_node_count = (memory_limit
            / (edge_bytes + 2 * table.bytes_per_row + PREPROCESSING_BYTES_PER_NODE))
            .min(Self::MAX_NODES)
            .min(table.node_count)
            .max(min_node_count);

        let (mut node_count, mut options, mut reduced_batch_size) =
            (preprocessor_node_count, estimator.options.clone(), None);
        loop {
            let shape = estimator.get_training_shape(node_count, dimension);
            let working_bytes = estimator.method.estimate_working_memory(shape, &options);
            let required_bytes = (node_count * selection_bytes).max(node_count * method_bytes + working_bytes);
            // The batch shrinks before the sample does, if it accounts for most of the memory.
            let reducible_batch_size = (options.get::<usize>(&BATCH_SIZE))
                .filter(|&batch_size| batch_size > config.min_batch_size && 2 * working_bytes > required_bytes);
            if required_bytes <= memory_limit || (reducible_batch_size.is_none() && node_count == min_node_count) {
                return Self { node_count, preprocessor_node_count, reduced_batch_size, options, required_bytes };
            } else if let Some(batch_size) = reducible_batch_size {
                reduced_batch_size = Some(batch_size / 2);
                options = options.with(&BATCH_SIZE, OptionValue::Integer(batch_size as i64 / 2));
            } else {
                node_count = (node_count * 7 / 8).max(min_node_count);
            }
        }
    }
}
