//! Each cluster's mean of each feature, in the feature's original unit.

use rayon::prelude::*;

use super::membership::Membership;
use crate::preprocessing::table::{FeatureColumn, VectorReader};

/// The statistics of one column. `index` selects an element of a vector column, and is 0 for a scalar one. Missing
/// values are ignored, and the mean of no values is NaN.
#[derive(Debug)]
pub struct ColumnProfile {
    /// Indexed by cluster, then by element.
    cluster_means: Vec<Vec<f64>>,
    /// Over all nodes, including unassigned ones.
    overall_means: Vec<f64>,
    standard_deviations: Vec<f64>,
}

impl ColumnProfile {
    /// The bytes that [`Self::new`] needs for each element and cluster.
    pub const BYTES_PER_MEAN: usize = size_of::<Moments>() + 8;

    /// `node_rows[node]` is the node's row in `column`. If `is_one_hot`, a row of zeros is a missing value.
    pub fn new(column: &FeatureColumn, is_one_hot: bool, node_rows: &[u32], membership: &Membership) -> Self {
        match column {
            FeatureColumn::Scalar(values) => {
                // Scaling by a power of 2 is exact, and prevents overflow of sums and squares.
                let max_magnitude = values.iter().fold(f64::MIN_POSITIVE, |max, value| max.max(value.abs()));
                let scale = 2f64.powi((max_magnitude.log2() as i32).clamp(-1000, 1000));
                Self::from_reader(&ScalarReader { values, scale }, false, node_rows, membership)
            }
            FeatureColumn::Vector { dimension, blocks } => {
                Self::from_reader(&VectorReader::new(*dimension, blocks), is_one_hot, node_rows, membership)
            }
        }
    }

    fn from_reader(reader: &impl ColumnReader, is_one_hot: bool, node_rows: &[u32], membership: &Membership) -> Self {
        let mut shifts = vec![0.0; reader.dimension()];
        if let Some(&first_row) = node_rows.first() {
            reader.visit_entries(first_row, |index, value| shifts[index] = if value.is_nan() { 0.0 } else { value });
        }
        let accumulate_moments = |nodes: &Vec<u32>| {
            let mut moments = vec![Moments::default(); shifts.len()];
            for &node in nodes {
                let row = node_rows[node as usize];
                reader.visit_entries(row, |index, value| moments[index].add_value(value, shifts[index]));
            }
            if is_one_hot {
                let missing_count =
                    nodes.len() as u32 - moments.iter().map(|element| element.nonzero_count).sum::<u32>();
                moments.iter_mut().for_each(|element| element.missing_count = missing_count);
            }
            moments
        };
        let group_moments: Vec<Vec<Moments>> = membership.groups.par_iter().map(accumulate_moments).collect();
        let totals = Vec::from_iter(
            (0..shifts.len())
                .map(|index| group_moments.iter().fold(Moments::default(), |total, group| total.merge(group[index]))),
        );
        let compute_means = |moments: &[Moments], node_count| {
            moments.iter().map(|element| element.compute_mean(node_count) * reader.scale()).collect()
        };
        Self {
            cluster_means: (0..membership.cluster_count())
                .map(|cluster| compute_means(&group_moments[cluster], membership.get_cluster_size(cluster)))
                .collect(),
            overall_means: compute_means(&totals, node_rows.len()),
            standard_deviations: (totals.iter().zip(&shifts))
                .map(|(total, &shift)| total.compute_std(node_rows.len(), shift) * reader.scale())
                .collect(),
        }
    }

    pub fn get_mean(&self, cluster: usize, index: usize) -> f64 {
        self.cluster_means[cluster][index]
    }

    pub fn get_overall_mean(&self, index: usize) -> f64 {
        self.overall_means[index]
    }

    /// The cluster's mean minus the overall mean, in overall standard deviations.
    pub fn compute_effect_size(&self, cluster: usize, index: usize) -> f64 {
        match (self.get_mean(cluster, index), self.standard_deviations[index]) {
            // Halving prevents overflow of the difference.
            (mean, std) if std > 0.0 => (mean / 2.0 - self.overall_means[index] / 2.0) / std * 2.0,
            (mean, _) if mean.is_nan() => mean,
            _ => 0.0,
        }
    }
}

/// Running sums over one element's values. Zeros are implicit, so dense and sparse storage give the same result.
#[derive(Clone, Copy, Default)]
struct Moments {
    nonzero_count: u32,
    missing_count: u32,
    sum: f64,
    /// The sum of `(value - shift)²`, where the shift is a value of the column. This avoids catastrophic cancellation.
    shifted_square_sum: f64,
}

impl Moments {
    #[inline]
    fn add_value(&mut self, value: f64, shift: f64) {
        if value.abs() > 0.0 {
            self.nonzero_count += 1;
            self.sum += value;
            self.shifted_square_sum += (value - shift) * (value - shift);
        } else if value.is_nan() {
            self.missing_count += 1;
        }
    }

    fn merge(self, other: Self) -> Self {
        Self {
            nonzero_count: self.nonzero_count + other.nonzero_count,
            missing_count: self.missing_count + other.missing_count,
            sum: self.sum + other.sum,
            shifted_square_sum: self.shifted_square_sum + other.shifted_square_sum,
        }
    }

    fn count_present(&self, node_count: usize) -> f64 {
        node_count as f64 - f64::from(self.missing_count)
    }

    fn compute_mean(&self, node_count: usize) -> f64 {
        self.sum / self.count_present(node_count)
    }

    fn compute_std(&self, node_count: usize, shift: f64) -> f64 {
        let present_count = self.count_present(node_count);
        let zero_count = present_count - f64::from(self.nonzero_count);
        let shifted_mean_square = (self.shifted_square_sum + zero_count * shift * shift) / present_count;
        (shifted_mean_square - (self.compute_mean(node_count) - shift).powi(2)).max(0.0).sqrt()
    }
}

trait ColumnReader: Sync {
    fn dimension(&self) -> usize;
    /// The factor that restores the original unit of a visited value.
    fn scale(&self) -> f64;
    /// Visits the index and value of each element of a row. It may skip zeros.
    fn visit_entries(&self, row: u32, visit: impl FnMut(usize, f64));
}

struct ScalarReader<'a> {
    values: &'a [f64],
    scale: f64,
}

impl ColumnReader for ScalarReader<'_> {
    fn dimension(&self) -> usize {
        1
    }

    fn scale(&self) -> f64 {
        self.scale
    }

    fn visit_entries(&self, row: u32, mut visit: impl FnMut(usize, f64)) {
        visit(0, self.values[row as usize] / self.scale);
    }
}

impl ColumnReader for VectorReader<'_> {
    fn dimension(&self) -> usize {
        self.dimension
    }

    fn scale(&self) -> f64 {
        1.0
    }

    fn visit_entries(&self, row: u32, mut visit: impl FnMut(usize, f64)) {
        self.visit_stored_entries(row, |index, value| visit(index, value.into()));
    }
}
