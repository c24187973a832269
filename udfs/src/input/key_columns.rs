//! Resolves the columns that join features to clusters, so that SQL outside this crate matches the table functions.

use datafusion::common::Result;
use datafusion::logical_expr::LogicalPlan;
use graphcluster_engine::options::Options;

use super::assignments::AssignmentTable;
use super::data_types::{is_string_or_binary, unwrap_dictionary};
use super::features::schema::resolve_id_column;
use crate::function::Table;

/// The names of the join columns, in the letter case of their tables.
#[derive(Debug)]
pub struct KeyColumns {
    /// The node id column of the clusters.
    pub node_id: String,
    /// The cluster id column of the clusters.
    pub cluster_id: String,
    /// The node id column of the features.
    pub feature_node_id: Option<String>,
    /// Whether the node ids are binary. Other ids must be joined as strings, because a CSV column may be inferred as
    /// integer in one table and as string in the other.
    pub has_binary_ids: bool,
}

impl KeyColumns {
    /// Applies the option `id` of `options`. Errors refer to the tables as 'clusters' and 'features'.
    pub fn resolve(clusters: LogicalPlan, features: Option<LogicalPlan>, options: &Options) -> Result<Self> {
        let create_table = |name: &str, plan| Table { label: format!("'{name}'"), plan };
        let tables = [features.map(|plan| create_table("features", plan)), Some(create_table("clusters", clusters))];
        AssignmentTable::check_id_option(&tables, options)?;
        let [features, clusters] = &tables;
        let clusters = AssignmentTable::new(clusters.as_ref(), "clusters", options)?.table;
        let get_id_name =
            |table: &Table| resolve_id_column(table, options).map(|column| table.column_name(column).to_owned());
        let id_type = unwrap_dictionary(clusters.field(0).data_type());
        Ok(Self {
            node_id: clusters.column_name(0).to_owned(),
            cluster_id: clusters.column_name(1).to_owned(),
            feature_node_id: features.as_ref().map(get_id_name).transpose()?,
            has_binary_ids: is_string_or_binary(id_type) && !id_type.is_string(),
        })
    }
}
