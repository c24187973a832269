//! Fully connected layers.

use tch::{Kind, Tensor};

use super::parameters::Parameters;
use crate::device::get_network_precision;
use crate::linalg::dense::MatrixExt;
use crate::linear_model::affine::AffineMap;

pub const LEAKY_RELU_SLOPE: f64 = 0.2;

#[derive(Clone, Copy)]
pub enum Activation {
    Identity,
    Tanh,
    Relu,
    LeakyRelu,
}

/// An affine map followed by an activation.
pub struct LinearLayer {
    /// Shape `[input_dimension, output_dimension]`.
    pub weight: Tensor,
    bias: Option<Tensor>,
    activation: Activation,
    negative_slope: Tensor,
    precision: Kind,
}

impl LinearLayer {
    pub fn new(initial_weight: Tensor, has_bias: bool, activation: Activation, parameters: &mut Parameters) -> Self {
        let precision = get_network_precision(parameters.device);
        Self {
            bias: has_bias.then(|| parameters.add_zeros(&[initial_weight.column_count()])),
            weight: parameters.add_tensor(initial_weight),
            negative_slope: Tensor::full([1], LEAKY_RELU_SLOPE, (precision, parameters.device)),
            activation,
            precision,
        }
    }

    /// The output has the device's network precision.
    pub fn forward(&self, input: &Tensor) -> Tensor {
        let [input, weight] = [input, &self.weight].map(|tensor| tensor.to_kind(self.precision));
        let output = match &self.bias {
            Some(bias) => bias.to_kind(self.precision).addmm(&input, &weight),
            None => input.matmul(&weight),
        };
        match self.activation {
            Activation::Identity => output,
            Activation::Tanh => output.tanh(),
            Activation::Relu => output.relu(),
            // tch's `leaky_relu` has no slope argument.
            Activation::LeakyRelu => output.prelu(&self.negative_slope),
        }
    }

    /// The trained parameters of a layer with a bias.
    pub fn into_affine_map(self) -> AffineMap {
        AffineMap { weights: self.weight.detach(), bias: self.bias.expect("the layer has a bias").detach() }
    }
}

/// Applies `layers` in sequence. The output is float32.
pub fn forward_layers(layers: &[LinearLayer], input: &Tensor) -> Tensor {
    layers.iter().fold(input.shallow_clone(), |hidden, layer| layer.forward(&hidden)).to_kind(Kind::Float)
}
