//! The config of the preprocessing stage.

use super::define::define_config;

define_config! {
    /// Feature encoding and dimensionality reduction.
    PreprocessingConfig {
        /// The maximum number of rows that encoders and projections are fitted to.
        sample_size: usize = 1 << 15,
        /// The maximum number of values that are read to fit the scalers of a dense vector column.
        max_scaler_values: usize = 1 << 22,
        /// The maximum number of dense values that a projection is fitted to.
        max_projection_values: usize = 1 << 24,
        /// The two limits above never reduce the sample below about this many rows.
        min_sample_size: usize = 2048,
        /// The quantile of the absolute deviations from the median that estimates a column's scale.
        scale_quantile: f64 = 0.68,
        /// A vector column holds term counts if it has at least this dimension and at most `max_term_density`.
        min_term_dimension: usize = 32,
        /// The maximum fraction of nonzero values in a column of term counts.
        max_term_density: f64 = 2.0 / 3.0,
        /// The maximum number of principal components of a column group.
        max_components: usize = 128,
        /// Components with a smaller eigenvalue, relative to the first, are dropped.
        min_relative_eigenvalue: f32 = 1e-5,
        /// A group whose first component has no more variance than this is constant.
        min_group_variance: f64 = 1e-5,
        /// The cap on the variance of a group's first component. A single standardized column has variance 1.
        max_group_variance: f64 = 2.0,
    }
}
