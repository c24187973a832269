//! The query results that the report displays. Strings hold user data, neither escaped nor truncated.

use datafusion::arrow::datatypes::DataType;

pub struct ReportData {
    /// Sorted by descending size. A cluster index is an index into this vector.
    pub clusters: Vec<ClusterSummary>,
    pub has_features: bool,
    /// Whether any edge has a weight other than 1.
    pub is_weighted: bool,
    /// The sampled nodes, or the error message if their embedding could not be computed.
    pub plot_points: Result<Vec<PlotPoint>, String>,
}

#[derive(Default)]
pub struct ClusterSummary {
    /// The `cluster_id`, as text.
    pub id: String,
    pub size: usize,
    /// NaN if the graph has no edges.
    pub modularity: f64,
    pub links: Vec<ClusterLink>,
    /// Sorted by descending absolute effect size.
    pub features: Vec<DistinctiveFeature>,
    /// The column names of [`ExampleNode::values`].
    pub example_columns: Vec<String>,
    pub examples: Vec<ExampleNode>,
}

/// A row of `cluster_links`: all edges between one cluster and a target cluster.
pub struct ClusterLink {
    /// A cluster index, or `None` for unassigned nodes.
    pub target: Option<usize>,
    pub edge_count: usize,
    pub weight: f64,
}

impl ClusterLink {
    /// The link's contribution to the volume (sum of weighted degrees) of its own cluster, whose index is `source`.
    /// An internal edge counts twice, once for each endpoint.
    pub fn compute_volume(&self, source: usize) -> f64 {
        self.weight * if self.target == Some(source) { 2.0 } else { 1.0 }
    }
}

/// A row of `cluster_profile`.
pub struct DistinctiveFeature {
    pub name: String,
    /// `None` if the feature is a list element or a map key rather than a column.
    pub column_type: Option<DataType>,
    pub category: Option<String>,
    pub mean: f64,
    pub overall_mean: f64,
    pub effect_size: f64,
}

pub struct ExampleNode {
    pub id: String,
    pub values: Vec<Option<String>>,
}

pub struct PlotPoint {
    pub id: String,
    pub cluster_index: usize,
    /// The t-SNE coordinates.
    pub position: [f32; 2],
}
