//! Robust standardization of one numeric column.

/// Scales a column to mean 0 and variance 1, with logarithmic compression of outliers. Missing values and the values
/// of a constant column become 0.
#[derive(Default)]
pub struct RobustScaler {
    /// Values are halved before subtraction, which therefore cannot overflow.
    pub half_median: f64,
    pub inverse_half_scale: f64,
    /// The mean and the inverse standard deviation after compression.
    pub mean: f32,
    pub inverse_std: f32,
}

impl RobustScaler {
    /// Robust z-scores up to this magnitude are not compressed. Saved models depend on this value.
    const MAX_LINEAR_Z_SCORE: f32 = 3.0;

    /// The scale is the `scale_quantile` of the absolute deviations from the median.
    pub fn fit(values: impl Iterator<Item = f64>, scale_quantile: f64) -> Self {
        let mut values: Vec<f64> = values.filter(|value| !value.is_nan()).collect();
        if values.is_empty() {
            return Self::default();
        }
        let half_median = select_quantile(&mut values, 0.5) / 2.0;
        // Zero deviations are excluded, so that a column of mostly zeros has a positive scale.
        let deviations = values.iter().map(|value| (value / 2.0 - half_median).abs());
        let mut deviations: Vec<f64> = deviations.filter(|deviation| *deviation > 0.0).collect();
        if deviations.is_empty() {
            return Self::default();
        }
        let inverse_half_scale = select_quantile(&mut deviations, scale_quantile).recip().min(1e308);
        let compressor = Self { half_median, inverse_half_scale, mean: 0.0, inverse_std: 1.0 };
        values.iter_mut().for_each(|value| *value = f64::from(compressor.transform(*value)));
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / values.len() as f64;
        Self { mean: mean as f32, inverse_std: variance.sqrt().max(1e-6).recip() as f32, ..compressor }
    }

    pub fn has_variance(&self) -> bool {
        self.inverse_std > 0.0
    }

    #[inline]
    pub fn transform(&self, value: f64) -> f32 {
        let z_score = ((value / 2.0 - self.half_median) * self.inverse_half_scale) as f32;
        let limit = Self::MAX_LINEAR_Z_SCORE;
        let compressed = match z_score.abs() {
            magnitude if magnitude <= limit => z_score,
            magnitude if magnitude.is_nan() => self.mean,
            magnitude => (limit + (magnitude.min(1e9) - limit).ln_1p()).copysign(z_score),
        };
        (compressed - self.mean) * self.inverse_std
    }
}

fn select_quantile(values: &mut [f64], quantile: f64) -> f64 {
    *values.select_nth_unstable_by((values.len() as f64 * quantile) as usize, f64::total_cmp).1
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::preprocessing::PreprocessingConfig;

    fn fit_transform(values: &[f64]) -> Vec<f32> {
        let scaler = RobustScaler::fit(values.iter().copied(), PreprocessingConfig::default().scale_quantile);
        values.iter().map(|&value| scaler.transform(value)).collect()
    }

    #[test]
    fn is_invariant_to_scale_and_offset() {
        let values: Vec<f64> = (0..50).map(|n| f64::from(n * n % 37)).collect();
        let expected = fit_transform(&values);
        for (scale, offset) in [(1e9, 0.0), (1e-200, 0.0), (1.0, 1.7e12), (1e306, 0.0)] {
            let actual = fit_transform(&Vec::from_iter(values.iter().map(|value| value * scale + offset)));
            assert!(expected.iter().zip(actual).all(|(a, b)| (a - b).abs() < 1e-4), "{scale} {offset}");
        }
    }

    #[test]
    fn is_robust_to_outlier() {
        let scaled = fit_transform(&Vec::from_iter((0..999).map(|n| f64::from(n % 10)).chain([1e12])));
        assert!(scaled[9] - scaled[0] > 2.0);
    }

    #[test]
    fn maps_missing_and_constant_values_to_zero() {
        assert_eq!(fit_transform(&[1.0, f64::NAN, 3.0]), [-1.0, 0.0, 1.0]);
        assert_eq!(fit_transform(&[5.0, 5.0, f64::NAN]), [0.0; 3]);
        assert_eq!(fit_transform(&[f64::NAN]), [0.0]);
    }
}
