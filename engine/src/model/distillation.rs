//! Distills a fit's clusters into a classifier and a fixed number of belief propagation iterations.

use std::ops::ControlFlow;

use tch::{Reduction, Tensor};

use super::classifier::ClassifierPredictor;
use super::refinement::SbmRefinement;
use super::transform::FeatureTransform;
use crate::config::Config;
use crate::config::export::{DistillationConfig, RefinementTrainingStage};
use crate::error::{ErrorKind, Result};
use crate::linalg::csr::Csr;
use crate::linalg::dense::MatrixExt;
use crate::linalg::labels::encode_one_hot;
use crate::linalg::random::Rng;
use crate::linalg::sparse::SparseWithTranspose;
use crate::linear_model::affine::AffineMap;
use crate::linear_model::lda::Lda;
use crate::model_selection::context::FitContext;
use crate::nn::parameters::Parameters;
use crate::nn::sparse_autograd::run_without_gradients;
use crate::progress::Monitor;
use crate::sbm::belief_propagation::{Iteration, propagate_beliefs_until};
use crate::sbm::mean_field::MeanField;
use crate::sbm::model::SbmParameters;
use crate::training::classifier::{LabeledPoints, MlpClassifier};
use crate::training::trainer::{OptimizerConfig, train_parameters};

/// The fit's output for each node.
pub struct Teacher {
    pub labels: Vec<u32>,
    pub probabilities: Tensor,
}

impl Teacher {
    /// The fraction of the labels that `beliefs` reproduce.
    fn compute_agreement(&self, beliefs: &Tensor) -> f64 {
        let matches =
            beliefs.argmax_rows().into_iter().zip(&self.labels).filter(|(actual, expected)| actual == *expected);
        matches.count() as f64 / self.labels.len() as f64
    }
}

/// A candidate refinement, and the model's agreement with the teacher under it.
pub struct Student {
    pub refinement: Option<SbmRefinement>,
    pub agreement: f64,
}

/// A predictor without refinement. `points` are the classifier input of `transform`, with one row for each label.
pub fn distill_classifier(
    transform: FeatureTransform,
    points: &Tensor,
    labels: &[u32],
    k: usize,
    config: &Config,
    rng: &mut Rng,
    monitor: Monitor,
) -> Result<ClassifierPredictor> {
    let rows = rng.sample_indices(labels.len(), config.distillation.sample_size);
    let rows = rng.shuffle(rows);
    let sample = points.select_rows(&rows);
    let compute_scales = |half: &Tensor| {
        half.first_rows(1).ones_like() / (half - half.column_means()).mean_squared_norm().sqrt().clamp_min(1e-6)
    };
    let halves = sample.chunk(2, 1);
    // The unsmoothed features are noisier, and mainly identify nodes that differ from their neighbors.
    let unsmoothed_scales = compute_scales(&halves[0]) * config.distillation.unsmoothed_feature_scale;
    let input_scales = Tensor::cat(&[unsmoothed_scales, compute_scales(&halves[1])], 1);
    let labels = &Vec::from_iter(rows.iter().map(|&row| labels[row as usize]));
    let training_set = LabeledPoints { points: sample * &input_scales, labels, k };
    let classifier = MlpClassifier::distill_labels(training_set, &config.classifier, rng, monitor)?;
    Ok(ClassifierPredictor { transform, input_scales, classifier, refinement: None })
}

/// The refinement that brings the classifier's `initial_beliefs` closest to the teacher, if it needs any.
pub fn distill_refinement(
    context: &FitContext,
    initial_beliefs: Tensor,
    teacher: &Teacher,
    rng: &mut Rng,
    monitor: Monitor,
) -> Result<Student> {
    let (dataset, config) = (&context.dataset, &context.config.distillation);
    let agreement = teacher.compute_agreement(&initial_beliefs);
    let min_iterations = if context.is_sbm_applicable() { config.min_sbm_iterations } else { 0 };
    if agreement >= config.target_agreement && min_iterations == 0 {
        return Ok(Student { refinement: None, agreement });
    }
    let (adjacency, k) = (&*dataset.adjacency, initial_beliefs.column_count());
    let distiller = RefinementDistiller {
        adjacency,
        mean_field: MeanField::new(adjacency, |_, _| true, k, dataset.device(), &context.config.sbm),
        features: dataset.feature_kind.normalize_features(&dataset.features),
        initial_beliefs,
        teacher,
        config,
        monitor,
    };
    let student = distiller.select_iteration_count(agreement, min_iterations)?;
    let iteration_cost = k * (adjacency.entry_count() + adjacency.row_count() * k);
    if student.agreement < config.min_untrained_agreement && iteration_cost <= config.max_iteration_cost {
        return distiller.train_refinement(student, rng);
    }
    Ok(student)
}

struct RefinementDistiller<'a> {
    adjacency: &'a Csr,
    mean_field: MeanField,
    /// Normalized and unsmoothed.
    features: Tensor,
    initial_beliefs: Tensor,
    teacher: &'a Teacher,
    config: &'a DistillationConfig,
    monitor: Monitor<'a>,
}

