//! Encodes a group of raw columns as unitless numbers without heavy tails. An encoder is fitted to a sample of rows.

use rayon::prelude::*;
use tch::{Device, Tensor};

use super::scalar_encoder::ScalarEncoder;
use super::scaler::RobustScaler;
use super::table::FeatureTable;
use crate::config::preprocessing::PreprocessingConfig;
use crate::linalg::csr::Csr;

/// The encoder of one column group. `column` is an index among the vector columns.
pub enum Encoder {
    Scalars(ScalarEncoder),
    /// A dense numeric vector, such as an embedding.
    NumericVector {
        column: usize,
        scalers: Vec<RobustScaler>,
    },
    /// A high-dimensional sparse vector, with each term's inverse document frequency.
    TermCounts {
        column: usize,
        idf: Vec<f32>,
    },
}

pub enum EncodedRows {
    Dense(Tensor),
    Sparse(Csr),
}

impl Encoder {
    /// Fits the encoder of one vector column, whose dimension and density select the variant.
    pub fn fit_vector(table: &FeatureTable, column: usize, sample_rows: &[u32], config: &PreprocessingConfig) -> Self {
        let reader = table.get_vector_reader(column);
        let dimension = reader.dimension;
        let (mut document_counts, mut nonempty_row_count, mut entries) = (vec![0usize; dimension], 0, Vec::new());
        for &row in sample_rows {
            reader.read_nonzero_entries(row, &mut entries);
            nonempty_row_count += usize::from(!entries.is_empty());
            entries.drain(..).for_each(|(term, _)| document_counts[term as usize] += 1);
        }
        let density = document_counts.iter().sum::<usize>() as f64 / (dimension * nonempty_row_count).max(1) as f64;
        if dimension >= config.min_term_dimension && density <= config.max_term_density {
            let compute_idf = |&count: &usize| ((1 + sample_rows.len()) as f32 / (1 + count) as f32).ln() + 1.0;
            return Self::TermCounts { column, idf: document_counts.iter().map(compute_idf).collect() };
        }
        let sample_rows = subsample_rows(sample_rows, config.max_scaler_values / dimension, config);
        let mut values = vec![0.0; sample_rows.len() * dimension];
        values.chunks_exact_mut(dimension).zip(&sample_rows).for_each(|(output, &row)| reader.read_row(row, output));
        let fit_scaler = |index: usize| {
            let values = values[index..].iter().step_by(dimension).map(|&value| f64::from(value));
            RobustScaler::fit(values, config.scale_quantile)
        };
        Self::NumericVector { column, scalers: (0..dimension).into_par_iter().map(fit_scaler).collect() }
    }

    /// The number of output columns.
    pub fn dimension(&self) -> usize {
        match self {
            Self::Scalars(encoder) => encoder.dimension(),
            Self::NumericVector { scalers, .. } => scalers.len(),
            Self::TermCounts { idf, .. } => idf.len(),
        }
    }

    pub fn is_term_counts(&self) -> bool {
        matches!(self, Self::TermCounts { .. })
    }

    pub fn encode_rows(&self, table: &FeatureTable, rows: &[u32], device: Device) -> EncodedRows {
        let encode_dense = |encode_row: &(dyn Fn(u32, &mut [f32]) + Sync)| {
            let mut values = vec![0.0; rows.len() * self.dimension()];
            values.par_chunks_exact_mut(self.dimension()).zip(rows).for_each(|(output, &row)| encode_row(row, output));
            EncodedRows::Dense(Tensor::from_slice(&values).view([-1, self.dimension() as i64]).to(device))
        };
        match self {
            Self::Scalars(encoder) => encode_dense(&encoder.bind_table(table)),
            Self::NumericVector { column, scalers } => {
                let reader = table.get_vector_reader(*column);
                encode_dense(&|row, output| {
                    reader.read_row(row, output);
                    for (value, scaler) in output.iter_mut().zip(scalers) {
                        *value = scaler.transform(f64::from(*value));
                    }
                })
            }
            Self::TermCounts { column, idf } => {
                let reader = table.get_vector_reader(*column);
                EncodedRows::Sparse(Csr::from_rows(rows.len(), |index, entries| {
                    reader.read_nonzero_entries(rows[index], entries);
                    for (term, value) in entries.iter_mut() {
                        *value = value.abs().sqrt().copysign(*value) * idf[*term as usize];
                    }
                    let norm = entries.iter().map(|&(_, value)| f64::from(value).powi(2)).sum::<f64>().sqrt() as f32;
                    entries.iter_mut().for_each(|(_, value)| *value /= norm);
                }))
            }
        }
    }
}

/// About `count` evenly spaced `rows`, but not many fewer than `config.min_sample_size`.
pub fn subsample_rows(rows: &[u32], count: usize, config: &PreprocessingConfig) -> Vec<u32> {
    rows.iter().copied().step_by(rows.len().div_ceil(count.max(config.min_sample_size))).collect()
}
