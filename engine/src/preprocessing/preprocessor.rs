//! Encodes, projects and concatenates all column groups.

use tch::{Device, Kind, Tensor};

use super::encoder::{Encoder, subsample_rows};
use super::projection::Projection;
use super::scalar_encoder::ScalarEncoder;
use super::table::FeatureTable;
use crate::config::preprocessing::PreprocessingConfig;
use crate::error::Result;
use crate::linalg::dense::MatrixExt;
use crate::linalg::random::Rng;
use crate::progress::Monitor;

/// The limits of one block of encoded rows.
const MAX_BLOCK_VALUES: usize = 1 << 21;
const MAX_BLOCK_ROWS: usize = 1 << 14;

/// Each list or map column is a group. All numbers and categories together are one more.
pub struct ColumnGroup {
    pub encoder: Encoder,
    pub projection: Projection,
}

/// As in multiple factor analysis, the groups are balanced by their first principal components, so that a
/// high-dimensional list does not dominate. A group is never scaled up, which would amplify a group of pure noise.
pub struct Preprocessor {
    pub groups: Vec<ColumnGroup>,
}

/// The sizes that determine the memory of preprocessing.
pub struct DimensionBounds {
    /// An upper bound of the number of output columns.
    pub output: usize,
    /// The number of input columns of the largest group.
    pub max_group_input: usize,
}

impl Preprocessor {
    /// `None` if all columns are constant.
    pub fn fit(
        table: &FeatureTable,
        device: Device,
        config: &PreprocessingConfig,
        rng: &mut Rng,
        monitor: Monitor,
    ) -> Result<Option<Self>> {
        let sample_rows = sample_table_rows(table, config, rng);
        if sample_rows.is_empty() {
            return Ok(None);
        }
        let (scalar_encoder, scalar_weight) = ScalarEncoder::fit(table, &sample_rows, config);
        let vector_columns = table.vectors().enumerate().filter(|(_, (_, role))| !role.is_category);
        let encoders = vector_columns
            .map(|(column, (_, role))| (Encoder::fit_vector(table, column, &sample_rows, config), role.weight))
            .chain([(Encoder::Scalars(scalar_encoder), scalar_weight)]);
        let (mut groups, mut scales) = (Vec::new(), Vec::new());
        for (encoder, weight) in encoders.filter(|(encoder, _)| encoder.dimension() > 0) {
            let (dimension, is_term_counts) = (encoder.dimension(), encoder.is_term_counts());
            let max_rows = if is_term_counts { config.sample_size } else { config.max_projection_values / dimension };
            let sample = encoder.encode_rows(table, &subsample_rows(&sample_rows, max_rows, config), device);
            if let Some((projection, variance)) = Projection::fit(sample, dimension, device, config, rng, monitor)? {
                // The variance of term counts is not comparable with that of standardized columns.
                let max_variance = config.max_group_variance;
                let variance = if is_term_counts { max_variance } else { variance.min(max_variance) };
                scales.push(f64::from(weight) * variance.sqrt());
                groups.push(ColumnGroup { encoder, projection });
            }
        }
        let max_scale = scales.iter().copied().fold(0.0, f64::max);
        for (group, scale) in groups.iter_mut().zip(scales) {
            group.projection.components *= scale / max_scale;
            group.projection.mean *= scale / max_scale;
        }
        Ok((!groups.is_empty()).then_some(Self { groups }))
    }

    pub fn has_only_term_counts(&self) -> bool {
        self.groups.iter().all(|group| group.encoder.is_term_counts())
    }