impl RefinementDistiller<'_> {
    fn fit_feature_model(&self, membership: &Tensor) -> AffineMap {
        Lda::new(self.features.shallow_clone()).fit(membership)
    }

    fn compute_beliefs(&self, refinement: &SbmRefinement) -> Result<Tensor> {
        refinement.refine_beliefs(
            &self.mean_field.graph,
            &self.features,
            self.initial_beliefs.shallow_clone(),
            self.monitor,
        )
    }

    /// Estimates the parameters from the teacher's labels, and adds iterations while they raise the `agreement`.
    fn select_iteration_count(&self, mut agreement: f64, min_iterations: usize) -> Result<Student> {
        let Self { teacher, config, .. } = self;
        let membership = encode_one_hot(&teacher.labels, self.initial_beliefs.column_count(), self.features.device());
        let feature_model = self.fit_feature_model(&membership);
        let parameters = self.mean_field.estimate_parameters(&membership);
        drop(membership);
        let refinement = SbmRefinement { feature_model, parameters, iteration_count: config.max_iterations };
        let mut iteration_count = 0;
        let _ = propagate_beliefs_until(
            self.initial_beliefs.shallow_clone(),
            config.max_iterations,
            self.monitor,
            refinement.create_update_rule(&self.mean_field.graph, &self.features),
            |Iteration { number, beliefs, .. }| {
                let new_agreement = teacher.compute_agreement(beliefs);
                if new_agreement > agreement.min(config.target_agreement) {
                    (agreement, iteration_count) = (new_agreement, number);
                }
                let is_done =
                    number >= min_iterations && (iteration_count < number || agreement >= config.target_agreement);
                if is_done { ControlFlow::Break(beliefs.shallow_clone()) } else { ControlFlow::Continue(()) }
            },
        )?;
        Ok(Student {
            refinement: (iteration_count > 0).then_some(SbmRefinement { iteration_count, ..refinement }),
            agreement,
        })
    }

    /// Trains the parameters to end in the teacher's probabilities, and returns the result if it beats `best`. With weak
    /// clusters, the estimated parameters are overconfident, because mean-field messages reinforce themselves. Only
    /// the last iteration is differentiated.
    fn train_refinement(&self, mut best: Student, rng: &mut Rng) -> Result<Student> {
        let Self { adjacency, mean_field, teacher, config, .. } = self;
        let (k, device) = (self.initial_beliefs.column_count(), self.features.device());
        let sample_size = config.training_message_values as f64 / (k as f64 * (adjacency.mean_degree() + 1.0));
        let nodes = rng.sample_indices(adjacency.row_count(), (sample_size as usize).max(k));
        let (edges, neighbors) = compact_columns(adjacency.select_rows(&nodes));
        let edges = SparseWithTranspose::new(edges, neighbors.len(), device);
        let [features, degrees, target] = [&self.features, &mean_field.graph.degrees, &teacher.probabilities]
            .map(|matrix| matrix.select_rows(&nodes));

        // The trained tensors are corrections to these estimates.
        let AffineMap { weights, bias } = self.fit_feature_model(&teacher.probabilities);
        let affinities = mean_field.estimate_affinities(&teacher.probabilities);
        let (volumes, priors) = (degrees.tr().matmul(&target), target.column_means());
        let feature_norm = features.mean_squared_norm().sqrt().clamp_min(1e-6);
        let mut parameters = Parameters::new(device);
        let [log_sharpness, weight_offsets, log_affinity_scales, log_volume_scales, log_prior_scales] =
            [[1, 1], [features.column_count(), k], [k, k], [1, k], [1, k]].map(|shape| parameters.add_zeros(&shape));
        let build_refinement = |iteration_count| SbmRefinement {
            feature_model: AffineMap {
                weights: (&weights + &weight_offsets / &feature_norm) * log_sharpness.exp(),
                bias: &bias * log_sharpness.exp(),
            },
            parameters: SbmParameters::new(
                &affinities * log_affinity_scales.exp(),
                &(&volumes * log_volume_scales.exp()),
                &(&priors * log_prior_scales.exp()),
            ),
            iteration_count,
        };
        for &RefinementTrainingStage { iterations, steps } in &config.training_stages {
            let optimizer =
                OptimizerConfig { step_count: steps, learning_rate: config.learning_rate, weight_decay: 0.0 };
            let result = train_parameters(&parameters, optimizer, self.monitor, |_, tape| {
                let neighbor_beliefs =
                    run_without_gradients(|| self.compute_beliefs(&build_refinement(iterations - 1)))?
                        .select_rows(&neighbors);
                // The two sides of the sparse product are separate autograd segments, so each builds its own refinement.
                let aggregated =
                    tape.matmul(&edges, &build_refinement(1).parameters.compute_messages(&neighbor_beliefs));
                let refinement = build_refinement(1);
                // `aggregated` is a leaf tensor, and `compute_scores` works in place, so it gets a copy.
                let scores = refinement.parameters.compute_scores(aggregated * 1.0, &degrees)
                    + refinement.feature_model.transform(&features);
                Ok(scores.cross_entropy_loss::<Tensor>(&target, None, Reduction::Mean, -100, 0.0))
            });
            match result {
                // Divergence here does not invalidate the fit or `best`.
                Err(error) if error.kind() == ErrorKind::Training => break,
                other => other?,
            }
            let refinement = run_without_gradients(|| build_refinement(iterations));
            let agreement = teacher.compute_agreement(&self.compute_beliefs(&refinement)?);
            if agreement <= best.agreement {
                break;
            }
            best = Student { refinement: Some(refinement), agreement };
            if agreement >= config.min_untrained_agreement {
                break;
            }
        }
        Ok(best)
    }
}

/// Removes the empty columns of `matrix`. Also returns the original index of each remaining column.
fn compact_columns(mut matrix: Csr) -> (Csr, Vec<u32>) {
    let mut used_columns = matrix.columns.clone();
    used_columns.sort_unstable();
    used_columns.dedup();
    matrix.columns.iter_mut().for_each(|column| *column = used_columns.partition_point(|other| other < column) as u32);
    (matrix, used_columns)
}
