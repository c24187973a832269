//! The column options of a fit, which its model stores and a prediction applies.

use datafusion::common::Result;
use graphcluster_engine::Model;
use graphcluster_engine::options::{DefaultValue, OptionSpec, OptionValue, Options};
use serde::{Deserialize, Serialize};

use super::edges::schema::{DST, SRC, WEIGHT};
use super::features::schema::ID;
use super::graph::{GraphSource, UNKNOWN_NODES, UnknownNodes};
use crate::error::{Error, ErrorKind, input_err};
use crate::function::Table;

const FROM_MODEL: DefaultValue = DefaultValue::Derived("as in the fit");
/// The options that a model stores, as a prediction declares them.
pub const PREDICTION_COLUMN_OPTIONS: &[&OptionSpec] = &[
    &OptionSpec { default: FROM_MODEL, ..SRC },
    &OptionSpec { default: FROM_MODEL, ..DST },
    &OptionSpec { default: FROM_MODEL, ..WEIGHT },
    &OptionSpec { default: FROM_MODEL, ..ID },
    &OptionSpec { default: FROM_MODEL, ..UNKNOWN_NODES },
];

/// The field `column_options` of model format 1, so the field names are frozen. It includes inferred columns.
#[derive(Serialize, Deserialize)]
struct ColumnOptionsV1 {
    src: String,
    dst: String,
    /// `None` if the fit read no weights.
    weight: Option<String>,
    /// `None`, as is `unknown_nodes`, if the fit had no feature table.
    id: Option<String>,
    unknown_nodes: Option<String>,
}

/// Converts the column options of a fit's `source` to the JSON that a model file stores.
pub fn encode_column_options(source: &GraphSource) -> serde_json::Value {
    let get_edge_column = |column| source.edges.table.column_name(column).to_owned();
    let unknown_nodes = match source.unknown_nodes {
        UnknownNodes::Error => "error",
        UnknownNodes::Drop => "drop",
        UnknownNodes::Keep => "keep",
    };
    serde_json::json!(ColumnOptionsV1 {
        src: get_edge_column(0),
        dst: get_edge_column(1),
        weight: source.edges.is_weighted().then(|| get_edge_column(2)),
        id: source.nodes.as_ref().map(|nodes| nodes.table.column_name(0).to_owned()),
        unknown_nodes: source.nodes.as_ref().map(|_| unknown_nodes.to_owned()),
    })
}

/// Completes the `options` of a prediction with those that `model` stores. A stored id or endpoint column that the
/// table lacks is left to inference. A missing weight column is an error, since ignoring it would change the result.
pub fn apply_column_options(
    model: &Model,
    model_name: &str,
    edges: &Table,
    features: Option<&Table>,
    options: &Options,
) -> Result<Options> {
    let has_weight_option = options.has_value(&WEIGHT) || options.is_null(&WEIGHT);
    let stored = Option::<ColumnOptionsV1>::deserialize(model.column_options()).map_err(|error| {
        Error::new(ErrorKind::InvalidInput, format!("{model_name} is damaged ({error}).")).with_cause(error)
    })?;
    let Some(stored) = stored else {
        if model.is_weighted() && !has_weight_option {
            return input_err!(
                "{model_name} was fitted with edge weights, but does not store their column. Set weight => '...', and \
                 src, dst, id and unknown_nodes if the fit had them, or save the model again."
            );
        }
        return Ok(options.clone());
    };

    let mut completed = options.clone();
    if !has_weight_option {
        if let Some(name) = &stored.weight
            && edges.find_column(name)?.is_none()
        {
            return input_err!(
                "{model_name} was fitted with the weight column '{name}', which is missing from {}. Its columns are: \
                 {}. Set weight => '...', or weight => NULL to ignore weights.",
                edges.label,
                edges.format_column_names()
            );
        }
        completed = completed.with(&WEIGHT, stored.weight.map_or(OptionValue::Null, OptionValue::Text));
    }
    let explicit_endpoints = [edges.resolve_column(&SRC, options)?, edges.resolve_column(&DST, options)?];
    for (spec, name) in [(&SRC, stored.src), (&DST, stored.dst)] {
        if !options.has_value(spec)
            && edges.find_column(&name)?.is_some_and(|column| !explicit_endpoints.contains(&Some(column)))
        {
            completed = completed.with(spec, OptionValue::Text(name));
        }
    }
    if let Some((features, name)) = features.zip(stored.id)
        && !options.has_value(&ID)
        && features.find_column(&name)?.is_some()
    {
        completed = completed.with(&ID, OptionValue::Text(name));
    }
    if let Some(choice) = stored.unknown_nodes.filter(|_| !options.has_value(&UNKNOWN_NODES)) {
        completed = completed.with(&UNKNOWN_NODES, OptionValue::Text(choice));
    }
    Ok(completed)
}
