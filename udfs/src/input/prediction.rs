//! The tables of a prediction. Its result type is fixed at planning, but its model, which names the id columns, is read
//! only at execution.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use graphcluster_engine::Model;
use graphcluster_engine::options::Options;

use super::column_options::apply_column_options;
use super::data_types::unwrap_dictionary;
use super::edges::schema::{DST, SRC, WEIGHT, find_endpoint_columns};
use super::features::layout_v1::decode_layout;
use super::features::schema::{ID, resolve_id_column};
use super::graph::{GraphSource, require_edges};
use super::ids::schema::{IdColumn, resolve_id_type};
use crate::error::input_err;
use crate::function::Table;

#[derive(Debug)]
pub struct PredictionTables {
    edges: Table,
    features: Option<Table>,
    /// The source that the call's own options select, if they suffice. The model usually selects the same columns.
    planned_source: Option<GraphSource>,
    id_type: DataType,
}

impl PredictionTables {
    pub fn new(edges: Option<&Table>, features: Option<&Table>, options: &Options) -> Result<Self> {
        let edges = require_edges(edges)?;
        // No model overrides an explicit option, so a misspelled one can fail at planning.
        for spec in [&SRC, &DST, &WEIGHT] {
            edges.resolve_column(spec, options)?;
        }
        features.map(|features| features.resolve_column(&ID, options)).transpose()?;
        let (id_type, planned_source) = match GraphSource::for_prediction(edges, features, options) {
            Ok(source) => (source.id_type().clone(), Some(source)),
            Err(error) => (infer_id_type(edges, features, options).ok_or(error)?, None),
        };
        Ok(Self { edges: edges.clone(), features: features.cloned(), planned_source, id_type })
    }

    /// The type of the node ids in the result.
    pub fn id_type(&self) -> &DataType {
        &self.id_type
    }

    /// The tables to plan before the model is known.
    pub fn tables(&self) -> Vec<&Table> {
        let list_unprojected = || [&self.edges].into_iter().chain(&self.features).collect();
        self.planned_source.as_ref().map_or_else(list_unprojected, GraphSource::tables)
    }

    /// Returns the source that reads the columns of `model`, except where the call's `options` name others.
    pub fn resolve_source(&self, model: &Model, model_name: &str, options: &Options) -> Result<GraphSource> {
        let options = apply_column_options(model, model_name, &self.edges, self.features.as_ref(), options)?;
        let source = GraphSource::for_prediction(&self.edges, self.features.as_ref(), &options)?;
        let [actual, planned] = [source.id_type(), &self.id_type].map(unwrap_dictionary);
        if (actual.is_integer(), actual.is_string()) != (planned.is_integer(), planned.is_string()) {
            let edges = &source.edges.table;
            let mut advice = format!("src => '{}', dst => '{}'", edges.column_name(0), edges.column_name(1));
            advice.extend(source.nodes.iter().map(|nodes| format!(", id => '{}'", nodes.table.column_name(0))));
            return input_err!(
                "the id columns of {model_name} hold {actual}, but the query was planned for node ids of {planned}. \
                 Set {advice}."
            );
        }
        source.with_id_type(self.id_type.clone()).with_layout(&decode_layout(model.feature_layout(), model_name)?)
    }
}

/// The type of the most likely id column whose values can be compared with two possible endpoint columns.
fn infer_id_type(edges: &Table, features: Option<&Table>, options: &Options) -> Option<DataType> {
    let endpoints =
        find_endpoint_columns(edges, options, None).map_or_else(|_| edges.filter_columns(|_| true), Vec::from);
    let (table, candidates) = match features {
        Some(table) => (table, resolve_id_column(table, options).into_iter().chain(0..table.column_count()).collect()),
        None => (edges, endpoints.clone()),
    };
    candidates.into_iter().find_map(|column| {
        let resolve_type = |&endpoint: &usize| {
            resolve_id_type(&[IdColumn::new(table, column)], &[IdColumn::new(edges, endpoint)]).ok()
        };
        endpoints.iter().filter_map(resolve_type).nth(1)
    })
}
