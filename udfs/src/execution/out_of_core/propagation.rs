//! Message passing over a staged graph: feature smoothing and belief propagation, as joins and aggregates.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{JoinType, Result, internal_err};
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, lit};
use datafusion::physical_plan::filter::FilterExec;
use graphcluster_engine::Observer;
use graphcluster_engine::options::{EMBEDDING, Options};
use graphcluster_engine::out_of_core::{ClusterTotals, GraphFilter};

use super::graph::StagedGraph;
use super::model::StagedModel;
use super::operators::{
    AggregateCall, Plan, aggregate_groups, cast_to_float64, get_column, join_by_key, merge_partitions,
    project_expressions, select_columns, shuffle_and_sort, shuffle_by_key, sort_partitions,
};
use super::runner::StageRunner;
use super::stage::model_step::ModelStep;
use super::stage::statistics::StageStatistics;
use super::stage::step::StageStep;
use super::stage::table_step::TableStep;
use super::staging::table::StagedTable;
use super::staging::table::TableLayout::{Arbitrary, Hashed, Sorted};
use super::vector_sum::create_vector_sum_udaf;
use crate::message::format_count;

/// Bounds the cost of mixing hops, since each join copies all columns of the joins before it.
const MAX_HOPS_PER_STAGE: usize = 4;
/// The maximum number of stages that one neighbor aggregation is split into.
const MAX_RECEIVER_BUCKETS: usize = 256;

/// The cluster probabilities of all nodes.
pub struct StagedBeliefs {
    /// Key, probabilities.
    pub table: StagedTable,
    pub totals: ClusterTotals,
}

#[derive(Clone, Copy)]
enum NeighborAggregation {
    /// Outputs the sum weighted by the edge weights.
    WeightedSum,
    /// Outputs the unweighted sum and the number of its terms.
    SumAndCount,
}

pub struct Propagator<'a> {
    runner: &'a StageRunner,
    /// Sender, receiver, scaled weight, hash bucket of the receiver. Sorted by sender.
    adjacency: StagedTable,
    /// Key, degree, features, propagation input.
    nodes: StagedTable,
    /// The keys of the nodes on which convergence is measured.
    monitored_nodes: StagedTable,
    /// The norm of the propagation input over `monitored_nodes`.
    initial_norm: f64,
    /// Key and values of each node, after hop 1, 2, ...
    hops: Vec<StagedTable>,
}

impl<'a> Propagator<'a> {
    /// `features` is the output of [`StagedModel::transform_features`], if `model` uses features. No value is sent
    /// along the `validation_edges`. Deletes `features` and the adjacency of `graph`.
    pub async fn new(
        model: &StagedModel,
        graph: StagedGraph,
        features: Option<StagedTable>,
        validation_edges: Option<StagedTable>,
        runner: &'a StageRunner,
    ) -> Result<Self> {
        runner.set_vector_dimension(model.feature_count.max(model.cluster_count));
        let partition_count = graph.partition_count();
        let step = TableStep::ScaleWeights { geometric_mean_weight: graph.geometric_mean_weight, validation_edges };
        let adjacency = runner.run_stage(step, graph.adjacency.scan()?, Sorted).await?;
        runner.delete_table(graph.adjacency).await;
        let step = TableStep::TakeEveryNth { stride: GraphFilter::get_monitoring_stride(graph.nodes.row_count).max(1) };
        let monitored_nodes = runner.run_stage(step, merge_partitions(graph.nodes.scan()?)?, Arbitrary).await?;

        let degree = AggregateCall { function: sum_udaf(), arguments: vec![cast_to_float64(adjacency.schema(), 2)] };
        let degrees = aggregate_groups(adjacency.scan()?, 1, vec![degree])?;
        let mut input = join_by_key(graph.nodes.scan()?, degrees, JoinType::Left)?;
        let step = model.bind_step(ModelStep::InitializePropagation { monitored_nodes: monitored_nodes.clone() });
        // `nodes` holds only the keys until the initialization step has run.
        let propagator =
            Self { runner, adjacency, nodes: graph.nodes, monitored_nodes, initial_norm: 0.0, hops: Vec::new() };
        let mut temporary_tables = Vec::new();
        if let Some(unsorted) = features {
            let features =
                runner.run_stage(TableStep::Copy, shuffle_and_sort(unsorted.scan()?, partition_count)?, Sorted).await?;
            runner.delete_table(unsorted).await;
            input = join_by_key(input, features.scan()?, JoinType::Left)?;
            if graph.has_added_nodes {
                let aggregation = NeighborAggregation::SumAndCount;
                let sums = propagator.aggregate_neighbors(&features.scan()?, model.feature_count, aggregation).await?;
                input = join_by_key(input, sort_partitions(sums.scan()?, 1)?, JoinType::Left)?;
                temporary_tables.push(sums);
            }
            temporary_tables.push(features);
        }
        let (nodes, statistics) = propagator.run_node_stage(step, input).await?;
        for table in temporary_tables {
            runner.delete_table(table).await;
        }
        Ok(Self { nodes, initial_norm: statistics.squared_norm.sqrt(), ..propagator })
    }

