//! Runs the out-of-core protocol with the whole graph as the sample and as the only block.

use super::*;
use crate::linalg::dense::MatrixExt;
use crate::options::Options;
use crate::testing::{PlantedGraph, compute_accuracy, get_labels, to_dense};
use crate::{DenseMatrix, Estimator, METHODS, Model, NoopObserver};

#[test]
fn block_steps_match_in_memory_prediction() {
    let input = PlantedGraph::with_signal(1500, 3, 0.5, 0.3);
    let estimator = Estimator::new(METHODS[0], Some(3), Options::default());
    let full_graph = FullGraph { node_count: 1500, geometric_mean_weight: None };
    let preprocessor = fit_preprocessor(&estimator, input.to_inputs(), full_graph, &NoopObserver).unwrap().unwrap();
    assert!(Model::open_on_host(&preprocessor, "").is_err());

    let adjacency = to_dense(input.graph.adjacency()).to(tch::Device::Cpu);
    let degrees = adjacency.row_sums().to_vec();
    let sum_neighbors = |values: &DenseMatrix| DenseMatrix::from_tensor(&adjacency.matmul(&values.to_tensor()));
    let state = FitState::open(&preprocessor, "").unwrap();
    let features = state.transform_features(&input.features).unwrap();
    let mut hops = vec![state.compute_propagation_input(&features, &degrees).unwrap()];
    for hop in 0..state.filter().max_hops() {
        hops.push(complete_hop(&hops[hop], sum_neighbors(&hops[hop]), &degrees));
    }

    let sample =
        GraphSample { graph: input.graph.clone(), features: features.clone(), hops: hops.clone(), previous: None };
    let mut state = FitState::open(&fit_sample(&estimator, &preprocessor, sample, &NoopObserver).unwrap(), "").unwrap();
    let last_hop = state.filter().max_hops();
    let weights = Vec::from_iter((0..=last_hop).map(|hop| state.filter().get_hop_weight(hop, hop == last_hop)));
    let mut beliefs = state.compute_initial_beliefs(&features, &mix_hops(&hops, &weights).unwrap()).unwrap();
    let mut totals = ClusterTotals::from_beliefs(&beliefs, &degrees).unwrap();
    let mean_degree = input.graph.adjacency().mean_degree();
    let mut refiner = SampleRefiner::new(&state, input.graph.clone(), &features, mean_degree, &estimator).unwrap();
    while refiner.prepare_iteration(&mut state, &beliefs, &totals).unwrap() {
        let aggregated_messages = sum_neighbors(&state.compute_messages(&beliefs).unwrap());
        beliefs = state.update_beliefs(&features, &aggregated_messages, &degrees).unwrap();
        totals = ClusterTotals::from_beliefs(&beliefs, &degrees).unwrap();
    }
    assert!(refiner.accept_or_revert(&mut state, &totals));
    state.finalize_cluster_ids(&totals, false).unwrap();
    let labels = get_labels(&state.assign_clusters(&beliefs, None, &estimator.options).unwrap());
    assert!(compute_accuracy(&input.labels, &labels) > 0.95);

    let model = Model::open_on_host(&state.to_bytes().unwrap(), "").unwrap();
    let prediction = model.predict(input.graph, input.features, Vec::new, &estimator.options, &NoopObserver).unwrap();
    assert!(compute_accuracy(&labels, &get_labels(&prediction)) > 0.98);
}
