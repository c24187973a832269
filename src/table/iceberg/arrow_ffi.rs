//! Converts between DataFusion's Arrow version and the `iceberg` crate's older one, through the C data interface.

use std::mem::transmute;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch, StructArray};
use arrow::datatypes::SchemaRef;
use arrow::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi, to_ffi};
use arrow_58::Array as _;
use arrow_array_58 as arrow_58;
use datafusion::common::Result;

use crate::error::wrap_external;

pub fn import_batch(batch: arrow_58::RecordBatch) -> Result<RecordBatch> {
    let (array, schema) =
        arrow_58::ffi::to_ffi(&arrow_58::StructArray::from(batch).to_data()).map_err(wrap_external)?;
    // SAFETY: both versions declare these structs with the same C layout, and `to_ffi` has just initialized them.
    let data = unsafe {
        let array = transmute::<arrow_58::ffi::FFI_ArrowArray, FFI_ArrowArray>(array);
        let schema = transmute::<arrow_58::ffi::FFI_ArrowSchema, FFI_ArrowSchema>(schema);
        from_ffi(array, &schema)?
    };
    Ok(StructArray::from(data).into())
}

pub fn export_batch(batch: RecordBatch) -> Result<arrow_58::RecordBatch> {
    let (array, schema) = to_ffi(&StructArray::from(batch).to_data())?;
    // SAFETY: as in `import_batch`.
    let data = unsafe {
        let array = transmute::<FFI_ArrowArray, arrow_58::ffi::FFI_ArrowArray>(array);
        let schema = transmute::<FFI_ArrowSchema, arrow_58::ffi::FFI_ArrowSchema>(schema);
        arrow_58::ffi::from_ffi(array, &schema).map_err(wrap_external)?
    };
    Ok(arrow_58::StructArray::from(data).into())
}

/// The fields of the result have Iceberg field ids in their metadata.
pub fn to_arrow_schema(schema: &iceberg::spec::Schema) -> Result<SchemaRef> {
    let schema = iceberg::arrow::schema_to_arrow_schema(schema).map_err(wrap_external)?;
    Ok(import_batch(arrow_58::RecordBatch::new_empty(Arc::new(schema)))?.schema())
}

pub fn to_iceberg_schema(schema: &SchemaRef) -> Result<iceberg::spec::Schema> {
    let schema = export_batch(RecordBatch::new_empty(Arc::clone(schema)))?.schema();
    iceberg::arrow::arrow_schema_to_schema_auto_assign_ids(&schema).map_err(wrap_external)
}
