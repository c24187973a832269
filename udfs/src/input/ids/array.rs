//! Node ids of any supported Arrow type, normalised so that they can be compared and hashed.

use std::fmt;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, Int64Array, UInt64Array};
use datafusion::arrow::compute::{CastOptions, cast_with_options, concat};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DataFusionError, Result};
use graphcluster_engine::hash_node_id;

use crate::error::{input_datafusion_err, input_err};
use crate::input::data_types::{is_string_or_binary, unwrap_dictionary};
use crate::message::format_count;

const MAX_DISPLAYED_BYTES: usize = 256;

/// One node id. Integers are ordered by value, and strings by their bytes. Displays as a SQL literal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Id<'a> {
    Integer(i128),
    Bytes(&'a [u8]),
}

impl fmt::Display for Id<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(value) => write!(f, "{value}"),
            Self::Bytes(bytes) => {
                match str::from_utf8(bytes).map(|text| &text[..text.floor_char_boundary(MAX_DISPLAYED_BYTES)]) {
                    Ok(text) if !text.contains(char::is_control) => write!(f, "'{text}'")?,
                    _ => {
                        let digits = bytes.iter().take(MAX_DISPLAYED_BYTES).map(|byte| format!("{byte:02x}"));
                        write!(f, "X'{}'", digits.collect::<String>())?;
                    }
                }
                if bytes.len() > MAX_DISPLAYED_BYTES {
                    write!(f, " (truncated from {})", format_count(bytes.len(), "byte"))?;
                }
                Ok(())
            }
        }
    }
}

/// A column of node ids.
#[derive(Clone, Debug)]
pub enum IdArray {
    Signed(Int64Array),
    Unsigned(UInt64Array),
    Bytes(BinaryViewArray),
}

impl IdArray {
    /// `column` must have an integer, string, binary or null type, dictionary-encoded or not.
    pub fn new(column: &dyn Array) -> Result<Self> {
        let value_type = unwrap_dictionary(column.data_type());
        let column = cast_checked(column, value_type)?;
        Ok(match value_type {
            DataType::UInt64 => Self::Unsigned(column.as_primitive().clone()),
            _ if is_string_or_binary(value_type) => {
                Self::Bytes(cast_checked(&column, &DataType::BinaryView)?.as_binary_view().clone())
            }
            _ => Self::Signed(cast_checked(&column, &DataType::Int64)?.as_primitive().clone()),
        })
    }

    /// Concatenates one or more chunks of the same column.
    pub fn concat(chunks: &[Self]) -> Result<Self> {
        Self::new(&concat(&chunks.iter().map(Self::as_array).collect::<Vec<_>>())?)
    }

    /// `ids` must be all [`Id::Integer`] or all [`Id::Bytes`].
    pub fn from_ids(ids: &[Id]) -> Result<Self> {
        fn convert_integers<T: TryFrom<i128>>(ids: &[Id]) -> Option<Vec<T>> {
            ids.iter().map(|id| if let Id::Integer(value) = *id { value.try_into().ok() } else { None }).collect()
        }
        if let Some(Id::Bytes(_)) = ids.first() {
            Ok(Self::Bytes(ids.iter().map(|id| if let Id::Bytes(bytes) = id { Some(*bytes) } else { None }).collect()))
        } else if let Some(signed) = convert_integers::<i64>(ids) {
            Ok(Self::Signed(signed.into()))
        } else if let Some(unsigned) = convert_integers::<u64>(ids) {
            Ok(Self::Unsigned(unsigned.into()))
        } else {
            input_err!("some ids are negative and others too large for BIGINT. Cast them all to VARCHAR.")
        }
    }

    /// Converts integer ids to decimal strings. Other ids are unchanged.
    pub fn cast_to_string(&self) -> Self {
        let format_id = |row| self.as_array().is_valid(row).then(|| self.get(row).to_string());
        match self {
            Self::Bytes(_) => self.clone(),
            _ => Self::Bytes((0..self.len()).map(format_id).collect()),
        }
    }

    pub fn as_array(&self) -> &dyn Array {
        match self {
            Self::Signed(array) => array,
            Self::Unsigned(array) => array,
            Self::Bytes(array) => array,
        }
    }

    pub fn len(&self) -> usize {
        self.as_array().len()
    }

    /// Returns the id in `row`, which must not be NULL.
    #[inline]
    pub fn get(&self, row: usize) -> Id<'_> {
        match self {
            Self::Signed(array) => Id::Integer(array.value(row).into()),
            Self::Unsigned(array) => Id::Integer(array.value(row).into()),
            Self::Bytes(array) => Id::Bytes(array.value(row)),
        }
    }

    /// Applies `f` to every row; a NULL row yields an arbitrary id. The loop is monomorphised for each variant, so
    /// a `match` on the id inside `f` is resolved at compile time.
    #[inline]
    pub fn map<T>(&self, f: impl Fn(Id) -> T) -> Vec<T> {
        match self {
            Self::Signed(array) => array.values().iter().map(|&id| f(Id::Integer(id.into()))).collect(),
            Self::Unsigned(array) => array.values().iter().map(|&id| f(Id::Integer(id.into()))).collect(),
            Self::Bytes(array) => array.bytes_iter().map(|id| f(Id::Bytes(id))).collect(),
        }
    }

    /// Computes the stable hash of each id, as stored in model files. An integer hashes like its decimal string.
    pub fn compute_hashes(&self) -> Vec<u64> {
        self.map(|id| match id {
            Id::Integer(value) => hash_node_id(value.to_string().as_bytes()),
            Id::Bytes(bytes) => hash_node_id(bytes),
        })
    }

    /// The memory in use, excluding the parts of shared buffers that only other batches reference.
    pub fn size_in_bytes(&self) -> usize {
        match self {
            Self::Bytes(array) => 16 * array.len() + array.total_buffer_bytes_used(),
            _ => 8 * self.len(),
        }
    }

    /// Fails if any id is NULL.
    pub fn check_no_nulls(&self, column_name: &str, table_label: &str) -> Result<()> {
        if self.as_array().null_count() > 0 {
            return input_err!(
                "column '{column_name}' of {table_label} has a NULL id. Filter out such rows in a subquery."
            );
        }
        Ok(())
    }
}

/// Builds the error for an id that occurs in several rows.
pub fn duplicate_id_error(id: Id, table_label: &str) -> DataFusionError {
    input_datafusion_err!("the id {id} is in more than one row of {table_label}. Keep one row for each node.")
}

/// Casts the result of [`IdArray::as_array`] back to the `data_type` of the input column.
pub fn cast_ids(ids: &dyn Array, data_type: &DataType) -> Result<ArrayRef> {
    let value_type = unwrap_dictionary(data_type);
    let ids = match value_type {
        DataType::FixedSizeBinary(_) => cast_checked(&cast_checked(ids, &DataType::Binary)?, value_type)?,
        _ => cast_checked(ids, value_type)?,
    };
    cast_checked(&ids, data_type)
}

/// Fails on a value that does not fit `data_type`, where Arrow's default cast returns NULL.
fn cast_checked(array: &dyn Array, data_type: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, data_type, &CastOptions { safe: false, ..Default::default() })?)
}
