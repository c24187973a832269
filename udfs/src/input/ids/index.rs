//! Maps node ids to dense node indices. Indices follow ascending id order, so they are independent of row order.

use std::hash::BuildHasher;

use datafusion::arrow::array::{ArrayRef, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, resources_err};
use foldhash::fast::RandomState;
use graphcluster_engine::{FeatureTable, MAX_NODES};
use hashbrown::HashTable;
use rayon::prelude::*;

use super::array::{Id, IdArray, cast_ids, duplicate_id_error};
use crate::message::format_number;

/// Sentinel node index: the id is not in the [`NodeIndex`].
pub const UNKNOWN_ID: u32 = u32::MAX - 1;
/// Sentinel node index: the id is NULL.
pub const NULL_ID: u32 = u32::MAX;

/// [`Lookup::DirectAddress`] is used if its table has at most this many slots per node.
const MAX_SLOTS_PER_NODE: i128 = 4;

/// Maps node indices back to ids, for writing results.
#[derive(Clone)]
pub struct NodeIds {
    sorted_ids: IdArray,
    /// The type of the id column in a result.
    data_type: DataType,
}

impl NodeIds {
    /// Returns the ids of the node indices `nodes`, in the result's id type.
    pub fn take_ids(&self, nodes: impl Iterator<Item = u32>) -> Result<ArrayRef> {
        cast_ids(&take(self.sorted_ids.as_array(), &UInt32Array::from_iter_values(nodes), None)?, &self.data_type)
    }

    /// See [`IdArray::compute_hashes`].
    pub fn compute_hashes(&self) -> Vec<u64> {
        self.sorted_ids.compute_hashes()
    }

    pub fn sorted_ids(&self) -> &IdArray {
        &self.sorted_ids
    }

    pub fn size_in_bytes(&self) -> usize {
        self.sorted_ids.size_in_bytes()
    }
}

enum Lookup {
    /// The id of node `i` is `min_id + i`.
    Consecutive {
        min_id: i128,
    },
    /// The node with id `min_id + i` is `nodes[i]`.
    DirectAddress {
        min_id: i128,
        nodes: Vec<u32>,
    },
    Hashed {
        nodes: HashTable<u32>,
        hasher: RandomState,
    },
}

/// Maps ids to node indices.
pub struct NodeIndex {
    sorted_ids: IdArray,
    /// For each node, its row in the input table, or [`FeatureTable::NO_ROW`].
    source_rows: Vec<u32>,
    lookup: Lookup,
}

impl NodeIndex {
    /// The peak memory of [`Self::new`] per id, in addition to two copies of the ids.
    pub const BYTES_PER_NODE: usize = 32;

    /// Indexes `ids`, which are in row order and not NULL. A duplicate id is an error that names `table_label`.
    pub fn new(ids: &IdArray, table_label: &str) -> Result<Self> {
        check_node_count(ids.len())?;
        let mut keyed_rows: Vec<(u64, u32)> = ids.map(compute_sort_key).into_iter().zip(0..).collect();
        keyed_rows.par_sort_unstable_by(|&(left_key, left_row), &(right_key, right_row)| {
            left_key.cmp(&right_key).then_with(|| ids.get(left_row as usize).cmp(&ids.get(right_row as usize)))
        });
        let source_rows = UInt32Array::from_iter_values(keyed_rows.into_iter().map(|(_, row)| row));
        let sorted_ids = match IdArray::new(&take(ids.as_array(), &source_rows, None)?)? {
            // `gc` copies the strings, which releases the file pages that the views referenced.
            IdArray::Bytes(strings) => IdArray::Bytes(strings.gc()),
            integers => integers,
        };
        if let Some(node) = (1..sorted_ids.len()).find(|&node| sorted_ids.get(node - 1) == sorted_ids.get(node)) {
            return Err(duplicate_id_error(sorted_ids.get(node), table_label));
        }
        Ok(Self { lookup: Lookup::new(&sorted_ids), sorted_ids, source_rows: source_rows.values().to_vec() })
    }

    /// Returns an index that also contains `added_ids`, as nodes without a source row.
    pub fn with_added_ids(&self, added_ids: &[Id]) -> Result<Self> {
        let existing_ids = match added_ids.first() {
            Some(Id::Bytes(_)) => self.sorted_ids.cast_to_string(),
            _ => self.sorted_ids.clone(),
        };
        let ids: Vec<_> = (0..self.len()).map(|node| existing_ids.get(node)).chain(added_ids.iter().copied()).collect();
        let mut index = Self::new(&IdArray::from_ids(&ids)?, "the nodes")?;
        for row in &mut index.source_rows {
            *row = self.source_rows.get(*row as usize).copied().unwrap_or(FeatureTable::NO_ROW);
        }
        Ok(index)
    }

    /// An upper bound on the peak memory of indexing `ids`.
    pub fn estimate_build_bytes(ids: &IdArray) -> usize {
        2 * ids.size_in_bytes() + Self::BYTES_PER_NODE * ids.len()
    }

    pub fn len(&self) -> usize {
        self.source_rows.len()
    }

    pub fn source_rows(&self) -> &[u32] {
        &self.source_rows
    }

