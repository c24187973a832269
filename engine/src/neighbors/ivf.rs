//! An inverted file index. Points are partitioned into cells around centroids, and a query scans only the cells with
//! the nearest centroids.

use rayon::prelude::*;

use super::scan::{NeighborCollector, PointBlock};
use crate::error::Result;
use crate::linalg::dense::DenseMatrix;
use crate::linalg::random::Rng;
use crate::progress::Monitor;

/// The maximum number of queries in one parallel task, and the cell size of a flat index.
pub const CHUNK_SIZE: usize = 512;
/// The k-means budget for the centroids. It is small because the cells need not be good clusters.
const LLOYD_ITERATIONS: usize = 5;
const SAMPLE_SIZE_PER_CENTROID: usize = 40;

pub struct IvfIndex<'a> {
    points: &'a DenseMatrix,
    pub cells: Vec<PointBlock>,
    /// One centroid for each cell. Without centroids, every query scans every cell.
    centroids: Option<PointBlock>,
}

impl<'a> IvfIndex<'a> {
    /// An index for exact search among `rows`.
    pub fn build_flat(points: &'a DenseMatrix, rows: &[u32]) -> Self {
        let cells = rows.par_chunks(CHUNK_SIZE).map(|rows| PointBlock::new(points, rows)).collect();
        Self { points, cells, centroids: None }
    }

    /// An index with about 2√n cells, none empty and none above twice the mean size.
    pub fn build_clustered(points: &'a DenseMatrix, rows: &[u32], rng: &mut Rng, monitor: Monitor) -> Result<Self> {
        let cell_count = 2 * rows.len().isqrt();
        let seed_rows = rng.sample_items(rows, cell_count);
        let values = seed_rows.iter().flat_map(|&row| points.row(row as usize)).copied().collect();
        let mut centroids = DenseMatrix { column_count: points.column_count, values };
        let sample_rows = rng.sample_items(rows, SAMPLE_SIZE_PER_CENTROID * cell_count);
        for _ in 0..LLOYD_ITERATIONS {
            let groups = group_by_centroid(points, &sample_rows, &centroids, monitor)?;
            centroids.values = groups.par_iter().flat_map_iter(|rows| compute_mean(points, rows)).collect();
        }
        // Oversized groups are split evenly, since any number of duplicate points map to one centroid.
        let groups = group_by_centroid(points, rows, &centroids, monitor)?;
        let max_cell_size = 2 * rows.len() / cell_count + 1;
        let cell_rows = Vec::from_iter(
            groups.iter().flat_map(|rows| rows.chunks(rows.len().div_ceil(rows.len().div_ceil(max_cell_size)))),
        );
        centroids.values = cell_rows.par_iter().flat_map_iter(|rows| compute_mean(points, rows)).collect();
        let cells = cell_rows.par_iter().map(|rows| PointBlock::new(points, rows)).collect();
        Ok(Self { points, cells, centroids: Some(pack_all_rows(&centroids)) })
    }

    /// For each query, the `probe_count` cells with the nearest centroids, nearest first.
    pub fn find_nearest_cells(&self, queries: &[u32], probe_count: usize) -> Vec<Vec<u32>> {
        match &self.centroids {
            Some(centroids) => find_nearest_centroids(self.points, queries, centroids, probe_count),
            None => vec![(0..self.cells.len() as u32).collect(); queries.len()],
        }
    }

    /// For each query, the `neighbor_count` nearest other points in `first_cell` and in its `probe_count` nearest
    /// cells, with their squared distances.
    pub fn search_neighbors(
        &self,
        queries: &[u32],
        first_cell: usize,
        probe_count: usize,
        neighbor_count: usize,
        monitor: Monitor,
    ) -> Result<Vec<Vec<(u32, f32)>>> {
        let mut queries_by_cell = vec![Vec::new(); self.cells.len()];
        for (cells, query) in self.find_nearest_cells(queries, probe_count).iter().zip(0..) {
            cells.iter().for_each(|&cell| queries_by_cell[cell as usize].push(query));
        }
        queries_by_cell[first_cell] = (0..queries.len() as u32).collect();
        let mut collectors = create_collectors(self.points, queries, neighbor_count + 1);
        // The queries' own cell is scanned first, which sets thresholds that few later points pass.
        let cell_order = (first_cell..self.cells.len()).chain(0..first_cell);
        for cell in cell_order.filter(|&cell| !queries_by_cell[cell].is_empty()) {
            monitor.check_cancelled()?;
            self.cells[cell].scan_points(&mut collectors, &queries_by_cell[cell]);
        }
        let exclude_self = |(collector, &query): (NeighborCollector, &u32)| {
            collector.into_neighbors().filter(|&(row, _)| row != query).take(neighbor_count).collect()
        };
        Ok(collectors.into_iter().zip(queries).map(exclude_self).collect())
    }
}

fn create_collectors<'a>(points: &'a DenseMatrix, queries: &[u32], count: usize) -> Vec<NeighborCollector<'a>> {
    queries.iter().map(|&row| NeighborCollector::new(points.row(row as usize), count)).collect()
}

fn pack_all_rows(points: &DenseMatrix) -> PointBlock {
    PointBlock::new(points, &Vec::from_iter(0..points.row_count() as u32))
}

fn find_nearest_centroids(
    points: &DenseMatrix,
    queries: &[u32],
    centroids: &PointBlock,
    count: usize,
) -> Vec<Vec<u32>> {
    let mut collectors = create_collectors(points, queries, count);
    centroids.scan_points(&mut collectors, &Vec::from_iter(0..queries.len() as u32));
    collectors.into_iter().map(|collector| collector.into_neighbors().map(|(row, _)| row).collect()).collect()
}

/// Groups `rows` by their nearest centroid, and omits empty groups.
fn group_by_centroid(
    points: &DenseMatrix,
    rows: &[u32],
    centroids: &DenseMatrix,
    monitor: Monitor,
) -> Result<Vec<Vec<u32>>> {
    let centroids = pack_all_rows(centroids);
    let label_chunk = |rows| {
        monitor.check_cancelled()?;
        Ok(find_nearest_centroids(points, rows, &centroids, 1).concat())
    };
    let labels: Vec<_> = rows.par_chunks(CHUNK_SIZE).map(label_chunk).collect::<Result<_>>()?;
    let mut groups = vec![Vec::new(); centroids.rows.len()];
    labels.iter().flatten().zip(rows).for_each(|(&label, &row)| groups[label as usize].push(row));
    groups.retain(|rows| !rows.is_empty());
    Ok(groups)
}

fn compute_mean(points: &DenseMatrix, rows: &[u32]) -> impl Iterator<Item = f32> + use<> {
    let (mut sums, row_count) = (vec![0.0; points.column_count], rows.len() as f64);
    for &row in rows {
        sums.iter_mut().zip(points.row(row as usize)).for_each(|(sum, &value)| *sum += f64::from(value));
    }
    sums.into_iter().map(move |sum| (sum / row_count) as f32)
}
