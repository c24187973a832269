//! Exact nearest neighbors among a bounded set of references.
//!
//! It runs on the host in small query blocks, so that top-k selection reads the similarities from the cache.
//! libtorch's `topk` alone is several times slower than the whole search.

use multiversion::multiversion;
use rayon::prelude::*;
use tch::Tensor;

use crate::linalg::dense::MatrixExt;
use crate::linalg::distance::{LANE_COUNT, Metric, filter_lanes};

const QUERY_BLOCK_SIZE: usize = 96;

/// For each query, the row indices of its nearest references, nearest first.
pub struct NearestNeighbors {
    neighbor_count: usize,
    indices: Vec<u32>,
}

impl NearestNeighbors {
    /// Both matrices are finite and already normalized for `metric`. A query that is also a reference finds itself.
    pub fn search(queries: &Tensor, references: &Tensor, neighbor_count: usize, metric: Metric) -> Self {
        let (queries, references) = match metric {
            // Ranked by inner product, because a zero row would have a small distance to every point.
            Metric::Cosine => (queries.shallow_clone(), references.shallow_clone()),
            // x·y - |y|²/2 ranks references as the Euclidean distance does.
            Metric::Euclidean => (
                queries.pad([0, 1], "constant", 1.0),
                Tensor::cat(&[references, &(references.square().row_sums() * -0.5)], 1),
            ),
        };
        let (dimension, reference_count) = (queries.column_count(), references.row_count());
        let neighbor_count = neighbor_count.min(reference_count);
        let mut indices = vec![0; queries.row_count() * neighbor_count];
        let (queries, transposed_references) = (queries.to_vec(), references.tr().to_vec());
        let outputs = indices.par_chunks_mut(QUERY_BLOCK_SIZE * neighbor_count);
        let blocks = queries.par_chunks(QUERY_BLOCK_SIZE * dimension).zip(outputs);
        blocks.for_each_init(<(Vec<f32>, Vec<u64>)>::default, |(similarities, keys), (block, output)| {
            multiply_matrices(block, &transposed_references, dimension, similarities);
            for (row, output) in similarities.chunks_exact(reference_count).zip(output.chunks_exact_mut(neighbor_count))
            {
                select_top_k(row, output, keys);
            }
        });
        Self { neighbor_count, indices }
    }

    pub fn query_count(&self) -> usize {
        self.indices.len() / self.neighbor_count
    }

    pub fn get_neighbors(&self, query: usize) -> &[u32] {
        &self.indices[query * self.neighbor_count..][..self.neighbor_count]
    }
}

/// The product of two row-major matrices with `inner_count` columns and rows respectively.
fn multiply_matrices(left: &[f32], right: &[f32], inner_count: usize, product: &mut Vec<f32>) {
    let (m, k, n) = (left.len() / inner_count, inner_count, right.len() / inner_count);
    product.resize(m * n, 0.0);
    let (a, b, c) = (left.as_ptr(), right.as_ptr(), product.as_mut_ptr());
    // SAFETY: the shapes and strides derive from the lengths of the three slices.
    unsafe { matrixmultiply::sgemm(m, k, n, 1.0, a, k as isize, 1, b, n as isize, 1, 0.0, c, n as isize, 1) }
}

/// Fills `output` with the indices of the largest `values`, largest first. `keys` is a scratch buffer.
#[multiversion(targets("x86_64+avx512f+avx512vl", "x86_64+avx2"))]
fn select_top_k(values: &[f32], output: &mut [u32], keys: &mut Vec<u64>) {
    // Keys sort by descending value, then by index.
    let encode_key = |index: usize, value: f32| {
        let bits = value.to_bits();
        u64::from(if value.is_sign_negative() { bits } else { bits ^ 0x7fff_ffff }) << 32 | index as u64
    };
    // For any partition, the k-th largest group maximum is a lower bound of the k-th largest value. It takes one
    // vectorized pass, and few values exceed it.
    let (k, mut threshold) = (output.len(), f32::NEG_INFINITY);
    let group_count = (2 * k).next_multiple_of(LANE_COUNT);
    if 2 * group_count <= values.len() {
        let mut maxima = values[..group_count].to_vec();
        for chunk in values.chunks(group_count) {
            maxima.iter_mut().zip(chunk).for_each(|(max, &value)| *max = if value > *max { value } else { *max });
        }
        threshold = *maxima.select_nth_unstable_by(group_count - k, f32::total_cmp).1;
    }
    keys.clear();
    let (chunks, remainder) = values.as_chunks::<LANE_COUNT>();
    for (chunk_index, chunk) in chunks.iter().enumerate() {
        for lane in filter_lanes(|lane| chunk[lane] >= threshold) {
            keys.push(encode_key(chunk_index * LANE_COUNT + lane, chunk[lane]));
        }
    }
    keys.extend((chunks.len() * LANE_COUNT..).zip(remainder).map(|(index, &value)| encode_key(index, value)));
    if keys.len() > 2 * k {
        keys.select_nth_unstable(k);
        keys.truncate(k);
    }
    keys.sort_unstable();
    output.iter_mut().zip(keys.iter()).for_each(|(index, key)| *index = *key as u32);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linalg::dense::from_index_tensor;
    use crate::linalg::random::Rng;
    use crate::testing::get_device;

    #[test]
    fn top_k_matches_full_sort() {
        let mut rng = Rng::new(0);
        let (queries, references) = (rng.draw_normal(40, 5, get_device()), rng.draw_normal(203, 5, get_device()));
        let order = (queries.unsqueeze(1) - &references).square().sum_dim_intlist(2, false, None).argsort(1, false);
        for count in [1, 7, 60, 203] {
            let actual = NearestNeighbors::search(&queries, &references, count, Metric::Euclidean);
            assert_eq!(actual.indices, from_index_tensor(&order.first_columns(count)), "{count} neighbors");
        }
    }
}
