//! DSAGC's autoencoder, which smooths as it encodes and sharpens as it decodes.

use tch::Tensor;

use crate::linalg::csr::Csr;
use crate::linalg::dense::MatrixExt;
use crate::linalg::random::Rng;
use crate::linalg::sparse::SparseWithTranspose;
use crate::nn::init::{InitBasis, build_layers};
use crate::nn::linear::{Activation, LinearLayer, forward_layers};
use crate::nn::parameters::Parameters;
use crate::nn::sparse_autograd::Tape;
use crate::training::loader::Batch;

/// The constant matrices of one batch.
pub struct BatchOperators {
    /// S = D̃^-1/2 (A + I) D̃^-1/2.
    smoothing: SparseWithTranspose,
    /// P = D̂^-1/2 (2I - A) D̂^-1/2, with D̂ = 2I + D.
    sharpening: SparseWithTranspose,
    /// SX.
    smoothed_features: Tensor,
    /// The positive and the negative part of X, concatenated, because a ReLU cannot output negative values.
    reconstruction_target: Tensor,
}

impl BatchOperators {
    pub fn new(batch: &Batch) -> Self {
        let (features, device) = (&batch.features, batch.features.device());
        let smoothing =
            SparseWithTranspose::from_square(batch.adjacency.with_diagonal(1.0).normalize_symmetrically(), device);
        let magnitudes = batch.adjacency.with_diagonal(2.0).normalize_symmetrically();
        let sharpening = Csr::from_rows(magnitudes.row_count(), |row, entries| {
            let apply_sign =
                |(column, value): (u32, f32)| (column, if column as usize == row { value } else { -value });
            entries.extend(magnitudes.row(row).map(apply_sign));
        });
        Self {
            smoothed_features: smoothing.matrix.matmul(features),
            reconstruction_target: Tensor::cat(&[features, &-features], 1).relu(),
            sharpening: SparseWithTranspose::from_square(sharpening, device),
            smoothing,
        }
    }
}

pub struct Autoencoder {
    encoder: Vec<LinearLayer>,
    decoder: Vec<LinearLayer>,
}

impl Autoencoder {
    pub fn new(
        input_dim: usize,
        hidden_dim: usize,
        latent_dim: usize,
        parameters: &mut Parameters,
        rng: &mut Rng,
    ) -> Self {
        let latent_dim = latent_dim.min(input_dim);
        let encoder_bases = [
            InitBasis::identity(latent_dim, input_dim),
            InitBasis::random(latent_dim, hidden_dim, Activation::Relu, rng),
            InitBasis::identity(latent_dim, latent_dim),
        ];
        let decoder_bases = [
            InitBasis::identity(latent_dim, latent_dim),
            InitBasis::random(latent_dim, hidden_dim, Activation::Identity, rng),
            InitBasis::identity(latent_dim, input_dim).with_negated_units(Activation::Relu),
        ];
        let [encoder, decoder] =
            [encoder_bases, decoder_bases].map(|bases| build_layers(&bases, false, parameters, rng));
        Self { encoder, decoder }
    }

    /// Z = S σ(S X W₁) W₂.
    pub fn encode_batch(&self, batch: &BatchOperators, tape: &Tape) -> Tensor {
        tape.matmul(&batch.smoothing, &forward_layers(&self.encoder, &batch.smoothed_features))
    }

    /// ‖X - X̂‖² / 2n, where X̂ = σ(P P Z W₃ W₄). There is no activation between W₃ and W₄, so both sparse products
    /// run in the latent dimension.
    pub fn compute_reconstruction_loss(&self, batch: &BatchOperators, embedding: &Tensor, tape: &Tape) -> Tensor {
        let sharpened = tape.matmul(&batch.sharpening, &tape.matmul(&batch.sharpening, embedding));
        let reconstruction = sharpened.matmul(&self.decoder[0].weight.matmul(&self.decoder[1].weight)).relu();
        reconstruction.mse_loss(&batch.reconstruction_target, tch::Reduction::Sum) / (2 * embedding.row_count()) as f64
    }
}

#[cfg(test)]
mod tests {
    use tch::Kind;

    use super::*;
    use crate::testing::{PlantedGraph, assert_close, get_device, to_dense};

    #[test]
    fn autoencoder_matches_dense_equations() {
        let (mut rng, mut parameters) = (Rng::new(0), Parameters::new(get_device()));
        let adjacency = PlantedGraph::new(30, 3).graph.adjacency().clone();
        let (a, x) = (to_dense(&adjacency), rng.draw_normal(30, 6, get_device()));
        let batch = BatchOperators::new(&Batch { nodes: (0..30).collect(), features: x.copy(), adjacency });
        let network = Autoencoder::new(6, 16, 4, &mut parameters, &mut rng);
        let tape = Tape::default();
        let actual = network.compute_reconstruction_loss(&batch, &network.encode_batch(&batch, &tape), &tape);
        tape.backward(&actual);

        let identity = Tensor::eye(30, (Kind::Float, get_device()));
        let normalize = |matrix: Tensor, degrees: Tensor| matrix * degrees.rsqrt() * degrees.rsqrt().tr();
        let s = normalize(&a + &identity, a.row_sums() + 1.0);
        let p = normalize(&identity * 2.0 - &a, a.row_sums() + 2.0);
        let w: Vec<Tensor> = parameters.iter().map(|weight| weight.detach().set_requires_grad(true)).collect();
        let z = s.matmul(&s.matmul(&x).matmul(&w[0]).relu()).matmul(&w[1]);
        let reconstruction = p.matmul(&p.matmul(&z).matmul(&w[2])).matmul(&w[3]).relu();
        let expected = (reconstruction - Tensor::cat(&[x.relu(), (-&x).relu()], 1)).square().sum(None) / 60.0;
        expected.backward();
        // The tolerances allow for a bfloat16 hidden layer.
        assert_close(&actual, &expected, 1e-2);
        parameters.iter().zip(&w).for_each(|(actual, expected)| assert_close(&actual.grad(), &expected.grad(), 5e-2));
    }
}
