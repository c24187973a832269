//! Saved models, which assign nodes to the clusters of an earlier fit. All methods export the same kinds of model.

pub mod classifier;
pub mod distillation;
pub mod export;
pub mod format;
pub mod lookup;
mod predict;
pub mod refinement;
#[cfg(test)]
mod tests;
pub mod transform;

use classifier::ClassifierPredictor;
use lookup::LookupPredictor;

pub struct Model {
    pub(crate) metadata: ModelMetadata,
    /// The cluster id of each label.
    pub(crate) cluster_ids: Vec<i32>,
    pub(crate) predictor: Predictor,
}

/// What a model records about its fit.
#[derive(serde::Serialize, serde::Deserialize)]
pub(crate) struct ModelMetadata {
    pub method: String,
    /// Opaque to the engine.
    pub feature_layout: serde_json::Value,
    /// Opaque to the engine.
    pub column_options: serde_json::Value,
    /// `None` if the fit had no edge weights.
    pub geometric_mean_weight: Option<f64>,
}

pub(crate) enum Predictor {
    Classifier(Box<ClassifierPredictor>),
    Lookup(LookupPredictor),
}

impl Model {
    /// The name of the method that was fitted.
    pub fn method(&self) -> &str {
        &self.metadata.method
    }

    pub fn cluster_count(&self) -> usize {
        self.cluster_ids.len()
    }

    /// The `feature_layout` of the fit's `ExportOptions`.
    pub fn feature_layout(&self) -> &serde_json::Value {
        &self.metadata.feature_layout
    }

    /// The `column_options` of the fit's `ExportOptions`, or null if the file has none.
    pub fn column_options(&self) -> &serde_json::Value {
        &self.metadata.column_options
    }

    /// Whether any edge of the fit had a weight other than 1.
    pub fn is_weighted(&self) -> bool {
        self.metadata.geometric_mean_weight.is_some()
    }
}
