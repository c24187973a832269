//! The nearest neighbors of all points: exact for small inputs, and through an IVF index for large ones.

use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;

use super::ivf::{CHUNK_SIZE, IvfIndex};
use crate::error::Result;
use crate::linalg::csr::Csr;
use crate::linalg::dense::DenseMatrix;
use crate::linalg::random::Rng;
use crate::progress::Monitor;

/// The documented recall. A lower estimate is reported as a warning.
const MIN_RECALL: f64 = 0.95;
/// The recall that the probe count is calibrated for, with a margin over `MIN_RECALL`.
const TARGET_RECALL: f64 = 0.975;
/// The number of points whose exact neighbors calibrate the probe count, in total and in one parallel task.
const CALIBRATION_SAMPLE_SIZE: usize = 512;
const CALIBRATION_CHUNK_SIZE: usize = 48;

/// The limits that keep a search subquadratic.
#[derive(Clone, Copy)]
pub struct SearchBudget {
    /// The search is exact up to this many points.
    pub max_exact_points: usize,
    /// The expected number of distance computations for each query.
    pub max_comparisons: usize,
}

/// Returns one row for each of the `points`. Each of the `rows`, of which there are more than `neighbor_count`, holds
/// the squared distances to its nearest other `rows`, nearest first. All others are empty.
pub fn find_all_neighbors(
    points: &DenseMatrix,
    rows: &[u32],
    neighbor_count: usize,
    budget: SearchBudget,
    monitor: Monitor,
) -> Result<Csr> {
    let (index, probe_count) = if rows.len() <= budget.max_exact_points {
        (IvfIndex::build_flat(points, rows), 0)
    } else {
        let mut rng = Rng::new(0);
        let index = IvfIndex::build_clustered(points, rows, &mut rng, monitor)?;
        let sample_rows = rng.sample_items(rows, CALIBRATION_SAMPLE_SIZE);
        let max_probe_count = budget.max_comparisons * index.cells.len() / rows.len();
        let probe_count = calibrate_probe_count(&index, &sample_rows, neighbor_count, max_probe_count, monitor)?;
        (index, probe_count)
    };
    let cells = index.cells.iter().enumerate();
    let tasks =
        Vec::from_iter(cells.flat_map(|(cell, block)| block.rows.chunks(CHUNK_SIZE).map(move |rows| (cell, rows))));
    let started_count = AtomicUsize::new(0);
    let results = tasks.par_iter().map(|&(cell, queries)| {
        monitor.start_step(started_count.fetch_add(1, Ordering::Relaxed), tasks.len())?;
        Ok(index.search_neighbors(queries, cell, probe_count, neighbor_count, monitor)?.concat())
    });
    let results: Vec<_> = results.collect::<Result<_>>()?;
    let mut neighbors_by_row = vec![&[][..]; points.row_count()];
    for ((_, queries), result) in tasks.iter().zip(&results) {
        for (&row, neighbors) in queries.iter().zip(result.chunks_exact(neighbor_count)) {
            neighbors_by_row[row as usize] = neighbors;
        }
    }
    Ok(Csr::from_rows(points.row_count(), |row, entries| entries.extend(neighbors_by_row[row])))
}

/// The number of cells that reaches `TARGET_RECALL` on `sample_rows`, within the budget. Reports the recall.
fn calibrate_probe_count(
    index: &IvfIndex,
    sample_rows: &[u32],
    neighbor_count: usize,
    max_probe_count: usize,
    monitor: Monitor,
) -> Result<usize> {
    let ranks = rank_neighbor_cells(index, sample_rows, neighbor_count, monitor)?;
    let required_count = ranks[(TARGET_RECALL * ranks.len() as f64) as usize] + 1;
    let probe_count = required_count.min(max_probe_count).max(compute_min_probe_count(index, neighbor_count));
    let recall = ranks.partition_point(|&rank| rank < probe_count) as f64 / ranks.len() as f64;
    let text = format!("The search is approximate; its recall on a sample is {recall:.3}.");
    if recall < MIN_RECALL {
        monitor.warn(format!("{text} The features are too uniformly distributed for the index."));
    } else {
        monitor.info(text);
    }
    Ok(probe_count)
}

