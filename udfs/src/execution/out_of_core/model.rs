//! A model in the staging directory, where every task can read it.

use datafusion::common::{Result, internal_err};
use graphcluster_engine::out_of_core::{FitState, GraphFilter};

use super::keys::KeyType;
use super::operators::Plan;
use super::runner::StageRunner;
use super::stage::model_step::ModelStep;
use super::stage::step::StageStep;
use super::staging::table::{StagedTable, TableLayout};
use crate::error::convert_engine_error;
use crate::input::features::layout::FeatureLayout;
use crate::input::features::layout_v1::decode_layout;
use crate::input::graph::GraphSource;

/// The name of a staged model in error messages.
pub const STAGED_MODEL_LABEL: &str = "the staged model";

/// The URL of a serialized [`FitState`], and the properties of it that planning the stages requires.
pub struct StagedModel {
    pub url: String,
    pub feature_count: usize,
    pub cluster_count: usize,
    pub layout: FeatureLayout,
    pub uses_features: bool,
    pub geometric_mean_weight: Option<f64>,
    pub filter: GraphFilter,
    pub refinement_iterations: usize,
}

impl StagedModel {
    /// Describes a `state` that is already staged at `url`.
    pub fn new(url: String, state: &FitState) -> Result<Self> {
        Ok(Self {
            url,
            feature_count: state.feature_count(),
            cluster_count: state.cluster_count(),
            layout: decode_layout(state.feature_layout(), STAGED_MODEL_LABEL)?,
            uses_features: state.uses_features(),
            geometric_mean_weight: state.geometric_mean_weight(),
            filter: state.filter(),
            refinement_iterations: state.refinement_iterations(),
        })
    }

    /// Stages `state`. The future does not borrow it, because tensors cannot be shared between threads.
    pub fn write<'a>(
        state: &FitState,
        runner: &'a StageRunner,
    ) -> Result<impl Future<Output = Result<Self>> + use<'a>> {
        let (model, bytes) = (Self::new(String::new(), state)?, state.to_bytes().map_err(convert_engine_error)?);
        Ok(async move { Ok(Self { url: runner.stage_model(bytes).await?, ..model }) })
    }

    /// Stages the key and the preprocessed features of each row of `feature_plan`. `source` has this model's layout.
    pub async fn transform_features(
        &self,
        source: &GraphSource,
        feature_plan: Plan,
        runner: &StageRunner,
    ) -> Result<StagedTable> {
        let Some(node_table) = &source.nodes else {
            return internal_err!("transform_features requires a source with a feature table");
        };
        let key_type = KeyType::from_id_type(source.id_type());
        let step = self.bind_step(ModelStep::TransformFeatures { key_type, node_table: Box::new(node_table.clone()) });
        let (features, statistics) =
            runner.run_stage_with_statistics(step, feature_plan, TableLayout::Arbitrary).await?;
        let (columns, missing_counts) = (&self.layout.columns, &statistics.missing_counts);
        node_table.report_features(features.row_count, columns, missing_counts, &[], &runner.call_context);
        Ok(features)
    }

    pub fn bind_step(&self, step: ModelStep) -> StageStep {
        StageStep::Model { model_url: self.url.clone(), step }
    }
}
