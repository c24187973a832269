//! Feature smoothing. A hop multiplies by the transition matrix, and a graph filter is a weighted sum of hops.
//!
//! Prediction runs this code too, so changing a constant here changes the results of saved models.

use std::fmt;

use tch::{Device, Tensor};

use crate::error::Result;
use crate::linalg::csr::Csr;
use crate::linalg::dense::{DenseMatrix, MatrixExt};
use crate::linalg::sparse::SparseTensor;
use crate::progress::Monitor;

const SELF_LOOP_WEIGHT: f32 = 1.0;

/// The weights of the hops.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GraphFilter {
    /// Personalized PageRank with this damping factor.
    PageRank(f64),
    /// Exactly this many hops, plus a small multiple of the input.
    KHop(usize),
}

impl GraphFilter {
    const MAX_HOPS: usize = 16;
    const MIN_HOPS_TO_CONVERGE: usize = 4;
    const CONVERGENCE_TOLERANCE: f64 = 2e-3;
    const MONITORED_NODES: usize = 1024;
    /// The weight of hop 0 in a k-hop filter, times k².
    const K_HOP_INPUT_WEIGHT: f64 = 0.25;
    const K_HOP_DAMPING_FACTOR: f64 = 0.97;

    /// Convergence is tested on the nodes whose index is a multiple of this stride.
    pub fn get_monitoring_stride(node_count: usize) -> usize {
        node_count.div_ceil(Self::MONITORED_NODES)
    }

    /// Whether propagation stops after `hop_count` hops. The norms are those of the monitored nodes' change in the
    /// last hop, and of their input values.
    pub fn has_converged(hop_count: usize, change_norm: f64, input_norm: f64) -> bool {
        hop_count >= Self::MIN_HOPS_TO_CONVERGE && change_norm <= Self::CONVERGENCE_TOLERANCE * input_norm
    }

    /// The damping factor of the most similar PageRank filter. A k-hop filter retains little of the input, like a
    /// high damping factor.
    pub(crate) fn effective_damping_factor(self) -> f64 {
        match self {
            Self::PageRank(damping_factor) => damping_factor,
            Self::KHop(_) => Self::K_HOP_DAMPING_FACTOR,
        }
    }

    /// Whether the filter returns its input.
    pub(crate) fn is_identity(self) -> bool {
        self == Self::PageRank(0.0)
    }

    pub fn max_hops(self) -> usize {
        match self {
            Self::PageRank(0.0) => 0,
            Self::PageRank(_) => Self::MAX_HOPS,
            Self::KHop(hop_count) => hop_count,
        }
    }

    /// The last computed hop also receives the weight of all later ones.
    pub fn get_hop_weight(self, hop: usize, is_last: bool) -> f64 {
        match self {
            Self::PageRank(damping) => damping.powi(hop as i32) * if is_last { 1.0 } else { 1.0 - damping },
            Self::KHop(hop_count) if hop == hop_count || (is_last && hop < hop_count) => 1.0,
            Self::KHop(hop_count) if hop == 0 => Self::K_HOP_INPUT_WEIGHT / (hop_count * hop_count) as f64,
            Self::KHop(_) => 0.0,
        }
    }
}

impl fmt::Display for GraphFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PageRank(damping_factor) => write!(f, "smoothing = {damping_factor}"),
            Self::KHop(hop_count) => write!(f, "{hop_count}-hop smoothing"),
        }
    }
}

/// A running weighted sum of hops.
#[derive(Default)]
pub struct HopSum(Option<Tensor>);

impl HopSum {
    pub fn add_hop(&mut self, values: &Tensor, weight: f64) {
        match &mut self.0 {
            _ if weight == 0.0 => {}
            Some(sum) => drop(sum.addcmul_(values, &values.new_full([1], weight, (values.kind(), values.device())))),
            None => self.0 = Some(values * weight),
        }
    }

    pub fn into_tensor(self) -> Tensor {
        self.0.expect("at least one hop has a positive weight")
    }
}

