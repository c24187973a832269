//! The state of an out-of-core fit or prediction, and the steps that apply it to a block of nodes.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};
use tch::Device;

use super::block::{ClusterTotals, run_block_step};
use crate::assignment::{Assignment, Clustering};
use crate::error::{Error, ErrorKind, Result};
use crate::graph::propagation::GraphFilter;
use crate::linalg::dense::{DenseMatrix, to_column_tensor};
use crate::model::classifier::ClassifierPredictor;
use crate::model::format::convert::{decode_transform, encode_transform};
use crate::model::format::safetensors::{FileFormat, TensorStore};
use crate::model::format::v1;
use crate::model::lookup::LOOKUP_FILTER;
use crate::model::refinement::SbmRefinement;
use crate::model::transform::FeatureTransform;
use crate::model::{Model, ModelMetadata, Predictor};
use crate::options::Options;
use crate::postprocessing::labels::rank_clusters;
use crate::preprocessing::table::FeatureTable;
use crate::progress::{Monitor, NoopObserver};

/// The format of a temporary file, which does not outlive its fit.
const PREPROCESSOR_FORMAT: FileFormat = FileFormat { name: "graphcluster preprocessor", version: 1 };

/// The result of the first step of a fit. It suffices to transform and propagate features.
pub struct FittedPreprocessor {
    pub(super) metadata: ModelMetadata,
    pub(super) max_k: usize,
    /// Its metric and filter are provisional.
    pub(super) transform: FeatureTransform,
}

/// `Metadata` is a reference for writing, and an owned value for reading.
#[derive(Serialize, Deserialize)]
struct PreprocessorDescription<Metadata> {
    metadata: Metadata,
    max_k: usize,
    transform: v1::View,
}

impl FittedPreprocessor {
    pub(super) fn open(bytes: &[u8], name: &str, device: Device) -> Result<Self> {
        PREPROCESSOR_FORMAT.read_file(bytes, name, device, |description, tensors| {
            let PreprocessorDescription { metadata, max_k, transform } = description;
            Ok(Self { metadata, max_k, transform: decode_transform(transform, tensors)? })
        })
    }

    pub(super) fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut tensors = TensorStore::default();
        let transform = encode_transform(&self.transform, &mut tensors);
        let description = PreprocessorDescription { metadata: &self.metadata, max_k: self.max_k, transform };
        PREPROCESSOR_FORMAT.write_file(&description, tensors)
    }
}

/// What the block steps apply. Its tensors are on the CPU. A step that the state does not support is an internal error.
pub enum FitState {
    Preprocessed(FittedPreprocessor),
    Fitted(Model),
}

impl From<Model> for FitState {
    fn from(model: Model) -> Self {
        Self::Fitted(model)
    }
}

impl FitState {
    /// Deserializes either state. `name` identifies the file in error messages.
    pub fn open(bytes: &[u8], name: &str) -> Result<Self> {
        match PREPROCESSOR_FORMAT.has_signature(bytes) {
            true => run_block_step(|| FittedPreprocessor::open(bytes, name, Device::Cpu)).map(Self::Preprocessed),
            false => Model::open_on_host(bytes, name).map(Self::Fitted),
        }
    }

