//! The SQL functions, one per file. Each table function has a [`TableFunction`] that validates its arguments at plan
//! time, and a [`Job`](crate::function::Job) that computes its rows.

pub mod agreement;
mod cluster;
mod cluster_changes;
mod cluster_links;
mod cluster_predict;
mod cluster_profile;
mod cluster_quality;
mod knn_graph;
mod normalized_adjacency;

use graphcluster_engine::METHODS;
use graphcluster_engine::options::OptionSpec;

use crate::function::TableFunction;

/// Returns all table functions, in the order of the options reference page.
pub fn list_table_functions() -> Vec<Box<dyn TableFunction>> {
    let clustering_functions = METHODS.iter().map(|&method| Box::new(cluster::ClusterFunction { method }) as _);
    let other_functions: Vec<Box<dyn TableFunction>> = vec![
        Box::new(cluster_predict::PredictFunction),
        Box::new(knn_graph::KnnGraphFunction),
        Box::new(normalized_adjacency::NormalizedAdjacencyFunction),
        Box::new(cluster_quality::QualityFunction),
        Box::new(cluster_links::LinksFunction),
        Box::new(cluster_profile::ProfileFunction),
        Box::new(cluster_changes::ChangesFunction),
    ];
    clustering_functions.chain(other_functions).collect()
}

/// Returns the options of the table function `name`, or an empty list if there is no such function.
pub fn get_function_options(name: &str) -> Vec<&'static OptionSpec> {
    let function = list_table_functions().into_iter().find(|function| function.name() == name);
    function.map(|function| function.options()).unwrap_or_default()
}
