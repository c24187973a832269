//! Soft cluster assignments, and the result that the caller receives.

use tch::{Kind, Tensor};

use crate::error::{Error, ErrorKind, Result};
use crate::linalg::dense::{DenseMatrix, MatrixExt, to_index_tensor};
use crate::options::{EMBEDDING, Options, PROBABILITIES};

/// The largest k.
pub const MAX_CLUSTERS: usize = 1000;

/// The result of a fit or a prediction, indexed by node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Clustering {
    /// A fit leaves no cluster empty. Ids count from 0 by descending size, or are those of the previous clusters.
    pub cluster_ids: Vec<i32>,
    /// The probability of the node's cluster.
    pub confidence: Vec<f32>,
    /// Present if the `probabilities` option is set. The columns are in ascending order of cluster id.
    pub probabilities: Option<DenseMatrix>,
    /// Present if the `embedding` option is set.
    pub embedding: Option<DenseMatrix>,
    /// The serialized model, if an export was requested.
    pub model_bytes: Option<Vec<u8>>,
}

/// Two matrices with one row for each node. A label is a column index of `probabilities`.
pub struct Assignment {
    pub probabilities: Tensor,
    pub embedding: Tensor,
}

impl Assignment {
    pub fn cluster_count(&self) -> usize {
        self.probabilities.column_count()
    }

    /// Each node's most probable label.
    pub fn predict_labels(&self) -> Result<Vec<u32>> {
        ensure_finite(&self.probabilities).map(|()| self.probabilities.argmax_rows())
    }

    /// `cluster_ids` maps each label to its id. `options` select the optional outputs.
    pub fn to_clustering(&self, labels: &[u32], cluster_ids: &[i32], options: &Options) -> Clustering {
        let device = self.probabilities.device();
        let label_indices = to_index_tensor(labels, device).to_kind(Kind::Int64).unsqueeze(1);
        let mut column_order: Vec<u32> = (0..cluster_ids.len() as u32).collect();
        column_order.sort_by_key(|&label| cluster_ids[label as usize]);
        Clustering {
            cluster_ids: labels.iter().map(|&label| cluster_ids[label as usize]).collect(),
            confidence: self.probabilities.gather(1, &label_indices, false).clamp(0.0, 1.0).to_vec(),
            probabilities: options.get_or_default::<bool>(&PROBABILITIES).then(|| {
                DenseMatrix::from_tensor(&self.probabilities.index_select(1, &to_index_tensor(&column_order, device)))
            }),
            embedding: options.get_or_default::<bool>(&EMBEDDING).then(|| DenseMatrix::from_tensor(&self.embedding)),
            model_bytes: None,
        }
    }
}

/// Fails with [`ErrorKind::Training`] if any value is NaN or infinite.
pub fn ensure_finite(values: &Tensor) -> Result<()> {
    if values.sum(None).double_value(&[]).is_finite() {
        return Ok(());
    }
    let message = "training diverged. Lower learning_rate, or leave the options at their defaults.";
    Err(Error::new(ErrorKind::Training, message))
}
