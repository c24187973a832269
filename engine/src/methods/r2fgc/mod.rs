//! R²FGC: redundancy-free self-supervised relational learning for graph clustering.
//!
//! An autoencoder and a graph autoencoder encode two augmented views. Their embeddings preserve each node's relations
//! to anchor nodes, are fused, and are pulled towards cluster centroids.

mod augmentation;
mod centroids;
mod losses;
mod network;
mod objective;
mod options;
mod relations;

use augmentation::{AugmentedGraphs, FeatureNoise};
use centroids::{Centroids, initialize_clusters};
use network::{Dimensions, R2fgcNetwork};
use objective::{BatchTensors, Objective};
use options::{
    CODE_WIDTH, EPOCHS, GLOBAL_ANCHORS, HIDDEN_WIDTH, HYPERPARAMETERS, LOCAL_ANCHORS, NOISE, PRETRAIN_EPOCHS,
};

use super::method::{Method, MethodInput, MethodOutput, PostprocessingPlan};
use super::pseudo_labels::refine_with_spherical_kmeans;
use crate::assignment::Assignment;
use crate::config::Config;
use crate::error::Result;
use crate::linalg::dense::MatrixExt;
use crate::linalg::random::Rng;
use crate::linalg::sparse::SparseTensor;
use crate::nn::parameters::Parameters;
use crate::options::{OptionSpec, Options};
use crate::progress::Monitor;
use crate::training::classifier::{LabeledPoints, MlpClassifier};
use crate::training::loader::TrainingData;
use crate::training::memory::TrainingShape;
use crate::training::trainer::{OptimizerConfig, train_parameters};

#[derive(Debug)]
pub struct R2fgc;

