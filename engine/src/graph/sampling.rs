//! Node sampling and induced subgraphs.

use std::collections::{BTreeSet, HashMap};

use crate::linalg::csr::Csr;
use crate::linalg::random::Rng;

/// `count` distinct nodes in ascending order, visited by random walks from uniform roots. Unlike a uniform sample,
/// they keep some of their edges.
pub fn sample_random_walk_nodes(adjacency: &Csr, count: usize, walk_length: usize, rng: &mut Rng) -> Vec<u32> {
    let mut visited = BTreeSet::new();
    while visited.len() < count {
        let mut node = rng.draw_index(adjacency.row_count());
        for _ in 0..walk_length.min(count - visited.len()) {
            visited.insert(node as u32);
            let neighbors = adjacency.row_columns(node);
            if !neighbors.is_empty() {
                node = neighbors[rng.draw_index(neighbors.len())] as usize;
            }
        }
    }
    visited.into_iter().collect()
}

/// The adjacency among `nodes`, indexed by position in `nodes`.
pub fn build_induced_subgraph(adjacency: &Csr, nodes: &[u32]) -> Csr {
    let positions: HashMap<u32, u32> = nodes.iter().copied().zip(0..).collect();
    Csr::from_rows(nodes.len(), |row, entries| {
        let edges = adjacency.row(nodes[row] as usize);
        entries.extend(edges.filter_map(|(neighbor, weight)| Some((*positions.get(&neighbor)?, weight))));
        entries.sort_unstable_by_key(|&(column, _)| column);
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linalg::dense::MatrixExt;
    use crate::testing::{PlantedGraph, to_dense};

    #[test]
    fn induced_subgraph_matches_dense_submatrix() {
        let (graph, mut rng) = (PlantedGraph::new(300, 3).graph, Rng::new(0));
        let nodes = sample_random_walk_nodes(graph.adjacency(), 100, 8, &mut rng);
        let nodes = rng.shuffle(nodes);
        let subgraph = build_induced_subgraph(graph.adjacency(), &nodes);
        assert_eq!(subgraph.row_count(), 100);
        assert_eq!(to_dense(&subgraph), to_dense(graph.adjacency()).select_rows(&nodes).tr().select_rows(&nodes).tr());
    }
}
