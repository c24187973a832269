//! Distance metrics, and the SIMD distance kernel that k-means and the neighbor search share.

use tch::Tensor;

use super::dense::MatrixExt;
use super::pca::compute_principal_components;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Metric {
    /// Suits term counts, and any features whose norm mostly reflects the amount of data about a node.
    Cosine,
    /// Suits a few numeric features, where one cluster may lie between two others.
    Euclidean,
}

impl Metric {
    /// Transforms the points so that Euclidean distances rank pairs as this metric does.
    pub fn normalize_rows(self, points: &Tensor) -> Tensor {
        match self {
            Self::Cosine => points.l2_normalize_rows(),
            Self::Euclidean => points.shallow_clone(),
        }
    }

    /// Projects onto principal components that are fitted to the first `sample_size` rows. The rows are normalized
    /// before and after.
    pub fn project_pca(self, points: &Tensor, sample_size: usize, component_count: usize) -> Tensor {
        self.normalize_rows(&compute_principal_components(&self.normalize_rows(points), sample_size, component_count))
    }
}

/// The number of `f32` values in an AVX-512 register.
pub const LANE_COUNT: usize = 16;

/// One value for each SIMD lane.
pub type Lanes = [f32; LANE_COUNT];

/// Transposes points into panels. A panel is `dimension` consecutive [`Lanes`], and holds `LANE_COUNT` points.
/// Unused lanes of the last panel are infinitely far from every query.
pub fn pack_panels<'a>(points: impl ExactSizeIterator<Item = &'a [f32]>, dimension: usize) -> Vec<Lanes> {
    let mut panels = vec![[f32::INFINITY; LANE_COUNT]; points.len().div_ceil(LANE_COUNT) * dimension];
    for (index, point) in points.enumerate() {
        for (lanes, &value) in panels[index / LANE_COUNT * dimension..].iter_mut().zip(point) {
            lanes[index % LANE_COUNT] = value;
        }
    }
    panels
}

/// The squared Euclidean distances from each of `N` queries to the points of one panel.
///
/// It sums squared differences, because the inner-product form loses close points far from the origin to rounding.
/// `USE_FMA` selects fused multiply-add, which rounds differently. It is inlined so that it is compiled for the
/// caller's target features.
#[inline(always)]
pub fn compute_squared_distances<const N: usize, const USE_FMA: bool>(
    panel: &[Lanes],
    queries: [&[f32]; N],
) -> [Lanes; N] {
    let mut sums = [[0.0; LANE_COUNT]; N];
    for (axis, values) in panel.iter().enumerate() {
        for (sums, query) in sums.iter_mut().zip(queries) {
            let coordinate = query[axis];
            for lane in 0..LANE_COUNT {
                let difference = values[lane] - coordinate;
                sums[lane] = if USE_FMA {
                    difference.mul_add(difference, sums[lane])
                } else {
                    sums[lane] + difference * difference
                };
            }
        }
    }
    sums
}

/// The indices of the lanes that satisfy `predicate`, which is evaluated for all lanes without branches.
#[inline(always)]
pub fn filter_lanes(predicate: impl Fn(usize) -> bool) -> impl Iterator<Item = usize> {
    let mut mask = (0..LANE_COUNT).fold(0u32, |mask, lane| mask | u32::from(predicate(lane)) << lane);
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(lane)
    })
}
