//! Dense matrices, as tensors and in host memory.

use tch::{Device, Kind, Tensor};

/// A row-major matrix in host memory.
#[derive(Clone, Debug, PartialEq)]
pub struct DenseMatrix {
    pub column_count: usize,
    pub values: Vec<f32>,
}

impl DenseMatrix {
    pub fn row_count(&self) -> usize {
        self.values.len() / self.column_count.max(1)
    }

    #[inline]
    pub(crate) fn row(&self, row: usize) -> &[f32] {
        &self.values[row * self.column_count..][..self.column_count]
    }

    pub(crate) fn from_tensor(matrix: &Tensor) -> Self {
        Self { column_count: matrix.column_count(), values: matrix.to_vec() }
    }

    /// Copies the values to a CPU tensor.
    pub(crate) fn to_tensor(&self) -> Tensor {
        Tensor::from_slice(&self.values).view([-1, self.column_count as i64])
    }
}

/// Matrix operations on a 2-D tensor.
pub trait MatrixExt {
    fn row_count(&self) -> usize;
    fn column_count(&self) -> usize;
    fn select_rows(&self, rows: &[u32]) -> Tensor;
    /// A view of at most `count` leading rows.
    fn first_rows(&self, count: usize) -> Tensor;
    /// A view of at most `count` leading columns.
    fn first_columns(&self, count: usize) -> Tensor;
    /// Shape `[row_count, 1]`.
    fn row_sums(&self) -> Tensor;
    /// Shape `[1, column_count]`.
    fn column_means(&self) -> Tensor;
    /// Scales each row to norm 1. A zero row stays zero.
    fn l2_normalize_rows(&self) -> Tensor;
    /// The mean squared L2 norm of the rows.
    fn mean_squared_norm(&self) -> Tensor;
    /// The column index of each row's maximum.
    fn argmax_rows(&self) -> Vec<u32>;
    /// Copies the values to the host in row-major order.
    fn to_vec(&self) -> Vec<f32>;
}

impl MatrixExt for Tensor {
    fn row_count(&self) -> usize {
        self.size()[0] as usize
    }

    fn column_count(&self) -> usize {
        self.size()[1] as usize
    }

    fn select_rows(&self, rows: &[u32]) -> Tensor {
        self.index_select(0, &to_index_tensor(rows, self.device()))
    }

    fn first_rows(&self, count: usize) -> Tensor {
        self.narrow(0, 0, count.min(self.row_count()) as i64)
    }

    fn first_columns(&self, count: usize) -> Tensor {
        self.narrow(1, 0, count.min(self.column_count()) as i64)
    }

    fn row_sums(&self) -> Tensor {
        self.sum_dim_intlist(-1, true, None)
    }

    fn column_means(&self) -> Tensor {
        self.mean_dim(0, true, None)
    }

    fn l2_normalize_rows(&self) -> Tensor {
        self / self.norm_scalaropt_dim(2, -1, true).clamp_min(1e-9)
    }

    fn mean_squared_norm(&self) -> Tensor {
        self.square().sum(None) / self.row_count() as f64
    }

    fn argmax_rows(&self) -> Vec<u32> {
        from_index_tensor(&self.max_dim(1, false).1)
    }

    fn to_vec(&self) -> Vec<f32> {
        let mut values = vec![0.0; self.numel()];
        self.detach().to_kind(Kind::Float).copy_data(&mut values, self.numel());
        values
    }
}

/// Node indices or labels as an int32 tensor.
pub fn to_index_tensor(indices: &[u32], device: Device) -> Tensor {
    Tensor::from_slice::<i32>(bytemuck::cast_slice(indices)).to(device)
}

/// The inverse of [`to_index_tensor`], for a tensor of any shape.
pub fn from_index_tensor(tensor: &Tensor) -> Vec<u32> {
    let mut indices = vec![0; tensor.numel()];
    tensor.to_kind(Kind::Int).copy_data::<i32>(bytemuck::cast_slice_mut(&mut indices), tensor.numel());
    indices
}

/// Shape `[values.len(), 1]`.
pub fn to_column_tensor(values: &[f32], device: Device) -> Tensor {
    Tensor::from_slice(values).to(device).unsqueeze(1)
}

/// Maps `block_rows` rows at a time, so that the temporaries of `map_block` stay in the cache.
pub fn map_row_blocks(matrix: &Tensor, block_rows: usize, map_block: impl Fn(&Tensor) -> Tensor) -> Tensor {
    /// Larger blocks amortize the kernel launches.
    const CUDA_BLOCK_FACTOR: usize = 16;
    let block_rows = if matrix.device().is_cuda() { CUDA_BLOCK_FACTOR * block_rows } else { block_rows };
    if matrix.row_count() <= block_rows {
        return map_block(matrix);
    }
    let mut output: Option<Tensor> = None;
    for (index, block) in matrix.split(block_rows as i64, 0).iter().enumerate() {
        let mapped = map_block(block);
        let shape = [matrix.row_count() as i64, mapped.column_count() as i64];
        let output = output.get_or_insert_with(|| Tensor::empty(shape, (mapped.kind(), mapped.device())));
        output.narrow(0, (index * block_rows) as i64, mapped.row_count() as i64).copy_(&mapped);
    }
    output.expect("there is at least one block")
}
