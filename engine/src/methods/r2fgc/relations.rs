//! R²FGC's relation preservation and de-redundancy losses (section IV-B). A node's relation vector holds its cosine
//! similarities to a set of anchor nodes.

use tch::{Device, Kind, Tensor};

use super::options::{GLOBAL_WEIGHT, LOCAL_WEIGHT, PRESERVATION_WEIGHT, REDUNDANCY_WEIGHT};
use crate::linalg::csr::Csr;
use crate::linalg::dense::{MatrixExt, to_index_tensor};
use crate::linalg::random::Rng;
use crate::options::Options;

pub struct AnchorConfig {
    /// M₁.
    pub global_count: usize,
    /// M₂.
    pub local_count: usize,
    /// β.
    pub degree_skew: f64,
}

/// The distribution of a batch's global anchors, and each node's local anchors.
pub struct Anchors {
    /// The cumulative distribution over the nodes.
    global_cdf: Tensor,
    /// The low-discrepancy points (2i - 1) / 2M₁.
    grid: Tensor,
    /// The nodes that have edges.
    connected_nodes: Tensor,
    /// `local_count` anchors for each connected node, flattened.
    local_anchors: Tensor,
    local_count: i64,
}

impl Anchors {
    /// Each row of `diffusion` is sorted by descending value.
    pub fn new(adjacency: &Csr, diffusion: &Csr, config: AnchorConfig, device: Device) -> Self {
        let AnchorConfig { global_count, local_count, degree_skew } = config;
        let weights =
            Vec::from_iter(adjacency.row_lengths().map(|degree| degree_skew.powf((degree as f64 + 2.0).ln())));
        let weights = Tensor::from_slice(&weights).to(device);
        let connected_nodes =
            Vec::from_iter((0..diffusion.row_count() as u32).filter(|&node| diffusion.row(node as usize).len() > 1));
        // A node in a small component has fewer than `local_count` candidates, and repeats them.
        let get_anchors = |&node: &u32| diffusion.row_columns(node as usize).iter().copied().cycle().take(local_count);
        Self {
            global_cdf: weights.cumsum(0, None) / weights.sum(None),
            grid: (Tensor::arange(global_count as i64, (Kind::Double, device)) + 0.5) / global_count as f64,
            local_anchors: to_index_tensor(&Vec::from_iter(connected_nodes.iter().flat_map(get_anchors)), device),
            connected_nodes: to_index_tensor(&connected_nodes, device),
            local_count: local_count as i64,
        }
    }

    /// Quasi-Monte Carlo sampling: one random shift moves the whole grid.
    pub fn draw_global_anchors(&self, rng: &mut Rng) -> Tensor {
        let points = (&self.grid + rng.draw_uniform()).remainder(1.0);
        points.bucketize(&self.global_cdf, false, false).clamp_max(self.global_cdf.size()[0] - 1)
    }
}

/// The relation loss of one encoder's two `views`, averaged over both directions. The target view, which also
/// provides the anchors, has no gradient.
pub fn compute_relation_loss(
    views: &[Tensor; 2],
    anchors: &Anchors,
    global_anchors: &Tensor,
    options: &Options,
) -> Tensor {
    let get_weight = |spec| options.get_or_default::<f64>(spec);
    let compute_weighted_loss = |query_relations: Tensor, target_relations: Tensor| {
        let (preservation, redundancy) = compare_relations(&query_relations, &target_relations);
        preservation * get_weight(&PRESERVATION_WEIGHT) + redundancy * get_weight(&REDUNDANCY_WEIGHT)
    };
    let compute_directed_loss = |query: &Tensor, target: Tensor| {
        // Only inner products of relation vectors matter, so the R factor of the anchors' QR decomposition replaces them.
        let factor = Tensor::linalg_qr(&target.index_select(0, global_anchors), "r").1.tr();
        let mut loss =
            compute_weighted_loss(query.matmul(&factor), target.matmul(&factor)) * get_weight(&GLOBAL_WEIGHT);
        if anchors.connected_nodes.numel() > 0 {
            let shape = [-1, anchors.local_count, target.column_count() as i64];
            let local_anchors = target.index_select(0, &anchors.local_anchors).view(shape);
            let compute_relations = |embedding: &Tensor| {
                let connected = embedding.index_select(0, &anchors.connected_nodes);
                (connected.unsqueeze(1) * &local_anchors).sum_dim_intlist(2, false, None)
            };
            loss +=
                compute_weighted_loss(compute_relations(query), compute_relations(&target)) * get_weight(&LOCAL_WEIGHT);
        }
        loss
    };
    let [first, second] = views.each_ref().map(Tensor::l2_normalize_rows);
    (compute_directed_loss(&first, second.detach()) + compute_directed_loss(&second, first.detach())) / 2.0
}

