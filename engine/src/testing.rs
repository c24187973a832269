//! Fixtures and assertions for the unit tests.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use tch::{Device, Kind, Tensor};

use crate::device::select_device;
use crate::linalg::dense::MatrixExt;
use crate::linalg::random::Rng;
use crate::metrics::ContingencyTable;
use crate::options::Options;
use crate::progress::Monitor;
use crate::{
    Clustering, Csr, EdgeBlock, FeatureColumn, FeatureTable, FitInputs, Graph, NoopObserver, Notice, NoticeLevel,
    Observer, VectorBlock,
};

/// CUDA if it is available, so that the same tests cover both devices.
pub fn get_device() -> Device {
    select_device(&Options::default()).unwrap()
}

pub fn noop_monitor() -> Monitor<'static> {
    Monitor::new(&NoopObserver)
}

/// Requests cancellation after a number of polls.
pub struct CancellingObserver {
    allowed_polls: usize,
    pub poll_count: AtomicUsize,
}

impl CancellingObserver {
    pub fn new(allowed_polls: usize) -> Self {
        Self { allowed_polls, poll_count: AtomicUsize::new(0) }
    }
}

impl Observer for CancellingObserver {
    fn is_cancelled(&self) -> bool {
        self.poll_count.fetch_add(1, Ordering::Relaxed) >= self.allowed_polls
    }
}

#[derive(Default)]
pub struct RecordingObserver(Mutex<Vec<Notice>>);

impl RecordingObserver {
    pub fn has_notice(&self, level: NoticeLevel, fragment: &str) -> bool {
        self.0.lock().unwrap().iter().any(|notice| notice.level == level && notice.text.contains(fragment))
    }
}

impl Observer for RecordingObserver {
    fn notice(&self, notice: &Notice) {
        self.0.lock().unwrap().push(notice.clone());
    }
}

/// A random graph with Gaussian features, in which node `i` is in cluster `i % k`.
#[derive(Clone)]
pub struct PlantedGraph {
    pub graph: Graph,
    pub features: FeatureTable,
    pub labels: Vec<u32>,
}

impl PlantedGraph {
    /// Both the edges and the features are informative but noisy.
    pub fn new(node_count: usize, k: usize) -> Self {
        Self::with_signal(node_count, k, 0.75, 0.5)
    }

    /// `homophily` is the fraction of edges that are forced to stay within a cluster. `feature_signal` is the standard
    /// deviation of the cluster means, relative to that of the noise.
    pub fn with_signal(node_count: usize, k: usize, homophily: f64, feature_signal: f64) -> Self {
        const DIMENSION: usize = 24;
        let (mut edges, mut rng) = (EdgeBlock::default(), Rng::new(7));
        let labels: Vec<u32> = (0..node_count).map(|node| (node % k) as u32).collect();
        for node in (0..node_count).cycle().take(5 * node_count) {
            let neighbor = match rng.draw_uniform() < homophily {
                true => rng.draw_index(node_count / k) * k + node % k,
                false => rng.draw_index(node_count),
            };
            edges.src.push(node as u32);
            edges.dst.push(neighbor as u32);
        }
        let means = rng.draw_normal(k, DIMENSION, Device::Cpu) * feature_signal;
        let values = means.select_rows(&labels) + rng.draw_normal(node_count, DIMENSION, Device::Cpu);
        let blocks = vec![VectorBlock::from_dense(DIMENSION, &values.to_vec())];
        let columns = vec![FeatureColumn::Vector { dimension: DIMENSION, blocks }];
        let features = FeatureTable::new(columns, (0..node_count as u32).collect());
        Self { graph: Graph::from_edges(node_count, &[edges]), features, labels }
    }

    /// A sparse graph with many triangles. Each node has edges to the next two of its cluster and to two random nodes.
    pub fn with_triangles(node_count: usize, k: usize, feature_signal: f64) -> Self {
        let (mut edges, mut rng) = (EdgeBlock::default(), Rng::new(7));
        for node in 0..node_count {
            let neighbors = [node + k, node + 2 * k, rng.draw_index(node_count), rng.draw_index(node_count)];
            edges.src.extend([node as u32; 4]);
            edges.dst.extend(neighbors.map(|neighbor| (neighbor % node_count) as u32));
        }
        Self { graph: Graph::from_edges(node_count, &[edges]), ..Self::with_signal(node_count, k, 0.0, feature_signal) }
    }

    /// Replaces the features by scalar `columns`.
    pub fn with_scalar_features(&self, columns: Vec<Vec<f64>>) -> Self {
        Self { features: build_scalar_table(columns, self.graph.node_count()), ..self.clone() }
    }

    pub fn without_features(&self) -> Self {
        self.with_scalar_features(Vec::new())
    }

    pub fn without_edges(&self) -> Self {
        Self { graph: Graph::from_edges(self.graph.node_count(), &[]), ..self.clone() }
    }

    pub fn to_inputs(&self) -> FitInputs {
        FitInputs::new(self.graph.clone(), self.features.clone())
    }
}

pub fn build_scalar_table(columns: Vec<Vec<f64>>, node_count: usize) -> FeatureTable {
    FeatureTable::new(columns.into_iter().map(FeatureColumn::Scalar).collect(), (0..node_count as u32).collect())
}

pub fn get_labels(clustering: &Clustering) -> Vec<u32> {
    clustering.cluster_ids.iter().map(|&id| id as u32).collect()
}

/// A square sparse matrix as a tensor on the test device.
pub fn to_dense(matrix: &Csr) -> Tensor {
    let n = matrix.row_count();
    let mut values = vec![0f32; n * n];
    (0..n).for_each(|row| matrix.row(row).for_each(|(column, value)| values[row * n + column as usize] += value));
    Tensor::from_slice(&values).view([n as i64, n as i64]).to(get_device())
}

pub fn build_contingency_table(expected: &[u32], actual: &[u32]) -> ContingencyTable {
    ContingencyTable::from_counts(expected.iter().zip(actual).map(|(&a, &b)| (a as usize, b as usize, 1)))
}

/// The accuracy under the best one-to-one matching of labels.
pub fn compute_accuracy(expected: &[u32], actual: &[u32]) -> f64 {
    build_contingency_table(expected, actual).compute_accuracy().unwrap()
}

/// ‖actual - expected‖ / ‖expected‖.
pub fn compute_relative_error(actual: &Tensor, expected: &Tensor) -> f64 {
    assert_eq!(actual.size(), expected.size());
    let expected = expected.to(actual.device()).to_kind(Kind::Double);
    ((actual - &expected).norm() / expected.norm()).double_value(&[])
}

#[track_caller]
pub fn assert_close(actual: &Tensor, expected: &Tensor, tolerance: f64) {
    let error = compute_relative_error(actual, expected);
    assert!(error <= tolerance, "relative error {error} is above {tolerance}");
}

pub fn compute_value_and_gradient(input: &Tensor, function: impl FnOnce(&Tensor) -> Tensor) -> (Tensor, Tensor) {
    let leaf = input.detach().set_requires_grad(true);
    let value = function(&leaf);
    value.backward();
    (value.detach(), leaf.grad())
}

#[track_caller]
pub fn assert_same_value_and_gradient(
    input: &Tensor,
    function: impl FnOnce(&Tensor) -> Tensor,
    reference: impl FnOnce(&Tensor) -> Tensor,
) {
    let (actual_value, actual_gradient) = compute_value_and_gradient(input, function);
    let (expected_value, expected_gradient) = compute_value_and_gradient(input, reference);
    assert_close(&actual_value, &expected_value, 1e-3);
    assert_close(&actual_gradient, &expected_gradient, 1e-3);
}
