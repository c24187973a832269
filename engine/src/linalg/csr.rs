//! Sparse matrices in host memory.

use rayon::prelude::*;

use crate::device::allocator::allocate_zeroed;

/// The rows of one parallel task.
const CHUNK_ROWS: usize = 512;

/// A matrix in compressed sparse row format. In a graph's adjacency, the columns of a row are strictly ascending.
#[derive(Clone, Debug, PartialEq)]
pub struct Csr {
    /// The entries of row `i` are at `offsets[i]..offsets[i + 1]`.
    pub offsets: Vec<usize>,
    pub columns: Vec<u32>,
    pub values: Vec<f32>,
}

impl Default for Csr {
    fn default() -> Self {
        Self::empty(0)
    }
}

impl Csr {
    /// A matrix without entries.
    pub(crate) fn empty(row_count: usize) -> Self {
        Self { offsets: vec![0; row_count + 1], columns: Vec::new(), values: Vec::new() }
    }

    pub fn row_count(&self) -> usize {
        self.offsets.len() - 1
    }

    pub(crate) fn entry_count(&self) -> usize {
        self.columns.len()
    }

    /// The `(column, value)` entries of one row.
    pub fn row(&self, row: usize) -> impl ExactSizeIterator<Item = (u32, f32)> + Clone + '_ {
        let range = self.offsets[row]..self.offsets[row + 1];
        self.columns[range.clone()].iter().copied().zip(self.values[range].iter().copied())
    }

    /// One row, with value 0 where `mask(row, column)` is false.
    pub(crate) fn masked_row(
        &self,
        row: usize,
        mask: &impl Fn(usize, u32) -> bool,
    ) -> impl Iterator<Item = (u32, f32)> {
        self.row(row).map(move |(column, value)| (column, if mask(row, column) { value } else { 0.0 }))
    }

    /// The column indices of one row: a node's neighbors, in an adjacency matrix.
    pub(crate) fn row_columns(&self, row: usize) -> &[u32] {
        &self.columns[self.offsets[row]..self.offsets[row + 1]]
    }

    /// The `[rows, columns]` of the entries with these indices.
    pub(crate) fn get_coordinates(&self, entries: &[u32]) -> [Vec<u32>; 2] {
        let find_row = |entry: usize| self.offsets.partition_point(|&start| start <= entry) as u32 - 1;
        entries.iter().map(|&entry| (find_row(entry as usize), self.columns[entry as usize])).unzip().into()
    }

    /// The number of entries in each row.
    pub(crate) fn row_lengths(&self) -> impl Iterator<Item = usize> {
        self.offsets.array_windows().map(|[start, end]| end - start)
    }

    /// The unweighted mean degree of an adjacency matrix.
    pub(crate) fn mean_degree(&self) -> f64 {
        self.entry_count() as f64 / self.row_count() as f64
    }

    pub(crate) fn row_sums(&self) -> Vec<f64> {
        let rows = (0..self.row_count()).into_par_iter();
        rows.map(|row| self.row(row).map(|(_, value)| f64::from(value)).sum()).collect()
    }

    pub fn byte_size(&self) -> usize {
        8 * (self.offsets.len() + self.entry_count())
    }

    /// Builds the rows in parallel. `fill_row` appends one row's entries to an empty buffer.
    pub(crate) fn from_rows(row_count: usize, fill_row: impl Fn(usize, &mut Vec<(u32, f32)>) + Sync) -> Self {
        let build_chunk = |&chunk: &usize| {
            let (mut matrix, mut entries) = (Self::default(), Vec::new());
            for row in chunk * CHUNK_ROWS..row_count.min((chunk + 1) * CHUNK_ROWS) {
                fill_row(row, &mut entries);
                matrix.push_row(entries.drain(..));
            }
            matrix
        };
        // Chunks are concatenated in small batches, so that the matrix is never in memory twice.
        let chunks: Vec<usize> = (0..row_count.div_ceil(CHUNK_ROWS)).collect();
        let mut matrix = Self::default();
        for batch in chunks.chunks(16 * rayon::current_num_threads()) {
            let built: Vec<Self> = batch.par_iter().map(build_chunk).collect();
            built.into_iter().for_each(|chunk| matrix.append_rows(chunk));
        }
        matrix
    }

    /// Like [`Self::from_rows`], but with known row lengths, so that entries are written in place.
    pub(crate) fn from_sized_rows<Row: Iterator<Item = (u32, f32)>>(
        row_lengths: impl Iterator<Item = usize>,
        get_row: impl Fn(usize) -> Row + Sync,
    ) -> Self {
        let mut entry_count = 0;
        let row_ends = row_lengths.map(|length| {
            entry_count += length;
            entry_count
        });
        let offsets = [0].into_iter().chain(row_ends).collect();
        let matrix = Self { offsets, columns: allocate_zeroed(entry_count), values: allocate_zeroed(entry_count) };
        matrix.update_rows(|row, columns, values| {
            get_row(row).enumerate().for_each(|(index, entry)| (columns[index], values[index]) = entry);
        })
    }

    /// Calls `update_row` with each row's index, columns and values, in parallel.
    fn update_rows(mut self, update_row: impl Fn(usize, &mut [u32], &mut [f32]) + Sync) -> Self {
        let (row_count, offsets) = (self.row_count(), &self.offsets);
        let (mut columns, mut values) = (&mut self.columns[..], &mut self.values[..]);
        let chunks = (0..row_count).step_by(CHUNK_ROWS).map(|first_row| {
            let rows = first_row..row_count.min(first_row + CHUNK_ROWS);
            let entries = ..offsets[rows.end] - offsets[first_row];
            let slices = columns.split_off_mut(entries).zip(values.split_off_mut(entries));
            (rows, slices.expect("the offsets are in bounds"))
        });
        Vec::from_iter(chunks).into_par_iter().for_each(|(rows, (columns, values))| {
            let start = offsets[rows.start];
            for row in rows {
                let range = offsets[row] - start..offsets[row + 1] - start;
                update_row(row, &mut columns[range.clone()], &mut values[range]);
            }
        });
        self
    }

    fn push_row(&mut self, entries: impl IntoIterator<Item = (u32, f32)>) {
        for (column, value) in entries {
            self.columns.push(column);
            self.values.push(value);
        }
        self.offsets.push(self.entry_count());
    }

    fn append_rows(&mut self, other: Self) {
        let base_offset = self.entry_count();
        self.offsets.extend(other.offsets[1..].iter().map(|offset| base_offset + offset));
        self.columns.extend(other.columns);
        self.values.extend(other.values);
    }

    pub(crate) fn select_rows(&self, rows: &[u32]) -> Self {
        Self::from_rows(rows.len(), |index, entries| entries.extend(self.row(rows[index] as usize)))
    }

    pub(crate) fn transpose(&self, column_count: usize) -> Self {
        let mut offsets = vec![0; column_count + 1];
        self.columns.iter().for_each(|&column| offsets[column as usize + 1] += 1);
        (0..column_count).for_each(|column| offsets[column + 1] += offsets[column]);
        let mut cursors = offsets.clone();
        let mut transpose = Self { offsets, columns: self.columns.clone(), values: self.values.clone() };
        for row in 0..self.row_count() {
            for (column, value) in self.row(row) {
                let cursor = &mut cursors[column as usize];
                (transpose.columns[*cursor], transpose.values[*cursor]) = (row as u32, value);
                *cursor += 1;
            }
        }
        transpose
    }

    /// (M + Mᵀ) / 2. Duplicate entries are not merged; products sum them.
    pub(crate) fn symmetrize(&self) -> Self {
        let transpose = self.transpose(self.row_count());
        Self::from_rows(self.row_count(), |row, entries| {
            entries.extend(self.row(row).chain(transpose.row(row)).map(|(column, value)| (column, value / 2.0)));
        })
    }

    pub(crate) fn scale_values(mut self, factor: f32) -> Self {
        self.values.iter_mut().for_each(|value| *value *= factor);
        self
    }

    /// Inserts `value` on the diagonal, which must be empty.
    pub(crate) fn with_diagonal(&self, value: f32) -> Self {
        Self::from_sized_rows(self.row_lengths().map(|length| length + 1), |row| {
            let position = self.row_columns(row).partition_point(|&column| (column as usize) < row);
            self.row(row).take(position).chain([(row as u32, value)]).chain(self.row(row).skip(position))
        })
    }

    /// The row-stochastic matrix D^-1 M, where D holds the row sums.
    pub(crate) fn normalize_rows(self) -> Self {
        self.update_rows(|_, _, values| {
            let scale = values.iter().sum::<f32>().recip();
            values.iter_mut().for_each(|value| *value *= scale);
        })
    }

    /// D^-1/2 M D^-1/2, where D holds the row sums.
    pub(crate) fn normalize_symmetrically(self) -> Self {
        let scales: Vec<f64> = self.row_sums().into_par_iter().map(|sum| sum.sqrt().recip()).collect();
        self.update_rows(|row, columns, values| {
            for (value, &column) in values.iter_mut().zip(&*columns) {
                *value = (f64::from(*value) * (scales[row] * scales[column as usize])) as f32;
            }
        })
    }
}
