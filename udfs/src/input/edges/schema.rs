//! Selects the endpoint and weight columns of an edge table.

use datafusion::common::utils::quote_identifier;
use datafusion::common::{Result, plan_err};
use graphcluster_engine::options::{DefaultValue, OptionKind, OptionSpec, Options};
use serde::{Deserialize, Serialize};

use crate::context::CallContext;
use crate::function::Table;
use crate::input::columns::{is_unnamed, strip_id_suffix};
use crate::input::data_types::unwrap_dictionary;
use crate::input::features::parsing::conversion::suggest_number_casts;
use crate::message::{format_count, format_list};

pub const SRC: OptionSpec = OptionSpec {
    name: "src",
    kind: OptionKind::Text,
    default: DefaultValue::Derived("`src`, `source` or `from`"),
    help: "The column of the edges that holds the source node's id.",
};
pub const DST: OptionSpec = OptionSpec {
    name: "dst",
    kind: OptionKind::Text,
    default: DefaultValue::Derived("`dst`, `target` or `to`"),
    help: "The column of the edges that holds the destination node's id.",
};
pub const WEIGHT: OptionSpec = OptionSpec {
    name: "weight",
    kind: OptionKind::Text,
    default: DefaultValue::Derived("`weight`, if there is one"),
    help: "The column of the edges that holds their weights. NULL ignores weights.",
};
pub const EDGE_OPTIONS: &[&OptionSpec] = &[&SRC, &DST, &WEIGHT];

const DEFAULT_ENDPOINT_NAMES: [[&str; 2]; 3] = [["src", "dst"], ["source", "target"], ["from", "to"]];
/// Words in a column name that denote the endpoint's role and not its entity type.
const ROLE_WORDS: [&str; 16] = [
    "src",
    "dst",
    "source",
    "target",
    "destination",
    "from",
    "to",
    "start",
    "end",
    "left",
    "right",
    "parent",
    "child",
    "other",
    "a",
    "b",
];

/// An edge table, projected to source, destination and, if present, weight.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EdgeTable {
    pub table: Table,
    /// Lists the used and unused columns, for notices.
    column_summary: String,
}

impl EdgeTable {
    pub fn new(table: &Table, options: &Options) -> Result<Self> {
        let weight = match table.resolve_column(&WEIGHT, options)? {
            None if !options.is_null(&WEIGHT) => table.find_column("weight")?,
            column => column,
        };
        let [src, dst] = find_endpoint_columns(table, options, weight.or(table.find_column("weight")?))?;
        if src == dst || [Some(src), Some(dst)].contains(&weight) {
            return plan_err!("src, dst and weight must be different columns of {}.", table.label);
        }
        let mut column_summary = format!("from {} to {}", table.column_name(src), table.column_name(dst));
        if let Some(weight) = weight {
            let (name, data_type) = (table.column_name(weight), unwrap_dictionary(table.field(weight).data_type()));
            if !data_type.is_numeric() && !data_type.is_null() {
                return plan_err!(
                    "weights must be numbers, but column '{name}' of {} is {data_type}. One decimal comma or one value \
                     such as N/A can cause this. {}. Or set weight => NULL.",
                    table.label,
                    suggest_number_casts(name)
                );
            }
            column_summary += &format!(", weighted by {name}");
        }
        let used_columns: Vec<_> = [src, dst].into_iter().chain(weight).collect();
        let unused_columns = table.filter_columns(|column| !used_columns.contains(&column));
        if !unused_columns.is_empty() {
            let names = format_list(unused_columns.into_iter().map(|column| table.column_name(column)));
            column_summary += &format!("; not used: {names}");
        }
        Ok(Self { table: table.project(used_columns)?, column_summary })
    }

    pub fn is_weighted(&self) -> bool {
        self.table.column_count() > 2
    }

    /// Reports that `row_count` valid rows produced `edge_count` distinct edges. No edges at all is a warning.
    pub fn report_edge_count(&self, edge_count: usize, row_count: usize, context: &CallContext) {
        let Self { table: Table { label, .. }, column_summary } = self;
        if edge_count == 0 {
            context.warn(format!("{label} has no valid edges ({column_summary})."));
        } else {
            let (edges, rows) = (format_count(edge_count, "distinct edge"), format_count(row_count, "row"));
            context.info(format!("{edges} in {rows} of {label}, {column_summary}."));
        }
    }
}

/// Returns the indices of the source and destination columns: from the options, by default name, or by elimination.
pub fn find_endpoint_columns(table: &Table, options: &Options, weight_column: Option<usize>) -> Result<[usize; 2]> {
    let explicit = [table.resolve_column(&SRC, options)?, table.resolve_column(&DST, options)?];
    if let [Some(src), Some(dst)] = explicit {
        return Ok([src, dst]);
    }
    for [src, dst] in DEFAULT_ENDPOINT_NAMES {
        if let (Some(src), Some(dst)) =
            (explicit[0].or(table.find_column(src)?), explicit[1].or(table.find_column(dst)?))
        {
            return Ok([src, dst]);
        }
    }
    // A leading or trailing unnamed column is a data frame's index. One between named columns means a misparsed header.
    let named_columns = table.filter_columns(|column| !is_unnamed(table.column_name(column)));
    let is_frame_index = |column: usize| {
        named_columns.iter().all(|&named| named > column) || named_columns.iter().all(|&named| named < column)
    };
    let candidates = table.filter_columns(|column| {
        Some(column) != weight_column && !explicit.contains(&Some(column)) && !is_frame_index(column)
    });
    match (explicit, &candidates[..]) {
        ([Some(src), None], &[dst]) | ([None, Some(dst)], &[src]) => Ok([src, dst]),
        ([None, None], &[src, dst]) => {
            let (src_name, dst_name) = (table.column_name(src), table.column_name(dst));
            match (infer_entity_type(src_name), infer_entity_type(dst_name)) {
                (Some(src_entity), Some(dst_entity)) if src_entity != dst_entity => plan_err!(
                    "the columns {src_name} and {dst_name} of {} seem to identify different entity types, but both \
                     endpoints of an edge share one id space. If the types differ, prefix the ids in a subquery, as in \
                     '{src_entity}:' || {}. Otherwise set src => '{src_name}', dst => '{dst_name}'.",
                    table.label,
                    quote_identifier(src_name)
                ),
                _ => Ok([src, dst]),
            }
        }
        _ => plan_err!(
            "cannot infer the endpoint columns of {}; its columns are {}. Set src => '...', dst => '...'.",
            table.label,
            table.format_column_names()
        ),
    }
}

/// Returns `user` for `from_user_id`, `FromUserId` or `user2_id`, and `None` for `from_id` or `payer`.
fn infer_entity_type(column_name: &str) -> Option<String> {
    let mut snake_case = String::new();
    for character in column_name.chars() {
        if character.is_uppercase() && snake_case.ends_with(char::is_lowercase) {
            snake_case.push('_');
        }
        snake_case.push(character);
    }
    let stem = strip_id_suffix(&snake_case)?;
    let words = stem.split(|character: char| !character.is_alphabetic()).filter(|word| !ROLE_WORDS.contains(word));
    Some(words.collect::<String>()).filter(|entity| !entity.is_empty())
}
