//! The thresholds and tuned values of a fit, with one struct for each stage. Users set options instead; a config is
//! for experiments (`examples/benchmark.rs` overrides any field).
//!
//! Three kinds of constant stay next to their code: block sizes, the internals of general numerical routines
//! (k-means, LDA, eigensolvers, t-SNE), and values that prediction uses, which a saved model depends on.

mod define;
pub mod export;
pub mod methods;
pub mod model_selection;
pub mod postprocessing;
pub mod preprocessing;

use serde::{Deserialize, Serialize};

/// The configs of all stages, in stage order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Config {
    pub preprocessing: preprocessing::PreprocessingConfig,
    pub validation: model_selection::ValidationConfig,
    pub smoothing: model_selection::SmoothingConfig,
    pub feature_source: model_selection::FeatureSourceConfig,
    pub spectral_embedding: model_selection::SpectralEmbeddingConfig,
    pub cluster_count: model_selection::ClusterCountConfig,
    pub warm_start: methods::WarmStartConfig,
    pub ensemble: methods::EnsembleConfig,
    pub training: methods::TrainingConfig,
    pub classifier: methods::ClassifierConfig,
    pub r2fgc: methods::R2fgcConfig,
    pub dsagc: methods::DsagcConfig,
    pub postprocessing: postprocessing::PostprocessingConfig,
    pub sbm: postprocessing::SbmConfig,
    pub distillation: export::DistillationConfig,
    pub out_of_core: export::OutOfCoreConfig,
}
