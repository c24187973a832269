//! Features in their original units.

use rayon::prelude::*;

use super::table::FeatureTable;
use crate::linalg::dense::DenseMatrix;

/// Concatenates each node's values, multiplied by the column weights, with mean imputation. `table` has at least one
/// column.
pub fn concatenate_columns(table: &FeatureTable) -> DenseMatrix {
    let column_count = table.dimension();
    let (scalars, vectors) = (Vec::from_iter(table.scalars()), Vec::from_iter(table.vectors()));
    let mut values = vec![0.0; table.node_count() * column_count];
    values.par_chunks_exact_mut(column_count).zip(&table.node_rows).for_each(|(output, &row)| {
        let (scalar_output, mut remaining) = output.split_at_mut(scalars.len());
        for (value, (column, role)) in scalar_output.iter_mut().zip(&scalars) {
            *value = column.get(row as usize).map_or(f32::NAN, |&number| number as f32 * role.weight);
        }
        for (reader, role) in &vectors {
            let vector;
            (vector, remaining) = remaining.split_at_mut(reader.dimension);
            reader.read_row(row, vector);
            vector.iter_mut().for_each(|value| *value *= role.weight);
        }
        output.iter_mut().for_each(|value| *value = value.clamp(f32::MIN, f32::MAX));
    });
    if values.par_iter().any(|value| value.is_nan()) {
        impute_column_means(&mut values, column_count);
    }
    DenseMatrix { column_count, values }
}

fn impute_column_means(values: &mut [f32], column_count: usize) {
    let (mut sums, mut counts) = (vec![0.0; column_count], vec![0.0f64; column_count]);
    for (column, &value) in (0..column_count).cycle().zip(&*values).filter(|(_, value)| !value.is_nan()) {
        sums[column] += f64::from(value);
        counts[column] += 1.0;
    }
    for (column, value) in (0..column_count).cycle().zip(values).filter(|(_, value)| value.is_nan()) {
        *value = (sums[column] / counts[column].max(1.0)) as f32;
    }
}
