//! Skips the manifests, data files and row groups that cannot match a filter.

use std::cmp::Ordering;

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use datafusion::parquet::file::statistics::Statistics;
use iceberg::spec::{
    DataFile, Datum, Literal, ManifestFile, PartitionField, PartitionSpec, PrimitiveLiteral, PrimitiveType, Transform,
};
use iceberg::transform::create_transform_function;

use super::projection::Column;
use crate::table::iceberg::manifest::LiveFile;

/// The number of days from 1970-01-01 to 10000-01-01.
const CALENDAR_DAY_COUNT: i64 = 2_932_897;
const MICROSECONDS_PER_DAY: i64 = 86_400_000_000;

/// A comparison of a date, integer, timestamp or string column with a literal. Floats are not supported, because their
/// bounds omit NaN.
#[derive(Clone, Debug)]
pub struct ColumnFilter {
    pub field_id: i32,
    operator: Operator,
    value: Datum,
}

/// A value in a form that does not depend on the width of its integer type.
#[derive(Clone, Copy)]
enum Bound<'a> {
    Integer(i64),
    Text(&'a [u8]),
}

impl<'a> Bound<'a> {
    fn from_literal(literal: &'a PrimitiveLiteral) -> Option<Self> {
        match literal {
            PrimitiveLiteral::Int(value) => Some(Self::Integer((*value).into())),
            PrimitiveLiteral::Long(value) => Some(Self::Integer(*value)),
            PrimitiveLiteral::String(text) => Some(Self::Text(text.as_bytes())),
            _ => None,
        }
    }

    fn compare(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Integer(left), Self::Integer(right)) => Some(left.cmp(&right)),
            (Self::Text(left), Self::Text(right)) => Some(left.cmp(right)),
            _ => None,
        }
    }
}

impl ColumnFilter {
    pub fn from_expr(filter: &Expr, columns: &[Column]) -> Option<Self> {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = filter else { return None };
        let name = &left.try_as_col()?.name;
        let column = columns.iter().find(|column| column.arrow_field.name() == name)?;
        let literal = right.as_literal().filter(|literal| *column.arrow_field.data_type() == literal.data_type())?;
        let value = match literal {
            ScalarValue::Date32(Some(days)) => Datum::date(*days),
            ScalarValue::Int32(Some(number)) => Datum::int(*number),
            ScalarValue::Int64(Some(number)) => Datum::long(*number),
            ScalarValue::TimestampMicrosecond(Some(time), None) => Datum::timestamp_micros(*time),
            ScalarValue::TimestampMicrosecond(Some(time), Some(_)) => Datum::timestamptz_micros(*time),
            ScalarValue::Utf8(Some(text)) => Datum::string(text),
            _ => return None,
        };
        Some(Self { field_id: column.field.id, operator: *op, value })
    }

    /// `spec` is the partition spec of `manifest`.
    pub fn may_match_manifest(&self, manifest: &ManifestFile, spec: &PartitionSpec) -> bool {
        spec.fields().iter().zip(manifest.partitions.iter().flatten()).all(|(field, summary)| {
            self.project(field).is_none_or(|filter| {
                let [lower, upper] = [&summary.lower_bound, &summary.upper_bound]
                    .map(|bytes| filter.decode_bound(bytes.as_ref()?.as_slice()));
                filter.may_match_range(lower, upper)
            })
        })
    }

    pub fn may_match_file(&self, file: &LiveFile) -> bool {
        let may_match_partition = |(field, value): (&PartitionField, Option<&Literal>)| {
            let Some(Literal::Primitive(value)) = value else { return true };
            let bound = Bound::from_literal(value);
            self.project(field).is_none_or(|filter| filter.may_match_range(bound, bound))
        };
        file.spec.fields().iter().zip(file.data_file().partition().iter()).all(may_match_partition)
            && self.may_match_bounds(file.data_file())
    }

    fn may_match_bounds(&self, file: &DataFile) -> bool {
        use PrimitiveType::{Int, Long};
        if *self.value.data_type() == PrimitiveType::String && may_have_incomplete_bounds(file) {
            return true;
        }
        let [lower, upper] = [file.lower_bounds(), file.upper_bounds()].map(|bounds| {
            let bound = bounds.get(&self.field_id)?;
            // The bounds of a date that was promoted to a timestamp have another unit.
            let types = (bound.data_type(), self.value.data_type());
            Bound::from_literal(bound.literal()).filter(|_| types.0 == types.1 || matches!(types, (Int, Long)))
        });
        self.may_match_range(lower, upper)
    }

