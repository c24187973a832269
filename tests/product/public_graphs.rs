//! Accuracy on the six public graphs of the R²FGC and DSAGC papers.
//!
//! `GRAPHCLUSTER_DATASETS` must name a directory with one subdirectory per graph, each containing `edges.parquet`,
//! `features.parquet` and `labels.parquet`. `make test` runs this test when that variable is set.

use std::path::{Path, PathBuf};

use graphcluster_engine::METHODS;

use crate::command::run_successfully;

/// The subdirectory and class count of each graph.
const GRAPHS: [(&str, usize); 6] = [("acm", 3), ("amap", 8), ("cite", 6), ("dblp", 4), ("cora", 7), ("wiki", 17)];

/// Returns the minimum mean accuracy of `function`, in percent. Each is above the 72.3 of smoothing followed by
/// k-means, and about one point below the function's mean in docs/benchmarks.md, to allow for seed and CPU.
fn get_min_accuracy(function: &str) -> f64 {
    match function {
        "graph_cluster" => 75.0,
        "r2fgc_cluster" => 72.8,
        "dsagc_cluster" => 73.5,
        _ => panic!("no minimum accuracy is defined for {function}"),
    }
}

fn measure_accuracy(function: &str, graph_directory: &Path, k: usize) -> f64 {
    let query = format!(
        "SELECT 100 * cluster_accuracy(label, cluster_id)
         FROM {function}('edges.parquet', 'features.parquet', {k}) JOIN 'labels.parquet' USING (node_id)"
    );
    let stdout = run_successfully(graph_directory, &["sql", "--format", "csv", &query]);
    stdout.lines().last().unwrap().parse().unwrap()
}

#[test]
#[ignore = "needs GRAPHCLUSTER_DATASETS"]
fn mean_accuracy_exceeds_smoothing_baseline() {
    let datasets_directory = std::env::var_os("GRAPHCLUSTER_DATASETS")
        .map(PathBuf::from)
        .expect("GRAPHCLUSTER_DATASETS is not set; set it to the directory of the public graphs");
    for function in METHODS.iter().map(|method| method.name()) {
        let accuracies = GRAPHS.map(|(graph, k)| measure_accuracy(function, &datasets_directory.join(graph), k));
        let mean_accuracy = accuracies.iter().sum::<f64>() / GRAPHS.len() as f64;
        let min_accuracy = get_min_accuracy(function);
        assert!(
            mean_accuracy >= min_accuracy,
            "{function}: mean accuracy {mean_accuracy:.1} is below {min_accuracy:.1}; per graph: {accuracies:.1?}"
        );
    }
}