/// For each exact neighbor of each sampled point, the rank of its cell in that point's probe order. Sorted ascending.
fn rank_neighbor_cells(
    index: &IvfIndex,
    sample_rows: &[u32],
    neighbor_count: usize,
    monitor: Monitor,
) -> Result<Vec<usize>> {
    let cell_count = index.cells.len();
    let max_row = index.cells.iter().flat_map(|block| &block.rows).max();
    let mut cell_by_row = vec![0; max_row.map_or(0, |&row| row as usize + 1)];
    for (block, cell) in index.cells.iter().zip(0..) {
        block.rows.iter().for_each(|&row| cell_by_row[row as usize] = cell);
    }
    let chunk_ranks = sample_rows.par_chunks(CALIBRATION_CHUNK_SIZE).map(|queries| {
        let exact_neighbors = index.search_neighbors(queries, 0, cell_count, neighbor_count, monitor)?;
        let mut ranks = Vec::new();
        for (neighbors, probe_order) in exact_neighbors.iter().zip(index.find_nearest_cells(queries, cell_count)) {
            let find_rank = |row: u32| probe_order.iter().position(|&cell| cell == cell_by_row[row as usize]);
            ranks.extend(neighbors.iter().filter_map(|&(row, _)| find_rank(row)));
        }
        Ok(ranks)
    });
    let mut ranks = chunk_ranks.collect::<Result<Vec<_>>>()?.concat();
    ranks.sort_unstable();
    Ok(ranks)
}

/// The smallest number of cells that is guaranteed to hold more than `neighbor_count` points.
fn compute_min_probe_count(index: &IvfIndex, neighbor_count: usize) -> usize {
    let mut cell_sizes: Vec<_> = index.cells.iter().map(|block| block.rows.len()).collect();
    cell_sizes.sort_unstable();
    let cumulative_sizes = cell_sizes.iter().scan(0, |total, size| {
        *total += size;
        Some(*total)
    });
    cumulative_sizes.take_while(|&total| total <= neighbor_count).count() + 1
}

#[cfg(test)]
mod tests {
    use tch::{Device, Kind, Tensor};

    use super::*;
    use crate::ErrorKind;
    use crate::linalg::dense::{MatrixExt, from_index_tensor};
    use crate::testing::{CancellingObserver, noop_monitor};

    const EXACT: SearchBudget = SearchBudget { max_exact_points: usize::MAX, max_comparisons: 0 };
    const APPROXIMATE: SearchBudget = SearchBudget { max_exact_points: 0, max_comparisons: 1 << 20 };

    fn run_search(points: &Tensor, neighbor_count: usize, budget: SearchBudget, monitor: Monitor) -> Result<Csr> {
        let rows = Vec::from_iter(0..points.row_count() as u32);
        find_all_neighbors(&DenseMatrix::from_tensor(points), &rows, neighbor_count, budget, monitor)
    }

    fn measure_recall(points: &Tensor, budget: SearchBudget) -> f64 {
        let [expected, actual] = [EXACT, budget].map(|budget| run_search(points, 10, budget, noop_monitor()).unwrap());
        let count_hits =
            |row| actual.row_columns(row).iter().filter(|column| expected.row_columns(row).contains(column)).count();
        (0..points.row_count()).map(count_hits).sum::<usize>() as f64 / expected.entry_count() as f64
    }

    #[test]
    fn exact_search_matches_full_sort_far_from_origin() {
        let points = Rng::new(0).draw_normal(603, 5, Device::Cpu) + 1000.0;
        let distances = (points.unsqueeze(1) - &points).to_kind(Kind::Double).square().sum_dim_intlist(2, false, None);
        for count in [1, 7, 40] {
            let expected = from_index_tensor(&distances.argsort_stable(true, 1, false).narrow(1, 1, count as i64));
            assert_eq!(run_search(&points, count, EXACT, noop_monitor()).unwrap().columns, expected, "{count}");
        }
    }

    #[test]
    fn approximate_search_reaches_recall_within_budget() {
        let mut rng = Rng::new(1);
        let isotropic = rng.draw_normal(6000, 24, Device::Cpu);
        let blobs = &isotropic + (rng.draw_normal(12, 24, Device::Cpu) * 3.0).repeat([500, 1]);
        for points in [&isotropic, &blobs, &isotropic.first_columns(2)] {
            assert!(measure_recall(points, APPROXIMATE) >= 0.95);
        }
        assert!(measure_recall(&isotropic, SearchBudget { max_comparisons: 200, ..APPROXIMATE }) < 0.8);
    }

    #[test]
    fn finds_duplicates_but_excludes_self() {
        let points = Tensor::eye(3, (Kind::Float, Device::Cpu)).repeat([900, 1]);
        let neighbors = run_search(&points, 60, APPROXIMATE, noop_monitor()).unwrap();
        for row in 0..2700 {
            let is_duplicate = |column: &&u32| **column as usize != row && **column as usize % 3 == row % 3;
            assert_eq!(neighbors.row_columns(row).iter().filter(is_duplicate).count(), 60);
        }
    }

    #[test]
    fn stops_on_cancellation() {
        let points = Rng::new(0).draw_normal(100, 2, Device::Cpu);
        for budget in [EXACT, APPROXIMATE] {
            let error = run_search(&points, 3, budget, Monitor::new(&CancellingObserver::new(0))).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Cancelled);
        }
    }
}
