//! R²FGC's training objectives, which combine the network's outputs and the loss terms.

use tch::{Reduction, Tensor};

use super::augmentation::{AugmentedGraphs, FeatureNoise};
use super::losses::{compute_adjacency_loss, compute_clustering_loss, compute_propagation_loss};
use super::network::{LayerOutputs, R2fgcNetwork};
use super::options::{ADJACENCY_WEIGHT, CLUSTERING_WEIGHT, PROPAGATION_WEIGHT, RECONSTRUCTION_WEIGHT};
use super::relations::compute_relation_loss;
use crate::assignment::ensure_finite;
use crate::config::methods::R2fgcConfig;
use crate::error::Result;
use crate::linalg::dense::MatrixExt;
use crate::linalg::random::Rng;
use crate::linalg::sparse::SparseWithTranspose;
use crate::nn::sparse_autograd::{Tape, run_without_gradients};
use crate::options::{OptionSpec, Options};
use crate::training::loader::{Batch, RowWindow};

/// The unaugmented inputs and targets of one batch.
pub struct BatchTensors<'a> {
    batch: &'a Batch,
    /// X.
    pub features: Tensor,
    /// S, the row-normalized adjacency with self-loops.
    transitions: SparseWithTranspose,
    /// SX, the target of the graph autoencoder.
    smoothed_features: Tensor,
}

impl<'a> BatchTensors<'a> {
    pub fn new(batch: &'a Batch, config: &R2fgcConfig) -> Self {
        let features = &batch.features * config.input_norm;
        let matrix = batch.adjacency.with_diagonal(1.0).normalize_rows();
        let transitions = SparseWithTranspose::from_square(matrix, features.device());
        Self { batch, smoothed_features: transitions.matrix.matmul(&features), features, transitions }
    }
}

pub struct Objective<'a> {
    pub network: R2fgcNetwork,
    pub options: &'a Options,
    pub config: &'a R2fgcConfig,
}

impl Objective<'_> {
    /// Equations 1 and 2: each autoencoder decodes its own embedding.
    pub fn compute_separate_pretrain_loss(&self, batch: &BatchTensors, tape: &Tape) -> Tensor {
        let attribute = self.network.encode_attributes(&batch.features, tape);
        let structure = self.network.encode_structure(&batch.features, &batch.transitions, tape);
        self.compute_reconstruction_loss(batch, [&attribute, structure.last()], &[structure.last()], tape).0
    }

    /// Both autoencoders decode the fused embedding.
    pub fn compute_joint_pretrain_loss(&self, batch: &BatchTensors, rng: &mut Rng, tape: &Tape) -> Tensor {
        let (fused, structure) = self.encode_batch(batch, batch.batch.draw_window(self.config.sampled_keys, rng), tape);
        self.compute_reconstruction_loss(batch, [&fused; 2], &[structure.last()], tape).0
    }

    /// Equation 9. `get_centroids` maps the fused embedding to the cluster centroids.
    pub fn compute_total_loss(
        &self,
        batch: &BatchTensors,
        augmented: &AugmentedGraphs,
        noise: &FeatureNoise,
        get_centroids: impl Fn(&Tensor) -> Tensor,
        rng: &mut Rng,
        tape: &Tape,
    ) -> Tensor {
        let Self { network, options, config } = self;
        let features = [(); 2].map(|()| noise.perturb_features(&batch.features, rng));
        let attribute_views = features.each_ref().map(|features| network.encode_attributes(features, tape));
        let encoder_outputs =
            [0, 1].map(|view| network.encode_structure(&features[view], &augmented.views[view], tape));
        let structure_views = encoder_outputs.each_ref().map(|outputs| outputs.last().shallow_clone());

        let (anchors, global_anchors) = (&augmented.anchors, augmented.anchors.draw_global_anchors(rng));
        let relation_loss = compute_relation_loss(&attribute_views, anchors, &global_anchors, options)
            * config.attribute_relation_weight
            + compute_relation_loss(&structure_views, anchors, &global_anchors, options);

        let average_views = |views: &[Tensor; 2]| tape.detach_and_record(&((&views[0] + &views[1]) / 2.0));
        let (attribute, structure) = (average_views(&attribute_views), average_views(&structure_views));
        let keys = batch.batch.draw_window(config.sampled_keys, rng);
        let fused = network.fuse_embeddings(&attribute, &structure, &batch.transitions, keys, tape);
        let (reconstruction_loss, decoder_outputs) =
            self.compute_reconstruction_loss(batch, [&fused; 2], &structure_views.each_ref(), tape);
        let layers = encoder_outputs[0].0.iter().chain(&decoder_outputs.0);
        let propagation_loss: Tensor = layers.map(|layer| compute_propagation_loss(layer, &batch.transitions)).sum();

        relation_loss
            + reconstruction_loss
            + propagation_loss * self.get_weight(&PROPAGATION_WEIGHT)
            + compute_clustering_loss([&fused, &attribute, &structure], &get_centroids(&fused))
                * self.get_weight(&CLUSTERING_WEIGHT)
    }

    /// The fused embedding of a batch, without augmentation or gradients.
    pub fn infer_embedding(&self, batch: &BatchTensors) -> Result<Tensor> {
        let keys = RowWindow { start: 0, length: batch.features.row_count().min(self.config.inference_keys) };
        let embedding = run_without_gradients(|| self.encode_batch(batch, keys, &Tape::default()).0);
        ensure_finite(&embedding).map(|()| embedding)
    }

    /// L_AE + L_GAE, and the graph decoder's layer outputs. The adjacency is reconstructed as the mean Gram matrix of
    /// the `structure_views`, plus that of the graph decoder's output.
    fn compute_reconstruction_loss(
        &self,
        batch: &BatchTensors,
        [attribute_input, structure_input]: [&Tensor; 2],
        structure_views: &[&Tensor],
        tape: &Tape,
    ) -> (Tensor, LayerOutputs) {
        let decoded = self.network.decode_structure(structure_input, &batch.transitions, tape);
        let feature_loss = self.network.decode_attributes(attribute_input).mse_loss(&batch.features, Reduction::Mean)
            + decoded.last().mse_loss(&batch.smoothed_features, Reduction::Mean);
        let views = Tensor::cat(structure_views, 1) / (structure_views.len() as f64).sqrt();
        let factor = Tensor::cat(&[&views, decoded.last()], 1) / self.config.input_norm;
        let adjacency_loss = compute_adjacency_loss(&factor, &batch.transitions, tape);
        let loss = feature_loss * self.get_weight(&RECONSTRUCTION_WEIGHT)
            + adjacency_loss * self.get_weight(&ADJACENCY_WEIGHT);
        (loss, decoded)
    }

    /// The fused embedding without augmentation, and the graph encoder's layer outputs.
    fn encode_batch(&self, batch: &BatchTensors, keys: RowWindow, tape: &Tape) -> (Tensor, LayerOutputs) {
        let structure = self.network.encode_structure(&batch.features, &batch.transitions, tape);
        let attribute = self.network.encode_attributes(&batch.features, tape);
        (self.network.fuse_embeddings(&attribute, structure.last(), &batch.transitions, keys, tape), structure)
    }

    fn get_weight(&self, spec: &OptionSpec) -> f64 {
        self.options.get_or_default(spec)
    }
}
