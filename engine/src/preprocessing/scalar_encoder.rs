//! Encodes the columns that hold one value for each node: numbers and categories.

use rayon::prelude::*;

use super::scaler::RobustScaler;
use super::table::FeatureTable;
use crate::config::preprocessing::PreprocessingConfig;

/// With this factor, two different categories are as far apart as the two values of a standardized balanced boolean.
/// A category therefore weighs as much as one number, whatever its cardinality.
const CATEGORY_SCALE: f32 = std::f32::consts::SQRT_2;

/// Holds only the columns that vary, so that adding a constant column changes nothing.
pub struct ScalarEncoder {
    pub numbers: Vec<NumberEncoder>,
    pub categories: Vec<CategoryEncoder>,
}

pub struct NumberEncoder {
    /// The index among the scalar columns.
    pub column: usize,
    pub scaler: RobustScaler,
    pub weight: f32,
}

pub struct CategoryEncoder {
    /// The index among the vector columns.
    pub column: usize,
    /// The relative frequency of each category.
    pub frequencies: Vec<f32>,
    pub weight: f32,
}

impl ScalarEncoder {
    /// Returns the encoder and the largest column weight, by which the encoder's weights are divided.
    pub fn fit(table: &FeatureTable, sample_rows: &[u32], config: &PreprocessingConfig) -> (Self, f32) {
        let scalars = Vec::from_iter(table.scalars());
        let numbers = scalars.into_par_iter().enumerate().filter_map(|(column, (values, role))| {
            let scaler =
                RobustScaler::fit(sample_rows.iter().map(|&row| get_value(values, row)), config.scale_quantile);
            scaler.has_variance().then_some(NumberEncoder { column, scaler, weight: role.weight })
        });
        let categories = table.vectors().enumerate().filter(|(_, (_, role))| role.is_category);
        let categories = categories.filter_map(|(column, (reader, role))| {
            let mut entries = Vec::new();
            sample_rows.iter().for_each(|&row| reader.read_nonzero_entries(row, &mut entries));
            let mut counts = vec![0usize; reader.dimension];
            entries.iter().for_each(|&(category, _)| counts[category as usize] += 1);
            let frequencies = counts.iter().map(|&count| count as f32 / entries.len() as f32).collect();
            let has_variance = counts.iter().all(|&count| count < entries.len());
            has_variance.then_some(CategoryEncoder { column, frequencies, weight: role.weight })
        });
        let mut encoder = Self { numbers: numbers.collect(), categories: categories.collect() };
        let max_weight = encoder.weights_mut().fold(0.0, |max_weight, weight| weight.max(max_weight));
        encoder.weights_mut().for_each(|weight| *weight /= max_weight);
        (encoder, max_weight)
    }

    fn weights_mut(&mut self) -> impl Iterator<Item = &mut f32> {
        let number_weights = self.numbers.iter_mut().map(|number| &mut number.weight);
        number_weights.chain(self.categories.iter_mut().map(|category| &mut category.weight))
    }

    /// The number of output columns.
    pub fn dimension(&self) -> usize {
        self.numbers.len() + self.categories.iter().map(|category| category.frequencies.len()).sum::<usize>()
    }

    /// Returns a function that encodes one row of `table`. A missing value becomes 0, which is the mean.
    pub fn bind_table<'a>(&'a self, table: &'a FeatureTable) -> impl Fn(u32, &mut [f32]) + Sync + 'a {
        let scalars = Vec::from_iter(table.scalars().map(|(values, _)| values));
        let readers = Vec::from_iter(table.vectors().map(|(reader, _)| reader));
        move |row, output| {
            let (number_output, mut remaining) = output.split_at_mut(self.numbers.len());
            for (value, number) in number_output.iter_mut().zip(&self.numbers) {
                *value = number.scaler.transform(get_value(scalars[number.column], row)) * number.weight;
            }
            for category in &self.categories {
                let one_hot;
                (one_hot, remaining) = remaining.split_at_mut(category.frequencies.len());
                readers[category.column].read_row(row, one_hot);
                if one_hot.contains(&1.0) {
                    let scale = CATEGORY_SCALE * category.weight;
                    for (value, frequency) in one_hot.iter_mut().zip(&category.frequencies) {
                        *value = (*value - frequency) * scale;
                    }
                } else {
                    one_hot.fill(0.0);
                }
            }
        }
    }
}

/// NaN for [`FeatureTable::NO_ROW`].
fn get_value(column: &[f64], row: u32) -> f64 {
    column.get(row as usize).copied().unwrap_or(f64::NAN)
}
