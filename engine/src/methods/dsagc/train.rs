//! DSAGC's self-supervised training: algorithm 1 of the paper.

use tch::Tensor;

use super::losses::SimilarityTarget;
use super::network::{Autoencoder, BatchOperators};
use super::options::{
    CODE_WIDTH, CONTRAST, EPOCHS, HIDDEN_WIDTH, NEIGHBORS, PRETRAIN_EPOCHS, RECONSTRUCTION_WEIGHT, REFRESH_EVERY,
    SIMILARITY_WEIGHT,
};
use crate::assignment::ensure_finite;
use crate::cluster::consensus::compute_consensus;
use crate::cluster::spectral::{SpectralClustering, get_neighbor_counts};
use crate::config::methods::DsagcConfig;
use crate::error::Result;
use crate::linalg::dense::MatrixExt;
use crate::linalg::random::Rng;
use crate::nn::parameters::Parameters;
use crate::nn::sparse_autograd::{Tape, run_without_gradients};
use crate::options::Options;
use crate::progress::Monitor;
use crate::training::loader::TrainingData;
use crate::training::trainer::{OptimizerConfig, train_parameters};

/// The normalized embedding of one batch, and its clusters.
pub struct PseudoLabels {
    pub embedding: Tensor,
    pub labels: Vec<u32>,
}

/// Returns the first batch's final embedding, and the consensus of all its pseudo-labels during training.
pub fn train_autoencoder(
    data: &TrainingData,
    k: usize,
    options: &Options,
    config: &DsagcConfig,
    rng: &mut Rng,
    monitor: Monitor,
) -> Result<PseudoLabels> {
    let (hidden_dim, latent_dim) = (options.get_or_default(&HIDDEN_WIDTH), options.get_or_default(&CODE_WIDTH));
    let mut parameters = Parameters::new(data.features.device());
    let network = Autoencoder::new(data.features.column_count(), hidden_dim, latent_dim, &mut parameters, rng);
    let operators: Vec<BatchOperators> = data.batches.iter().map(BatchOperators::new).collect();

    monitor.run_phase("pre-train", |monitor| {
        train_parameters(
            &parameters,
            OptimizerConfig::from_options(options, &PRETRAIN_EPOCHS),
            monitor,
            |step, tape| {
                let batch = &operators[step % operators.len()];
                Ok(network.compute_reconstruction_loss(batch, &network.encode_batch(batch, tape), tape))
            },
        )
    })?;

    monitor.run_phase("train", |monitor| {
        let default_counts = get_neighbor_counts(data.batches[0].nodes.len(), k);
        let neighbor_counts = options.get(&NEIGHBORS).map_or(default_counts, |count| [count; 2]);
        let mut first_batch_labelings = Vec::new();
        let mut compute_pseudo_labels = |batch_index: usize, rng: &mut Rng| -> Result<PseudoLabels> {
            let embedding = run_without_gradients(|| network.encode_batch(&operators[batch_index], &Tape::default()));
            let embedding = data.metric.normalize_rows(&embedding);
            ensure_finite(&embedding)?;
            let spectral = SpectralClustering::new(&embedding, k, neighbor_counts[1], data.metric);
            let mut labels = Vec::new();
            for neighbor_count in neighbor_counts {
                labels = spectral.compute_labels(neighbor_count, rng, monitor)?;
                first_batch_labelings.extend((batch_index == 0).then(|| labels.clone()));
            }
            Ok(PseudoLabels { embedding, labels })
        };
        let (refresh_interval, mut target) = (options.get_or_default::<usize>(&REFRESH_EVERY), None);
        train_parameters(&parameters, OptimizerConfig::from_options(options, &EPOCHS), monitor, |step, tape| {
            // The batch changes together with the target.
            let index = step / refresh_interval % operators.len();
            if step % refresh_interval == 0 {
                let PseudoLabels { embedding, labels } = compute_pseudo_labels(index, rng)?;
                target = Some(SimilarityTarget::new(&embedding, &labels, options.get_or_default(&CONTRAST)));
            }
            let embedding = network.encode_batch(&operators[index], tape);
            let keys = data.batches[index].draw_window(config.sampled_keys, rng);
            let similarity_loss = target.as_ref().expect("step 0 sets the target").compute_loss(&embedding, keys);
            let reconstruction_loss = network.compute_reconstruction_loss(&operators[index], &embedding, tape);
            Ok(reconstruction_loss * options.get_or_default::<f64>(&RECONSTRUCTION_WEIGHT)
                + similarity_loss * options.get_or_default::<f64>(&SIMILARITY_WEIGHT))
        })?;
        let embedding = compute_pseudo_labels(0, rng)?.embedding;
        Ok(PseudoLabels { embedding, labels: compute_consensus(&first_batch_labelings, k, rng, monitor)? })
    })
}
