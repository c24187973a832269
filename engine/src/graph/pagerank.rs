//! Approximate personalized PageRank by local pushes.

use std::cell::RefCell;
use std::collections::VecDeque;

use crate::linalg::csr::Csr;

#[derive(Clone, Copy, Default, PartialEq)]
struct PushState {
    estimate: f32,
    residual: f32,
}

/// The `max_entries` largest entries of each row of the diffusion matrix η (I - (1 - η) S)⁻¹, in descending order.
/// η is `teleport`, and S is the symmetrically normalized adjacency with self-loops.
///
/// A node is pushed only while its residual for each edge reaches `tolerance`, so the cost of a row does not depend
/// on the size of the graph.
pub fn compute_diffusion_matrix(adjacency: &Csr, teleport: f64, max_entries: usize, tolerance: f32) -> Csr {
    thread_local! {
        /// A scratch buffer with one state for each node. It is all zeros between rows.
        static STATES: RefCell<Vec<PushState>> = const { RefCell::new(Vec::new()) };
    }
    let teleport = teleport as f32;
    let degrees: Vec<f32> = adjacency.row_sums().iter().map(|sum| *sum as f32 + 1.0).collect();
    let get_threshold = |node: usize| tolerance * (adjacency.row(node).len() + 1) as f32;
    Csr::from_rows(adjacency.row_count(), |source, entries| {
        STATES.with_borrow_mut(|states| {
            states.resize(states.len().max(adjacency.row_count()), PushState::default());
            let (mut queue, mut visited) = (VecDeque::from([source]), vec![source]);
            states[source].residual = 1.0;
            while let Some(node) = queue.pop_front() {
                // The geometric series of the self-loop is summed in closed form.
                let mass = std::mem::take(&mut states[node].residual) / (1.0 - (1.0 - teleport) / degrees[node]);
                states[node].estimate += teleport * mass;
                for (neighbor, weight) in adjacency.row(node).map(|(neighbor, weight)| (neighbor as usize, weight)) {
                    let (before, threshold) = (states[neighbor], get_threshold(neighbor));
                    states[neighbor].residual += (1.0 - teleport) * mass * weight / degrees[node];
                    visited.extend((before == PushState::default()).then_some(neighbor));
                    let crosses_threshold = before.residual < threshold && states[neighbor].residual >= threshold;
                    queue.extend(crosses_threshold.then_some(neighbor));
                }
            }
            for node in visited {
                let PushState { estimate, residual } = std::mem::take(&mut states[node]);
                let score = (estimate + teleport * residual) * (degrees[source] / degrees[node]).sqrt();
                entries.extend((score > 0.0).then_some((node as u32, score)));
            }
        });
        let by_descending_score = |a: &(u32, f32), b: &(u32, f32)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
        if entries.len() > max_entries {
            entries.select_nth_unstable_by(max_entries, by_descending_score);
            entries.truncate(max_entries);
        }
        entries.sort_unstable_by(by_descending_score);
    })
}

#[cfg(test)]
mod tests {
    use tch::{Kind, Tensor};

    use super::*;
    use crate::testing::{PlantedGraph, compute_relative_error, get_device, to_dense};

    #[test]
    fn diffusion_converges_to_matrix_inverse() {
        let graph = PlantedGraph::new(60, 3).graph;
        let identity = Tensor::eye(60, (Kind::Float, get_device()));
        let expected = (identity - to_dense(&graph.compute_normalized_adjacency()) * 0.8).inverse() * 0.2;
        let errors = [(4, 1e-2), (16, 1e-3), (60, 1e-7)].map(|(max_entries, tolerance)| {
            let actual = compute_diffusion_matrix(graph.adjacency(), 0.2, max_entries, tolerance);
            compute_relative_error(&to_dense(&actual), &expected)
        });
        assert!(errors[0] > errors[1] && errors[1] > errors[2] && errors[2] < 1e-4, "{errors:?}");
    }
}
