//! A two-layer perceptron that learns the labels of some nodes and predicts all others.

use tch::{Device, Kind, Tensor};

use super::trainer::{OptimizerConfig, train_parameters};
use crate::config::methods::ClassifierConfig;
use crate::error::Result;
use crate::linalg::dense::{MatrixExt, map_row_blocks, to_index_tensor};
use crate::linalg::random::Rng;
use crate::linear_model::affine::AffineMap;
use crate::nn::linear::{Activation, LinearLayer, forward_layers};
use crate::nn::parameters::Parameters;
use crate::progress::Monitor;

const BLOCK_ROWS: usize = 1 << 12;

pub struct MlpClassifier {
    pub hidden: AffineMap,
    pub output: AffineMap,
}

/// A classifier's training set, with one of the k `labels` for each row of `points`.
pub struct LabeledPoints<'a> {
    pub points: Tensor,
    pub labels: &'a [u32],
    pub k: usize,
}

impl MlpClassifier {
    /// Full-batch training on labels of which some are wrong. Weight decay prevents memorizing those, and fewer rows
    /// need more of it.
    pub fn fit_noisy_labels(
        data: LabeledPoints,
        step_count: usize,
        config: &ClassifierConfig,
        rng: &mut Rng,
        monitor: Monitor,
    ) -> Result<Self> {
        let row_count = data.points.row_count();
        let weight_decay = (config.weight_decay_scale / row_count as f64).min(config.max_weight_decay) / data.k as f64;
        let optimizer = OptimizerConfig { step_count, learning_rate: config.learning_rate, weight_decay };
        Self::fit(data, optimizer, row_count, config, rng, monitor)
    }

    /// Reproduces the labels, with just enough weight decay to generalize. The rows must be shuffled.
    pub fn distill_labels(
        data: LabeledPoints,
        config: &ClassifierConfig,
        rng: &mut Rng,
        monitor: Monitor,
    ) -> Result<Self> {
        let optimizer = OptimizerConfig {
            step_count: config.distillation_steps,
            learning_rate: config.learning_rate,
            weight_decay: config.distillation_weight_decay_scale / (data.points.row_count() * data.k) as f64,
        };
        Self::fit(data, optimizer, config.distillation_batch_size, config, rng, monitor)
    }

    /// Minimizes the cross-entropy.
    fn fit(
        LabeledPoints { points, labels, k }: LabeledPoints,
        optimizer: OptimizerConfig,
        batch_size: usize,
        config: &ClassifierConfig,
        rng: &mut Rng,
        monitor: Monitor,
    ) -> Result<Self> {
        let (input_dim, hidden_dim) = (points.column_count(), config.min_hidden_dim.max(2 * k));
        let mut parameters = Parameters::new(points.device());
        let hidden_weight = rng.draw_normal(input_dim, hidden_dim, Device::Cpu) / (input_dim as f64).sqrt();
        let output_weight = Tensor::zeros([hidden_dim as i64, k as i64], (Kind::Float, Device::Cpu));
        let layers = [
            LinearLayer::new(hidden_weight, true, Activation::Relu, &mut parameters),
            LinearLayer::new(output_weight, true, Activation::Identity, &mut parameters),
        ];
        let batch_count = points.row_count().div_ceil(batch_size) as i64;
        let inputs = points.chunk(batch_count, 0);
        let targets = to_index_tensor(labels, points.device()).to_kind(Kind::Int64).chunk(batch_count, 0);
        train_parameters(&parameters, optimizer, monitor, |step, _| {
            let batch = step % inputs.len();
            Ok(forward_layers(&layers, &inputs[batch]).cross_entropy_for_logits(&targets[batch]))
        })?;
        let [hidden, output] = layers.map(LinearLayer::into_affine_map);
        Ok(Self { hidden, output })
    }

    pub fn predict_probabilities(&self, points: &Tensor) -> Tensor {
        map_row_blocks(points, BLOCK_ROWS, |block| {
            self.output.transform(&self.hidden.transform(block).relu_()).softmax(1, None)
        })
    }
}