    /// `stored_type` is the type of the column in the file.
    pub fn may_match_row_group(&self, statistics: &Statistics, stored_type: &DataType) -> bool {
        use PrimitiveType::{Date, Int, Long, Timestamp, Timestamptz};
        let has_same_unit_and_order = matches!(
            (stored_type, self.value.data_type()),
            (DataType::Int32 | DataType::Int64, Int | Long)
                | (DataType::Date32, Date)
                | (DataType::Timestamp(TimeUnit::Microsecond, _), Timestamp | Timestamptz)
                | (DataType::Utf8, PrimitiveType::String)
        );
        let [lower, upper] = match statistics {
            Statistics::Int32(range) => {
                [range.min_opt(), range.max_opt()].map(|value| Some(Bound::Integer((*value?).into())))
            }
            Statistics::Int64(range) => [range.min_opt(), range.max_opt()].map(|value| Some(Bound::Integer(*value?))),
            // The deprecated statistics compare bytes as signed.
            Statistics::ByteArray(range) if !statistics.is_min_max_deprecated() => {
                [range.min_opt(), range.max_opt()].map(|value| Some(Bound::Text(value?.data())))
            }
            _ => [None, None],
        };
        !has_same_unit_and_order || self.may_match_range(lower, upper)
    }

    /// Returns a filter on the values of `field` that holds wherever this filter holds.
    fn project(&self, field: &PartitionField) -> Option<Self> {
        if field.source_id != self.field_id {
            return None;
        }
        let inclusive_operator = match self.operator {
            Operator::Lt => Operator::LtEq,
            Operator::Gt => Operator::GtEq,
            operator => operator,
        };
        let operator = match field.transform {
            Transform::Identity => return Some(self.clone()),
            Transform::Bucket(_) if self.operator == Operator::Eq => Operator::Eq,
            // The truncation of an integer near the minimum overflows.
            Transform::Truncate(_) if !matches!(Bound::from_literal(self.value.literal())?, Bound::Integer(..0)) => {
                inclusive_operator
            }
            // Some writers round the times before 1970 upwards.
            Transform::Year | Transform::Month | Transform::Day | Transform::Hour
                if is_in_calendar_range(self.value.literal(), self.value.data_type()) =>
            {
                inclusive_operator
            }
            _ => return None,
        };
        let value = create_transform_function(&field.transform).ok()?.transform_literal(&self.value).ok()??;
        Some(Self { field_id: field.field_id, operator, value })
    }

    /// Decodes Iceberg's single-value serialization. An integer has the width that its column had at the time.
    fn decode_bound<'a>(&self, bytes: &'a [u8]) -> Option<Bound<'a>> {
        Some(match Bound::from_literal(self.value.literal())? {
            Bound::Text(_) => Bound::Text(bytes),
            Bound::Integer(_) if bytes.len() == 4 => Bound::Integer(i32::from_le_bytes(bytes.try_into().ok()?).into()),
            Bound::Integer(_) => Bound::Integer(i64::from_le_bytes(bytes.try_into().ok()?)),
        })
    }

    /// Whether a value from `lower` to `upper` may match. A bound is `None` if it is unknown.
    fn may_match_range(&self, lower: Option<Bound>, upper: Option<Bound>) -> bool {
        let Some(value) = Bound::from_literal(self.value.literal()) else { return true };
        let lower = lower.and_then(|bound| bound.compare(value)).unwrap_or(Ordering::Less);
        let upper = upper.and_then(|bound| bound.compare(value)).unwrap_or(Ordering::Greater);
        match self.operator {
            Operator::Eq => lower.is_le() && upper.is_ge(),
            Operator::Lt => lower.is_lt(),
            Operator::LtEq => lower.is_le(),
            Operator::Gt => upper.is_gt(),
            Operator::GtEq => upper.is_ge(),
            _ => true,
        }
    }
}

/// The `iceberg` crate's writer computes a file's string and binary bounds without the row groups whose statistics are
/// truncated.
pub fn may_have_incomplete_bounds(file: &DataFile) -> bool {
    file.split_offsets().is_some_and(|offsets| offsets.len() > 1)
}

/// False for a date or timestamp outside the years 1970 to 9999, and true for any other value.
pub fn is_in_calendar_range(value: &PrimitiveLiteral, data_type: &PrimitiveType) -> bool {
    use PrimitiveType::{Date, Timestamp, TimestampNs, Timestamptz, TimestamptzNs};
    match (Bound::from_literal(value), data_type) {
        (Some(Bound::Integer(days)), Date) => (0..CALENDAR_DAY_COUNT).contains(&days),
        (Some(Bound::Integer(time)), Timestamp | Timestamptz) => {
            (0..CALENDAR_DAY_COUNT * MICROSECONDS_PER_DAY).contains(&time)
        }
        (Some(Bound::Integer(time)), TimestampNs | TimestamptzNs) => time >= 0,
        _ => true,
    }
}
