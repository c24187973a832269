//! `cluster_profile(features, clusters)`: the mean and effect size of each feature in each cluster.

use std::cmp::Reverse;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, Float64Array, Int32Array, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{Result, plan_err};
use futures::try_join;
use graphcluster_engine::metrics::{ColumnProfile, Membership};
use graphcluster_engine::options::{OptionSpec, OptionValue};
use rayon::prelude::*;

use crate::context::{CallContext, run_blocking};
use crate::error::input_err;
use crate::function::{Arguments, InputPlans, Job, Parameter, Signature, Table, TableFunction};
use crate::input::assignments::{AssignmentTable, Assignments};
use crate::input::features::layout::{ColumnKind, ColumnLayout};
use crate::input::features::reader::read_features;
use crate::input::features::schema::{NODE_OPTIONS, NodeTable};
use crate::input::features::time_kind::TimeKind;
use crate::message::{format_count, format_number};
use crate::output::batches::build_batches;

/// The maximum number of result rows. There is one per feature and cluster.
const MAX_ROWS: usize = 100_000_000;
/// The estimated memory per result row, excluding strings: its entry in the ranking, and its values.
const BYTES_PER_ROW: usize = 64;

pub struct ProfileFunction;

impl TableFunction for ProfileFunction {
    fn name(&self) -> &'static str {
        "cluster_profile"
    }

    fn signature(&self) -> Signature {
        Signature { parameters: &[Parameter::Table("features"), Parameter::Table("clusters")], required_count: 2 }
    }

    fn options(&self) -> Vec<&'static OptionSpec> {
        NODE_OPTIONS.to_vec()
    }

    fn bind(&self, Arguments { tables, options, .. }: &Arguments) -> Result<Arc<dyn Job>> {
        let Some(features) = &tables[0] else { return plan_err!("features must be a table, but is NULL.") };
        let nodes = NodeTable::new(features, options)?;
        let clusters = AssignmentTable::new(tables[1].as_ref(), "clusters", options)?;
        clusters.check_id_compatibility(&nodes.table)?;
        Ok(Arc::new(ProfileJob { nodes, clusters }))
    }
}

#[derive(Debug)]
struct ProfileJob {
    nodes: NodeTable,
    clusters: AssignmentTable,
}

#[async_trait]
impl Job for ProfileJob {
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(vec![
            Field::new("cluster_id", self.clusters.cluster_type(), false),
            Field::new("feature", DataType::Utf8, false),
            Field::new("value", DataType::Utf8, true),
            Field::new("mean", DataType::Float64, true),
            Field::new("overall_mean", DataType::Float64, true),
            Field::new("effect_size", DataType::Float64, true),
            Field::new("rank", DataType::Int32, false),
        ]))
    }

    fn inputs(&self) -> Vec<&Table> {
        vec![&self.nodes.table, &self.clusters.table]
    }

    async fn run(&self, inputs: &dyn InputPlans, context: &Arc<CallContext>) -> Result<Vec<RecordBatch>> {
        let inputs = inputs.create_plans().await?;
        let read_tables = async {
            try_join!(
                read_features(&self.nodes, &inputs[0], context),
                self.clusters.read_assignments(&inputs[1], context)
            )
        };
        let ((index, table), assignments) = context.run_phase("reading", read_tables).await?;
        let (schema, table_label, worker_context) =
            (self.schema(), self.nodes.table.label.clone(), Arc::clone(context));
        let compute_rows = run_blocking(move || {
            let (layouts, cluster_count) = (&table.layout.columns, assignments.cluster_count());
            let cluster_indices = assignments.match_nodes(index.sorted_ids(), &table_label, &worker_context)?;
            let features: Vec<_> =
                layouts.iter().enumerate().flat_map(|(column, layout)| list_features(column, layout)).collect();
            reserve_memory(&features, cluster_indices.len(), cluster_count, &worker_context)?;
            let membership = Membership::new(cluster_indices, cluster_count);
            let profiles = table.columns.par_iter().zip(layouts).map(|(column, layout)| {
                ColumnProfile::new(column, layout.kind.is_category(), index.source_rows(), &membership)
            });
            TableProfile { features, profiles: profiles.collect() }.build_rows(&assignments, &schema, &worker_context)
        });
        context.run_phase("describing", compute_rows).await
    }
}

/// One dimension of one feature column.
struct ScalarFeature<'a> {
    column: usize,
    dimension: usize,
    /// The SQL expression that selects the feature: `age`, `scores[1]` or `words['cat']`.
    name: String,
    category: Option<&'a str>,
    time_kind: Option<TimeKind>,
}

