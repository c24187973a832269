//! Gradients through sparse-dense products.
//!
//! libtorch's sparse backward pass sorts the matrix at every step, and tch has no custom autograd functions. The
//! autograd graph is therefore detached at each product, and its segments are backpropagated in reverse order.

use std::cell::RefCell;

use tch::Tensor;

use crate::linalg::sparse::{SparseTensor, SparseWithTranspose};

#[derive(Default)]
pub struct Tape(RefCell<Vec<TapeEntry>>);

struct TapeEntry {
    input: Tensor,
    /// A leaf tensor, which accumulates the gradient.
    output: Tensor,
    /// `None` for the identity.
    transpose: Option<SparseTensor>,
}

impl Tape {
    /// `sparse` times `input`. A backward pass frees its segment, so an `input` that has other consumers must be the
    /// output of this function or of [`Self::detach_and_record`].
    pub fn matmul(&self, sparse: &SparseWithTranspose, input: &Tensor) -> Tensor {
        self.record_entry(input, sparse.matrix.matmul(input), Some(sparse.transpose.clone()))
    }

    /// The identity. Its output may have consumers in several segments.
    pub fn detach_and_record(&self, input: &Tensor) -> Tensor {
        self.record_entry(input, input.detach(), None)
    }

    fn record_entry(&self, input: &Tensor, output: Tensor, transpose: Option<SparseTensor>) -> Tensor {
        if input.requires_grad() {
            let output = output.set_requires_grad(true);
            self.0.borrow_mut().push(TapeEntry { input: input.shallow_clone(), output, transpose });
        }
        output
    }

    pub fn backward(self, loss: &Tensor) {
        loss.backward();
        for TapeEntry { input, output, transpose } in self.0.into_inner().into_iter().rev() {
            let output_gradient = output.grad();
            if output_gradient.defined() {
                let gradient =
                    transpose.map_or_else(|| output_gradient.detach(), |matrix| matrix.matmul(&output_gradient));
                (input * gradient).sum(None).backward();
            }
        }
    }
}

/// Runs `operation` with autograd disabled. Unlike `tch::no_grad`, it restores the thread's state after a panic.
pub fn run_without_gradients<T>(operation: impl FnOnce() -> T) -> T {
    let _guard = tch::no_grad_guard();
    operation()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::{ErrorKind, catch_panics};
    use crate::linalg::random::Rng;
    use crate::testing::{PlantedGraph, assert_close, compute_value_and_gradient, get_device, to_dense};

    #[test]
    fn gradient_matches_dense_autograd() {
        let matrix = PlantedGraph::new(30, 3).graph.adjacency().with_diagonal(1.0).normalize_rows();
        let (dense, sparse) = (to_dense(&matrix), SparseWithTranspose::from_square(matrix, get_device()));
        let compute_loss = |input: Tensor, multiply: &dyn Fn(&Tensor) -> Tensor| {
            let hidden = multiply(&input.sin());
            (multiply(&hidden.tanh()) * &input).square().sum(None) + hidden.exp().sum(None)
        };
        let input = Rng::new(0).draw_normal(30, 4, get_device());
        let (expected_loss, expected_gradient) =
            compute_value_and_gradient(&input, |x| compute_loss(x.tanh(), &|x| dense.matmul(x)));

        let (tape, leaf) = (Tape::default(), input.set_requires_grad(true));
        let loss = compute_loss(tape.detach_and_record(&leaf.tanh()), &|x| tape.matmul(&sparse, x));
        tape.backward(&loss);
        assert_close(&loss, &expected_loss, 1e-5);
        assert_close(&leaf.grad(), &expected_gradient, 1e-5);
    }

    #[test]
    fn restores_autograd_after_out_of_memory_panic() {
        let error = catch_panics::<()>(|| run_without_gradients(|| panic!("CUDA out of memory"))).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
        assert!((Tensor::from(1.0).set_requires_grad(true) * 2.0).requires_grad());
    }
}
