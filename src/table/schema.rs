//! Maps a result's schema to that of a Delta or Iceberg table, and checks that the two are compatible.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType::{self, *};
use datafusion::arrow::datatypes::{Field, FieldRef, Schema, SchemaRef, TimeUnit};
use datafusion::common::{Result, plan_err};
use graphcluster_udfs::internal::format_list;

/// Returns the schema of a new table for rows of `result_schema`.
pub fn derive_table_schema(result_schema: &Schema) -> Result<SchemaRef> {
    if let Some(field) = result_schema.fields().iter().find(|field| field.data_type().is_null()) {
        return plan_err!("column {} has no type. Add a CAST", field.name());
    }
    Ok(Arc::new(Schema::new(result_schema.fields().iter().map(to_storage_field).collect::<Vec<_>>())))
}

/// The field is always nullable, because a later run may produce NULL even if this one does not.
fn to_storage_field(field: &FieldRef) -> Field {
    Field::new(field.name(), to_storage_type(field.data_type()), true)
}

/// Neither Delta nor Iceberg has unsigned integers, and both store timestamps in microseconds.
pub fn to_storage_type(data_type: &DataType) -> DataType {
    match data_type {
        UInt8 => Int16,
        UInt16 => Int32,
        UInt32 | UInt64 => Int64,
        Float16 => Float32,
        Date64 => Date32,
        LargeUtf8 | Utf8View => Utf8,
        LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        Decimal32(precision, scale) | Decimal64(precision, scale) => Decimal128(*precision, *scale),
        Timestamp(_, zone) => Timestamp(TimeUnit::Microsecond, zone.as_ref().map(|_| "UTC".into())),
        Dictionary(_, values) => to_storage_type(values),
        RunEndEncoded(_, values) => to_storage_type(values.data_type()),
        List(item) | LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item) => {
            List(to_storage_field(item).with_name("element").into())
        }
        Struct(fields) => Struct(fields.iter().map(to_storage_field).collect()),
        Map(entries, is_sorted) if let [key, value] = get_children(entries.data_type()) => {
            let key = to_storage_field(key).with_name("key").with_nullable(false);
            let fields = vec![key, to_storage_field(value).with_name("value")];
            Map(Field::new_struct("key_value", fields, false).into(), *is_sorted)
        }
        other => other.clone(),
    }
}

/// Returns the fields of a struct, the item of a list, or the entries of a map. Empty for any other type.
pub fn get_children(data_type: &DataType) -> &[FieldRef] {
    match data_type {
        Struct(fields) => fields,
        List(item) | LargeList(item) | FixedSizeList(item, _) | Map(item, _) => std::slice::from_ref(item),
        _ => &[],
    }
}

/// Whether `data_type`, or a type that is nested in it, satisfies `predicate`.
pub fn contains_type(data_type: &DataType, predicate: &impl Fn(&DataType) -> bool) -> bool {
    predicate(data_type) || get_children(data_type).iter().any(|field| contains_type(field.data_type(), predicate))
}

/// Fails unless both schemas have the same column names, in any order, and each column has a lossless cast.
pub fn validate_schema(result_schema: &Schema, table_schema: &Schema) -> Result<()> {
    let format_names = |schema: &Schema| format_list(schema.fields().iter().map(|field| field.name()));
    let has_all_columns = result_schema.fields().iter().all(|field| table_schema.index_of(field.name()).is_ok());
    if !has_all_columns || result_schema.fields().len() != table_schema.fields().len() {
        return plan_err!(
            "the table's columns are {}, but the result's are {}. Select the table's columns",
            format_names(table_schema),
            format_names(result_schema)
        );
    }
    for field in result_schema.fields() {
        let name = field.name();
        let result_type = to_storage_type(field.data_type());
        let table_type = to_storage_type(table_schema.field_with_name(name)?.data_type());
        if !is_lossless_cast(&result_type, &table_type) {
            return plan_err!(
                "column {name} is {table_type} in the table, but {result_type} in the result. Add a CAST"
            );
        }
    }
    Ok(())
}

/// Whether the cast between two storage types either preserves every value or fails.
fn is_lossless_cast(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (Null, _) | (Int8 | Int16 | Int32 | Float32, Float64) | (Date32 | Int32 | Int64, Utf8) => true,
        (Int8 | Int16 | Int32 | Int64, Decimal128(..)) => true,
        // A timestamp without a time zone, such as that of `now()`, is taken as UTC.
        (Timestamp(_, None), Timestamp(_, Some(_))) => true,
        (Decimal128(_, from_scale), Decimal128(_, to_scale)) => from_scale <= to_scale,
        (List(_), List(_)) | (Map(..), Map(..)) | (Struct(_), Struct(_)) => {
            let (from, to) = (get_children(from), get_children(to));
            let is_lossless = |(from, to): (&FieldRef, &FieldRef)| {
                from.name() == to.name() && is_lossless_cast(from.data_type(), to.data_type())
            };
            from.len() == to.len() && from.iter().zip(to).all(is_lossless)
        }
        _ => from == to || from.is_integer() && to.is_integer(),
    }
}

pub fn validate_partition_columns(sink_columns: &[String], table_columns: &[String]) -> Result<()> {
    if sink_columns == table_columns {
        return Ok(());
    }
    plan_err!(
        "the table is partitioned by [{}], but the sink by [{}]. Set partition_by to the table's partition columns",
        table_columns.join(", "),
        sink_columns.join(", ")
    )
}
