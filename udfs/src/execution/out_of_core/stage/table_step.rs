//! The steps that validate, filter and count the rows of tables.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, Float32Array, RecordBatch, UInt16Array};
use datafusion::arrow::compute::{cast, filter_record_batch, max};
use datafusion::arrow::datatypes::DataType::{Float32, Int64, UInt16};
use datafusion::arrow::datatypes::{Float32Type, Float64Type, Int64Type, SchemaRef};
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use foldhash::HashSet;
use graphcluster_engine::{log_scale_weight, merge_direction_weights};
use serde::{Deserialize, Serialize};

use super::statistics::StageStatistics;
use super::transform::{BatchTransform, map_batches};
use crate::execution::out_of_core::keys::{KeyType, hash_id, index_distinct_ids};
use crate::execution::out_of_core::operators::{build_batch, build_schema};
use crate::execution::out_of_core::staging::table::StagedTable;
use crate::input::edges::batch::EdgeBatch;
use crate::input::edges::reader::is_null_placeholder;
use crate::input::edges::validation::ValidEdges;
use crate::input::ids::array::{Id, IdArray, duplicate_id_error};
use crate::input::ids::index::UNKNOWN_ID;

/// A `table_label` names the user's table in error messages.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TableStep {
    Copy,
    /// Copies one of the user's tables.
    CopyInput {
        max_batch_rows: usize,
    },
    /// Converts the ids in the first column to keys, and rejects NULL.
    EncodeKeys {
        key_type: KeyType,
        column_name: String,
        table_label: String,
    },
    /// Copies rows that are sorted by key, and rejects a duplicate key.
    CheckUnique {
        table_label: String,
    },
    /// The user's edges -> source key, target key, weight. Drops the rows with a NULL endpoint.
    ValidateEdges {
        key_type: KeyType,
        table_label: String,
    },
    /// Two keys, the total weight in each direction -> two keys, the undirected weight. A self-loop gets weight 0.
    MergeDirections,
    /// Adjacency entries -> sender, receiver, log-scaled weight, hash bucket of the receiver. Drops the entries with
    /// weight 0 and the `validation_edges`.
    ScaleWeights {
        geometric_mean_weight: Option<f64>,
        validation_edges: Option<StagedTable>,
    },
    /// Copies keys and records examples of them, optionally only of those that look like a placeholder for NULL.
    CollectExamples {
        null_placeholders_only: bool,
    },
    /// Records the maximum of the second column, and outputs no row.
    FindMaxClusterId,
    /// Keeps one row in every `stride`.
    TakeEveryNth {
        stride: usize,
    },
    /// Keeps the rows whose first `column_count` columns are all among `ids`.
    FilterByIds {
        ids: StagedTable,
        column_count: usize,
    },
    SampleNodes(HashSampler),
    /// Samples adjacency entries, and keeps one direction of each edge.
    SampleEdges(HashSampler),
}

/// Samples rows by a hash of their keys. For one seed, a sample contains every smaller sample.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct HashSampler {
    seed: u64,
    max_hash: u64,
}

impl HashSampler {
    /// Selects `sample_size` of `population_size` rows in expectation.
    pub fn new(sample_size: usize, population_size: usize, seed: u64) -> Self {
        Self { seed, max_hash: (sample_size as f64 / population_size.max(1) as f64 * u64::MAX as f64) as u64 }
    }

    fn contains<const N: usize>(self, keys: [Id; N]) -> bool {
        keys.into_iter().fold(self.seed, hash_id) <= self.max_hash
    }
}

impl TableStep {
    pub(super) fn get_output_schema(&self, input_schema: SchemaRef) -> SchemaRef {
        let get_key_type = || input_schema.field(0).data_type().clone();
        match self {
            Self::EncodeKeys { key_type, .. } => build_schema([key_type.data_type()]),
            Self::ValidateEdges { key_type, .. } => build_schema([key_type.data_type(), key_type.data_type(), Float32]),
            Self::MergeDirections => build_schema([get_key_type(), get_key_type(), Float32]),
            Self::ScaleWeights { .. } => build_schema([get_key_type(), get_key_type(), Float32, UInt16]),
            _ => input_schema,
        }
    }

