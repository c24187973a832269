//! Builds a symmetric adjacency matrix from an edge list, in parallel.

use std::ops::Range;

use rayon::prelude::*;

use super::weights::merge_direction_weights;
use crate::device::allocator::allocate_zeroed;
use crate::linalg::csr::Csr;

/// A batch of edges between node indices. Either every block of a graph has weights, or none has.
#[derive(Clone, Debug, Default)]
pub struct EdgeBlock {
    pub src: Vec<u32>,
    pub dst: Vec<u32>,
    pub weight: Option<Vec<f32>>,
}

/// An edge as seen from one endpoint. From the high bits down: the neighbor (32), the direction (1) and the weight
/// (31). Sorting these integers fixes the order in which duplicates are summed, and therefore the rounding.
type HalfEdge = u64;
const INCOMING_BIT: HalfEdge = 1 << 31;

pub fn build_adjacency(node_count: usize, edges: &[EdgeBlock]) -> Csr {
    // Each thread reads every edge but writes only its own rows, so it needs no locks.
    let partition_size = node_count.div_ceil(rayon::current_num_threads()).max(1);
    let starts: Vec<usize> = (0..node_count).step_by(partition_size).collect();
    let build_partition = |&start: &usize| RowPartition::new(start..node_count.min(start + partition_size), edges);
    let partitions: Vec<RowPartition> = starts.par_iter().map(build_partition).collect();
    let is_weighted = edges.iter().any(|block| block.weight.is_some());
    let degrees = partitions.iter().flat_map(|partition| partition.degrees.iter().map(|&degree| degree as usize));
    Csr::from_sized_rows(degrees, |node| {
        let groups = partitions[node / partition_size].row(node % partition_size).chunk_by(has_same_neighbor);
        groups.map(|group| ((group[0] >> 32) as u32, if is_weighted { merge_duplicates(group) } else { 1.0 }))
    })
}

/// The sorted half-edges of a range of rows.
struct RowPartition {
    offsets: Vec<u32>,
    half_edges: Vec<HalfEdge>,
    /// The number of distinct neighbors in each row.
    degrees: Vec<u32>,
}

impl RowPartition {
    fn new(rows: Range<usize>, edges: &[EdgeBlock]) -> Self {
        // Counting sort: each offset starts at its row's end, and decreases as the row is filled.
        let mut offsets = vec![0u32; rows.len() + 1];
        visit_half_edges(&rows, edges, |row, _| offsets[row] += 1);
        (0..rows.len()).for_each(|row| offsets[row + 1] += offsets[row]);
        let mut half_edges = allocate_zeroed(offsets[rows.len()] as usize);
        visit_half_edges(&rows, edges, |row, half_edge| {
            offsets[row] -= 1;
            half_edges[offsets[row] as usize] = half_edge;
        });
        let degrees = offsets.array_windows().map(|&[start, end]| {
            let row = &mut half_edges[start as usize..end as usize];
            row.sort_unstable();
            row.chunk_by(has_same_neighbor).count() as u32
        });
        Self { degrees: degrees.collect(), offsets, half_edges }
    }

    fn row(&self, row: usize) -> &[HalfEdge] {
        &self.half_edges[self.offsets[row] as usize..self.offsets[row + 1] as usize]
    }
}

fn has_same_neighbor(first: &HalfEdge, second: &HalfEdge) -> bool {
    first >> 32 == second >> 32
}

/// Visits each half-edge whose endpoint is in `rows`, with the row index relative to `rows.start`.
fn visit_half_edges(rows: &Range<usize>, edges: &[EdgeBlock], mut visit: impl FnMut(usize, HalfEdge)) {
    const CHUNK_SIZE: usize = 1024;
    // The range test would be an unpredictable branch, so the matches are first gathered without branching.
    let mut matches = [(0, 0); CHUNK_SIZE];
    for block in edges {
        for (endpoints, neighbors, direction) in [(&block.src, &block.dst, 0), (&block.dst, &block.src, INCOMING_BIT)] {
            for (chunk_start, chunk) in (0..).step_by(CHUNK_SIZE).zip(endpoints.chunks(CHUNK_SIZE)) {
                let mut match_count = 0;
                for (index, &endpoint) in (chunk_start..).zip(chunk) {
                    let row = (endpoint as usize).wrapping_sub(rows.start);
                    matches[match_count] = (row, index);
                    match_count += usize::from(row < rows.len());
                }
                for &(row, index) in &matches[..match_count] {
                    let weight = block.weight.as_ref().map_or(1.0, |weights| weights[index]);
                    if endpoints[index] != neighbors[index] && weight != 0.0 {
                        visit(row, u64::from(neighbors[index]) << 32 | direction | u64::from(weight.to_bits()));
                    }
                }
            }
        }
    }
}

fn merge_duplicates(duplicates: &[HalfEdge]) -> f32 {
    let mut totals = [0.0; 2];
    for half_edge in duplicates {
        let weight = f32::from_bits((half_edge & (INCOMING_BIT - 1)) as u32);
        totals[usize::from(half_edge & INCOMING_BIT != 0)] += f64::from(weight);
    }
    merge_direction_weights(totals)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn adjacency_matches_dense_accumulation(
            edges in prop::collection::vec((0..7u32, 0..7u32, 0..4u8), 0..60),
            is_weighted: bool,
            block_size in 1..20usize,
        ) {
            let mut dense = [[0f32; 7]; 7];
            for &(src, dst, weight) in &edges {
                let entry = &mut dense[src as usize][dst as usize];
                *entry = if is_weighted { *entry + f32::from(weight) } else { 1.0 };
            }
            let blocks: Vec<_> = edges.chunks(block_size).map(|chunk| EdgeBlock {
                src: chunk.iter().map(|edge| edge.0).collect(),
                dst: chunk.iter().map(|edge| edge.1).collect(),
                weight: is_weighted.then(|| chunk.iter().map(|edge| f32::from(edge.2)).collect()),
            }).collect();
            let actual = build_adjacency(7, &blocks);
            for (row, outgoing) in dense.iter().enumerate() {
                let expected: Vec<_> = (0..7)
                    .map(|column| (column as u32, outgoing[column].max(dense[column][row])))
                    .filter(|&(column, weight)| column as usize != row && weight > 0.0)
                    .collect();
                prop_assert_eq!(actual.row(row).collect::<Vec<_>>(), expected);
            }
        }
    }
}
