//! The side outputs of a step.

use graphcluster_engine::Notice;
use graphcluster_engine::out_of_core::ClusterTotals;
use serde::{Deserialize, Serialize};

use crate::input::edges::validation::EdgeCounts;
use crate::input::examples::IdExamples;
use crate::input::features::columns::reader::MissingCounts;

/// Collected per task and merged per stage. Each step sets only the fields that concern it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct StageStatistics {
    pub edge_counts: EdgeCounts,
    /// Adjacency entries with a positive weight: two for each distinct edge.
    pub entry_count: usize,
    /// Whether any of those weights differs from 1.
    pub has_non_unit_weight: bool,
    pub log_weight_sum: f64,
    /// The sum of squares over the monitored nodes, for the convergence test of propagation.
    pub squared_norm: f64,
    pub id_examples: IdExamples,
    pub max_cluster_id: Option<i64>,
    /// One for each feature column.
    pub missing_counts: Vec<MissingCounts>,
    pub cluster_totals: ClusterTotals,
    pub notices: Vec<Notice>,
    pub model_url: Option<String>,
}

impl StageStatistics {
    pub fn merge(&mut self, other: Self) {
        self.edge_counts.merge(other.edge_counts);
        self.entry_count += other.entry_count;
        self.has_non_unit_weight |= other.has_non_unit_weight;
        self.log_weight_sum += other.log_weight_sum;
        self.squared_norm += other.squared_norm;
        self.id_examples.merge(other.id_examples);
        self.max_cluster_id = self.max_cluster_id.max(other.max_cluster_id);
        self.merge_missing_counts(other.missing_counts);
        self.cluster_totals.add(&other.cluster_totals);
        self.notices.extend(other.notices);
        self.model_url = self.model_url.take().or(other.model_url);
    }

    pub fn merge_missing_counts(&mut self, other: Vec<MissingCounts>) {
        self.missing_counts.resize(self.missing_counts.len().max(other.len()), MissingCounts::default());
        self.missing_counts.iter_mut().zip(other).for_each(|(counts, other_counts)| counts.merge(other_counts));
    }
}
