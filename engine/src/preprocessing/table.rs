//! Raw features in their input order and blocks, with access by node index.

use std::hash::{DefaultHasher, Hash};

use crate::linalg::csr::Csr;
use crate::linalg::distance::LANE_COUNT;

/// Consecutive rows of a vector column, stored sparsely if that is smaller.
#[derive(Clone, Debug)]
pub struct VectorBlock {
    row_count: usize,
    storage: Storage,
}

#[derive(Clone, Debug)]
enum Storage {
    Dense(Vec<f32>),
    Sparse(Csr),
}

impl VectorBlock {
    /// Copies row-major `values`. `dimension` is at least 1, and NaN marks a missing value.
    pub fn from_dense(dimension: usize, values: &[f32]) -> Self {
        let nonzero_count = values.iter().filter(|value| **value != 0.0).count();
        if 2 * nonzero_count >= values.len() {
            return Self { row_count: values.len() / dimension, storage: Storage::Dense(values.to_vec()) };
        }
        let mut matrix = Csr::default();
        matrix.columns.reserve_exact(nonzero_count);
        matrix.values.reserve_exact(nonzero_count);
        for row in values.chunks_exact(dimension) {
            for (chunk_index, chunk) in row.chunks(LANE_COUNT).enumerate() {
                // One SIMD comparison skips a chunk of zeros.
                if chunk.iter().fold(false, |has_nonzero, value| has_nonzero | (*value != 0.0)) {
                    for (lane, &value) in chunk.iter().enumerate().filter(|(_, value)| **value != 0.0) {
                        matrix.columns.push((LANE_COUNT * chunk_index + lane) as u32);
                        matrix.values.push(value);
                    }
                }
            }
            matrix.offsets.push(matrix.columns.len());
        }
        Self::from_sparse(matrix)
    }

    pub fn from_sparse(matrix: Csr) -> Self {
        Self { row_count: matrix.row_count(), storage: Storage::Sparse(matrix) }
    }

    pub fn byte_size(&self) -> usize {
        match &self.storage {
            Storage::Dense(values) => 4 * values.len(),
            Storage::Sparse(matrix) => matrix.byte_size(),
        }
    }
}

/// Random access to the rows of a vector column.
pub(crate) struct VectorReader<'a> {
    pub dimension: usize,
    blocks: &'a [VectorBlock],
    /// The exclusive end row of each block.
    block_ends: Vec<usize>,
}

impl<'a> VectorReader<'a> {
    pub fn new(dimension: usize, blocks: &'a [VectorBlock]) -> Self {
        let block_ends = blocks.iter().scan(0, |end, block| {
            *end += block.row_count;
            Some(*end)
        });
        Self { dimension, blocks, block_ends: block_ends.collect() }
    }

    /// The storage that holds `row`, and the row's index in it.
    fn locate_row(&self, row: u32) -> Option<(&Storage, usize)> {
        let index = self.block_ends.partition_point(|&end| end <= row as usize);
        self.blocks.get(index).map(|block| (&block.storage, row as usize + block.row_count - self.block_ends[index]))
    }

    /// Copies a row to `output`. A row that does not exist is all NaN.
    pub fn read_row(&self, row: u32, output: &mut [f32]) {
        match self.locate_row(row) {
            None => output.fill(f32::NAN),
            Some((Storage::Dense(values), row)) => {
                output.copy_from_slice(&values[row * self.dimension..][..self.dimension]);
            }
            Some((Storage::Sparse(matrix), row)) => {
                output.fill(0.0);
                matrix.row(row).for_each(|(index, value)| output[index as usize] = value);
            }
        }
    }

    /// Visits the index and value of each stored entry of a row. A sparse block stores no zeros.
    #[inline]
    pub fn visit_stored_entries(&self, row: u32, mut visit: impl FnMut(usize, f32)) {
        match self.locate_row(row) {
            None => {}
            Some((Storage::Dense(values), row)) => {
                let values = &values[row * self.dimension..][..self.dimension];
                values.iter().enumerate().for_each(|(index, &value)| visit(index, value));
            }
            Some((Storage::Sparse(matrix), row)) => {
                matrix.row(row).for_each(|(index, value)| visit(index as usize, value));
            }
        }
    }

