//! Reads the batches of one row group. Each column uses [`ListDecoder`] if possible, and Arrow's reader otherwise.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, FixedSizeListArray, Float32Array, GenericListArray, OffsetSizeTrait, RecordBatch,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, FieldRef, SchemaRef};
use datafusion::common::Result;
use datafusion::object_store::ObjectMeta;
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use datafusion::parquet::basic::Type;
use datafusion::parquet::file::serialized_reader::SerializedPageReader;

use super::list_decoder::{FloatLists, ListDecoder};
use crate::error::{Error, input_datafusion_err};
use crate::io::file_version::verify_local_file;

pub fn is_float_list(data_type: &DataType) -> bool {
    use DataType::{FixedSizeList, Float32, LargeList, List};
    matches!(data_type, List(item) | LargeList(item) | FixedSizeList(item, _) if *item.data_type() == Float32)
}

/// A local Parquet file and the columns to read from it.
#[derive(Debug)]
pub struct ParquetFile {
    pub path: PathBuf,
    /// The version of the file that was listed, and that `metadata` describes.
    pub version: ObjectMeta,
    pub metadata: ArrowReaderMetadata,
    pub output_schema: SchemaRef,
    /// For each field of `output_schema`, the index of its root column in the file.
    pub root_indices: Vec<usize>,
}

enum ColumnDecoder {
    FloatList(ListDecoder),
    Arrow(ParquetRecordBatchReader),
}

pub struct RowGroupReader {
    source: Arc<ParquetFile>,
    file: Arc<File>,
    row_group_index: usize,
    batch_size: usize,
    row_count: usize,
    read_row_count: usize,
    decoders: Vec<ColumnDecoder>,
}

impl RowGroupReader {
    pub fn open(source: Arc<ParquetFile>, row_group_index: usize, batch_size: usize) -> Result<Self> {
        let row_count = source.metadata.metadata().row_group(row_group_index).num_rows().try_into().unwrap_or(0);
        let file = File::open(&source.path);
        verify_local_file(&source.path, &source.version, source.path.metadata())?;
        let (file, column_count) = (Arc::new(file?), source.root_indices.len());
        let mut reader =
            Self { source, file, row_group_index, batch_size, row_count, read_row_count: 0, decoders: Vec::new() };
        reader.decoders = (0..column_count).map(|column| reader.create_decoder(column)).collect::<Result<_>>()?;
        Ok(reader)
    }

    fn create_decoder(&self, column: usize) -> Result<ColumnDecoder> {
        let row_group = self.source.metadata.metadata().row_group(self.row_group_index);
        let (schema, root_index) = (row_group.schema_descr(), self.source.root_indices[column]);
        let leaf = (0..schema.num_columns()).find(|&leaf| schema.get_column_root_idx(leaf) == root_index);
        match leaf.map(|leaf| row_group.column(leaf)) {
            Some(chunk)
                if is_float_list(self.source.output_schema.field(column).data_type())
                    && chunk.column_type() == Type::FLOAT
                    && chunk.column_descr().max_rep_level() == 1 =>
            {
                let pages = SerializedPageReader::new(Arc::clone(&self.file), chunk, self.row_count, None)?;
                Ok(ColumnDecoder::FloatList(ListDecoder::new(Box::new(pages), chunk.column_descr().max_def_level())))
            }
            _ => self.create_arrow_decoder(column),
        }
    }

    /// The decoder starts at the first unread row.
    fn create_arrow_decoder(&self, column: usize) -> Result<ColumnDecoder> {
        let metadata = &self.source.metadata;
        let mut builder = ParquetRecordBatchReaderBuilder::new_with_metadata(self.file.try_clone()?, metadata.clone())
            .with_projection(ProjectionMask::roots(metadata.parquet_schema(), [self.source.root_indices[column]]))
            .with_row_groups(vec![self.row_group_index])
            .with_batch_size(self.batch_size);
        if self.read_row_count > 0 {
            builder = builder.with_offset(self.read_row_count);
        }
        Ok(ColumnDecoder::Arrow(builder.build()?))
    }

    /// Returns `None` at the end of the row group.
    pub fn read_batch(&mut self) -> Result<Option<RecordBatch>> {
        let row_count = self.batch_size.min(self.row_count - self.read_row_count);
        if row_count == 0 {
            return Ok(None);
        }
        let columns = (0..self.decoders.len()).map(|column| self.read_array(column, row_count)).collect::<Result<_>>();
        verify_local_file(&self.source.path, &self.source.version, self.file.metadata())?;
        let columns =
            columns.map_err(|error| Error::io(format!("cannot read {}", self.source.path.display()), error))?;
        self.read_row_count += row_count;
        Ok(Some(RecordBatch::try_new(Arc::clone(&self.source.output_schema), columns)?))
    }

    fn read_array(&mut self, column: usize, row_count: usize) -> Result<ArrayRef> {
        let data_type = self.source.output_schema.field(column).data_type();
        match &mut self.decoders[column] {
            ColumnDecoder::Arrow(reader) => {
                let path = self.source.path.display();
                let batch = reader
                    .next()
                    .ok_or_else(|| input_datafusion_err!("{path} has fewer rows than its metadata states."))?;
                Ok(cast(batch?.column(0), data_type)?)
            }
            ColumnDecoder::FloatList(decoder) => {
                if let Some(array) = decoder.read_lists(row_count).and_then(|lists| build_list_array(data_type, lists))
                {
                    return Ok(array);
                }
                self.decoders[column] = self.create_arrow_decoder(column)?;
                self.read_array(column, row_count)
            }
        }
    }
}

/// Returns `None` if the lists do not fit `data_type`.
fn build_list_array(data_type: &DataType, FloatLists { lengths, values }: FloatLists) -> Option<ArrayRef> {
    fn build_generic_list<O: OffsetSizeTrait>(
        item: &FieldRef,
        lengths: Vec<usize>,
        values: ArrayRef,
    ) -> Option<ArrayRef> {
        // `from_lengths` panics if the total overflows the offset type.
        O::from_usize(values.len())?;
        let offsets = OffsetBuffer::from_lengths(lengths);
        Some(Arc::new(GenericListArray::<O>::try_new(item.clone(), offsets, values, None).ok()?))
    }
    let values = Arc::new(Float32Array::from(values));
    match data_type {
        DataType::List(item) => build_generic_list::<i32>(item, lengths, values),
        DataType::LargeList(item) => build_generic_list::<i64>(item, lengths, values),
        DataType::FixedSizeList(item, size) if lengths.iter().all(|&length| length == *size as usize) => {
            Some(Arc::new(FixedSizeListArray::try_new(item.clone(), *size, values, None).ok()?))
        }
        _ => None,
    }
}
