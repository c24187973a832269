//! Summary statistics of a graph's structure.

use std::collections::VecDeque;

use crate::linalg::csr::Csr;
use crate::linalg::random::Rng;

/// The number of wedges that estimate the transitivity.
const WEDGE_SAMPLE_SIZE: usize = 4096;

#[derive(Clone, Copy, Debug)]
pub struct GraphStatistics {
    pub mean_degree: f64,
    /// The probability that two random neighbors of a random edge endpoint are adjacent. It is 0 on a tree.
    pub transitivity: f64,
    /// The expected transitivity of a random graph with the same degrees (the configuration model).
    pub expected_transitivity: f64,
}

impl GraphStatistics {
    /// Deterministic: the wedges are sampled with a fixed seed.
    pub fn new(adjacency: &Csr) -> Self {
        let (mut rng, entry_count) = (Rng::new(0), adjacency.entry_count());
        let (mut closed_count, mut expected_count) = (0.0, 0.0);
        for _ in 0..if entry_count == 0 { 0 } else { WEDGE_SAMPLE_SIZE } {
            let neighbors = adjacency.row_columns(adjacency.columns[rng.draw_index(entry_count)] as usize);
            let [first, second] = [(); 2].map(|()| neighbors[rng.draw_index(neighbors.len())]);
            if first != second {
                let [first_row, second_row] = [first, second].map(|node| adjacency.row_columns(node as usize));
                closed_count += f64::from(first_row.binary_search(&second).is_ok());
                expected_count -= (-((first_row.len() * second_row.len()) as f64) / entry_count as f64).exp_m1();
            }
        }
        Self {
            mean_degree: adjacency.mean_degree(),
            transitivity: closed_count / WEDGE_SAMPLE_SIZE as f64,
            expected_transitivity: expected_count / WEDGE_SAMPLE_SIZE as f64,
        }
    }
}

/// Each node's side, 1 or -1, if the graph is bipartite.
pub fn find_bipartition(adjacency: &Csr) -> Option<Vec<f32>> {
    let (mut sides, mut queue) = (vec![0i8; adjacency.row_count()], VecDeque::new());
    for root in 0..adjacency.row_count() {
        if sides[root] == 0 {
            sides[root] = 1;
            queue.push_back(root);
        }
        while let Some(node) = queue.pop_front() {
            for neighbor in adjacency.row_columns(node).iter().map(|&neighbor| neighbor as usize) {
                if sides[neighbor] == sides[node] {
                    return None;
                } else if sides[neighbor] == 0 {
                    sides[neighbor] = -sides[node];
                    queue.push_back(neighbor);
                }
            }
        }
    }
    Some(sides.into_iter().map(f32::from).collect())
}