    /// Appends a row's entries that are neither zero nor missing.
    pub fn read_nonzero_entries(&self, row: u32, entries: &mut Vec<(u32, f32)>) {
        self.visit_stored_entries(row, |index, value| {
            if value.abs() > 0.0 {
                entries.push((index as u32, value));
            }
        });
    }
}

/// One column of the user's table, in input order. NaN marks a missing value; the caller rejects infinities.
#[derive(Clone, Debug)]
pub enum FeatureColumn {
    /// One number for each row, in any unit.
    Scalar(Vec<f64>),
    /// `dimension` numbers for each row.
    Vector { dimension: usize, blocks: Vec<VectorBlock> },
}

/// How a fit uses a column.
#[derive(Clone, Copy, Debug)]
pub struct ColumnRole {
    /// A positive factor on the column's differences between nodes.
    pub weight: f32,
    /// Whether the column is a one-hot vector, in which all zeros mark a missing value.
    pub is_category: bool,
}

/// The features of all nodes. A table may have no columns.
#[derive(Clone, Debug)]
pub struct FeatureTable {
    columns: Vec<FeatureColumn>,
    roles: Vec<ColumnRole>,
    pub(crate) node_rows: Vec<u32>,
}

impl FeatureTable {
    /// In `node_rows`, marks a node that has no row. All its values are missing.
    pub const NO_ROW: u32 = u32::MAX;

    /// `node_rows[node]` is the node's row in each column.
    pub fn new(columns: Vec<FeatureColumn>, node_rows: Vec<u32>) -> Self {
        Self { roles: vec![ColumnRole { weight: 1.0, is_category: false }; columns.len()], columns, node_rows }
    }

    /// Sets one role for each column. By default, all weights are 1 and no column is a category.
    pub fn with_roles(self, roles: Vec<ColumnRole>) -> Self {
        Self { roles, ..self }
    }

    pub fn node_count(&self) -> usize {
        self.node_rows.len()
    }

    /// The number of values of each node.
    pub(crate) fn dimension(&self) -> usize {
        self.scalars().count() + self.vectors().map(|(reader, _)| reader.dimension).sum::<usize>()
    }

    pub fn byte_size(&self) -> usize {
        let column_sizes = self.columns.iter().map(|column| match column {
            FeatureColumn::Scalar(values) => 8 * values.len(),
            FeatureColumn::Vector { blocks, .. } => blocks.iter().map(VectorBlock::byte_size).sum(),
        });
        4 * self.node_rows.len() + column_sizes.sum::<usize>()
    }

    /// Returns a function that feeds a node's features to a hasher.
    pub(crate) fn create_node_hasher(&self) -> impl Fn(usize, &mut DefaultHasher) + '_ {
        let readers: Vec<VectorReader> = self.vectors().map(|(reader, _)| reader).collect();
        move |node, hasher| {
            let row = self.node_rows[node];
            for (values, _) in self.scalars() {
                // Adding 0 turns -0 into +0.
                values.get(row as usize).map(|value| (value + 0.0).to_bits()).hash(hasher);
            }
            for reader in &readers {
                let mut entries = Vec::new();
                reader.read_nonzero_entries(row, &mut entries);
                entries.len().hash(hasher);
                entries.iter().for_each(|(index, value)| (index, value.to_bits()).hash(hasher));
            }
        }
    }

    /// The scalar columns and their roles.
    pub(super) fn scalars(&self) -> impl Iterator<Item = (&[f64], ColumnRole)> {
        self.columns.iter().zip(&self.roles).filter_map(|(column, &role)| match column {
            FeatureColumn::Scalar(values) => Some((values.as_slice(), role)),
            FeatureColumn::Vector { .. } => None,
        })
    }

    /// The vector columns and their roles.
    pub(super) fn vectors(&self) -> impl Iterator<Item = (VectorReader<'_>, ColumnRole)> {
        self.columns.iter().zip(&self.roles).filter_map(|(column, &role)| match column {
            FeatureColumn::Scalar(_) => None,
            FeatureColumn::Vector { dimension, blocks } => Some((VectorReader::new(*dimension, blocks), role)),
        })
    }

    /// `index` counts only the vector columns.
    pub(super) fn get_vector_reader(&self, index: usize) -> VectorReader<'_> {
        self.vectors().nth(index).expect("the table has the columns of the fit").0
    }
}
