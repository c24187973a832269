//! DSAGC: deep self-supervised attributed graph clustering.
//!
//! A symmetric graph autoencoder is trained towards its own spectral clusters. The most reliable of those
//! pseudo-labels then train a classifier on low-pass filtered features.

mod filter;
mod losses;
mod network;
mod options;
mod reliability;
mod train;

use filter::apply_low_pass_filter;
use options::{
    CENTRAL_SHARE, CLASSIFIER_EPOCHS, CODE_WIDTH, FILTER_ORDER, HIDDEN_WIDTH, HYPERPARAMETERS, MARGIN_SHARE, NEIGHBORS,
};
use reliability::{ReliableFractions, select_reliable_rows};
use train::{PseudoLabels, train_autoencoder};

use super::method::{Method, MethodInput, MethodOutput, PostprocessingPlan};
use super::pseudo_labels::refine_with_spherical_kmeans;
use crate::assignment::Assignment;
use crate::error::Result;
use crate::linalg::dense::MatrixExt;
use crate::linalg::labels::encode_one_hot;
use crate::options::{OptionSpec, Options};
use crate::training::classifier::{LabeledPoints, MlpClassifier};
use crate::training::loader::TrainingData;
use crate::training::memory::TrainingShape;

#[derive(Debug)]
pub struct Dsagc;

impl Method for Dsagc {
    fn name(&self) -> &'static str {
        "dsagc_cluster"
    }

    fn summary(&self) -> &'static str {
        "DSAGC: a symmetric graph autoencoder whose most reliable pseudo-labels train a classifier."
    }

    fn hyperparameters(&self) -> &'static [&'static OptionSpec] {
        HYPERPARAMETERS
    }

    fn estimate_working_memory(&self, shape: TrainingShape, options: &Options) -> usize {
        let [hidden_dim, latent_dim] = [&HIDDEN_WIDTH, &CODE_WIDTH].map(|spec| options.get_or_default::<usize>(spec));
        let latent_dim = latent_dim.min(shape.input_dim);
        let weight_count = hidden_dim * (3 * shape.input_dim + 2 * latent_dim);
        // The constant term covers the default kNN graph.
        let knn_floats = 8 * options.get::<usize>(&NEIGHBORS).unwrap_or(0);
        shape.estimate_network_memory(weight_count, 5000 + 8 * (hidden_dim + latent_dim) + knn_floats, options)
    }

    fn assign_clusters(&self, input: MethodInput) -> Result<MethodOutput> {
        let MethodInput { context, k, warm_start, options, mut rng, monitor, .. } = input;
        let (rng, config) = (&mut rng, &context.config);
        let filter = context.selection.find_weakest_filter(config.dsagc.min_filter_score_ratio);
        let data =
            monitor.run_phase("smooth", |monitor| TrainingData::new(context, filter, k, options, rng, monitor))?;
        let PseudoLabels { embedding, labels } = train_autoencoder(&data, k, options, &config.dsagc, rng, monitor)?;
        let batch = &data.batches[0];
        let labels = match warm_start {
            Some(start) => start.predict_labels(&batch.nodes, &embedding),
            None => refine_with_spherical_kmeans(&data, labels, k),
        };

        let step_count = options.get_or_default::<usize>(&CLASSIFIER_EPOCHS);
        if step_count == 0 && data.is_full_batch() {
            let probabilities = batch.restore_node_order(&encode_one_hot(&labels, k, embedding.device()));
            let assignment = Assignment { probabilities, embedding: batch.restore_node_order(&embedding) };
            return Ok(MethodOutput { assignment, postprocessing: PostprocessingPlan::Skip });
        }
        let assignment = monitor.run_phase("classify", |monitor| {
            let fractions = ReliableFractions {
                centrality: options.get_or_default(&CENTRAL_SHARE),
                margin: options.get_or_default(&MARGIN_SHARE),
            };
            let rows = select_reliable_rows(&embedding, &labels, k, fractions, data.metric);
            let (nodes, labels): (Vec<u32>, Vec<u32>) =
                rows.iter().map(|&row| (batch.nodes[row as usize], labels[row as usize])).unzip();
            let (adjacency, order) = (data.build_adjacency_with_self_loops(), options.get_or_default(&FILTER_ORDER));
            let points =
                data.metric.normalize_rows(&apply_low_pass_filter(adjacency, &data.features, order, rng, monitor)?);
            let training_set = LabeledPoints { points: points.select_rows(&nodes), labels: &labels, k };
            let classifier =
                MlpClassifier::fit_noisy_labels(training_set, step_count.max(1), &config.classifier, rng, monitor)?;
            Ok(Assignment { probabilities: classifier.predict_probabilities(&points), embedding: points })
        })?;
        Ok(MethodOutput { assignment, postprocessing: PostprocessingPlan::BaselineCheck { features: data.features } })
    }
}
