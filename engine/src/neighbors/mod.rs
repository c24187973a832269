//! Nearest neighbor search. The fit uses `brute_force` on bounded samples; `knn_graph` searches among all nodes.

pub mod brute_force;
mod ivf;
pub mod knn_graph;
mod scan;
mod search;
