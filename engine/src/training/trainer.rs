//! The optimizer loop. It returns the state after the last step; there is no validation or checkpoint.

use tch::{COptimizer, Tensor};

use super::options::LEARNING_RATE;
use crate::assignment::ensure_finite;
use crate::error::Result;
use crate::nn::parameters::Parameters;
use crate::nn::sparse_autograd::Tape;
use crate::options::{OptionSpec, Options};
use crate::progress::Monitor;

const ADAM_BETA_1: f64 = 0.9;
const ADAM_BETA_2: f64 = 0.999;
const ADAM_EPSILON: f64 = 1e-8;

/// The settings of one run of Adam.
pub struct OptimizerConfig {
    pub step_count: usize,
    pub learning_rate: f64,
    pub weight_decay: f64,
}

impl OptimizerConfig {
    /// Reads `learning_rate` and the option `step_count`. There is no weight decay.
    pub fn from_options(options: &Options, step_count: &OptionSpec) -> Self {
        Self {
            step_count: options.get_or_default(step_count),
            learning_rate: options.get_or_default(&LEARNING_RATE),
            weight_decay: 0.0,
        }
    }
}

/// Minimizes `compute_loss(step, tape)` with a fresh optimizer state. It does not synchronize with the device until
/// the final check for divergence.
pub fn train_parameters(
    parameters: &Parameters,
    config: OptimizerConfig,
    monitor: Monitor,
    mut compute_loss: impl FnMut(usize, &Tape) -> Result<Tensor>,
) -> Result<()> {
    let OptimizerConfig { step_count, learning_rate, weight_decay } = config;
    let mut optimizer = COptimizer::adam(learning_rate, ADAM_BETA_1, ADAM_BETA_2, weight_decay, ADAM_EPSILON, false)?;
    parameters.iter().try_for_each(|parameter| optimizer.add_parameters(parameter, 0))?;
    for step in 0..step_count {
        monitor.start_step(step, step_count)?;
        optimizer.zero_grad()?;
        let tape = Tape::default();
        let loss = compute_loss(step, &tape)?;
        tape.backward(&loss);
        optimizer.step()?;
    }
    parameters.iter().try_for_each(ensure_finite)
}