/// For two matrices of relation vectors U and V: the mean of (cos - 1)² over the same node, and the mean of cos² over
/// different nodes. The sum of cos² over all pairs is ⟨UᵀU, VᵀV⟩, which takes linear time.
fn compare_relations(first: &Tensor, second: &Tensor) -> (Tensor, Tensor) {
    let (u, v, n) = (first.l2_normalize_rows(), second.l2_normalize_rows(), first.row_count() as f64);
    let diagonal = (&u * &v).row_sums();
    let all_pairs = (u.matmul(&v.tr().matmul(&v)) * &u).sum(None);
    ((&diagonal - 1.0).square().mean(None), (all_pairs - diagonal.square().sum(None)) / (n * (n - 1.0)).max(1.0))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::pagerank::compute_diffusion_matrix;
    use crate::linalg::dense::from_index_tensor;
    use crate::linalg::labels::count_labels;
    use crate::testing::{PlantedGraph, assert_same_value_and_gradient, get_device};

    #[test]
    fn relation_loss_matches_dense_equations() {
        let (graph, mut rng) = (PlantedGraph::new(45, 3).graph, Rng::new(0));
        let diffusion = compute_diffusion_matrix(graph.adjacency(), 0.2, 8, 1e-4);
        let config = AnchorConfig { global_count: 30, local_count: 4, degree_skew: 0.8 };
        let anchors = Anchors::new(graph.adjacency(), &diffusion, config, get_device());
        let global = anchors.draw_global_anchors(&mut rng);
        let local = anchors.local_anchors.to_kind(Kind::Int64).view([45, 4]);
        let identity = Tensor::eye(45, (Kind::Float, get_device()));
        let compare_dense = |first: Tensor, second: Tensor| -> Tensor {
            let cosines = first.l2_normalize_rows().matmul(&second.l2_normalize_rows().tr());
            (cosines.diag(0) - 1.0).square().mean(None)
                + (cosines * (-&identity + 1.0)).square().sum(None) / (45.0 * 44.0)
        };
        let compute_directed_loss = |query: Tensor, target: Tensor| {
            let target = target.l2_normalize_rows().detach();
            let (across, within) = (query.l2_normalize_rows().matmul(&target.tr()), target.matmul(&target.tr()));
            compare_dense(across.index_select(1, &global), within.index_select(1, &global))
                + compare_dense(across.gather(1, &local, false), within.gather(1, &local, false)) * 0.1
        };
        assert_same_value_and_gradient(
            &rng.draw_normal(90, 6, get_device()).view([2, 45, 6]),
            |z| compute_relation_loss(&[z.get(0), z.get(1)], &anchors, &global, &Options::default()),
            |z| (compute_directed_loss(z.get(0), z.get(1)) + compute_directed_loss(z.get(1), z.get(0))) / 2.0,
        );
    }

    #[test]
    fn global_anchor_counts_are_within_one_of_expectation() {
        let graph = PlantedGraph::new(30, 3).graph;
        let config = AnchorConfig { global_count: 600, local_count: 1, degree_skew: 0.2 };
        let anchors = Anchors::new(graph.adjacency(), graph.adjacency(), config, get_device());
        let weights =
            Vec::from_iter(graph.adjacency().row_lengths().map(|degree| 0.2f64.powf((degree as f64 + 2.0).ln())));
        let total_weight: f64 = weights.iter().sum();
        let counts = count_labels(&from_index_tensor(&anchors.draw_global_anchors(&mut Rng::new(0))), 30);
        for (&count, weight) in counts.iter().zip(&weights) {
            assert!((count as f64 - 600.0 * weight / total_weight).abs() <= 1.0);
        }
    }
}
