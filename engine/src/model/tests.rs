//! Export, serialization and prediction.

use safetensors::SafeTensors;

use crate::options::Options;
use crate::testing::{PlantedGraph, compute_accuracy, get_labels};
use crate::{EdgeBlock, Estimator, ExportOptions, FitInputs, Graph, METHODS, Method, Model, NoopObserver};

fn create_node_keys(input: &PlantedGraph) -> Vec<u64> {
    (0..input.graph.node_count() as u64).map(|node| node.wrapping_mul(0x9e37_79b9_7f4a_7c15)).collect()
}

/// The labels of a fit, and its model after a round trip through a file.
fn fit_and_export(method: &'static dyn Method, input: &PlantedGraph, k: usize) -> (Vec<u32>, Model) {
    let export = Some(ExportOptions { node_keys: create_node_keys(input), ..ExportOptions::default() });
    let estimator = Estimator::new(method, Some(k), Options::default());
    let clustering = estimator.fit(FitInputs { export, ..input.to_inputs() }, &NoopObserver).unwrap();
    (get_labels(&clustering), Model::open(&clustering.model_bytes.unwrap(), "", &Options::default()).unwrap())
}

fn predict_labels(model: &Model, input: &PlantedGraph) -> Vec<u32> {
    let (graph, features) = (input.graph.clone(), input.features.clone());
    get_labels(&model.predict(graph, features, || create_node_keys(input), &Options::default(), &NoopObserver).unwrap())
}

/// The fraction of equal labels, without matching.
fn compute_agreement(first: &[u32], second: &[u32]) -> f64 {
    first.iter().zip(second).filter(|(a, b)| a == b).count() as f64 / first.len() as f64
}

/// The subgraph that the first `node_count` nodes induce.
fn take_first_nodes(input: &PlantedGraph, node_count: usize) -> PlantedGraph {
    let mut edges = EdgeBlock::default();
    for node in 0..node_count as u32 {
        for &neighbor in input.graph.adjacency().row_columns(node as usize).iter().filter(|&&neighbor| neighbor < node)
        {
            edges.src.push(node);
            edges.dst.push(neighbor);
        }
    }
    let mut features = input.features.clone();
    features.node_rows.truncate(node_count);
    PlantedGraph {
        graph: Graph::from_edges(node_count, &[edges]),
        features,
        labels: input.labels[..node_count].to_vec(),
    }
}

#[test]
fn reproduces_fit_and_assigns_new_nodes() {
    let with_features = PlantedGraph::with_signal(2000, 4, 0.6, 0.3);
    let without_features = PlantedGraph::with_signal(2000, 4, 0.7, 0.0).without_features();
    for (&method, full) in
        METHODS.iter().map(|method| (method, &with_features)).chain([(&METHODS[0], &without_features)])
    {
        let subgraph = take_first_nodes(full, 1800);
        let (labels, model) = fit_and_export(method, &subgraph, 4);
        assert!(compute_agreement(&labels, &predict_labels(&model, &subgraph)) >= 0.95, "{method:?}");
        assert!(compute_accuracy(&full.labels[1800..], &predict_labels(&model, full)[1800..]) > 0.88, "{method:?}");
    }
}

#[test]
fn reproduces_weak_clusters() {
    for (k, homophily) in [(3, 0.2), (8, 0.0)] {
        let input = PlantedGraph::with_signal(6000, k, homophily, 0.18);
        let (labels, model) = fit_and_export(METHODS[0], &input, k);
        let agreement = compute_agreement(&labels, &predict_labels(&model, &input));
        assert!(agreement >= 0.96, "{k} clusters: {agreement}");
    }
}

#[test]
fn additional_edges_do_not_reduce_accuracy() {
    let full = PlantedGraph::with_signal(6000, 12, 0.4, 0.3);
    let subgraph = take_first_nodes(&full, 5400);
    let (labels, model) = fit_and_export(METHODS[0], &subgraph, 12);
    let fit_accuracy = compute_accuracy(&subgraph.labels, &labels);
    let prediction_accuracy = compute_accuracy(&subgraph.labels, &predict_labels(&model, &full)[..5400]);
    assert!(prediction_accuracy >= fit_accuracy, "{prediction_accuracy} against {fit_accuracy}");
}

#[test]
fn assigns_single_isolated_node() {
    let full = PlantedGraph::with_signal(600, 3, 0.6, 1.5);
    let (labels, model) = fit_and_export(METHODS[0], &full, 3);
    assert_eq!(predict_labels(&model, &take_first_nodes(&full, 1)), labels[..1]);
}

#[test]
fn version_1_fixtures_round_trip() {
    let fixtures: [(&str, &[u8]); 2] = [
        ("v1-edges", include_bytes!("../../../tests/models/v1-edges.safetensors")),
        ("v1-mixed", include_bytes!("../../../tests/models/v1-mixed.safetensors")),
    ];
    for (name, original) in fixtures {
        let rewritten = Model::open_on_host(original, name).unwrap().to_bytes().unwrap();
        let [expected, actual] = [original, &rewritten].map(|bytes| SafeTensors::deserialize(bytes).unwrap());
        assert_eq!(actual.len(), expected.len());
        for (tensor_name, expected) in expected.iter() {
            let actual = actual.tensor(tensor_name).unwrap();
            if tensor_name == "description" {
                // serde_json may parse a float with an error in the last digit, so the digits are not compared.
                let remove_digits = |json: &[u8]| String::from_utf8_lossy(json).replace(char::is_numeric, "");
                assert_eq!(remove_digits(actual.data()), remove_digits(expected.data()));
            } else {
                assert_eq!(actual, expected, "{name}: {tensor_name}");
            }
        }
    }
}
