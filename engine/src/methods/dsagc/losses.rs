//! DSAGC's self-supervised similarity loss.

use tch::{Kind, Tensor};

use crate::linalg::dense::{MatrixExt, to_index_tensor};
use crate::training::loader::RowWindow;

/// The auxiliary distribution over node pairs. It is stored in factored form, since it has n² entries.
pub struct SimilarityTarget {
    normalized_embedding: Tensor,
    labels: Tensor,
    /// ln((1 + t) / (1 - t)), which is added to the logit of a pair in the same cluster.
    same_cluster_logit: f64,
}

impl SimilarityTarget {
    pub fn new(embedding: &Tensor, labels: &[u32], contrast: f64) -> Self {
        Self {
            normalized_embedding: embedding.l2_normalize_rows(),
            labels: to_index_tensor(labels, embedding.device()),
            same_cluster_logit: ((1.0 + contrast) / (1.0 - contrast)).ln(),
        }
    }

    /// The mean over rows of KL(target ‖ softmax of the cosine similarities), restricted to the columns in `keys`.
    pub fn compute_loss(&self, embedding: &Tensor, keys: RowWindow) -> Tensor {
        let compute_similarities = |normalized: &Tensor| normalized.matmul(&keys.select_rows(normalized).tr());
        let is_same_cluster = self.labels.unsqueeze(1).eq_tensor(&keys.select_rows(&self.labels)).to_kind(Kind::Float);
        let log_target = (compute_similarities(&self.normalized_embedding) + is_same_cluster * self.same_cluster_logit)
            .log_softmax(1, None);
        let log_prediction = compute_similarities(&embedding.l2_normalize_rows()).log_softmax(1, None);
        (log_target.exp() * (log_target - log_prediction)).sum(None) / embedding.row_count() as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linalg::labels::encode_one_hot;
    use crate::linalg::random::Rng;
    use crate::testing::{
        assert_same_value_and_gradient, compute_relative_error, compute_value_and_gradient, get_device,
    };

    #[test]
    fn sampled_similarity_loss_converges_to_dense_equation() {
        let mut rng = Rng::new(0);
        let labels: Vec<u32> = (0..400).map(|_| rng.draw_index(4) as u32).collect();
        let target_embedding = rng.draw_normal(400, 5, get_device());
        let embedding = &target_embedding + rng.draw_normal(400, 5, get_device()) * 0.2;
        let to_distribution = |z: &Tensor| z.l2_normalize_rows().matmul(&z.l2_normalize_rows().tr()).softmax(1, None);
        let membership = encode_one_hot(&labels, 4, get_device());
        let dense_target = to_distribution(&target_embedding) * (membership.matmul(&membership.tr()) + 0.5);
        let dense_target = &dense_target / dense_target.row_sums();
        let compute_exact = |z: &Tensor| (&dense_target * (&dense_target / to_distribution(z)).log()).sum(None) / 400.0;

        let target = SimilarityTarget::new(&target_embedding, &labels, 0.5);
        let compute_sampled = |z: &Tensor, length| target.compute_loss(z, RowWindow { start: 0, length });
        assert_same_value_and_gradient(&embedding, |z| compute_sampled(z, 400), compute_exact);
        let (expected_loss, expected_gradient) = compute_value_and_gradient(&embedding, compute_exact);
        let samples = [8, 64, 320].map(|length| compute_value_and_gradient(&embedding, |z| compute_sampled(z, length)));
        let errors = samples.each_ref().map(|(loss, _)| compute_relative_error(loss, &expected_loss));
        assert!(errors[2] < 0.02 && errors[2] < errors[0], "{errors:?}");
        let errors = samples.each_ref().map(|(_, gradient)| compute_relative_error(gradient, &expected_gradient));
        assert!(errors[2] < errors[1] && errors[1] < errors[0], "{errors:?}");
    }
}
