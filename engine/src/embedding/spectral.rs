//! The regularized spectral embedding of a graph, which replaces missing or uninformative features.

use tch::{Device, Tensor};

use crate::config::Config;
use crate::error::Result;
use crate::graph::propagation::TransitionMatrix;
use crate::linalg::csr::Csr;
use crate::linalg::dense::MatrixExt;
use crate::linalg::eigen::SubspaceIteration;
use crate::linalg::random::Rng;
use crate::linalg::sparse::SparseTensor;
use crate::progress::Monitor;

/// The leading eigenvectors of the normalized adjacency of the edges in `edge_mask`, with rows of norm 1.
///
/// A multiple of the mean degree is added to each degree, or the eigenvectors would localize on dangling trees. On a
/// sparse graph they still localize on small dense subgraphs, so it takes more of them and smooths them afterwards.
pub fn compute_spectral_embedding(
    adjacency: &Csr,
    edge_mask: impl Fn(usize, u32) -> bool + Sync,
    k: usize,
    device: Device,
    config: &Config,
    rng: &mut Rng,
    monitor: Monitor,
) -> Result<Tensor> {
    let is_sparse = adjacency.mean_degree() < config.sbm.min_dense_mean_degree;
    let config = &config.spectral_embedding;
    let (regularization, vectors_per_cluster) = match is_sparse {
        true => (config.sparse_regularization, config.sparse_vectors_per_cluster),
        false => (config.dense_regularization, config.dense_vectors_per_cluster),
    };
    let (node_count, degrees) = (adjacency.row_count(), adjacency.row_sums());
    let degree_offset = regularization * degrees.iter().sum::<f64>() / node_count as f64;
    let scales: &[f32] = &Vec::from_iter(degrees.iter().map(|degree| (degree + degree_offset).sqrt().recip() as f32));
    let matrix = Csr::from_sized_rows(adjacency.row_lengths(), |node| {
        let edges = adjacency.masked_row(node, &edge_mask);
        edges.map(move |(neighbor, weight)| (neighbor, weight * scales[node] * scales[neighbor as usize]))
    });
    let matrix = SparseTensor::new(matrix, device);

    let dimension = (vectors_per_cluster * k as f64) as usize + config.extra_vectors;
    let dimension = dimension.min(config.max_dimension).min(node_count.div_ceil(2).max(k));
    let converged_count = k.min(dimension);
    let solver =
        SubspaceIteration { min_eigenvalue: -0.7, degree: 8, max_iterations: 4, converged_count, tolerance: 5e-3 };
    let initial_block = rng.draw_normal(node_count, dimension.next_multiple_of(8).min(node_count), device);
    let eigen = solver.solve(|block| matrix.matmul(block), initial_block, monitor)?;

    // One more product zeroes the rows of isolated nodes. Each vector is then weighted by its eigenvalue.
    let weights = Tensor::from_slice(&eigen.values[..dimension]).to(device).clamp_min(config.min_eigenvalue);
    let embedding = matrix.matmul(&eigen.vectors.first_columns(dimension)) * weights;
    // A constant column maps the rows with a small norm, whose directions are noise, to one direction.
    let constant = embedding.mean_squared_norm().sqrt() * config.constant_column_scale;
    let constant_column = embedding.first_columns(1).ones_like() * constant;
    let embedding = Tensor::cat(&[embedding, constant_column], 1).l2_normalize_rows();
    if !is_sparse {
        return Ok(embedding);
    }
    let transitions = TransitionMatrix::new(adjacency, edge_mask, &Csr::empty(node_count), device);
    Ok(transitions.smooth_to_half_variance(embedding, config.max_smoothing_hops, monitor)?.l2_normalize_rows())
}
