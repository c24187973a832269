//! The interface of a clustering method.

use std::fmt::Debug;

use tch::Tensor;

use crate::assignment::Assignment;
use crate::error::Result;
use crate::graph::propagation::TransitionMatrix;
use crate::linalg::random::Rng;
use crate::model_selection::context::FitContext;
use crate::options::{DEVICE, EMBEDDING, OptionSpec, Options, PROBABILITIES, SEED, SMOOTHING};
use crate::progress::Monitor;
use crate::training::memory::TrainingShape;
use crate::warm_start::WarmStart;

/// An algorithm that clusters the nodes of a graph. An `Estimator` runs it.
pub trait Method: Debug + Sync {
    /// The name under which it is called, and which a saved model records.
    fn name(&self) -> &'static str;

    /// A short description for the reference page.
    fn summary(&self) -> &'static str;

    /// Whether k may be omitted.
    fn can_select_k(&self) -> bool {
        false
    }

    /// The options that only this method reads.
    fn hyperparameters(&self) -> &'static [&'static OptionSpec] {
        &[]
    }

    /// All options of a fit with this method.
    fn options(&self) -> Vec<&'static OptionSpec> {
        [&[&SEED, &DEVICE, &EMBEDDING, &PROBABILITIES, &SMOOTHING], self.hyperparameters()].concat()
    }

    /// The bytes for the parameters, and for a sample or a batch, which stops growing with the graph once it is full.
    fn estimate_working_memory(&self, shape: TrainingShape, options: &Options) -> usize;

    #[doc(hidden)]
    fn assign_clusters(&self, input: MethodInput) -> Result<MethodOutput>;
}

pub struct MethodInput<'a> {
    pub context: &'a FitContext,
    /// The number of clusters, or its upper bound if `selects_k`.
    pub k: usize,
    pub selects_k: bool,
    /// If it has as many clusters as the output, the output's labels must correspond to its labels.
    pub warm_start: Option<&'a WarmStart>,
    pub options: &'a Options,
    pub rng: Rng,
    pub monitor: Monitor<'a>,
}

pub struct MethodOutput {
    pub assignment: Assignment,
    pub postprocessing: PostprocessingPlan,
}

/// The post-processing that suits a method's output, with the intermediate results that it reuses.
pub enum PostprocessingPlan {
    /// The user asked for raw pseudo-labels.
    Skip,
    /// Belief propagation on the full graph, if a block model applies.
    BlockModel,
    /// The same, after a comparison of a network's clusters with the k-means baseline. If the baseline wins, it is
    /// extended to all nodes on `features`.
    BaselineCheck { features: Tensor },
    /// Label propagation or a block model, as the validation edges decide.
    ValidatedRefinement {
        training_transitions: TransitionMatrix,
        /// The labels of the validation nodes for a second initialization of the block model.
        kmeans_labels: Vec<u32>,
    },
}
