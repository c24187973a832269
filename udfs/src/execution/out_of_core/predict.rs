//! The out-of-core prediction: transform the features, smooth them, classify, and refine.

use std::sync::Arc;

use datafusion::common::Result;
use graphcluster_engine::options::Options;
use graphcluster_engine::out_of_core::FitState;
use graphcluster_engine::{Model, Observer};

use super::graph::{StagedGraph, stage_keys};
use super::keys::KeyType;
use super::model::StagedModel;
use super::operators::Plan;
use super::propagation::Propagator;
use super::runner::StageRunner;
use super::staging::table::StagedTable;
use crate::input::graph::GraphSource;

/// Stages the rows of `cluster_predict`. `source` has the layout of `model`, and `inputs` are the plans of its tables.
pub async fn predict_out_of_core(
    model: Model,
    source: &GraphSource,
    inputs: Vec<Plan>,
    options: &Options,
    runner: &StageRunner,
) -> Result<StagedTable> {
    let context = &runner.call_context;
    let pending_model = StagedModel::write(&FitState::from(model), runner)?;
    let model = pending_model.await?;
    let (mut graph, features) = context.run_phase("reading", read_inputs(&model, source, &inputs, runner)).await?;
    // The weights are scaled as in the fit, if that had weights.
    graph.geometric_mean_weight = graph.geometric_mean_weight.map(|mean| model.geometric_mean_weight.unwrap_or(mean));
    let mut propagator = Propagator::new(&model, graph, features, None, runner).await?;
    let smoothed = context
        .run_phase("smooth", async {
            propagator.propagate_features(&model).await?;
            propagator.mix_hops(&model).await
        })
        .await?;
    let mut beliefs = context.run_phase("classify", propagator.compute_initial_beliefs(&model, &smoothed)).await?;
    for iteration in 0..model.refinement_iterations {
        context.progress("refine", iteration, model.refinement_iterations);
        let updated = propagator.update_beliefs(&model, &beliefs).await?;
        runner.delete_table(std::mem::replace(&mut beliefs, updated).table).await;
    }
    propagator.assign_clusters(&model, &beliefs, &smoothed, source.id_type(), options).await
}

/// Stages the graph, and the preprocessed features if `model` uses features.
async fn read_inputs(
    model: &StagedModel,
    source: &GraphSource,
    inputs: &[Plan],
    runner: &StageRunner,
) -> Result<(StagedGraph, Option<StagedTable>)> {
    let feature_rows = match &source.nodes {
        Some(_) if model.uses_features => Some(model.transform_features(source, Arc::clone(&inputs[1]), runner).await?),
        Some(node_table) => {
            let key_type = KeyType::from_id_type(source.id_type());
            Some(stage_keys(&node_table.table, Arc::clone(&inputs[1]), key_type, runner).await?)
        }
        None => None,
    };
    let graph =
        StagedGraph::build(source, Arc::clone(&inputs[0]), feature_rows.as_ref(), model.feature_count, runner).await?;
    Ok((graph, feature_rows.filter(|_| model.uses_features)))
}
