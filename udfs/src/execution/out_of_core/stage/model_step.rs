//! The steps that apply a model to a batch of nodes. The engine does the arithmetic.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float32Array, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float32Type, Int64Type, Schema, SchemaRef};
use datafusion::common::Result;
use graphcluster_engine::DenseMatrix;
use graphcluster_engine::options::Options;
use graphcluster_engine::out_of_core::{ClusterTotals, FitState, complete_hop, mix_hops};
use serde::{Deserialize, Serialize};

use super::statistics::StageStatistics;
use super::transform::{BatchTransform, map_batches};
use crate::context::CallContext;
use crate::error::convert_engine_error;
use crate::execution::out_of_core::keys::{KeyType, index_distinct_ids};
use crate::execution::out_of_core::operators::{build_batch, build_schema};
use crate::execution::out_of_core::staging::file::read_file;
use crate::execution::out_of_core::staging::table::StagedTable;
use crate::execution::out_of_core::vectors::{VECTOR_TYPE, decode_vectors, encode_vectors};
use crate::input::features::batch_reader::FeatureBatchReader;
use crate::input::features::schema::NodeTable;
use crate::input::ids::array::{IdArray, cast_ids};
use crate::input::ids::index::{NodeIndex, UNKNOWN_ID};
use crate::output::nodes::{NodeColumns, build_node_schema};

/// Each variant lists its input and output columns after the key. "Features" are the preprocessed ones.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ModelStep {
    /// The user's feature columns -> features.
    TransformFeatures { key_type: KeyType, node_table: Box<NodeTable> },
    /// Degree [, features [, sum of the neighbors' features, their count]] -> degree, features, propagation input.
    InitializePropagation { monitored_nodes: StagedTable },
    /// Degree, values, weighted sum of the neighbors' values -> values after the hop.
    CompleteHop { monitored_nodes: StagedTable },
    /// The values of several hops -> their weighted sum.
    MixHops { weights: Vec<f64> },
    /// Degree, features, smoothed features -> beliefs.
    ComputeInitialBeliefs,
    /// Beliefs -> messages.
    ComputeMessages,
    /// Degree, features, weighted sum of the neighbors' messages -> beliefs.
    UpdateBeliefs,
    /// Beliefs [, smoothed features] -> the result columns of the SQL function.
    AssignClusters {
        #[serde(with = "crate::io::ipc::serde_data_type")]
        id_type: DataType,
        options: Options,
    },
}

impl ModelStep {
    pub(super) fn get_output_schema(&self, input_schema: &Schema) -> SchemaRef {
        let key_type = input_schema.field(0).data_type().clone();
        match self {
            Self::TransformFeatures { key_type, .. } => build_schema([key_type.data_type(), VECTOR_TYPE]),
            Self::InitializePropagation { .. } => build_schema([key_type, DataType::Float32, VECTOR_TYPE, VECTOR_TYPE]),
            Self::AssignClusters { id_type, options } => build_node_schema(id_type, options),
            _ => build_schema([key_type, VECTOR_TYPE]),
        }
    }

    pub(super) async fn create_transform(&self, model_url: &str, context: &Arc<CallContext>) -> Result<BatchTransform> {
        let task_context = &context.task_context;
        let model_bytes = read_file(model_url, task_context).await?;
        let model = FitState::open(&model_bytes, model_url).map_err(convert_engine_error)?;
        let (feature_count, cluster_count) = (model.feature_count(), model.cluster_count());
        Ok(match self.clone() {
            Self::TransformFeatures { key_type, node_table } => {
                create_feature_transform(model, key_type, *node_table, Arc::clone(context))
            }
            Self::InitializePropagation { monitored_nodes } => {
                let monitored_nodes = index_distinct_ids(&monitored_nodes.collect_batches(task_context).await?, 1)?;
                map_batches(move |batch, statistics| {
                    let (degrees, features) = (read_degrees(&batch)?, read_imputed_features(&model, &batch)?);
                    let input = model.compute_propagation_input(&features, &degrees).map_err(convert_engine_error)?;
                    statistics.squared_norm +=
                        compute_squared_norm(&monitored_nodes, &batch, feature_count, |index| input.values[index])?;
                    let degrees = Arc::new(Float32Array::from(degrees));
                    replace_values(&batch, &[degrees, encode_vectors(features), encode_vectors(input)])
                })
            }
            Self::CompleteHop { monitored_nodes } => {
                let monitored_nodes = index_distinct_ids(&monitored_nodes.collect_batches(task_context).await?, 1)?;
                map_batches(move |batch, statistics| {
                    let [current, sums] = [2, 3].map(|column| decode_vectors(batch.column(column), feature_count));
                    let next = complete_hop(&current, sums, &read_degrees(&batch)?);
                    let get_change = |index: usize| next.values[index] - current.values[index];
                    statistics.squared_norm +=
                        compute_squared_norm(&monitored_nodes, &batch, feature_count, get_change)?;
                    replace_values(&batch, &[encode_vectors(next)])
                })
            }
            Self::MixHops { weights } => map_batches(move |batch, _| {
                let hops: Vec<_> = batch.columns()[1..].iter().map(|hop| decode_vectors(hop, feature_count)).collect();
                replace_values(&batch, &[encode_vectors(mix_hops(&hops, &weights).map_err(convert_engine_error)?)])
            }),
            Self::ComputeInitialBeliefs => map_batches(move |batch, statistics| {
                let [features, smoothed] = [2, 3].map(|column| decode_vectors(batch.column(column), feature_count));
                let beliefs = model.compute_initial_beliefs(&features, &smoothed).map_err(convert_engine_error)?;
                record_beliefs(&batch, beliefs, statistics)
            }),
            Self::ComputeMessages => map_batches(move |batch, _| {
                let beliefs = decode_vectors(batch.column(1), cluster_count);
                let messages = model.compute_messages(&beliefs).map_err(convert_engine_error)?;
                replace_values(&batch, &[encode_vectors(messages)])
            }),
            Self::UpdateBeliefs => map_batches(move |batch, statistics| {
                let features = decode_vectors(batch.column(2), feature_count);
                let message_sums = decode_vectors(batch.column(3), cluster_count);
                let beliefs = model.update_beliefs(&features, &message_sums, &read_degrees(&batch)?);
                record_beliefs(&batch, beliefs.map_err(convert_engine_error)?, statistics)
            }),
            Self::AssignClusters { id_type, options } => map_batches(move |batch, _| {
                let beliefs = decode_vectors(batch.column(1), cluster_count);
                let smoothed = batch.columns().get(2).map(|column| decode_vectors(column, feature_count));
                let clustering =
                    model.assign_clusters(&beliefs, smoothed.as_ref(), &options).map_err(convert_engine_error)?;
                let ids = cast_ids(IdArray::new(batch.column(0))?.as_array(), &id_type)?;
                build_batch(NodeColumns::new(clustering).slice(ids, 0..batch.num_rows()))
            }),
        })
    }
}

