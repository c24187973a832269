//! End-to-end tests of all methods. `fit_method_only` disables post-processing, which on planted graphs could
//! otherwise repair a broken network.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::METHODS;
use crate::linalg::dense::MatrixExt;
use crate::linalg::labels::count_labels;
use crate::linalg::random::Rng;
use crate::options::OptionValue::{self, Flag, Integer, Number, Text};
use crate::options::Options;
use crate::testing::{
    CancellingObserver, PlantedGraph, RecordingObserver, build_contingency_table, build_scalar_table, compute_accuracy,
    get_device, get_labels,
};
use crate::{
    Clustering, EdgeBlock, ErrorKind, Estimator, FitInputs, Graph, Method, NoopObserver, NoticeLevel, PreviousClusters,
    Result,
};

type Arguments<'a> = &'a [(&'a str, OptionValue)];

fn get_neural_methods() -> impl Iterator<Item = &'static dyn Method> {
    METHODS.iter().copied().filter(|method| !method.hyperparameters().is_empty())
}

fn create_estimator(method: &'static dyn Method, k: Option<usize>, arguments: Arguments) -> Estimator {
    let arguments = arguments.iter().map(|(name, value)| (name.to_string(), value.clone()));
    Estimator::new(method, k, Options::try_new(&method.options(), arguments).unwrap())
}

fn fit_graph(method: &'static dyn Method, input: &PlantedGraph, k: Option<usize>) -> Result<Clustering> {
    create_estimator(method, k, &[]).fit(input.to_inputs(), &NoopObserver)
}

fn get_planted_k(input: &PlantedGraph) -> Option<usize> {
    input.labels.iter().max().map(|&label| label as usize + 1)
}

fn fit_method_only(method: &'static dyn Method, input: &PlantedGraph, arguments: Arguments) -> Clustering {
    let mut estimator = create_estimator(method, get_planted_k(input), arguments);
    estimator.config.postprocessing.is_enabled = false;
    estimator.fit(input.to_inputs(), &NoopObserver).unwrap()
}

fn measure_accuracy(method: &'static dyn Method, input: &PlantedGraph) -> f64 {
    compute_accuracy(&input.labels, &get_labels(&fit_graph(method, input, get_planted_k(input)).unwrap()))
}

/// Checks each method's accuracy without post-processing against `method_min`, and with it against `final_min`.
#[track_caller]
fn assert_min_accuracy(input: &PlantedGraph, method_min: f64, final_min: f64) {
    for &method in METHODS {
        let method_accuracy = compute_accuracy(&input.labels, &get_labels(&fit_method_only(method, input, &[])));
        let final_accuracy = measure_accuracy(method, input);
        assert!(
            method_accuracy >= method_min && final_accuracy >= final_min,
            "{method:?}: {method_accuracy} without post-processing, {final_accuracy} with it"
        );
    }
}

/// `column_count` columns of `get_mean(column, label)` plus standard normal noise.
fn draw_gaussian_columns(labels: &[u32], column_count: usize, get_mean: impl Fn(usize, u32) -> f32) -> Vec<Vec<f64>> {
    let noise = Rng::new(0).draw_normal(column_count, labels.len(), get_device()).to_vec();
    let build_column = |(column, noise): (usize, &[f32])| {
        labels.iter().zip(noise).map(|(&label, noise)| f64::from(get_mean(column, label) + noise)).collect()
    };
    noise.chunks(labels.len()).enumerate().map(build_column).collect()
}

#[test]
fn edges_and_features_beat_features_alone() {
    let input = PlantedGraph::with_signal(900, 3, 0.55, 0.25);
    assert_min_accuracy(&input, 0.9, 0.9);
    assert!(measure_accuracy(METHODS[0], &input.without_edges()) < 0.8);
}

#[test]
fn tolerates_random_edges() {
    assert_min_accuracy(&PlantedGraph::with_signal(900, 3, 0.0, 0.9), 0.95, 0.95);
}

#[test]
fn weak_edges_improve_weak_features() {
    let input = PlantedGraph::with_signal(6000, 3, 0.25, 0.2);
    let baseline = measure_accuracy(METHODS[0], &input.without_edges());
    assert_min_accuracy(&input, baseline + 0.03, baseline + 0.08);
}

#[test]
fn weak_features_improve_strong_edges() {
    let input = PlantedGraph::with_signal(12_000, 8, 0.46, 0.13);
    let [accuracy, baseline] = [&input, &input.without_features()].map(|input| measure_accuracy(METHODS[0], input));
    assert!(accuracy > baseline + 0.015, "{accuracy} against {baseline}");
}

#[test]
fn uses_edges_if_features_are_missing_or_unrelated() {
    let input = PlantedGraph::with_signal(900, 3, 0.8, 0.0);
    assert_min_accuracy(&input.without_features(), 0.95, 0.95);
    let columns = (0..3).map(|group| (0..900).map(|node| f64::from(node / 300 == group)).collect()).collect();
    let input = input.with_scalar_features(columns);
    assert_min_accuracy(&input, 0.95, 0.95);
    let observer = RecordingObserver::default();
    create_estimator(METHODS[0], Some(3), &[]).fit(input.to_inputs(), &observer).unwrap();
    assert!(observer.has_notice(NoticeLevel::Warning, "only the edges are used"));
}

#[test]
fn separates_collinear_clusters() {
    let input = PlantedGraph::with_signal(600, 3, 0.0, 0.0);
    for column_count in [1, 4] {
        let columns = draw_gaussian_columns(&input.labels, column_count, |_, label| label as f32 * 8.0);
        assert_min_accuracy(&input.with_scalar_features(columns), 0.98, 0.98);
    }
}

#[test]
fn sampled_batches_assign_every_node() {
    let input = PlantedGraph::new(3000, 4);
    for method in get_neural_methods() {
        let clustering = fit_method_only(method, &input, &[("batch_size", Integer(500))]);
        let accuracy = compute_accuracy(&input.labels, &get_labels(&clustering));
        assert!(accuracy > 0.97, "{method:?}: {accuracy}");
    }
}

#[test]
fn confidence_predicts_accuracy() {
    let input = PlantedGraph::with_signal(1200, 3, 0.35, 0.25);
    for &method in METHODS {
        let clustering = fit_graph(method, &input, Some(3)).unwrap();
        let (mut nodes, labels) = (Vec::from_iter(0..1200), get_labels(&clustering));
        nodes.sort_by(|&a, &b| clustering.confidence[a].total_cmp(&clustering.confidence[b]));
        let [lower_half, upper_half] = [&nodes[..600], &nodes[600..]].map(|nodes| {
            let (expected, actual): (Vec<_>, Vec<_>) =
                nodes.iter().map(|&node| (input.labels[node], labels[node])).unzip();
            compute_accuracy(&expected, &actual)
        });
        assert!(upper_half > lower_half + 0.1, "{method:?}: {upper_half} against {lower_half}");
    }
}

#[test]
fn does_not_collapse_on_nearly_random_edges() {
    for homophily in [0.15, 0.3] {
        let input = PlantedGraph::with_signal(6000, 2, homophily, 0.0).without_features();
        let sizes = count_labels(&get_labels(&fit_graph(METHODS[0], &input, Some(2)).unwrap()), 2);
        assert!(sizes[1] > 600, "{sizes:?}");
    }
}

#[test]
fn confidence_does_not_saturate_with_excessive_k() {
    let input = PlantedGraph::with_signal(4000, 2, 0.7, 0.4);
    for &method in METHODS {
        let confidence = fit_graph(method, &input, Some(12)).unwrap().confidence;
        assert!(confidence.iter().filter(|&&confidence| confidence < 0.99).count() > 100, "{method:?}");
    }
}

#[test]
fn few_noisy_columns_do_not_override_edges() {
    let input = PlantedGraph::with_signal(2000, 5, 0.6, 0.0);
    let get_mean = |column: usize, label: u32| 1.5 * (1.26 * label as f32 + 1.57 * column as f32).sin();
    let input = input.with_scalar_features(draw_gaussian_columns(&input.labels, 2, get_mean));
    assert!(measure_accuracy(METHODS[0], &input) > 0.93);
}

#[test]
fn edges_separate_clusters_with_equal_features() {
    let (input, mut rng) = (PlantedGraph::with_signal(6400, 16, 0.7, 0.0), Rng::new(0));
    // Clusters 0, 1 and 2 have the same mean.
    let means =
        rng.draw_normal(16, 3, get_device()).select_rows(&Vec::from_iter((0..16).map(|cluster| cluster.max(2))));
    let values = (means.select_rows(&input.labels) + rng.draw_normal(6400, 3, get_device())).tr().to_vec();
    let columns = values.chunks(6400).map(|column| column.iter().copied().map(f64::from).collect());
    assert!(measure_accuracy(METHODS[0], &input.with_scalar_features(columns.collect())) > 0.98);
}

#[test]
fn recovers_weak_bipartite_communities() {
    let (mut edges, mut rng) = (EdgeBlock::default(), Rng::new(0));
    for user in (0..6000).cycle().take(90_000) {
        let cluster = if rng.draw_uniform() < 0.28 { user % 4 } else { rng.draw_index(4) };
        edges.src.push(user as u32);
        edges.dst.push((6000 + 4 * rng.draw_index(750) + cluster) as u32);
    }
    let (graph, features) = (Graph::from_edges(9000, &[edges]), build_scalar_table(Vec::new(), 9000));
    assert_min_accuracy(&PlantedGraph { graph, features, labels: (0..9000).map(|node| node % 4).collect() }, 0.6, 0.76);
}

#[test]
fn warm_start_keeps_ids_but_corrects_labels() {
    let input = PlantedGraph::new(900, 3);
    let expected: Vec<i32> = input.labels.iter().map(|&label| 10 + label as i32).collect();
    let mostly_correct =
        (0..900).map(|node| if node % 100 == 0 { 10 + (expected[node] + 1) % 3 } else { expected[node] });
    let mostly_random = (0..900).map(|node| if node % 10 == 9 { expected[node] } else { 10 + (node / 7 % 3) as i32 });
    let cases = [
        (Vec::from_iter(mostly_correct.map(Some)), NoticeLevel::Info, "started from"),
        (Vec::from_iter(mostly_random.map(Some)), NoticeLevel::Warning, "reused only the ids"),
    ];
    for &method in METHODS {
        for (cluster_ids, level, fragment) in cases.clone() {
            let inputs =
                FitInputs { previous: Some(PreviousClusters { cluster_ids, max_cluster_id: 12 }), ..input.to_inputs() };
            let observer = RecordingObserver::default();
            let actual = create_estimator(method, Some(3), &[]).fit(inputs, &observer).unwrap().cluster_ids;
            let error_count = actual.iter().zip(&expected).filter(|(actual, expected)| actual != expected).count();
            assert!(error_count <= 4 && observer.has_notice(level, fragment), "{method:?}, {fragment}: {error_count}");
        }
    }
}

#[test]
fn selects_planted_k() {
    let inputs = [3, 8, 30].map(|k| PlantedGraph::with_signal(100 * k, k, 0.85, 1.0));
    for input in inputs.iter().chain([&PlantedGraph::with_signal(800, 8, 0.9, 0.0).without_features()]) {
        let labels = get_labels(&fit_graph(METHODS[0], input, None).unwrap());
        assert_eq!(labels.iter().max(), input.labels.iter().max());
    }
}

#[test]
fn every_hyperparameter_affects_network_output() {
    /// Well above the effect of a different rounding, which is about 1e-7.
    const MIN_CHANGE: f32 = 1e-4;
    let input = PlantedGraph::with_triangles(300, 3, 0.4);
    let get_changed_value = |name: &str| match name {
        "learning_rate" | "teleport" | "anchor_skew" | "central_share" | "margin_share" | "contrast" => Number(0.03),
        "batch_size" | "hidden_width" => Integer(100),
        "code_width" | "global_anchors" | "local_anchors" | "refresh_every" => Integer(4),
        "neighbors" => Integer(250),
        "epochs" | "pretrain_epochs" | "classifier_epochs" | "filter_order" => Integer(0),
        "prune_share" => Number(0.9),
        // At their default weights, these terms change the output by less than `MIN_CHANGE` in at least one method.
        "preservation_weight" | "reconstruction_weight" => Number(1e4),
        _ => Number(0.0),
    };
    for method in get_neural_methods() {
        // Confidence does not depend on the order of the clusters.
        let compute_confidence = |arguments: Arguments| {
            fit_method_only(method, &input, &[&[("device", Text("cpu".into()))], arguments].concat()).confidence
        };
        let baseline = compute_confidence(&[]);
        for spec in method.hyperparameters() {
            let confidence = compute_confidence(&[(spec.name, get_changed_value(spec.name))]);
            let max_change = confidence.iter().zip(&baseline).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
            assert!(max_change > MIN_CHANGE, "{method:?}: {} changes confidence by only {max_change}", spec.name);
        }
    }
}

#[test]
fn cpu_fit_is_deterministic() {
    let input = PlantedGraph::new(5000, 5);
    for &method in METHODS {
        let estimator =
            create_estimator(method, Some(5), &[("device", Text("cpu".into())), ("probabilities", Flag(true))]);
        let [first, second] = [(); 2].map(|()| estimator.fit(input.to_inputs(), &NoopObserver).unwrap());
        assert!(first == second, "{method:?}");
    }
}

#[test]
#[ignore = "requires a CUDA device"]
fn cuda_fit_agrees_with_cpu_and_with_itself() {
    let input = PlantedGraph::new(5000, 5);
    for (&method, uses_postprocessing) in METHODS.iter().flat_map(|method| [(method, false), (method, true)]) {
        let [labels, repeated_labels, cpu_labels] = ["cuda", "cuda", "cpu"].map(|device| {
            let mut estimator = create_estimator(method, Some(5), &[("device", Text(device.into()))]);
            estimator.config.postprocessing.is_enabled = uses_postprocessing;
            get_labels(&estimator.fit(input.to_inputs(), &NoopObserver).unwrap())
        });
        for other_labels in [repeated_labels, cpu_labels] {
            let ari = build_contingency_table(&labels, &other_labels).compute_ari();
            assert!(ari >= 0.99, "{method:?}, post-processing {uses_postprocessing}: {ari}");
        }
    }
}

#[test]
fn rejects_k_above_distinct_node_count() {
    let features = build_scalar_table(vec![(0..40).map(|node| f64::from(node % 3)).collect()], 40);
    let input =
        PlantedGraph { graph: Graph::from_edges(40, &[]), features, labels: (0..40).map(|node| node % 3).collect() };
    assert_min_accuracy(&input, 1.0, 1.0);
    for (k, fragment) in [(4, "only 3 of the nodes differ"), (41, "above the number of nodes"), (1, "k must be from 2")]
    {
        let error = fit_graph(METHODS[0], &input, Some(k)).unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains(fragment), "{error:?}");
    }
}

