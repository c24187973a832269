//! Validates and counts the rows of an edge table. In-memory and out-of-core execution both use
//! [`EdgeCounts::validate_rows`], and differ only in how they resolve the endpoints.

use datafusion::arrow::array::{Array, BooleanArray};
use datafusion::arrow::compute::filter;
use datafusion::common::Result;
use graphcluster_engine::EdgeBlock;
use serde::{Deserialize, Serialize};

use super::batch::EdgeBatch;
use crate::error::input_err;
use crate::input::examples::IdExamples;
use crate::input::ids::array::{Id, IdArray};
use crate::input::ids::index::{NULL_ID, NodeIndex, UNKNOWN_ID};

/// The rows of an edge table, counted by validation result.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct EdgeCounts {
    /// Rows whose endpoints are both nodes. Includes `self_loops` and `zero_weights`, which define nodes but no edge.
    pub valid_rows: usize,
    pub self_loops: usize,
    /// Rows of weight 0 that are not self-loops.
    pub zero_weights: usize,
    /// Rows with a NULL endpoint.
    pub null_endpoints: usize,
    /// Rows without a NULL endpoint, but with one that is not a node.
    pub unknown_endpoints: usize,
    pub unknown_examples: IdExamples,
}

/// The valid rows of a batch, with endpoints as ids.
pub struct ValidEdges {
    pub endpoints: [IdArray; 2],
    /// All 1 for an unweighted table.
    pub weights: Vec<f32>,
}

/// The result of resolving the endpoints of one row.
enum Endpoints {
    Valid { is_self_loop: bool },
    Null,
    Unknown { is_unknown: [bool; 2] },
}

/// The result of validating a batch.
struct RowSelection {
    /// Which rows are valid. `None` if all are.
    mask: Option<Vec<bool>>,
    /// The weights of the valid rows. `None` for an unweighted table.
    weights: Option<Vec<f32>>,
}

impl EdgeCounts {
    /// Validates `batch` without a node index, so that no endpoint counts as unknown.
    pub fn validate_ids(&mut self, batch: &EdgeBatch, table_label: &str) -> Result<ValidEdges> {
        // An integer equals its decimal string, so mixed endpoint types are compared as strings.
        let has_strings = batch.endpoints.iter().any(|ids| matches!(ids, IdArray::Bytes(_)));
        let [src, dst] =
            batch.endpoints.each_ref().map(|ids| if has_strings { ids.cast_to_string() } else { ids.clone() });
        let nulls = [&src, &dst].map(|ids| ids.as_array().nulls());
        let RowSelection { mask, weights } = self.validate_rows(batch, table_label, |row| {
            if nulls.iter().flatten().any(|nulls| nulls.is_null(row)) {
                Endpoints::Null
            } else {
                Endpoints::Valid { is_self_loop: src.get(row) == dst.get(row) }
            }
        })?;
        let endpoints = match mask.map(BooleanArray::from) {
            Some(mask) => {
                [IdArray::new(&filter(src.as_array(), &mask)?)?, IdArray::new(&filter(dst.as_array(), &mask)?)?]
            }
            None => [src, dst],
        };
        Ok(ValidEdges { weights: weights.unwrap_or_else(|| vec![1.0; endpoints[0].len()]), endpoints })
    }