    pub(super) async fn create_transform(&self, task_context: &Arc<TaskContext>) -> Result<BatchTransform> {
        Ok(match self.clone() {
            Self::Copy | Self::CopyInput { .. } => map_batches(|batch, _| Ok(batch)),
            Self::EncodeKeys { key_type, column_name, table_label } => map_batches(move |batch, _| {
                let ids = read_ids(&batch, 0)?;
                ids.check_no_nulls(&column_name, &table_label)?;
                build_batch(vec![key_type.encode_ids(&ids)?])
            }),
            Self::CheckUnique { table_label } => create_uniqueness_check(table_label),
            Self::ValidateEdges { key_type, table_label } => map_batches(move |batch, statistics| {
                let ValidEdges { endpoints: [sources, targets], weights } =
                    statistics.edge_counts.validate_ids(&EdgeBatch::new(&batch)?, &table_label)?;
                let weights = Arc::new(Float32Array::from(weights));
                build_batch(vec![key_type.encode_ids(&sources)?, key_type.encode_ids(&targets)?, weights])
            }),
            Self::MergeDirections => map_batches(|batch, statistics| merge_directions(&batch, statistics)),
            Self::ScaleWeights { geometric_mean_weight, validation_edges } => {
                let validation_edges = match validation_edges {
                    Some(table) => table.collect_batches(task_context).await?,
                    None => Vec::new(),
                };
                create_weight_scaler(geometric_mean_weight, &validation_edges)?
            }
            Self::CollectExamples { null_placeholders_only } => map_batches(move |batch, statistics| {
                let ids = read_ids(&batch, 0)?;
                (0..ids.len())
                    .map(|row| ids.get(row))
                    .filter(|&id| !null_placeholders_only || is_null_placeholder(id))
                    .for_each(|id| statistics.id_examples.insert(&id.to_string()));
                Ok(batch)
            }),
            Self::FindMaxClusterId => map_batches(|batch, statistics| {
                let batch_max = max(cast(batch.column(1), &Int64)?.as_primitive::<Int64Type>());
                statistics.max_cluster_id = statistics.max_cluster_id.max(batch_max);
                Ok(batch.slice(0, 0))
            }),
            Self::TakeEveryNth { stride } => {
                let mut row_offset = 0;
                map_batches(move |batch, _| {
                    let filtered = filter_rows(&batch, |row| (row_offset + row) % stride == 0);
                    row_offset += batch.num_rows();
                    filtered
                })
            }
            Self::FilterByIds { ids, column_count } => {
                let index = index_distinct_ids(&ids.collect_batches(task_context).await?, 1)?;
                map_batches(move |batch, _| {
                    (0..column_count).try_fold(batch, |batch, column| {
                        let nodes = index.find_nodes(&read_ids(&batch, column)?);
                        filter_rows(&batch, |row| nodes[row] < UNKNOWN_ID)
                    })
                })
            }
            Self::SampleNodes(sampler) => map_batches(move |batch, _| {
                let ids = read_ids(&batch, 0)?;
                filter_rows(&batch, |row| sampler.contains([ids.get(row)]))
            }),
            Self::SampleEdges(sampler) => map_batches(move |batch, _| {
                let (sources, targets, weights) = (read_ids(&batch, 0)?, read_ids(&batch, 1)?, get_weights(&batch));
                filter_rows(&batch, |row| {
                    let (source, target) = (sources.get(row), targets.get(row));
                    weights[row] > 0.0 && source < target && sampler.contains([source, target])
                })
            }),
        })
    }
}

