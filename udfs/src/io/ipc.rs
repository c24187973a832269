//! Arrow IPC encoding of batches, and `#[serde(with)]` adapters that use it for schemas and data types.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::arrow::ipc::CompressionType;
use datafusion::arrow::ipc::reader::StreamDecoder;
use datafusion::arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{EmptyRelation, LogicalPlan};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use crate::error::{Error, ErrorKind};

/// Encodes `batch` as a self-contained IPC stream.
pub fn encode_batch(batch: &RecordBatch, compression: Option<CompressionType>) -> Result<Vec<u8>> {
    let options = IpcWriteOptions::default().try_with_compression(compression)?;
    let mut writer = StreamWriter::try_new_with_options(Vec::new(), batch.schema_ref(), options)?;
    writer.write(batch)?;
    Ok(writer.into_inner()?)
}

pub fn decode_batch(bytes: Vec<u8>) -> Result<RecordBatch> {
    let batch = StreamDecoder::new().decode(&mut Buffer::from_vec(bytes))?;
    batch.ok_or_else(|| Error::new(ErrorKind::Io, "an Arrow IPC stream is corrupt: it contains no batch.").into())
}

pub mod serde_schema {
    use super::*;

    pub fn serialize<S: Serializer>(schema: &SchemaRef, serializer: S) -> Result<S::Ok, S::Error> {
        let empty_batch = RecordBatch::new_empty(Arc::clone(schema));
        encode_batch(&empty_batch, None).map_err(ser::Error::custom)?.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SchemaRef, D::Error> {
        Ok(decode_batch(Vec::deserialize(deserializer)?).map_err(de::Error::custom)?.schema())
    }
}

pub mod serde_data_type {
    use super::*;

    pub fn serialize<S: Serializer>(data_type: &DataType, serializer: S) -> Result<S::Ok, S::Error> {
        serde_schema::serialize(&Arc::new(Schema::new(vec![Field::new("", data_type.clone(), true)])), serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<DataType, D::Error> {
        let schema = serde_schema::deserialize(deserializer)?;
        let field = schema.fields().first().ok_or_else(|| de::Error::custom("expected a schema with one field"))?;
        Ok(field.data_type().clone())
    }
}

/// Serializes only the schema of a logical plan, and deserializes it as an empty relation.
pub mod serde_plan_schema {
    use super::*;

    pub fn serialize<S: Serializer>(plan: &LogicalPlan, serializer: S) -> Result<S::Ok, S::Error> {
        serde_schema::serialize(plan.schema().inner(), serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<LogicalPlan, D::Error> {
        let schema = DFSchema::try_from(serde_schema::deserialize(deserializer)?).map_err(de::Error::custom)?;
        Ok(LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema: Arc::new(schema) }))
    }
}
