//! The memory of training a network.

use super::options::BATCH_SIZE;
use crate::options::Options;

/// A weight, its gradient and Adam's two moments, plus the temporary copies of the forward pass and of a step.
const FLOATS_PER_PARAMETER: usize = 7;

/// The sizes that determine a method's working memory.
#[derive(Clone, Copy, Debug)]
pub struct TrainingShape {
    pub node_count: usize,
    /// An upper bound on the dimension of the smoothed features.
    pub input_dim: usize,
    pub k: usize,
    /// The option `batch_size` is raised to this.
    pub min_batch_size: usize,
}

impl TrainingShape {
    /// The bytes of a network's training state and of one batch's activations.
    pub fn estimate_network_memory(self, parameter_count: usize, floats_per_node: usize, options: &Options) -> usize {
        let batch_size = options.get_or_default::<usize>(&BATCH_SIZE).max(self.min_batch_size).min(self.node_count);
        4 * (FLOATS_PER_PARAMETER * parameter_count + floats_per_node * batch_size)
    }
}