/// The values of some nodes after hop 0, 1, 2 and so on. Any filter can be applied to them afterwards.
pub struct HopFeatures(pub Vec<Tensor>);

impl HopFeatures {
    pub fn select_rows(&self, rows: &[u32]) -> Self {
        Self(self.0.iter().map(|values| values.select_rows(rows)).collect())
    }

    pub fn apply_filter(&self, filter: GraphFilter) -> Tensor {
        let last_hop = (self.0.len() - 1).min(filter.max_hops());
        let mut sum = HopSum::default();
        (0..=last_hop).for_each(|hop| sum.add_hop(&self.0[hop], filter.get_hop_weight(hop, hop == last_hop)));
        sum.into_tensor()
    }
}

/// The row-stochastic matrix of a random walk with self-loops.
pub struct TransitionMatrix(SparseTensor);

impl TransitionMatrix {
    /// Uses the edges of `adjacency` for which `edge_mask` is true, and all `extra_edges`.
    pub fn new(
        adjacency: &Csr,
        edge_mask: impl Fn(usize, u32) -> bool + Sync,
        extra_edges: &Csr,
        device: Device,
    ) -> Self {
        let row_lengths =
            adjacency.row_lengths().zip(extra_edges.row_lengths()).map(|(edges, extra)| 1 + edges + extra);
        let matrix = Csr::from_sized_rows(row_lengths, |node| {
            let self_loop = [(node as u32, SELF_LOOP_WEIGHT)];
            self_loop.into_iter().chain(adjacency.masked_row(node, &edge_mask)).chain(extra_edges.row(node))
        });
        Self(SparseTensor::new(matrix.normalize_rows(), device))
    }

    pub fn from_adjacency(adjacency: &Csr, device: Device) -> Self {
        Self::new(adjacency, |_, _| true, &Csr::empty(adjacency.row_count()), device)
    }

    /// The filtered `values` of all nodes.
    pub fn smooth_features(&self, values: &Tensor, filter: GraphFilter, monitor: Monitor) -> Result<Tensor> {
        let mut sum = HopSum::default();
        self.propagate_features(values, filter.max_hops(), monitor, |hop, is_last, values| {
            sum.add_hop(values, filter.get_hop_weight(hop, is_last));
        })?;
        Ok(sum.into_tensor())
    }

    /// The values of `nodes` after each hop.
    pub fn record_hops(&self, values: &Tensor, nodes: &[u32], monitor: Monitor) -> Result<HopFeatures> {
        let mut hops = Vec::new();
        self.propagate_features(values, GraphFilter::MAX_HOPS, monitor, |_, _, values| {
            hops.push(values.select_rows(nodes));
        })?;
        Ok(HopFeatures(hops))
    }

    /// [`Self::smooth_features`] and [`Self::record_hops`] in one pass.
    pub fn smooth_and_record_hops(
        &self,
        values: &Tensor,
        filter: GraphFilter,
        nodes: &[u32],
        monitor: Monitor,
    ) -> Result<(Tensor, HopFeatures)> {
        let (mut sum, mut hops) = (HopSum::default(), Vec::new());
        self.propagate_features(values, GraphFilter::MAX_HOPS, monitor, |hop, is_last, values| {
            hops.push(values.select_rows(nodes));
            sum.add_hop(values, filter.get_hop_weight(hop, is_last));
        })?;
        Ok((sum.into_tensor(), HopFeatures(hops)))
    }

    /// Takes two hops at a time while at least half of the variance remains.
    pub fn smooth_to_half_variance(&self, mut values: Tensor, max_hops: usize, monitor: Monitor) -> Result<Tensor> {
        let compute_variance = |values: &Tensor| (values - values.column_means()).mean_squared_norm().double_value(&[]);
        let min_variance = compute_variance(&values) / 2.0;
        for _ in 0..max_hops / 2 {
            monitor.check_cancelled()?;
            let next = self.0.matmul(&self.0.matmul(&values));
            if compute_variance(&next) < min_variance {
                break;
            }
            values = next;
        }
        Ok(values)
    }