    pub fn sorted_ids(&self) -> &IdArray {
        &self.sorted_ids
    }

    /// Returns the inverse mapping, which produces ids of `data_type`.
    pub fn to_node_ids(&self, data_type: DataType) -> NodeIds {
        NodeIds { sorted_ids: self.sorted_ids.clone(), data_type }
    }

    /// Returns the node index of each id, or [`UNKNOWN_ID`] or [`NULL_ID`]. An integer matches its decimal string.
    pub fn find_nodes(&self, ids: &IdArray) -> Vec<u32> {
        match (&self.sorted_ids, ids) {
            (IdArray::Bytes(_), IdArray::Signed(_) | IdArray::Unsigned(_)) => self.look_up_ids(&ids.cast_to_string()),
            (IdArray::Signed(_) | IdArray::Unsigned(_), IdArray::Bytes(strings)) => {
                let parse_canonical_integer = |text: &[u8]| {
                    let value: i64 = str::from_utf8(text).ok()?.parse().ok()?;
                    (value.to_string().as_bytes() == text).then_some(value)
                };
                let integers = IdArray::Signed(strings.iter().map(|text| parse_canonical_integer(text?)).collect());
                // A string that did not parse became NULL above, but is an unknown id.
                let nodes = self.look_up_ids(&integers).into_iter().zip(strings);
                nodes.map(|(node, text)| if node == NULL_ID && text.is_some() { UNKNOWN_ID } else { node }).collect()
            }
            _ => self.look_up_ids(ids),
        }
    }

    /// `ids` and the index must both hold integers, or both hold bytes.
    fn look_up_ids(&self, ids: &IdArray) -> Vec<u32> {
        let compute_offset = |id: Id, min_id: i128| match id {
            Id::Integer(value) => usize::try_from(value - min_id).unwrap_or(usize::MAX),
            Id::Bytes(_) => usize::MAX,
        };
        let mut result = match &self.lookup {
            Lookup::Consecutive { min_id } => {
                let node_count = self.len();
                ids.map(|id| match compute_offset(id, *min_id) {
                    node if node < node_count => node as u32,
                    _ => UNKNOWN_ID,
                })
            }
            Lookup::DirectAddress { min_id, nodes } => {
                ids.map(|id| nodes.get(compute_offset(id, *min_id)).copied().unwrap_or(UNKNOWN_ID))
            }
            Lookup::Hashed { nodes, hasher } => {
                // The first loop takes the first entry with a matching hash tag, and the second verifies it. Separate
                // loops let the cache misses of many ids overlap.
                let mut candidates =
                    ids.map(|id| nodes.find(hasher.hash_one(id), |_| true).copied().unwrap_or(UNKNOWN_ID));
                for (row, node) in candidates.iter_mut().enumerate().filter(|(_, node)| **node != UNKNOWN_ID) {
                    let id = ids.get(row);
                    let has_id = |node: &u32| self.sorted_ids.get(*node as usize) == id;
                    if !has_id(node) {
                        *node = nodes.find(hasher.hash_one(id), has_id).copied().unwrap_or(UNKNOWN_ID);
                    }
                }
                candidates
            }
        };
        if let Some(nulls) = ids.as_array().nulls() {
            result.iter_mut().zip(nulls).filter(|(_, is_valid)| !is_valid).for_each(|(node, _)| *node = NULL_ID);
        }
        result
    }
}

impl Lookup {
    fn new(sorted_ids: &IdArray) -> Self {
        let node_count = sorted_ids.len();
        if node_count > 0
            && let (Id::Integer(min_id), Id::Integer(max_id)) = (sorted_ids.get(0), sorted_ids.get(node_count - 1))
            && max_id - min_id < MAX_SLOTS_PER_NODE * node_count as i128
        {
            let slot_count = (max_id - min_id) as usize + 1;
            if slot_count == node_count {
                return Self::Consecutive { min_id };
            }
            let mut nodes = vec![UNKNOWN_ID; slot_count];
            for node in 0..node_count {
                if let Id::Integer(id) = sorted_ids.get(node) {
                    nodes[(id - min_id) as usize] = node as u32;
                }
            }
            return Self::DirectAddress { min_id, nodes };
        }
        let hasher = RandomState::default();
        let hash_node = |node: &u32| hasher.hash_one(sorted_ids.get(*node as usize));
        let mut nodes = HashTable::with_capacity(node_count);
        for node in 0..node_count as u32 {
            nodes.insert_unique(hash_node(&node), node, hash_node);
        }
        Self::Hashed { nodes, hasher }
    }
}

/// An order-preserving 64-bit prefix of `id`. The sort reads the ids themselves only to break ties.
fn compute_sort_key(id: Id) -> u64 {
    match id {
        // Halved, so that the ranges of `i64` and `u64` together fit 64 bits.
        Id::Integer(value) => ((value - i128::from(i64::MIN)) >> 1) as u64,
        Id::Bytes(bytes) => u64::from_be_bytes(std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0))),
    }
}

pub fn check_node_count(node_count: usize) -> Result<()> {
    if node_count > MAX_NODES {
        return resources_err!("a graph may have at most {} nodes.", format_number(MAX_NODES));
    }
    Ok(())
}
