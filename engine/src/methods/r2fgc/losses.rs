//! R²FGC's adjacency, propagation and clustering losses.

use tch::{Kind, Tensor};

use crate::linalg::dense::MatrixExt;
use crate::linalg::sparse::SparseWithTranspose;
use crate::nn::sparse_autograd::Tape;

/// The mean of (S - FFᵀ)² over all pairs, without the constant term: (‖FᵀF‖² - 2⟨F, SF⟩) / n².
pub fn compute_adjacency_loss(factor: &Tensor, graph: &SparseWithTranspose, tape: &Tape) -> Tensor {
    let factor = tape.detach_and_record(factor);
    let edge_term = (&factor * tape.matmul(graph, &factor)).sum(None);
    (factor.tr().matmul(&factor).square().sum(None) - edge_term * 2.0) / (factor.row_count() as f64).powi(2)
}

/// For a layer output H: the elementwise mean of KL(M ‖ softmax(H)), where the constant target M is the average of
/// softmax(H) and softmax(SH).
pub fn compute_propagation_loss(layer_output: &Tensor, graph: &SparseWithTranspose) -> Tensor {
    let log_probabilities = layer_output.log_softmax(1, Kind::Float);
    let target = (log_probabilities.detach().exp() + graph.matrix.matmul(layer_output).softmax(1, Kind::Float)) / 2.0;
    (((&target + 1e-30).log() - log_probabilities) * target).mean(None)
}

/// Student's t kernel between each row and each centroid, normalized over the centroids.
pub fn compute_soft_assignment(embedding: &Tensor, centroids: &Tensor) -> Tensor {
    let squared_norms = embedding.square().row_sums() + centroids.square().row_sums().tr();
    let kernel = (squared_norms.addmm(embedding, &(centroids.tr() * -2.0)).clamp_min(0.0) + 1.0).reciprocal();
    &kernel / kernel.row_sums()
}

/// Equation 8: the mean over nodes of the KL divergence from the sharpened fused assignment to the average of the
/// assignments of the fused, attribute and structure `embeddings`.
pub fn compute_clustering_loss(embeddings: [&Tensor; 3], centroids: &Tensor) -> Tensor {
    let [fused, attribute, structure] = embeddings.map(|embedding| compute_soft_assignment(embedding, centroids));
    let sharpened = fused.detach().square() / fused.detach().column_means();
    let target = &sharpened / sharpened.row_sums();
    ((target.log() - ((fused + attribute + structure) / 3.0).log()) * &target).sum(None) / target.row_count() as f64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linalg::random::Rng;
    use crate::testing::{
        PlantedGraph, assert_close, assert_same_value_and_gradient, compute_value_and_gradient, get_device, to_dense,
    };

    fn create_dense_and_sparse_graph() -> (Tensor, SparseWithTranspose) {
        let matrix = PlantedGraph::new(30, 3).graph.adjacency().with_diagonal(1.0).normalize_rows();
        (to_dense(&matrix), SparseWithTranspose::from_square(matrix, get_device()))
    }

    #[test]
    fn adjacency_loss_matches_dense_equation() {
        let (dense, sparse) = create_dense_and_sparse_graph();
        let (tape, factor) =
            (Tape::default(), (Rng::new(0).draw_normal(30, 5, get_device()) * 0.2).set_requires_grad(true));
        let loss = compute_adjacency_loss(&factor, &sparse, &tape);
        tape.backward(&loss);
        let (expected_loss, expected_gradient) =
            compute_value_and_gradient(&factor, |f| (&dense - f.matmul(&f.tr())).square().mean(None));
        assert_close(&(loss + dense.square().mean(None)), &expected_loss, 1e-4);
        assert_close(&factor.grad(), &expected_gradient, 1e-4);
    }

    #[test]
    fn propagation_loss_matches_dense_equation() {
        let (dense, sparse) = create_dense_and_sparse_graph();
        assert_same_value_and_gradient(
            &Rng::new(0).draw_normal(30, 5, get_device()),
            |h| compute_propagation_loss(h, &sparse),
            |h| {
                let target = ((h.softmax(1, None) + dense.matmul(h).softmax(1, None)) / 2.0).detach();
                h.log_softmax(1, None).kl_div(&target, tch::Reduction::Mean, false)
            },
        );
    }

    #[test]
    fn clustering_loss_matches_reference_equation() {
        let centroids = Rng::new(1).draw_normal(4, 5, get_device());
        let compute_assignment = |z: Tensor| {
            let kernel = ((z.unsqueeze(1) - &centroids).square().sum_dim_intlist(2, false, None) + 1.0).reciprocal();
            &kernel / kernel.row_sums()
        };
        assert_same_value_and_gradient(
            &Rng::new(0).draw_normal(90, 5, get_device()).view([3, 30, 5]),
            |z| compute_clustering_loss([&z.get(0), &z.get(1), &z.get(2)], &centroids),
            |z| {
                let q = [0, 1, 2].map(|view| compute_assignment(z.get(view)));
                let p = (q[0].square() / q[0].sum_dim_intlist(0, true, None)).detach();
                let p = &p / p.row_sums();
                (&p * (&p * 3.0 / (&q[0] + &q[1] + &q[2])).log()).sum(None) / 30.0
            },
        );
    }
}
