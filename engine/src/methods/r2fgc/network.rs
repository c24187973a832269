//! R²FGC's network: an autoencoder for attributes, a graph autoencoder for structure, and their fusion.

use tch::{Kind, Tensor};

use crate::linalg::random::Rng;
use crate::linalg::sparse::SparseWithTranspose;
use crate::nn::init::{InitBasis, build_layers};
use crate::nn::linear::{Activation, LinearLayer, forward_layers};
use crate::nn::parameters::Parameters;
use crate::nn::sparse_autograd::Tape;
use crate::training::loader::RowWindow;

pub struct Dimensions {
    pub input_dim: usize,
    /// The size of the first hidden layer.
    pub hidden_dim: usize,
    pub latent_dim: usize,
}

impl Dimensions {
    /// The number of entries in the weight matrices of a [`R2fgcNetwork`].
    pub fn count_weights(&self) -> usize {
        let Self { input_dim, hidden_dim, latent_dim } = self;
        hidden_dim * (4 * input_dim + 24 * hidden_dim + 12 * latent_dim) + 2 * latent_dim * latent_dim
    }
}

pub struct R2fgcNetwork {
    encoder: Vec<LinearLayer>,
    decoder: Vec<LinearLayer>,
    graph_encoder: Vec<LinearLayer>,
    graph_decoder: Vec<LinearLayer>,
    /// Computes each node's fusion weights, which in the paper are free parameters of that node.
    fusion_gate: LinearLayer,
    self_correlation_weight: Tensor,
}

/// The output of each layer of a graph network.
pub struct LayerOutputs(pub Vec<Tensor>);

impl LayerOutputs {
    pub fn last(&self) -> &Tensor {
        self.0.last().expect("a network has at least one layer")
    }
}

impl R2fgcNetwork {
    pub fn new(dimensions: Dimensions, parameters: &mut Parameters, rng: &mut Rng) -> Self {
        let Dimensions { input_dim, hidden_dim, latent_dim } = dimensions;
        let mut build_mlp = |first_dim: usize, hidden_multiples: &[usize], last_dim: usize, activation: Activation| {
            let mut bases = vec![InitBasis::identity(latent_dim, first_dim)];
            for multiple in hidden_multiples {
                bases.push(InitBasis::random(latent_dim, multiple * hidden_dim, activation, rng));
            }
            bases.push(InitBasis::identity(latent_dim, last_dim));
            let has_bias = matches!(activation, Activation::LeakyRelu);
            build_layers(&bases, has_bias, parameters, rng)
        };
        let gate_weight = Tensor::zeros([2 * latent_dim as i64, latent_dim as i64], tch::kind::FLOAT_CPU);
        Self {
            encoder: build_mlp(input_dim, &[1, 2, 4], latent_dim, Activation::LeakyRelu),
            decoder: build_mlp(latent_dim, &[4, 2, 1], input_dim, Activation::LeakyRelu),
            graph_encoder: build_mlp(input_dim, &[1, 2], latent_dim, Activation::Tanh),
            graph_decoder: build_mlp(latent_dim, &[2, 1], input_dim, Activation::Tanh),
            fusion_gate: LinearLayer::new(gate_weight, true, Activation::Identity, parameters),
            self_correlation_weight: parameters.add_zeros(&[1]),
        }
    }

    pub fn encode_attributes(&self, features: &Tensor, tape: &Tape) -> Tensor {
        tape.detach_and_record(&forward_layers(&self.encoder, features))
    }

    pub fn decode_attributes(&self, embedding: &Tensor) -> Tensor {
        forward_layers(&self.decoder, embedding)
    }

    pub fn encode_structure(&self, features: &Tensor, graph: &SparseWithTranspose, tape: &Tape) -> LayerOutputs {
        forward_graph_layers(&self.graph_encoder, features, graph, tape)
    }

    pub fn decode_structure(&self, embedding: &Tensor, graph: &SparseWithTranspose, tape: &Tape) -> LayerOutputs {
        forward_graph_layers(&self.graph_decoder, embedding, graph, tape)
    }

    /// Equation 5, with the self-correlation restricted to the rows in `keys`.
    pub fn fuse_embeddings(
        &self,
        attribute: &Tensor,
        structure: &Tensor,
        graph: &SparseWithTranspose,
        keys: RowWindow,
        tape: &Tape,
    ) -> Tensor {
        let gate = self.fusion_gate.forward(&Tensor::cat(&[attribute, structure], 1)).to_kind(Kind::Float).sigmoid();
        let local = tape.matmul(graph, &(structure + (attribute - structure) * gate));
        tape.detach_and_record(&(&local + compute_self_correlation(&local, keys) * &self.self_correlation_weight))
    }
}

/// Each layer computes S·σ(HW).
fn forward_graph_layers(
    layers: &[LinearLayer],
    input: &Tensor,
    graph: &SparseWithTranspose,
    tape: &Tape,
) -> LayerOutputs {
    let mut outputs: Vec<Tensor> = Vec::new();
    for layer in layers {
        outputs.push(tape.matmul(graph, &layer.forward(outputs.last().unwrap_or(input)).to_kind(Kind::Float)));
    }
    LayerOutputs(outputs)
}

/// softmax(Z Kᵀ) K, where K holds the rows `keys` of Z.
fn compute_self_correlation(embedding: &Tensor, keys: RowWindow) -> Tensor {
    let keys = keys.select_rows(embedding);
    embedding.matmul(&keys.tr()).softmax(1, None).matmul(&keys)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{assert_same_value_and_gradient, compute_relative_error, get_device};

    #[test]
    fn weight_count_matches_network() {
        let (dimensions, mut parameters) =
            (Dimensions { input_dim: 9, hidden_dim: 20, latent_dim: 4 }, Parameters::new(get_device()));
        let actual = dimensions.count_weights();
        R2fgcNetwork::new(dimensions, &mut parameters, &mut Rng::new(0));
        let matrices = parameters.iter().filter(|tensor| tensor.dim() == 2);
        assert_eq!(actual, matrices.map(Tensor::numel).sum::<usize>());
    }

    #[test]
    fn sampled_self_correlation_converges_to_exact() {
        let embedding = Rng::new(0).draw_normal(400, 4, get_device()) * 0.7;
        let compute_exact = |z: &Tensor| z.matmul(&z.tr()).softmax(1, None).matmul(z);
        let compute_sampled = |z: &Tensor, length| compute_self_correlation(z, RowWindow { start: 0, length });
        let expected = compute_exact(&embedding);
        let errors =
            [10, 100, 350].map(|length| compute_relative_error(&compute_sampled(&embedding, length), &expected));
        assert!(errors[0] > errors[1] && errors[1] > errors[2] && errors[2] < 0.1, "{errors:?}");
        assert_same_value_and_gradient(
            &embedding,
            |z| compute_sampled(z, 400).sin().sum(None),
            |z| compute_exact(z).sin().sum(None),
        );
    }
}