    /// Counts each row of `batch`. An invalid weight is an error only in a row with valid endpoints.
    fn validate_rows(
        &mut self,
        batch: &EdgeBatch,
        table_label: &str,
        resolve_endpoints: impl Fn(usize) -> Endpoints,
    ) -> Result<RowSelection> {
        let row_count = batch.row_count();
        let (mut mask, mut weights) = (None, batch.weights.as_ref().map(|_| Vec::with_capacity(row_count)));
        for row in 0..row_count {
            match resolve_endpoints(row) {
                Endpoints::Valid { is_self_loop } => {
                    self.valid_rows += 1;
                    self.self_loops += usize::from(is_self_loop);
                    if let Some((input, output)) = batch.weights.as_ref().zip(weights.as_mut()) {
                        let weight = input.is_valid(row).then(|| input.value(row));
                        let weight = validate_weight(
                            weight,
                            || batch.endpoints.each_ref().map(|ids| ids.get(row)),
                            table_label,
                        )?;
                        self.zero_weights += usize::from(weight == 0.0 && !is_self_loop);
                        output.push(weight);
                    }
                    continue;
                }
                Endpoints::Null => self.null_endpoints += 1,
                Endpoints::Unknown { is_unknown } => {
                    self.unknown_endpoints += 1;
                    for (ids, _) in batch.endpoints.iter().zip(is_unknown).filter(|(_, is_unknown)| *is_unknown) {
                        self.unknown_examples.insert(&ids.get(row).to_string());
                    }
                }
            }
            mask.get_or_insert_with(|| vec![true; row_count])[row] = false;
        }
        Ok(RowSelection { mask, weights })
    }

    pub fn merge(&mut self, other: Self) {
        self.valid_rows += other.valid_rows;
        self.self_loops += other.self_loops;
        self.zero_weights += other.zero_weights;
        self.null_endpoints += other.null_endpoints;
        self.unknown_endpoints += other.unknown_endpoints;
        self.unknown_examples.merge(other.unknown_examples);
    }
}

/// Converts `weight` to `f32`. `get_endpoints` identifies the row in an error.
#[inline]
fn validate_weight<'a>(weight: Option<f64>, get_endpoints: impl Fn() -> [Id<'a>; 2], table_label: &str) -> Result<f32> {
    let invalid_value = match weight {
        Some(0.0) => return Ok(0.0),
        // A positive weight that underflows `f32` must remain an edge.
        Some(weight) if weight > 0.0 && weight <= f32::MAX.into() => return Ok((weight as f32).max(f32::MIN_POSITIVE)),
        Some(weight) => format!("{weight:?}"),
        None => "NULL".to_owned(),
    };
    let [src, dst] = get_endpoints();
    input_err!(
        "the edge from {src} to {dst} in {table_label} has the weight {invalid_value}, but weights must be from 0 to \
         3.4e38. Filter it out, or set weight => NULL."
    )
}

/// The valid rows of an edge table, with endpoints as node indices.
#[derive(Default)]
pub struct IndexedEdges {
    pub blocks: Vec<EdgeBlock>,
    pub counts: EdgeCounts,
}

impl IndexedEdges {
    /// Validates `batch` against `index`, and appends its valid rows.
    pub fn push(&mut self, batch: &EdgeBatch, index: &NodeIndex, table_label: &str) -> Result<()> {
        let [mut src, mut dst] = batch.endpoints.each_ref().map(|ids| index.find_nodes(ids));
        let RowSelection { mask, weights } = self.counts.validate_rows(batch, table_label, |row| {
            let nodes = [src[row], dst[row]];
            if nodes[0].max(nodes[1]) < UNKNOWN_ID {
                Endpoints::Valid { is_self_loop: nodes[0] == nodes[1] }
            } else if nodes.contains(&NULL_ID) {
                Endpoints::Null
            } else {
                Endpoints::Unknown { is_unknown: nodes.map(|node| node == UNKNOWN_ID) }
            }
        })?;
        if let Some(mask) = mask {
            let select_rows =
                |nodes: Vec<u32>| nodes.into_iter().zip(&mask).filter_map(|(node, is_valid)| is_valid.then_some(node));
            [src, dst] = [src, dst].map(|nodes| select_rows(nodes).collect());
        }
        self.blocks.push(EdgeBlock { src, dst, weight: weights });
        Ok(())
    }

    pub fn concat(mut self, other: Self) -> Self {
        self.blocks.extend(other.blocks);
        self.counts.merge(other.counts);
        self
    }
}