    /// One centered row for each node, multiplied by `components` if given. A node whose values are all missing gets
    /// zeros. `table` has the columns of the fit.
    pub fn transform(&self, table: &FeatureTable, components: Option<&Tensor>, monitor: Monitor) -> Result<Tensor> {
        let device = self.groups[0].projection.components.device();
        let group_dimensions =
            Vec::from_iter(self.groups.iter().map(|group| group.projection.output_dimension() as i64));
        let dimension = group_dimensions.iter().sum::<i64>() as usize;
        let dense_encoders = self.groups.iter().map(|group| &group.encoder).filter(|encoder| !encoder.is_term_counts());
        let max_dimension = dense_encoders.map(Encoder::dimension).fold(dimension, usize::max);
        let block_rows = (MAX_BLOCK_VALUES / max_dimension).clamp(1, MAX_BLOCK_ROWS);
        let shape = [table.node_count() as i64, components.map_or(dimension, MatrixExt::column_count) as i64];
        let output = Tensor::empty(shape, (Kind::Float, device));
        // Composing the two projections first replaces two large products by one small product.
        let composed = components.map(|components| {
            let blocks = self.groups.iter().zip(components.split_with_sizes(&group_dimensions, 0));
            Vec::from_iter(blocks.map(|(group, block)| group.projection.compose(&block)))
        });
        for (rows, mut block) in table.node_rows.chunks(block_rows).zip(output.split(block_rows as i64, 0)) {
            monitor.check_cancelled()?;
            let projected = self.groups.iter().enumerate().map(|(index, group)| {
                let projection = composed.as_ref().map_or(&group.projection, |composed| &composed[index]);
                projection.transform(group.encoder.encode_rows(table, rows, device))
            });
            match composed {
                Some(_) => block.copy_(&projected.sum()),
                None => drop(Tensor::cat_out(&block, &Vec::from_iter(projected), 1)),
            }
        }
        Ok(output)
    }
}

impl DimensionBounds {
    pub fn new(table: &FeatureTable, config: &PreprocessingConfig) -> Self {
        let vectors = table.vectors().filter(|(_, role)| !role.is_category);
        let mut dimensions: Vec<usize> = vectors.map(|(reader, _)| reader.dimension).collect();
        dimensions.push(table.dimension() - dimensions.iter().sum::<usize>());
        Self {
            output: dimensions.iter().map(|&dimension| dimension.min(config.max_components)).sum(),
            max_group_input: dimensions.into_iter().max().unwrap_or(0),
        }
    }

    /// The bytes that fitting a projection needs.
    pub fn estimate_fit_memory(&self) -> usize {
        4096 * self.max_group_input
    }
}

fn sample_table_rows(table: &FeatureTable, config: &PreprocessingConfig, rng: &mut Rng) -> Vec<u32> {
    let rows: Vec<u32> = table.node_rows.iter().copied().filter(|&row| row != FeatureTable::NO_ROW).collect();
    rng.sample_items(&rows, config.sample_size)
}

/// Whether the table's only column holds term counts.
pub fn is_single_term_column(table: &FeatureTable, config: &PreprocessingConfig) -> bool {
    table.node_count() > 0
        && table.scalars().count() == 0
        && table.vectors().map(|(_, role)| role.is_category).eq([false])
        && Encoder::fit_vector(table, 0, &sample_table_rows(table, config, &mut Rng::new(0)), config).is_term_counts()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{get_device, noop_monitor};
    use crate::{FeatureColumn, VectorBlock};

    fn fit_transform(columns: Vec<FeatureColumn>, node_rows: Vec<u32>) -> Option<Tensor> {
        let (table, config) = (FeatureTable::new(columns, node_rows), PreprocessingConfig::default());
        let preprocessor = Preprocessor::fit(&table, get_device(), &config, &mut Rng::new(0), noop_monitor()).unwrap();
        preprocessor.map(|preprocessor| preprocessor.transform(&table, None, noop_monitor()).unwrap())
    }

    #[test]
    fn is_invariant_to_row_order_and_block_size() {
        let build_column = |rows: &Tensor, block_rows: usize| {
            let values = rows.to_vec();
            let blocks = values.chunks(40 * block_rows).map(|values| VectorBlock::from_dense(40, values)).collect();
            vec![FeatureColumn::Vector { dimension: 40, blocks }]
        };
        for threshold in [-9.0, 0.1, 1.0] {
            let rows = Rng::new(0).draw_normal(50, 40, get_device()).threshold(threshold, 0.0);
            let expected = fit_transform(build_column(&rows, 50), (0..50).collect());
            assert_eq!(fit_transform(build_column(&rows.flip(0), 1), (0..50).rev().collect()), expected);
        }
    }

    #[test]
    fn constant_columns_yield_no_features() {
        let blocks = vec![VectorBlock::from_dense(40, &[[0.0, 0.0, 0.0, 2.0]; 60].concat())];
        let columns = vec![FeatureColumn::Scalar(vec![7.0; 6]), FeatureColumn::Vector { dimension: 40, blocks }];
        assert_eq!(fit_transform(columns, (0..6).collect()), None);
    }
}