    /// Calls `visit_hop(hop, is_last, values)` from hop 0 until convergence or `max_hops`.
    fn propagate_features(
        &self,
        input: &Tensor,
        max_hops: usize,
        monitor: Monitor,
        mut visit_hop: impl FnMut(usize, bool, &Tensor),
    ) -> Result<()> {
        let stride = GraphFilter::get_monitoring_stride(input.row_count()) as i64;
        let select_monitored = |values: &Tensor| values.slice(0, 0, None, stride);
        let input_norm = select_monitored(input).norm().double_value(&[]);
        let mut current = input.shallow_clone();
        visit_hop(0, max_hops == 0, &current);
        for hop in 1..=max_hops {
            monitor.check_cancelled()?;
            let next = self.0.matmul(&current);
            let change_norm = (select_monitored(&next) - select_monitored(&current)).norm().double_value(&[]);
            let is_last = hop == max_hops || GraphFilter::has_converged(hop, change_norm, input_norm);
            current = next;
            visit_hop(hop, is_last, &current);
            if is_last {
                break;
            }
        }
        Ok(())
    }
}

/// One hop of the [`TransitionMatrix`] for a block of nodes, where the caller has computed the weighted
/// `neighbor_sums` and the weighted `degrees`.
pub fn complete_hop(current: &DenseMatrix, mut neighbor_sums: DenseMatrix, degrees: &[f32]) -> DenseMatrix {
    for (row, (sums, degree)) in neighbor_sums.values.chunks_exact_mut(current.column_count).zip(degrees).enumerate() {
        let scale = (degree + SELF_LOOP_WEIGHT).recip();
        sums.iter_mut().zip(current.row(row)).for_each(|(sum, value)| *sum = (*sum + SELF_LOOP_WEIGHT * value) * scale);
    }
    neighbor_sums
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linalg::random::Rng;
    use crate::testing::{PlantedGraph, assert_close, get_device, noop_monitor, to_dense};

    #[test]
    fn filters_match_dense_equations() {
        let graph = PlantedGraph::new(60, 3).graph;
        let transitions = TransitionMatrix::from_adjacency(graph.adjacency(), get_device());
        let dense = to_dense(&graph.adjacency().with_diagonal(1.0).normalize_rows());
        let values = Rng::new(0).draw_normal(60, 4, get_device());
        let identity = Tensor::eye(60, (tch::Kind::Float, get_device()));
        let hops = transitions.record_hops(&values, &[5, 2], noop_monitor()).unwrap();
        for (filter, operator) in [
            (GraphFilter::PageRank(0.0), identity.copy()),
            (GraphFilter::PageRank(0.8), (&identity - &dense * 0.8).inverse() * 0.2),
            (GraphFilter::KHop(2), dense.matrix_power(2) + &identity / 16.0),
        ] {
            let expected = operator.matmul(&values);
            assert_close(&transitions.smooth_features(&values, filter, noop_monitor()).unwrap(), &expected, 5e-3);
            assert_close(&hops.apply_filter(filter), &expected.select_rows(&[5, 2]), 5e-3);
        }
    }

    #[test]
    fn block_hop_matches_transition_matrix() {
        let graph = PlantedGraph::new(60, 3).graph;
        let (adjacency, values) = (to_dense(graph.adjacency()), Rng::new(0).draw_normal(60, 4, get_device()));
        let neighbor_sums = DenseMatrix::from_tensor(&adjacency.matmul(&values));
        let actual = complete_hop(&DenseMatrix::from_tensor(&values), neighbor_sums, &adjacency.row_sums().to_vec());
        let expected = TransitionMatrix::from_adjacency(graph.adjacency(), get_device()).0.matmul(&values);
        assert_close(&actual.to_tensor(), &expected, 1e-6);
    }
}
