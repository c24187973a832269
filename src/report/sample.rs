//! The node sample from which the scatter plot and each cluster's example nodes are computed.

use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use graphcluster_engine::{DenseMatrix, compute_tsne};

use super::data::PlotPoint;
use crate::error::{Error, ErrorKind};

/// The number of example nodes per cluster.
const EXAMPLE_COUNT: usize = 4;

/// Parallel vectors with one row per sampled node.
pub struct NodeSample {
    pub cluster_indices: Vec<usize>,
    pub ids: Vec<String>,
    /// `None` for a node with neither features nor edges.
    pub embeddings: Vec<Option<Vec<f32>>>,
}

impl NodeSample {
    /// The number of nodes sampled in proportion to the cluster sizes.
    pub const TARGET_SIZE: usize = 2500;

    /// Returns the minimum number of nodes sampled per cluster, which keeps small clusters visible.
    pub fn compute_min_size_per_cluster(cluster_count: usize) -> usize {
        (Self::TARGET_SIZE / cluster_count).clamp(EXAMPLE_COUNT, 20)
    }

    /// Returns the rows of the cluster's [`EXAMPLE_COUNT`] nodes that are nearest to its centroid.
    pub fn select_example_rows(&self, cluster_index: usize) -> Vec<usize> {
        let mut rows: Vec<_> = (0..self.ids.len()).filter(|&row| self.cluster_indices[row] == cluster_index).collect();
        let embeddings: Vec<_> = rows.iter().filter_map(|&row| self.embeddings[row].as_ref()).collect();
        let dimension_count = embeddings.first().map_or(0, |embedding| embedding.len());
        let centroid: Vec<f32> = (0..dimension_count)
            .map(|axis| embeddings.iter().map(|embedding| embedding[axis]).sum::<f32>() / embeddings.len() as f32)
            .collect();
        let compute_squared_distance = |&row: &usize| match &self.embeddings[row] {
            Some(embedding) => embedding.iter().zip(&centroid).map(|(a, b)| (a - b).powi(2)).sum(),
            None => f32::INFINITY,
        };
        rows.sort_by(|a, b| compute_squared_distance(a).total_cmp(&compute_squared_distance(b)));
        rows.truncate(EXAMPLE_COUNT);
        rows
    }

    /// Projects the nodes that have an embedding to two dimensions with t-SNE.
    pub async fn into_plot_points(self) -> Result<Vec<PlotPoint>> {
        let matrix = DenseMatrix {
            column_count: self.embeddings.iter().flatten().next().map_or(1, Vec::len),
            values: self.embeddings.iter().flatten().flatten().copied().collect(),
        };
        let positions = SpawnedTask::spawn_blocking(move || compute_tsne(&matrix))
            .join()
            .await
            .map_err(|error| Error::caused_by(ErrorKind::Internal, "internal error: the t-SNE task failed", error))?
            .map_err(Error::from)?;
        let rows = (0..self.ids.len()).filter(|&row| self.embeddings[row].is_some());
        let points = rows.zip(positions).map(|(row, position)| PlotPoint {
            id: self.ids[row].clone(),
            cluster_index: self.cluster_indices[row],
            position,
        });
        Ok(points.collect())
    }
}
