//! The fitted parameters of a linear model or layer.

use tch::Tensor;

pub struct AffineMap {
    /// Shape `[input_dimension, output_dimension]`.
    pub weights: Tensor,
    pub bias: Tensor,
}

impl AffineMap {
    pub fn transform(&self, points: &Tensor) -> Tensor {
        self.bias.addmm(points, &self.weights)
    }
}
