//! The output of model selection.

use super::scorer::ValidationScorer;
use super::smoothing::SmoothingSelection;
use super::split::EdgeSplit;
use crate::config::Config;
use crate::dataset::Dataset;
use crate::sbm::applicability::is_sbm_applicable;

/// The read-only inputs of all later stages.
pub struct FitContext {
    pub dataset: Dataset,
    pub split: EdgeSplit,
    pub scorer: ValidationScorer,
    pub selection: SmoothingSelection,
    pub config: Config,
}

impl FitContext {
    pub fn is_sbm_applicable(&self) -> bool {
        is_sbm_applicable(&self.dataset.statistics, self.dataset.feature_kind, &self.config.sbm)
    }
}
