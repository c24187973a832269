//! The aggregate `vector_sum(weight, vector)`, which computes the weighted sum of a node's neighbor vectors.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, LargeBinaryArray};
use datafusion::arrow::buffer::{Buffer, OffsetBuffer};
use datafusion::arrow::datatypes::{ArrowNativeType, DataType, Float32Type};
use datafusion::common::{Result, internal_err, not_impl_err};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};

use super::vectors::{VECTOR_TYPE, decode_floats};

/// Sums are accumulated in fixed point, so that they do not depend on the order of the rows. This scale gives a
/// resolution of 4e-9 and a range of 3e10; vector values and weights are of order 1.
const FIXED_POINT_SCALE: f32 = (1 << 28) as f32;

/// Rounds to the nearest integer, saturating at ±2^50. Unlike a cast, this vectorizes on every processor.
#[inline]
fn round_to_integer(value: f32) -> i64 {
    const MAX_MAGNITUDE: f32 = (1u64 << 50) as f32;
    // Near this value, consecutive `f64` bit patterns are consecutive integers.
    const BIAS: f64 = (3u64 << 51) as f64;
    (f64::from(value.clamp(-MAX_MAGNITUDE, MAX_MAGNITUDE)) + BIAS).to_bits().wrapping_sub(BIAS.to_bits()) as i64
}

/// Creates the aggregate. The processes of a `RemoteExecutor` must register it.
pub fn create_vector_sum_udaf() -> Arc<AggregateUDF> {
    Arc::new(VectorSum(Signature::exact(vec![DataType::Float32, VECTOR_TYPE], Volatility::Immutable)).into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct VectorSum(Signature);

impl AggregateUDFImpl for VectorSum {
    fn name(&self) -> &str {
        "vector_sum"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _arguments: &[DataType]) -> Result<DataType> {
        Ok(VECTOR_TYPE)
    }

    fn accumulator(&self, _arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        not_impl_err!("vector_sum requires GROUP BY")
    }

    fn groups_accumulator_supported(&self, _arguments: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, _arguments: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::<VectorSumAccumulator>::default())
    }
}

#[derive(Default)]
struct VectorSumAccumulator {
    /// 0 until the first vector arrives.
    dimension: usize,
    /// `[group_count, dimension]`, in fixed point.
    sums: Vec<i64>,
}

impl VectorSumAccumulator {
    /// Calls `add_row` with each row's index, the bytes of its vector of `T`, and the sums of its group.
    #[inline]
    fn accumulate_rows<T>(
        &mut self,
        vectors: &ArrayRef,
        group_indices: &[usize],
        group_count: usize,
        add_row: impl Fn(usize, &[u8], &mut [i64]),
    ) -> Result<()> {
        let vectors = vectors.as_binary::<i64>();
        if self.dimension == 0 && !vectors.is_empty() {
            self.dimension = vectors.value(0).len() / size_of::<T>();
        }
        self.sums.resize(group_count * self.dimension, 0);
        for (row, &group) in group_indices.iter().enumerate() {
            let vector = vectors.value(row);
            if vector.len() != size_of::<T>() * self.dimension {
                return internal_err!(
                    "vector_sum expected dimension {}, but got {} bytes",
                    self.dimension,
                    vector.len()
                );
            }
            add_row(row, vector, &mut self.sums[group * self.dimension..][..self.dimension]);
        }
        Ok(())
    }

    fn emit_groups<T: ArrowNativeType>(&mut self, emit_to: EmitTo, convert: impl Fn(i64) -> T) -> ArrayRef {
        let sums = match emit_to {
            EmitTo::All => std::mem::take(&mut self.sums),
            EmitTo::First(group_count) => self.sums.drain(..group_count * self.dimension).collect(),
        };
        let group_count = sums.len() / self.dimension.max(1);
        let offsets = OffsetBuffer::from_repeated_length(size_of::<T>() * self.dimension, group_count);
        let values: Vec<T> = sums.iter().copied().map(convert).collect();
        Arc::new(LargeBinaryArray::new(offsets, Buffer::from_vec(values), None))
    }
}

impl GroupsAccumulator for VectorSumAccumulator {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        group_indices: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        if filter.is_some() {
            return not_impl_err!("vector_sum does not support FILTER");
        }
        let weights = values[0].as_primitive::<Float32Type>().values();
        self.accumulate_rows::<f32>(&values[1], group_indices, group_count, |row, vector, sums| {
            let scale = weights[row] * FIXED_POINT_SCALE;
            sums.iter_mut()
                .zip(decode_floats(vector))
                .for_each(|(sum, value)| *sum = sum.wrapping_add(round_to_integer(value * scale)));
        })
    }

    fn merge_batch(&mut self, values: &[ArrayRef], group_indices: &[usize], group_count: usize) -> Result<()> {
        self.accumulate_rows::<i64>(&values[0], group_indices, group_count, |_, vector, sums| {
            let partial_sums = vector.as_chunks().0.iter().map(|bytes| i64::from_ne_bytes(*bytes));
            sums.iter_mut().zip(partial_sums).for_each(|(sum, partial_sum)| *sum = sum.wrapping_add(partial_sum));
        })
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        Ok(self.emit_groups(emit_to, |sum| sum as f32 / FIXED_POINT_SCALE))
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.emit_groups(emit_to, |sum| sum)])
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let (mut accumulator, row_count) = (Self::default(), values[0].len());
        accumulator.update_batch(values, &Vec::from_iter(0..row_count), filter, row_count)?;
        accumulator.state(EmitTo::All)
    }

    /// Excludes spare capacity, whose pages are never touched.
    fn size(&self) -> usize {
        size_of_val(&self.sums[..])
    }
}
