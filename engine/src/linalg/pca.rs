//! Principal component analysis.

use tch::Tensor;

use super::dense::MatrixExt;
use super::eigen::EigenDecomposition;

/// Projects all points onto `component_count` principal components that are fitted to the first `sample_size` rows.
pub fn compute_principal_components(points: &Tensor, sample_size: usize, component_count: usize) -> Tensor {
    let centered = points - points.first_rows(sample_size).column_means();
    let components = EigenDecomposition::from_gram(&centered.first_rows(sample_size)).vectors;
    centered.matmul(&components.first_columns(component_count))
}

/// The principal components of `centered` points. Each one after the k-th is scaled by its fraction of signal
/// variance, but by at least `min_scale`. The median eigenvalue estimates the noise variance.
pub fn fit_denoising_projection(centered: &Tensor, k: usize, min_scale: f32) -> Tensor {
    /// The eigenvalue that estimates the noise is at least this far after the k-th.
    const MIN_NOISE_OFFSET: usize = 4;
    let EigenDecomposition { values, vectors } = EigenDecomposition::from_gram(centered);
    let noise_variance = values.get((values.len() / 2).max(k + MIN_NOISE_OFFSET)).map_or(0.0, |value| value.max(0.0));
    let compute_scale = |(index, value): (usize, &f32)| {
        if index < k { 1.0 } else { (1.0 - noise_variance / value.max(1e-12)).clamp(min_scale, 1.0) }
    };
    let scales: Vec<f32> = values.iter().enumerate().map(compute_scale).collect();
    &vectors * Tensor::from_slice(&scales).to(vectors.device())
}