fn create_uniqueness_check(table_label: String) -> BatchTransform {
    let mut previous_batch_ids: Option<IdArray> = None;
    map_batches(move |batch, _| {
        let ids = read_ids(&batch, 0)?;
        let get_previous_id = |row: usize| match row {
            0 => previous_batch_ids.as_ref().map(|previous| previous.get(previous.len() - 1)),
            _ => Some(ids.get(row - 1)),
        };
        if let Some(row) = (0..ids.len()).find(|&row| get_previous_id(row) == Some(ids.get(row))) {
            return Err(duplicate_id_error(ids.get(row), &table_label));
        }
        previous_batch_ids = Some(ids);
        Ok(batch)
    })
}

fn merge_directions(batch: &RecordBatch, statistics: &mut StageStatistics) -> Result<RecordBatch> {
    let (sources, targets) = (read_ids(batch, 0)?, read_ids(batch, 1)?);
    let [outgoing, incoming] = [2, 3].map(|column| batch.column(column).as_primitive::<Float64Type>().values());
    let weights = Float32Array::from_iter_values((0..batch.num_rows()).map(|row| {
        let is_self_loop = sources.get(row) == targets.get(row);
        if is_self_loop { 0.0 } else { merge_direction_weights([outgoing[row], incoming[row]]) }
    }));
    for &weight in weights.values().iter().filter(|&&weight| weight > 0.0) {
        statistics.entry_count += 1;
        if weight != 1.0 {
            statistics.has_non_unit_weight = true;
            statistics.log_weight_sum += f64::from(weight.ln());
        }
    }
    replace_edge_values(batch, &[Arc::new(weights)])
}

fn create_weight_scaler(
    geometric_mean_weight: Option<f64>,
    validation_edges: &[RecordBatch],
) -> Result<BatchTransform> {
    let index = index_distinct_ids(validation_edges, 2)?;
    let find_nodes = move |batch: &RecordBatch, column| read_ids(batch, column).map(|ids| index.find_nodes(&ids));
    let mut validation_pairs = HashSet::default();
    for batch in validation_edges {
        validation_pairs.extend(find_nodes(batch, 0)?.into_iter().zip(find_nodes(batch, 1)?));
    }
    Ok(map_batches(move |batch, _| {
        // Most batches contain no validation edge, so each lookup is skipped where it cannot match.
        let senders = if validation_pairs.is_empty() { Vec::new() } else { find_nodes(&batch, 0)? };
        let receivers = if senders.iter().any(|&node| node < UNKNOWN_ID) { find_nodes(&batch, 1)? } else { Vec::new() };
        let is_validation_edge =
            |row: usize| !receivers.is_empty() && validation_pairs.contains(&(senders[row], receivers[row]));
        let weights = get_weights(&batch);
        let batch = filter_rows(&batch, |row| weights[row] > 0.0 && !is_validation_edge(row))?;

        let scale_weight = |&weight| geometric_mean_weight.map_or(weight, |mean| log_scale_weight(weight, mean));
        let scaled_weights = Float32Array::from_iter_values(get_weights(&batch).iter().map(scale_weight));
        let buckets = UInt16Array::from(read_ids(&batch, 1)?.map(|id| hash_id(0, id) as u16));
        replace_edge_values(&batch, &[Arc::new(scaled_weights), Arc::new(buckets)])
    }))
}

fn read_ids(batch: &RecordBatch, column: usize) -> Result<IdArray> {
    IdArray::new(batch.column(column))
}

fn get_weights(edges: &RecordBatch) -> &[f32] {
    edges.column(2).as_primitive::<Float32Type>().values()
}

/// Keeps the two endpoint columns of `edges`, and replaces the others with `columns`.
fn replace_edge_values(edges: &RecordBatch, columns: &[ArrayRef]) -> Result<RecordBatch> {
    build_batch([&edges.columns()[..2], columns].concat())
}

fn filter_rows(batch: &RecordBatch, predicate: impl Fn(usize) -> bool) -> Result<RecordBatch> {
    Ok(filter_record_batch(batch, &BooleanArray::new((0..batch.num_rows()).map(predicate).collect(), None))?)
}
