//! Join keys: the node ids of all tables of a graph, cast to one type.

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use foldhash::HashSet;
use graphcluster_engine::hash_node_id;
use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind};
use crate::input::data_types::{is_string_or_binary, unwrap_dictionary};
use crate::input::ids::array::{Id, IdArray, cast_ids};
use crate::input::ids::index::NodeIndex;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum KeyType {
    Signed,
    Unsigned,
    Binary,
}

impl KeyType {
    pub fn from_id_type(id_type: &DataType) -> Self {
        match unwrap_dictionary(id_type) {
            DataType::UInt64 => Self::Unsigned,
            other if is_string_or_binary(other) => Self::Binary,
            _ => Self::Signed,
        }
    }

    pub fn data_type(self) -> DataType {
        match self {
            Self::Signed => DataType::Int64,
            Self::Unsigned => DataType::UInt64,
            Self::Binary => DataType::Binary,
        }
    }

    pub fn encode_ids(self, ids: &IdArray) -> Result<ArrayRef> {
        match self {
            Self::Binary => cast_ids(ids.cast_to_string().as_array(), &DataType::Binary),
            _ => cast_ids(ids.as_array(), &self.data_type()).map_err(|cause| {
                let message = "some ids do not fit the type of the nodes' ids. Cast them all to VARCHAR.";
                Error::new(ErrorKind::InvalidInput, message).with_cause(cause).into()
            }),
        }
    }
}

/// Combines `id` with the hash `state`. The result is the same on every machine.
#[inline]
pub fn hash_id(state: u64, id: Id) -> u64 {
    let value = match id {
        Id::Integer(value) => value as u64,
        Id::Bytes(bytes) => hash_node_id(bytes),
    };
    hash_node_id(&(u128::from(state) << 64 | u128::from(value)).to_le_bytes())
}

/// Indexes the distinct ids in the first `column_count` columns of `batches`, which may have fewer columns.
pub fn index_distinct_ids(batches: &[RecordBatch], column_count: usize) -> Result<NodeIndex> {
    let columns = batches.iter().flat_map(|batch| batch.columns().iter().take(column_count));
    let arrays: Vec<&dyn Array> = columns.map(AsRef::as_ref).collect();
    let ids = if arrays.is_empty() { IdArray::from_ids(&[])? } else { IdArray::new(&concat(&arrays)?)? };
    let distinct_ids: HashSet<Id> = (0..ids.len()).map(|row| ids.get(row)).collect();
    NodeIndex::new(&IdArray::from_ids(&Vec::from_iter(distinct_ids))?, "")
}