    /// Computes hops up to the maximum of the model's filter, or until the values converge.
    pub async fn propagate_features(&mut self, model: &StagedModel) -> Result<()> {
        let (context, max_hops) = (&self.runner.call_context, model.filter.max_hops());
        for hop in 0..max_hops {
            context.progress("smooth", hop, max_hops);
            let aggregation = NeighborAggregation::WeightedSum;
            let sums = self.aggregate_neighbors(&self.scan_hop(hop)?, model.feature_count, aggregation).await?;
            let current =
                join_by_key(select_columns(self.nodes.scan()?, [0, 1])?, self.scan_hop(hop)?, JoinType::Left)?;
            let input = join_by_key(current, sort_partitions(sums.scan()?, 1)?, JoinType::Left)?;
            let step = model.bind_step(ModelStep::CompleteHop { monitored_nodes: self.monitored_nodes.clone() });
            let (next, statistics) = self.run_node_stage(step, input).await?;
            self.runner.delete_table(sums).await;
            self.hops.push(next);
            if GraphFilter::has_converged(hop + 1, statistics.squared_norm.sqrt(), self.initial_norm) {
                break;
            }
        }
        context.info(format!("Propagated the features for {} over all edges.", format_count(self.hop_count(), "hop")));
        Ok(())
    }

    pub fn hop_count(&self) -> usize {
        self.hops.len()
    }

    /// Scans the key and the values of each node after `hop` hops.
    pub fn scan_hop(&self, hop: usize) -> Result<Plan> {
        match hop {
            0 => select_columns(self.nodes.scan()?, [0, 3]),
            _ => self.hops[hop - 1].scan(),
        }
    }

    /// Scans the key and the unsmoothed features of each node.
    pub fn scan_features(&self) -> Result<Plan> {
        select_columns(self.nodes.scan()?, [0, 2])
    }

    /// Stages the key and the smoothed features of each node: the sum of the hops, weighted by the model's filter.
    /// Deletes the hops.
    pub async fn mix_hops(&mut self, model: &StagedModel) -> Result<StagedTable> {
        let last_hop = self.hop_count().min(model.filter.max_hops());
        let weighted_hops = (0..=last_hop).map(|hop| (hop, model.filter.get_hop_weight(hop, hop == last_hop)));
        let weighted_hops: Vec<_> = weighted_hops.filter(|&(_, weight)| weight > 0.0).collect();
        let mut partial_sum: Option<StagedTable> = None;
        for chunk in weighted_hops.chunks(MAX_HOPS_PER_STAGE) {
            let hops = chunk.iter().map(|&(hop, weight)| (self.scan_hop(hop), weight));
            let (plans, weights): (Vec<_>, Vec<_>) =
                partial_sum.iter().map(|sum| (sum.scan(), 1.0)).chain(hops).unzip();
            let input = plans.into_iter().reduce(|left, right| join_by_key(left?, right?, JoinType::Left));
            let input = input.unwrap_or_else(|| internal_err!("a chunk of hops is empty"))?;
            let (sum, _) = self.run_node_stage(model.bind_step(ModelStep::MixHops { weights }), input).await?;
            if let Some(previous_sum) = partial_sum.replace(sum) {
                self.runner.delete_table(previous_sum).await;
            }
        }
        for hop in std::mem::take(&mut self.hops) {
            self.runner.delete_table(hop).await;
        }
        partial_sum.map_or_else(|| internal_err!("the graph filter has no hop with a positive weight"), Ok)
    }

    /// Classifies each node by its features and its `smoothed` features.
    pub async fn compute_initial_beliefs(&self, model: &StagedModel, smoothed: &StagedTable) -> Result<StagedBeliefs> {
        self.run_belief_stage(model.bind_step(ModelStep::ComputeInitialBeliefs), smoothed.scan()?).await
    }

    /// Runs one iteration of belief propagation.
    pub async fn update_beliefs(&self, model: &StagedModel, beliefs: &StagedBeliefs) -> Result<StagedBeliefs> {
        let (messages, _) =
            self.run_node_stage(model.bind_step(ModelStep::ComputeMessages), beliefs.table.scan()?).await?;
        let sums =
            self.aggregate_neighbors(&messages.scan()?, model.cluster_count, NeighborAggregation::WeightedSum).await?;
        let updated =
            self.run_belief_stage(model.bind_step(ModelStep::UpdateBeliefs), sort_partitions(sums.scan()?, 1)?).await?;
        self.runner.delete_table(messages).await;
        self.runner.delete_table(sums).await;
        Ok(updated)
    }