fn list_features(column: usize, ColumnLayout { name, kind }: &ColumnLayout) -> Vec<ScalarFeature<'_>> {
    let create_feature = |dimension, name| ScalarFeature { column, dimension, name, category: None, time_kind: None };
    match kind {
        ColumnKind::Number => vec![create_feature(0, name.clone())],
        ColumnKind::Time(time_kind) => {
            vec![ScalarFeature { time_kind: Some(*time_kind), ..create_feature(0, name.clone()) }]
        }
        ColumnKind::List { dimension } => {
            (0..*dimension).map(|index| create_feature(index, format!("{name}[{}]", index + 1))).collect()
        }
        ColumnKind::Category { values } => (0..values.len())
            .map(|index| ScalarFeature { category: Some(&values[index]), ..create_feature(index, name.clone()) })
            .collect(),
        ColumnKind::Map { keys } => (0..keys.len())
            .map(|index| create_feature(index, format!("{name}[{}]", OptionValue::Text(keys[index].clone()))))
            .collect(),
    }
}

/// Checks the number of result rows against [`MAX_ROWS`], and reserves memory for them.
fn reserve_memory(
    features: &[ScalarFeature],
    node_count: usize,
    cluster_count: usize,
    context: &CallContext,
) -> Result<()> {
    if features.len() * cluster_count > MAX_ROWS {
        return input_err!(
            "{} of {} exceed the limit of {} rows. Select fewer features with columns => [...].",
            format_count(features.len(), "feature"),
            format_count(cluster_count, "cluster"),
            format_number(MAX_ROWS)
        );
    }
    let estimate_row_bytes = |feature: &ScalarFeature| {
        feature.name.len() + feature.category.map_or(0, str::len) + BYTES_PER_ROW + ColumnProfile::BYTES_PER_MEAN
    };
    let bytes_per_cluster: usize = features.iter().map(estimate_row_bytes).sum();
    let profile_bytes =
        Membership::estimate_memory(node_count, cluster_count) + (cluster_count + 2) * bytes_per_cluster;
    context.reserve_total("the profile", context.reserved_bytes() + profile_bytes)
}

struct TableProfile<'a> {
    features: Vec<ScalarFeature<'a>>,
    /// One per column.
    profiles: Vec<ColumnProfile>,
}

impl TableProfile<'_> {
    /// Returns the feature indices by descending absolute effect size in `cluster`, with NaN last.
    fn rank_features(&self, cluster: usize) -> Vec<u32> {
        let compute_sort_key = |(feature, index): (&ScalarFeature, u32)| {
            // Rounding to `f32` makes the two values of a binary category tie, and the positive effect ranks first.
            let effect = self.profiles[feature.column].compute_effect_size(cluster, feature.dimension) as f32;
            (effect.is_nan(), Reverse(effect.abs().to_bits()), effect < 0.0, index)
        };
        let mut sort_keys: Vec<_> = self.features.iter().zip(0..).map(compute_sort_key).collect();
        sort_keys.sort_unstable();
        sort_keys.into_iter().map(|(.., index)| index).collect()
    }

    /// The rows are ordered by cluster and then by rank.
    fn build_rows(
        &self,
        assignments: &Assignments,
        schema: &SchemaRef,
        context: &CallContext,
    ) -> Result<Vec<RecordBatch>> {
        let rankings: Vec<_> =
            (0..assignments.cluster_count()).into_par_iter().map(|cluster| self.rank_features(cluster)).collect();
        let feature_count = self.features.len();
        let resolve_row = |row: usize| {
            let (cluster, rank) = (row / feature_count, row % feature_count);
            (cluster, &self.features[rankings[cluster][rank] as usize])
        };
        build_batches(schema, feature_count * rankings.len(), context, |range| {
            let iter_rows = || range.clone().map(resolve_row);
            let build_statistic = |get_statistic: fn(&ColumnProfile, usize, usize) -> f64| -> ArrayRef {
                let statistics = iter_rows().map(|(cluster, feature)| {
                    get_statistic(&self.profiles[feature.column], cluster, feature.dimension)
                });
                Arc::new(Float64Array::from_iter(statistics.map(|value| (!value.is_nan()).then_some(value))))
            };
            let values = iter_rows().map(|(cluster, feature)| match feature.time_kind {
                Some(time_kind) => {
                    time_kind.format_seconds(self.profiles[feature.column].get_mean(cluster, feature.dimension))
                }
                None => feature.category.map(str::to_owned),
            });
            Ok(vec![
                assignments.take_cluster_ids(iter_rows().map(|(cluster, _)| cluster as u32))?,
                Arc::new(StringArray::from_iter_values(iter_rows().map(|(_, feature)| &feature.name))),
                Arc::new(StringArray::from_iter(values)),
                build_statistic(ColumnProfile::get_mean),
                build_statistic(|profile, _, dimension| profile.get_overall_mean(dimension)),
                build_statistic(ColumnProfile::compute_effect_size),
                Arc::new(Int32Array::from_iter_values(range.clone().map(|row| (row % feature_count) as i32 + 1))),
            ])
        })
    }
}
