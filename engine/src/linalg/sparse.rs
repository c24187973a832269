//! Sparse matrices on a device, and their product with a dense matrix.

use std::sync::Arc;

use tch::{Device, Kind, Tensor};

use super::csr::Csr;
use super::dense::to_index_tensor;

/// A [`Csr`] matrix as tensors.
pub struct SparseTensor {
    offsets: Tensor,
    columns: Tensor,
    values: Tensor,
    /// On the CPU, `columns` and `values` borrow this matrix's memory.
    owner: Option<Arc<Csr>>,
}

impl SparseTensor {
    pub fn new(matrix: impl Into<Arc<Csr>>, device: Device) -> Self {
        let matrix: Arc<Csr> = matrix.into();
        let offsets: Vec<u32> = matrix.offsets.iter().map(|&offset| offset as u32).collect();
        let shape = [i32::try_from(matrix.entry_count()).expect("a sparse matrix has 32-bit offsets").into()];
        // SAFETY: both buffers have `shape[0]` elements and are only read. The tensors are private to this value,
        // which either owns the matrix or holds a copy on the device.
        let [columns, values] =
            [(matrix.columns.as_ptr().cast(), Kind::Int), (matrix.values.as_ptr().cast(), Kind::Float)]
                .map(|(data, kind)| unsafe { Tensor::from_blob(data, &shape, &[], kind, Device::Cpu) }.to(device));
        let owner = (device == Device::Cpu).then_some(matrix);
        Self { offsets: to_index_tensor(&offsets, device), columns, values, owner }
    }

    /// The product with a dense matrix, outside autograd. Training uses `Tape::matmul` instead.
    ///
    /// It is computed as a weighted embedding bag: libtorch JIT-compiles that kernel with prefetching, and it is
    /// deterministic on every device.
    pub fn matmul(&self, dense: &Tensor) -> Tensor {
        const SUM_MODE: i64 = 0;
        const NO_PADDING_INDEX: i64 = -1;
        let (table, weights) = (dense.detach().contiguous(), self.values.to_kind(dense.kind()));
        let (product, ..) = Tensor::internal_embedding_bag_forward_only(
            &table,
            &self.columns,
            &self.offsets,
            false,
            SUM_MODE,
            false,
            Some(&weights),
            true,
            NO_PADDING_INDEX,
        );
        product
    }
}

/// A shallow clone, which shares the tensors.
impl Clone for SparseTensor {
    fn clone(&self) -> Self {
        let [offsets, columns, values] = [&self.offsets, &self.columns, &self.values].map(Tensor::shallow_clone);
        Self { offsets, columns, values, owner: self.owner.clone() }
    }
}

/// A sparse matrix and its precomputed transpose.
pub struct SparseWithTranspose {
    pub matrix: SparseTensor,
    pub transpose: SparseTensor,
}

impl SparseWithTranspose {
    pub fn new(matrix: Csr, column_count: usize, device: Device) -> Self {
        let transpose = SparseTensor::new(matrix.transpose(column_count), device);
        Self { matrix: SparseTensor::new(matrix, device), transpose }
    }

    pub fn from_square(matrix: Csr, device: Device) -> Self {
        let column_count = matrix.row_count();
        Self::new(matrix, column_count, device)
    }

    /// MᵀM times `dense`.
    pub fn multiply_gram(&self, dense: &Tensor) -> Tensor {
        self.transpose.matmul(&self.matrix.matmul(dense))
    }
}