    /// For [`Self::Fitted`], the result is a model file.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        match self {
            Self::Preprocessed(preprocessor) => preprocessor.to_bytes(),
            Self::Fitted(model) => model.to_bytes(),
        }
    }

    /// The number of clusters, or its upper bound before the fit.
    pub fn cluster_count(&self) -> usize {
        match self {
            Self::Preprocessed(preprocessor) => preprocessor.max_k,
            Self::Fitted(model) => model.cluster_count(),
        }
    }

    /// The number of values that are propagated for each node.
    pub fn feature_count(&self) -> usize {
        self.transform().map_or(self.cluster_count(), FeatureTransform::feature_count)
    }

    pub fn feature_layout(&self) -> &serde_json::Value {
        &self.metadata().feature_layout
    }

    /// `None` if the fit had no edge weights.
    pub fn geometric_mean_weight(&self) -> Option<f64> {
        self.metadata().geometric_mean_weight
    }

    pub fn filter(&self) -> GraphFilter {
        self.transform().map_or(LOOKUP_FILTER, |transform| transform.filter)
    }

    /// The number of times that [`Self::update_beliefs`] must run.
    pub fn refinement_iterations(&self) -> usize {
        self.require_refinement().map_or(0, |refinement| refinement.iteration_count)
    }

    /// Whether the nodes' features come from [`Self::transform_features`], or else from [`Self::look_up_members`].
    pub fn uses_features(&self) -> bool {
        self.transform().is_some()
    }

    /// The unsmoothed features of a block.
    pub fn transform_features(&self, table: &FeatureTable) -> Result<DenseMatrix> {
        let transform = self.require_transform()?;
        run_block_step(|| Ok(DenseMatrix::from_tensor(&transform.transform_table(table, Monitor::new(&NoopObserver))?)))
    }

    /// The stored membership of the nodes with these `hash_node_id` keys, which a lookup model uses as features.
    pub fn look_up_members(&self, node_keys: &[u64]) -> Result<DenseMatrix> {
        let Predictor::Lookup(predictor) = &self.require_model()?.predictor else {
            return Err(Error::internal("look_up_members requires a lookup model"));
        };
        run_block_step(|| Ok(DenseMatrix::from_tensor(&predictor.look_up_members(node_keys, self.cluster_count()))))
    }

    /// The values of hop 0.
    pub fn compute_propagation_input(&self, features: &DenseMatrix, degrees: &[f32]) -> Result<DenseMatrix> {
        let Some(FeatureTransform { feature_kind, .. }) = self.transform() else { return Ok(features.clone()) };
        let get_degrees = || degrees.iter().copied().map(f64::from).collect();
        run_block_step(|| {
            Ok(DenseMatrix::from_tensor(&feature_kind.scale_by_degree(&features.to_tensor(), get_degrees)))
        })
    }

    /// The cluster probabilities before refinement.
    pub fn compute_initial_beliefs(&self, features: &DenseMatrix, smoothed: &DenseMatrix) -> Result<DenseMatrix> {
        run_block_step(|| {
            let (features, smoothed) = (features.to_tensor(), smoothed.to_tensor());
            Ok(DenseMatrix::from_tensor(&match &self.require_model()?.predictor {
                Predictor::Classifier(predictor) => {
                    predictor.classify_points(&predictor.transform.concatenate_features(&features, &smoothed))
                }
                Predictor::Lookup(predictor) => predictor.compute_beliefs(&features, &smoothed),
            }))
        })
    }

    /// The messages that a block sends in one refinement iteration.
    pub fn compute_messages(&self, beliefs: &DenseMatrix) -> Result<DenseMatrix> {
        let parameters = &self.require_refinement()?.parameters;
        run_block_step(|| Ok(DenseMatrix::from_tensor(&parameters.compute_messages(&beliefs.to_tensor()))))
    }

    /// The beliefs after one iteration. `aggregated_messages` are the weighted sums of the neighbors' messages.
    pub fn update_beliefs(
        &self,
        features: &DenseMatrix,
        aggregated_messages: &DenseMatrix,
        degrees: &[f32],
    ) -> Result<DenseMatrix> {
        let (feature_kind, refinement) = (self.require_transform()?.feature_kind, self.require_refinement()?);
        run_block_step(|| {
            let degrees = to_column_tensor(degrees, Device::Cpu);
            let mut scores = refinement.parameters.compute_scores(aggregated_messages.to_tensor(), &degrees);
            scores += refinement.feature_model.transform(&feature_kind.normalize_features(&features.to_tensor()));
            Ok(DenseMatrix::from_tensor(&scores.softmax(1, None)))
        })
    }

    /// The result for a block. `smoothed` is needed only if `options` request an embedding.
    pub fn assign_clusters(
        &self,
        beliefs: &DenseMatrix,
        smoothed: Option<&DenseMatrix>,
        options: &Options,
    ) -> Result<Clustering> {
        run_block_step(|| {
            let embedding = self
                .transform()
                .zip(smoothed)
                .map(|(transform, smoothed)| transform.metric.normalize_rows(&smoothed.to_tensor()));
            let assignment =
                Assignment { probabilities: beliefs.to_tensor(), embedding: embedding.unwrap_or_default() };
            Ok(assignment.to_clustering(&assignment.predict_labels()?, &self.require_model()?.cluster_ids, options))
        })
    }

    /// Ends a fit, given the `totals` of all nodes. Unless the ids come from previous clusters, they count from 0 by
    /// descending size. An empty cluster is an error, because reseeding it needs the probabilities of all nodes.
    pub fn finalize_cluster_ids(&mut self, totals: &ClusterTotals, has_previous: bool) -> Result<()> {
        let (k, empty_count) = (self.cluster_count(), totals.sizes.iter().filter(|&&size| size == 0).count());
        if empty_count > 0 {
            let message = format!("{empty_count} of k = {k} clusters are empty after assignment. Reduce k.");
            return Err(Error::new(ErrorKind::Training, message));
        }
        if let (Self::Fitted(model), false) = (self, has_previous) {
            let ranks = rank_clusters(k, |label| Reverse(totals.sizes[label]));
            model.cluster_ids = ranks.into_iter().map(|rank| rank as i32).collect();
        }
        Ok(())
    }

    fn metadata(&self) -> &ModelMetadata {
        let (Self::Preprocessed(FittedPreprocessor { metadata, .. }) | Self::Fitted(Model { metadata, .. })) = self;
        metadata
    }

    /// `None` for a lookup model.
    fn transform(&self) -> Option<&FeatureTransform> {
        match self {
            Self::Preprocessed(preprocessor) => Some(&preprocessor.transform),
            Self::Fitted(Model { predictor: Predictor::Classifier(predictor), .. }) => Some(&predictor.transform),
            Self::Fitted(_) => None,
        }
    }

    fn require_model(&self) -> Result<&Model> {
        let Self::Fitted(model) = self else { return Err(Error::internal("this step requires a fitted model")) };
        Ok(model)
    }

    pub(super) fn require_transform(&self) -> Result<&FeatureTransform> {
        self.transform().ok_or_else(|| Error::internal("this step requires a model that uses features"))
    }

    fn require_refinement(&self) -> Result<&SbmRefinement> {
        if let Predictor::Classifier(predictor) = &self.require_model()?.predictor
            && let Some(refinement) = &predictor.refinement
        {
            return Ok(refinement);
        }
        Err(Error::internal("this step requires a model with refinement parameters"))
    }

    pub(super) fn require_classifier_mut(&mut self) -> Result<&mut ClassifierPredictor> {
        match self {
            Self::Fitted(Model { predictor: Predictor::Classifier(predictor), .. }) => Ok(predictor),
            _ => Err(Error::internal("this step requires a fitted classifier")),
        }
    }
}
