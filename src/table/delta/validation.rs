//! Checks a write against a Delta table's protocol, properties, schema and partitioning.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::common::{DataFusionError, Result, plan_datafusion_err, plan_err};
use deltalake::kernel::StructType;
use deltalake::kernel::engine::arrow_conversion::TryIntoKernel;
use deltalake::kernel::transaction::{PROTOCOL, TransactionError};
use deltalake::table::config::TablePropertiesExt;
use deltalake::table::state::DeltaTableState;
use graphcluster_udfs::internal::format_list;

use super::constraints::parse_constraints;
use crate::error::{reword_error, wrap_external};
use crate::table::interface::{WriteMode, WriteOperation};
use crate::table::schema::{derive_table_schema, to_storage_type, validate_partition_columns, validate_schema};

/// The key of a column's comment in its metadata.
const COMMENT_KEY: &str = "comment";

/// Validates `operation` and returns the table's schema after the write. `state` is `None` for a new table.
pub fn resolve_write_schema(
    state: Option<&DeltaTableState>,
    result_schema: &Schema,
    operation: &WriteOperation,
) -> Result<SchemaRef> {
    let schema = match state {
        Some(state) => resolve_existing_schema(state, result_schema, operation)?,
        None => derive_delta_schema(result_schema)?,
    };
    for name in resolve_partition_columns(state, &schema, operation) {
        // `deltalake` writes a binary partition value as escaped text, and reads that text back.
        if schema.field_with_name(&name).is_ok_and(|field| *field.data_type() == DataType::Binary) {
            return plan_err!("the binary column {name} cannot partition a Delta table. Use encode({name}, 'hex')");
        }
    }
    Ok(schema)
}

fn resolve_existing_schema(
    state: &DeltaTableState,
    result_schema: &Schema,
    operation: &WriteOperation,
) -> Result<SchemaRef> {
    PROTOCOL.can_write_to(state).map_err(|error| convert_protocol_error(error, "write"))?;
    if operation.mode != WriteMode::Append && state.table_config().append_only() {
        return plan_err!("the table is append-only (delta.appendOnly). Set mode: append");
    }
    let table_schema = state.snapshot().arrow_schema();
    if is_schema_overwrite(state, result_schema, operation) {
        let mapping_mode = state.metadata().configuration().get("delta.columnMapping.mode");
        if mapping_mode.is_some_and(|mode| !mode.eq_ignore_ascii_case("none")) {
            return plan_err!("overwrite_schema cannot change a table that uses column mapping. Remove the key");
        }
        let derived_schema = derive_delta_schema(result_schema)?;
        let fields = derived_schema.fields().iter().map(|field| inherit_definition(field, &table_schema));
        let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
        parse_constraints(state, &schema)?;
        return Ok(schema);
    }
    let partition_result = match operation.partition_by.as_slice() {
        [] => Ok(()),
        columns => validate_partition_columns(columns, state.metadata().partition_columns()),
    };
    partition_result.and_then(|()| validate_schema(result_schema, &table_schema)).map_err(|error| {
        match operation.mode {
            WriteMode::Overwrite => {
                reword_error(error, |message| format!("{message}, or set overwrite_schema: true to change the table"))
            }
            _ => error,
        }
    })?;
    Ok(table_schema)
}

/// A column that keeps its name keeps its NOT NULL constraint and comment, and with its type its whole definition.
fn inherit_definition(field: &Field, table_schema: &Schema) -> Field {
    let Ok(table_field) = table_schema.field_with_name(field.name()) else { return field.clone() };
    if to_storage_type(table_field.data_type()) == *field.data_type() {
        return table_field.clone();
    }
    let mut metadata = table_field.metadata().clone();
    metadata.retain(|key, _| key == COMMENT_KEY);
    field.clone().with_nullable(table_field.is_nullable()).with_metadata(metadata)
}

/// Whether `operation` may and does change the table's columns or partitioning.
pub fn is_schema_overwrite(state: &DeltaTableState, result_schema: &Schema, operation: &WriteOperation) -> bool {
    let to_column = |field: &FieldRef| (field.name().clone(), to_storage_type(field.data_type()));
    let table_schema = state.snapshot().arrow_schema();
    let keeps_columns = result_schema.fields().iter().map(to_column).eq(table_schema.fields().iter().map(to_column));
    let keeps_partitioning =
        operation.partition_by.is_empty() || operation.partition_by == state.metadata().partition_columns();
    operation.overwrite_schema && operation.mode == WriteMode::Overwrite && !(keeps_columns && keeps_partitioning)
}

/// Returns the table's partition columns after a write of rows with `schema`.
pub fn resolve_partition_columns(
    state: Option<&DeltaTableState>,
    schema: &Schema,
    operation: &WriteOperation,
) -> Vec<String> {
    match state {
        Some(state) if operation.partition_by.is_empty() => {
            let table_columns = state.metadata().partition_columns().iter();
            table_columns.filter(|column| schema.index_of(column).is_ok()).cloned().collect()
        }
        _ => operation.get_partition_columns(),
    }
}

/// Fails if Delta cannot represent `result_schema`.
fn derive_delta_schema(result_schema: &Schema) -> Result<SchemaRef> {
    let schema = derive_table_schema(result_schema)?;
    let _: StructType = schema.as_ref().try_into_kernel()?;
    Ok(schema)
}

/// `action` is "read" or "write".
pub fn convert_protocol_error(error: TransactionError, action: &str) -> DataFusionError {
    let TransactionError::UnsupportedTableFeatures(features) = &error else { return wrap_external(error) };
    let mut names = Vec::from_iter(features.iter().map(ToString::to_string));
    names.sort();
    plan_datafusion_err!(
        "the table has Delta features that graphcluster cannot {action}: {}. Use a table without them, or remove them \
         with ALTER TABLE ... DROP FEATURE in the engine that added them",
        format_list(names)
    )
}
