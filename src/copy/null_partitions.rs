//! NULL partition values in `COPY`. DataFusion's writer would store NULL as an empty string or zero, and rejects Hive's
//! name for NULL as a value. So it receives a placeholder, and the staged directories are renamed afterwards.

use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use datafusion::arrow::array::{Array, AsArray, RecordBatch, StringArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{Result, plan_err};
use uuid::Uuid;

use crate::formats::file_set::NULL_PARTITION_VALUE;

#[derive(Clone)]
pub struct NullPartitionEncoder {
    partition_columns: Vec<String>,
    /// Whether the files also store the partition columns, whose values must then stay unchanged.
    keeps_columns: bool,
    placeholder: String,
}

impl NullPartitionEncoder {
    pub fn new(partition_columns: Vec<String>, keeps_columns: bool) -> Self {
        Self { partition_columns, keeps_columns, placeholder: Uuid::new_v4().simple().to_string() }
    }

    /// Casts the partition columns of `batch` to text, with the placeholder for NULL.
    pub fn encode_batch(&self, batch: RecordBatch) -> Result<RecordBatch> {
        if self.partition_columns.is_empty() {
            return Ok(batch);
        }
        let (mut fields, mut columns) = (batch.schema_ref().fields().to_vec(), batch.columns().to_vec());
        for name in &self.partition_columns {
            let index = batch.schema_ref().index_of(name)?;
            if !self.keeps_columns {
                let texts = cast(&columns[index], &DataType::Utf8)?;
                let values = texts.as_string::<i32>().iter().map(|text| text.unwrap_or(&self.placeholder));
                columns[index] = Arc::new(StringArray::from_iter_values(values));
                fields[index] = Arc::new(Field::new(name, DataType::Utf8, false));
            } else if columns[index].logical_null_count() > 0 {
                return plan_err!("the partition column {name} has NULL. Set keep_partition_by_columns to false");
            }
        }
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
    }

    /// Replaces the placeholder in the names of all directories under `directory`.
    pub fn rename_directories(&self, directory: &Path) -> io::Result<()> {
        for entry in fs::read_dir(directory)?.collect::<io::Result<Vec<_>>>()? {
            if entry.file_type()?.is_dir() {
                self.rename_directories(&entry.path())?;
                if let Some(prefix) = entry.file_name().to_string_lossy().strip_suffix(self.placeholder.as_str()) {
                    fs::rename(entry.path(), directory.join(format!("{prefix}{NULL_PARTITION_VALUE}")))?;
                }
            }
        }
        Ok(())
    }
}
