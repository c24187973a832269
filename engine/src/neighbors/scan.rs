//! Scans a block of points against several queries, and maintains each query's nearest neighbors.

use multiversion::multiversion;

use crate::linalg::dense::DenseMatrix;
use crate::linalg::distance::{LANE_COUNT, Lanes, compute_squared_distances, filter_lanes, pack_panels};

/// The queries that are scanned together. Their accumulators fill the AVX2 registers.
const TILE_SIZE: usize = 6;

/// Some rows of a matrix, in the layout of the distance kernel.
pub struct PointBlock {
    pub rows: Vec<u32>,
    panels: Vec<Lanes>,
}

impl PointBlock {
    pub fn new(points: &DenseMatrix, rows: &[u32]) -> Self {
        let panels = pack_panels(rows.iter().map(|&row| points.row(row as usize)), points.column_count);
        Self { rows: rows.to_vec(), panels }
    }

    /// Updates the `collectors` with these `indices` with the block's points.
    pub fn scan_points(&self, collectors: &mut [NeighborCollector], indices: &[u32]) {
        indices.chunks(TILE_SIZE).for_each(|tile| scan_tile(self, collectors, tile));
    }
}

/// One query, and its nearest points so far.
pub struct NeighborCollector<'a> {
    query: &'a [f32],
    neighbor_count: usize,
    /// Only a point with a smaller squared distance can be among the nearest.
    threshold: f32,
    /// The squared distance in the high half and the row in the low half, so keys sort by distance.
    keys: Vec<u64>,
}

impl<'a> NeighborCollector<'a> {
    pub fn new(query: &'a [f32], neighbor_count: usize) -> Self {
        Self { query, neighbor_count, threshold: f32::INFINITY, keys: Vec::with_capacity(2 * neighbor_count) }
    }

    #[inline(never)]
    fn add_candidates(&mut self, distances: Lanes, rows: &[u32]) {
        let threshold = self.threshold;
        for lane in filter_lanes(|lane| distances[lane] < threshold) {
            self.keys.push(u64::from(distances[lane].to_bits()) << 32 | u64::from(rows[lane]));
            if self.keys.len() == 2 * self.neighbor_count {
                (_, self.threshold) = decode_key(*self.keys.select_nth_unstable(self.neighbor_count - 1).1);
                self.keys.truncate(self.neighbor_count);
            }
        }
    }

    /// `(row, squared distance)` pairs, nearest first.
    pub fn into_neighbors(mut self) -> impl Iterator<Item = (u32, f32)> + use<> {
        self.keys.sort_unstable();
        self.keys.into_iter().take(self.neighbor_count).map(decode_key)
    }
}

fn decode_key(key: u64) -> (u32, f32) {
    (key as u32, f32::from_bits((key >> 32) as u32))
}

#[multiversion(targets("x86_64+avx512f+avx512vl", "x86_64+avx2+fma"))]
fn scan_tile(block: &PointBlock, collectors: &mut [NeighborCollector], tile: &[u32]) {
    let dimension = collectors[tile[0] as usize].query.len();
    // A short tile repeats its last query.
    let [a, b, c, d, e, f]: [&[f32]; TILE_SIZE] =
        std::array::from_fn(|index| collectors[tile[index.min(tile.len() - 1)] as usize].query);
    for (panel, rows) in block.panels.chunks_exact(dimension).zip(block.rows.chunks(LANE_COUNT)) {
        // Slicing to the panel's length lets the compiler remove the kernel's bounds checks.
        let queries =
            [&a[..dimension], &b[..dimension], &c[..dimension], &d[..dimension], &e[..dimension], &f[..dimension]];
        for (&index, distances) in tile.iter().zip(compute_squared_distances::<TILE_SIZE, true>(panel, queries)) {
            let collector = &mut collectors[index as usize];
            if distances.iter().fold(false, |has_match, &distance| has_match | (distance < collector.threshold)) {
                collector.add_candidates(distances, rows);
            }
        }
    }
}