    /// Stages the result rows of the SQL function.
    pub async fn assign_clusters(
        &self,
        model: &StagedModel,
        beliefs: &StagedBeliefs,
        smoothed: &StagedTable,
        id_type: &DataType,
        options: &Options,
    ) -> Result<StagedTable> {
        let mut input = beliefs.table.scan()?;
        if options.get_or_default(&EMBEDDING) {
            input = join_by_key(input, smoothed.scan()?, JoinType::Left)?;
        }
        let step = model.bind_step(ModelStep::AssignClusters { id_type: id_type.clone(), options: options.clone() });
        self.runner.run_stage(step, input, Arbitrary).await
    }

    /// Runs `step` on the degree and the features of each node, joined with its `evidence`.
    async fn run_belief_stage(&self, step: StageStep, evidence: Plan) -> Result<StagedBeliefs> {
        let input = join_by_key(select_columns(self.nodes.scan()?, [0, 1, 2])?, evidence, JoinType::Left)?;
        let (table, statistics) = self.run_node_stage(step, input).await?;
        Ok(StagedBeliefs { table, totals: statistics.cluster_totals })
    }

    /// Runs a stage whose input and output have one row for each node.
    async fn run_node_stage(&self, step: StageStep, input: Plan) -> Result<(StagedTable, StageStatistics)> {
        let (table, statistics) = self.runner.run_stage_with_statistics(step, input, Sorted).await?;
        if table.row_count != self.nodes.row_count {
            return internal_err!("a stage returned {} rows for {} nodes", table.row_count, self.nodes.row_count);
        }
        Ok((table, statistics))
    }

    /// Aggregates, for each node, the `vectors` of its neighbors. A node gets no row if no neighbor has a vector.
    async fn aggregate_neighbors(
        &self,
        vectors: &Plan,
        dimension: usize,
        aggregation: NeighborAggregation,
    ) -> Result<StagedTable> {
        // Scanning the adjacency once per bucket of receivers costs less than an aggregate that spills.
        let min_partitions = self.runner.memory_budget().compute_min_partition_count(self.nodes.row_count, dimension);
        let bucket_count = min_partitions.div_ceil(self.adjacency.partitions.len()).min(MAX_RECEIVER_BUCKETS) as u16;
        let mut tables = Vec::new();
        for bucket in 0..bucket_count {
            let plan = self.plan_aggregation(self.scan_bucket(bucket, bucket_count)?, vectors, aggregation)?;
            tables.push(self.runner.run_stage(TableStep::Copy, plan, Hashed).await?);
        }
        let sums = tables.into_iter().reduce(|earlier, later| later.concat(earlier));
        sums.map_or_else(|| internal_err!("bucket_count is 0"), Ok)
    }

    /// Scans the sender, receiver and weight of the adjacency entries whose receiver is in `bucket`.
    fn scan_bucket(&self, bucket: u16, bucket_count: u16) -> Result<Plan> {
        let mut entries = self.adjacency.scan()?;
        if bucket_count > 1 {
            let entry_bucket = BinaryExpr::new(get_column(&entries.schema(), 3), Operator::Modulo, lit(bucket_count));
            let predicate = BinaryExpr::new(Arc::new(entry_bucket), Operator::Eq, lit(bucket));
            entries = Arc::new(FilterExec::try_new(Arc::new(predicate), entries)?);
        }
        select_columns(entries, [0, 1, 2])
    }

    /// Joins `entries` with the sender's vector, shuffles by receiver, and aggregates.
    fn plan_aggregation(&self, entries: Plan, vectors: &Plan, aggregation: NeighborAggregation) -> Result<Plan> {
        let is_weighted = matches!(aggregation, NeighborAggregation::WeightedSum);
        let joined = join_by_key(entries, Arc::clone(vectors), JoinType::Inner)?;
        let [receiver, weight, vector] = [1, 2, 3].map(|index| get_column(&joined.schema(), index));
        let messages = project_expressions(joined, [receiver, if is_weighted { weight } else { lit(1f32) }, vector])?;
        let messages = shuffle_by_key(messages, self.adjacency.partitions.len())?;
        let [weight, vector] = [1, 2].map(|index| get_column(&messages.schema(), index));
        let mut calls =
            vec![AggregateCall { function: create_vector_sum_udaf(), arguments: vec![Arc::clone(&weight), vector] }];
        if !is_weighted {
            calls.push(AggregateCall { function: count_udaf(), arguments: vec![weight] });
        }
        aggregate_groups(messages, 1, calls)
    }
}