#[test]
fn stops_at_first_poll_after_cancellation() {
    for &method in METHODS {
        let (inputs, observer) = (PlantedGraph::new(300, 3).to_inputs(), CancellingObserver::new(60));
        let error = create_estimator(method, Some(3), &[]).fit(inputs, &observer).unwrap_err();
        assert_eq!((error.kind(), observer.poll_count.into_inner()), (ErrorKind::Cancelled, 61), "{method:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn tiny_input_yields_valid_clustering_or_input_error(
        node_count in 2..14usize,
        k in 2..7usize,
        edges in prop::collection::vec((0..14u32, 0..14u32, prop::sample::select(vec![1e-30f32, 1.0, 1.0, 1e30])), 0..20),
        columns in prop::collection::vec(prop::collection::vec(prop::sample::select(vec![0.0, 1.0, -3.5, 1e300, f64::NAN]), 14), 0..5),
    ) {
        let edges = EdgeBlock {
            src: edges.iter().map(|edge| edge.0 % node_count as u32).collect(),
            dst: edges.iter().map(|edge| edge.1 % node_count as u32).collect(),
            weight: Some(edges.iter().map(|edge| edge.2).collect()),
        };
        let features = build_scalar_table(columns, node_count);
        let input = PlantedGraph { graph: Graph::from_edges(node_count, &[edges]), features, labels: Vec::new() };
        for (&method, k) in METHODS.iter().map(|method| (method, Some(k))).chain([(&METHODS[0], None)]) {
            match fit_graph(method, &input, k) {
                Ok(clustering) => {
                    let labels = get_labels(&clustering);
                    let sizes = count_labels(&labels, k.unwrap_or(*labels.iter().max().unwrap() as usize + 1));
                    prop_assert!(sizes.is_sorted_by(|a, b| a >= b) && !sizes.contains(&0), "{method:?}: {sizes:?}");
                    prop_assert!(clustering.confidence.iter().all(|confidence| (0.0..=1.0).contains(confidence)));
                }
                Err(error) => prop_assert_eq!(error.kind(), ErrorKind::InvalidInput, "{:?}: {}", method, error),
            }
        }
    }
}
