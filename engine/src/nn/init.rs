//! Identity-preserving weight initialization.
//!
//! From random weights, a network needs hundreds of steps to learn even the leading principal components, and its
//! result depends on the seed. Here each layer starts as a random rotation that preserves those components, plus noise.

use tch::{Device, Kind, Tensor};

use super::linear::{Activation, LEAKY_RELU_SLOPE, LinearLayer};
use super::parameters::Parameters;
use crate::linalg::dense::MatrixExt;
use crate::linalg::random::Rng;

/// The standard deviation of the noise in a weight, times the root of the layer's larger dimension.
const NOISE_SCALE: f64 = 0.1;

/// The directions in a layer's output that hold the preserved components.
pub struct InitBasis {
    /// Shape `[component_count, unit_count]`, before the activation.
    directions: Tensor,
    /// The factor that compensates for the activation.
    gain: f64,
    activation: Activation,
}

impl InitBasis {
    /// The first `component_count` coordinate axes.
    pub fn identity(component_count: usize, unit_count: usize) -> Self {
        let directions = Tensor::eye_m(component_count as i64, unit_count as i64, (Kind::Float, Device::Cpu));
        Self { directions, gain: 1.0, activation: Activation::Identity }
    }

    /// Random orthonormal directions.
    pub fn random(component_count: usize, unit_count: usize, activation: Activation, rng: &mut Rng) -> Self {
        let mut draw_rotation = |unit_count: usize| {
            let gaussian = rng.draw_normal(unit_count.max(component_count), component_count, Device::Cpu);
            let (basis, _) = Tensor::linalg_qr(&gaussian, "reduced");
            Self { directions: basis.first_rows(unit_count).tr(), gain: 1.0, activation }
        };
        match activation {
            Activation::Identity | Activation::Tanh => draw_rotation(unit_count),
            Activation::Relu | Activation::LeakyRelu => {
                draw_rotation(unit_count.div_ceil(2)).with_negated_units(activation)
            }
        }
    }

    /// Appends the negative of each unit. A rectifier f then loses no information, because f(z) - f(-z) is linear.
    pub fn with_negated_units(self, activation: Activation) -> Self {
        let slope = if matches!(activation, Activation::LeakyRelu) { LEAKY_RELU_SLOPE } else { 0.0 };
        let directions = Tensor::cat(&[&self.directions, &-&self.directions], 1);
        Self { directions, gain: (1.0 + slope).recip(), activation }
    }
}

/// One layer between each two consecutive `bases`.
pub fn build_layers(
    bases: &[InitBasis],
    has_bias: bool,
    parameters: &mut Parameters,
    rng: &mut Rng,
) -> Vec<LinearLayer> {
    let build_layer = |[input, output]: &[InitBasis; 2]| {
        let (input_dim, output_dim) = (input.directions.column_count(), output.directions.column_count());
        let noise_std = NOISE_SCALE / (input_dim.max(output_dim) as f64).sqrt();
        let weight = input.directions.tr().matmul(&output.directions) * input.gain
            + rng.draw_normal(input_dim, output_dim, Device::Cpu) * noise_std;
        LinearLayer::new(weight, has_bias, output.activation, parameters)
    };
    bases.array_windows().map(build_layer).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::nn::linear::forward_layers;
    use crate::testing::{assert_close, get_device};

    #[test]
    fn untrained_network_preserves_leading_components() {
        let mut rng = Rng::new(0);
        let mut bases = vec![InitBasis::identity(6, 10)];
        for activation in [Activation::LeakyRelu, Activation::Relu, Activation::Tanh] {
            bases.push(InitBasis::random(6, 40, activation, &mut rng));
        }
        bases.push(InitBasis::identity(6, 6));
        let layers = build_layers(&bases, true, &mut Parameters::new(get_device()), &mut rng);
        let input = rng.draw_normal(50, 10, get_device()) * 0.2;
        assert_close(&forward_layers(&layers, &input), &input.first_columns(6), 0.25);
    }
}