fn create_feature_transform(
    model: FitState,
    key_type: KeyType,
    node_table: NodeTable,
    context: Arc<CallContext>,
) -> BatchTransform {
    let reader = FeatureBatchReader::new(&node_table);
    map_batches(move |batch, statistics| {
        let ids = IdArray::new(batch.column(0))?;
        ids.check_no_nulls(node_table.table.column_name(0), &node_table.table.label)?;
        let (raw_features, missing_counts) = reader.read_batch(&batch, &ids, &context)?;
        statistics.merge_missing_counts(missing_counts);
        let features = model.transform_features(&raw_features).map_err(convert_engine_error)?;
        build_batch(vec![key_type.encode_ids(&ids)?, encode_vectors(features)])
    })
}

/// Reads the features from the input of [`ModelStep::InitializePropagation`]. A node without a feature row gets the
/// mean of its neighbors. A model that uses no features looks the nodes up by id.
fn read_imputed_features(model: &FitState, batch: &RecordBatch) -> Result<DenseMatrix> {
    let Some(feature_column) = batch.columns().get(2) else {
        return model.look_up_members(&IdArray::new(batch.column(0))?.compute_hashes()).map_err(convert_engine_error);
    };
    let feature_count = model.feature_count();
    let mut features = decode_vectors(feature_column, feature_count);
    if let [neighbor_sums, neighbor_counts] = &batch.columns()[3..] {
        let neighbor_sums = decode_vectors(neighbor_sums, feature_count);
        for (row, neighbor_count) in neighbor_counts.as_primitive::<Int64Type>().iter().enumerate() {
            if let Some(neighbor_count) = neighbor_count
                && feature_column.is_null(row)
            {
                for index in row * feature_count..(row + 1) * feature_count {
                    features.values[index] = neighbor_sums.values[index] / neighbor_count as f32;
                }
            }
        }
    }
    Ok(features)
}

/// Reads the second column. A NULL, which a left join produces for a node without edges, is degree 0.
fn read_degrees(batch: &RecordBatch) -> Result<Vec<f32>> {
    let degrees = cast(batch.column(1), &DataType::Float32)?;
    Ok(degrees.as_primitive::<Float32Type>().iter().map(Option::unwrap_or_default).collect())
}

/// Sums the squares in the rows of `monitored_nodes`. `get_value` indexes a row-major `[batch rows, dimension]` matrix.
fn compute_squared_norm(
    monitored_nodes: &NodeIndex,
    batch: &RecordBatch,
    dimension: usize,
    get_value: impl Fn(usize) -> f32,
) -> Result<f64> {
    let nodes = monitored_nodes.find_nodes(&IdArray::new(batch.column(0))?);
    let monitored_rows = (0..nodes.len()).filter(|&row| nodes[row] < UNKNOWN_ID);
    let indices = monitored_rows.flat_map(|row| row * dimension..(row + 1) * dimension);
    Ok(indices.map(|index| f64::from(get_value(index)).powi(2)).sum())
}

/// Adds `beliefs` to the cluster totals, and returns them with the keys of `batch`.
fn record_beliefs(batch: &RecordBatch, beliefs: DenseMatrix, statistics: &mut StageStatistics) -> Result<RecordBatch> {
    let totals = ClusterTotals::from_beliefs(&beliefs, &read_degrees(batch)?).map_err(convert_engine_error)?;
    statistics.cluster_totals.add(&totals);
    replace_values(batch, &[encode_vectors(beliefs)])
}

/// Keeps the key column of `batch`, and replaces the others with `columns`.
fn replace_values(batch: &RecordBatch, columns: &[ArrayRef]) -> Result<RecordBatch> {
    build_batch([&batch.columns()[..1], columns].concat())
}
