//! The aggregates `cluster_accuracy`, `cluster_nmi`, `cluster_ari` and `cluster_f1`, which score clusters against labels.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, LargeBinaryArray, UInt64Array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, UInt64Type};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};
use foldhash::HashMap;
use graphcluster_engine::metrics::ContingencyTable;

use crate::error::{Error, ErrorKind};

/// Creates the aggregate functions that score clusters against labels.
pub fn create_aggregates() -> [AggregateUDF; 4] {
    [AgreementMetric::Accuracy, AgreementMetric::Nmi, AgreementMetric::Ari, AgreementMetric::F1]
        .map(|metric| AgreementUdaf { metric, signature: Signature::any(2, Volatility::Immutable) }.into())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum AgreementMetric {
    Accuracy,
    Nmi,
    Ari,
    F1,
}

impl AgreementMetric {
    fn name(self) -> &'static str {
        match self {
            Self::Accuracy => "cluster_accuracy",
            Self::Nmi => "cluster_nmi",
            Self::Ari => "cluster_ari",
            Self::F1 => "cluster_f1",
        }
    }

    fn compute_score(self, table: &ContingencyTable) -> Result<f64> {
        let score = match self {
            Self::Accuracy => table.compute_accuracy(),
            Self::Nmi => Ok(table.compute_nmi()),
            Self::Ari => Ok(table.compute_ari()),
            Self::F1 => table.compute_f1(),
        };
        score.map_err(|error| {
            Error::new(ErrorKind::InvalidInput, format!("{}: {error}.", self.name())).with_cause(error).into()
        })
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct AgreementUdaf {
    metric: AgreementMetric,
    signature: Signature,
}

impl AggregateUDFImpl for AgreementUdaf {
    fn name(&self) -> &str {
        self.metric.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _arguments: &[DataType]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if arguments.is_distinct {
            return plan_err!("{} counts rows, so it does not take DISTINCT.", self.name());
        }
        Ok(Box::new(PairCountAccumulator { metric: self.metric, counts: HashMap::default(), key_bytes: 0 }))
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let create_list_field = |suffix, item_type| {
            Arc::new(Field::new(format!("{}[{suffix}]", arguments.name), DataType::new_list(item_type, true), true))
        };
        Ok(vec![create_list_field("pairs", DataType::LargeBinary), create_list_field("counts", DataType::UInt64)])
    }
}

/// Counts the rows for each pair of label and cluster. Values of any type are encoded in Arrow's row format.
/// A key is the label's length as a little-endian `u32`, the label, and the cluster.
#[derive(Debug)]
struct PairCountAccumulator {
    metric: AgreementMetric,
    counts: HashMap<Box<[u8]>, u64>,
    key_bytes: usize,
}

impl PairCountAccumulator {
    fn add_count(&mut self, key: &[u8], count: u64) {
        if let Some(sum) = self.counts.get_mut(key) {
            *sum += count;
        } else {
            self.key_bytes += key.len();
            self.counts.insert(key.into(), count);
        }
    }
}

/// Returns the label and the cluster.
fn split_key(key: &[u8]) -> [&[u8]; 2] {
    let (length, pair) = key.split_first_chunk().expect("a key starts with a length");
    pair.split_at(u32::from_le_bytes(*length) as usize).into()
}

impl Accumulator for PairCountAccumulator {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let encode_column = |column: &ArrayRef| {
            RowConverter::new(vec![SortField::new(column.data_type().clone())])?.convert_columns(&[Arc::clone(column)])
        };
        let (labels, clusters) = (encode_column(&columns[0])?, encode_column(&columns[1])?);
        let nulls = NullBuffer::union(columns[0].logical_nulls().as_ref(), columns[1].logical_nulls().as_ref());
        let mut key = Vec::new();
        for row in (0..columns[0].len()).filter(|&row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))) {
            let label = labels.row(row).data();
            key.clear();
            key.extend((label.len() as u32).to_le_bytes());
            key.extend(label);
            key.extend(clusters.row(row).data());
            self.add_count(&key, 1);
        }
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let keys: ArrayRef = Arc::new(LargeBinaryArray::from_iter_values(self.counts.keys()));
        let counts = Arc::new(UInt64Array::from_iter_values(self.counts.values().copied()));
        Ok([keys, counts].map(|items| SingleRowListArrayBuilder::new(items).build_list_scalar()).into())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let (keys, counts) = (states[0].as_list::<i32>(), states[1].as_list::<i32>());
        for (keys, counts) in keys.iter().flatten().zip(counts.iter().flatten()) {
            for (key, &count) in
                keys.as_binary::<i64>().iter().flatten().zip(counts.as_primitive::<UInt64Type>().values())
            {
                self.add_count(key, count);
            }
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        if self.counts.is_empty() {
            return Ok(ScalarValue::Float64(None));
        }
        // Indexing the values in sorted order makes floating-point rounding independent of row order.
        let sort_distinct =
            |side: usize| Vec::from_iter(BTreeSet::from_iter(self.counts.keys().map(|key| split_key(key)[side])));
        let (labels, clusters) = (sort_distinct(0), sort_distinct(1));
        let table = ContingencyTable::from_counts(self.counts.iter().map(|(key, &count)| {
            let [label, cluster] = split_key(key);
            (labels.partition_point(|other| *other < label), clusters.partition_point(|other| *other < cluster), count)
        }));
        Ok(ScalarValue::Float64(Some(self.metric.compute_score(&table)?)))
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.key_bytes + self.counts.capacity() * size_of::<(Box<[u8]>, u64)>()
    }
}