impl Method for R2fgc {
    fn name(&self) -> &'static str {
        "r2fgc_cluster"
    }

    fn summary(&self) -> &'static str {
        "R²FGC: an autoencoder and a graph autoencoder, trained to preserve relations between nodes across two views."
    }

    fn hyperparameters(&self) -> &'static [&'static OptionSpec] {
        HYPERPARAMETERS
    }

    fn estimate_working_memory(&self, shape: TrainingShape, options: &Options) -> usize {
        let dimensions = select_dimensions(shape.input_dim, shape.k, options);
        let Dimensions { hidden_dim, latent_dim, .. } = dimensions;
        let [local_count, global_count] =
            [&LOCAL_ANCHORS, &GLOBAL_ANCHORS].map(|spec| options.get_or_default::<usize>(spec));
        let floats_per_node = 3000 + 144 * hidden_dim + latent_dim * (40 + 8 * local_count);
        // The global anchors' embeddings, and their copy in the QR decomposition.
        let anchor_bytes = 4 * 2 * global_count * latent_dim;
        shape.estimate_network_memory(dimensions.count_weights(), floats_per_node, options) + anchor_bytes
    }

    fn assign_clusters(&self, input: MethodInput) -> Result<MethodOutput> {
        let MethodInput { context, k, warm_start, options, mut rng, monitor, .. } = input;
        let (rng, config) = (&mut rng, &context.config.r2fgc);
        let filter = context.selection.find_weakest_filter(config.min_filter_score_ratio);
        let data =
            monitor.run_phase("smooth", |monitor| TrainingData::new(context, filter, k, options, rng, monitor))?;
        let batches = Vec::from_iter(data.batches.iter().map(|batch| BatchTensors::new(batch, config)));

        let dimensions = select_dimensions(data.features.column_count(), k, options);
        let mut parameters = Parameters::new(data.features.device());
        let network = R2fgcNetwork::new(dimensions, &mut parameters, rng);
        let objective = Objective { network, options, config };

        monitor.run_phase("pre-train", |monitor| {
            let get_optimizer = || OptimizerConfig::from_options(options, &PRETRAIN_EPOCHS);
            train_parameters(&parameters, get_optimizer(), monitor, |step, tape| {
                Ok(objective.compute_separate_pretrain_loss(&batches[step % batches.len()], tape))
            })?;
            train_parameters(&parameters, get_optimizer(), monitor, |step, tape| {
                Ok(objective.compute_joint_pretrain_loss(&batches[step % batches.len()], rng, tape))
            })
        })?;
        let embeddings = batches.iter().map(|batch| objective.infer_embedding(batch)).collect::<Result<Vec<_>>>()?;
        let centroids = monitor.run_phase("find centroids", |monitor| {
            let labels = match warm_start {
                Some(start) => {
                    start.predict_labels(&data.batches[0].nodes, &data.metric.normalize_rows(&embeddings[0]))
                }
                None => {
                    let labels = initialize_clusters(&embeddings[0], data.metric, k, config, rng, monitor)?;
                    refine_with_spherical_kmeans(&data, labels, k)
                }
            };
            Ok(Centroids::new(&embeddings, &labels, k, &mut parameters))
        })?;
        monitor.run_phase("train", |monitor| {
            let mut augmented = Vec::new();
            for (batch, embedding) in data.batches.iter().zip(&embeddings) {
                monitor.check_cancelled()?;
                augmented.push(AugmentedGraphs::new(&batch.adjacency, embedding, options, config));
            }
            let noise = FeatureNoise::new(&batches[0].features, options.get_or_default(&NOISE), rng);
            train_parameters(&parameters, OptimizerConfig::from_options(options, &EPOCHS), monitor, |step, tape| {
                let index = step % batches.len();
                let get_centroids = |fused: &_| centroids.compute_positions(index, fused);
                Ok(objective.compute_total_loss(&batches[index], &augmented[index], &noise, get_centroids, rng, tape))
            })
        })?;

        let assignment = monitor.run_phase("assign", |monitor| {
            let embedding = objective.infer_embedding(&batches[0])?;
            let batch_assignment = Assignment { probabilities: centroids.predict_probabilities(&embedding), embedding };
            extend_to_all_nodes(batch_assignment, &data, &context.config, rng, monitor)
        })?;
        let postprocessing = PostprocessingPlan::BaselineCheck { features: data.features.shallow_clone() };
        Ok(MethodOutput { assignment, postprocessing })
    }
}

fn select_dimensions(input_dim: usize, k: usize, options: &Options) -> Dimensions {
    let latent_dim = options.get_or_default::<usize>(&CODE_WIDTH).max(k).min(input_dim);
    let hidden_dim = options.get_or_default::<usize>(&HIDDEN_WIDTH).max(2 * latent_dim);
    Dimensions { input_dim, hidden_dim, latent_dim }
}

/// The assignment of all nodes, from that of the first batch.
fn extend_to_all_nodes(
    batch_assignment: Assignment,
    data: &TrainingData,
    config: &Config,
    rng: &mut Rng,
    monitor: Monitor,
) -> Result<Assignment> {
    let (batch, k) = (&data.batches[0], batch_assignment.cluster_count());
    if data.is_full_batch() {
        return Ok(Assignment {
            probabilities: batch.restore_node_order(&batch_assignment.probabilities),
            embedding: batch.restore_node_order(&batch_assignment.embedding),
        });
    }
    // The graph encoder saw only the edges within its batch, so the classifier's input takes one hop on all edges.
    let points = SparseTensor::new(data.build_adjacency_with_self_loops().normalize_rows(), data.features.device())
        .matmul(&data.features);
    let labels = &batch_assignment.probabilities.argmax_rows();
    let training_set = LabeledPoints { points: points.select_rows(&batch.nodes), labels, k };
    let classifier =
        MlpClassifier::fit_noisy_labels(training_set, config.r2fgc.classifier_steps, &config.classifier, rng, monitor)?;
    Ok(Assignment { probabilities: classifier.predict_probabilities(&points), embedding: points })
}
