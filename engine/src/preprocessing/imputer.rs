//! Imputation for nodes that have no row in the feature table.

use tch::Tensor;

use super::table::FeatureTable;
use crate::linalg::csr::Csr;
use crate::linalg::dense::to_index_tensor;
use crate::linalg::sparse::SparseTensor;

/// Gives each node without a row the mean `features` of its neighbors that have one. Without such a neighbor it
/// stays at zero, which is the global mean.
pub fn impute_from_neighbors(mut features: Tensor, table: &FeatureTable, adjacency: &Csr) -> Tensor {
    let has_row = |node: u32| table.node_rows[node as usize] != FeatureTable::NO_ROW;
    let get_donors = |node: u32| adjacency.row_columns(node as usize).iter().filter(|&&neighbor| has_row(neighbor));
    let can_impute = |&node: &u32| !has_row(node) && get_donors(node).next().is_some();
    let nodes: Vec<u32> = (0..table.node_count() as u32).filter(can_impute).collect();
    if !nodes.is_empty() {
        let donors = Csr::from_rows(nodes.len(), |row, entries| {
            entries.extend(get_donors(nodes[row]).map(|&neighbor| (neighbor, 1.0)));
        });
        let means = SparseTensor::new(donors.normalize_rows(), features.device()).matmul(&features);
        let _ = features.index_add_(0, &to_index_tensor(&nodes, features.device()), &means);
    }
    features
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linalg::dense::{MatrixExt, to_column_tensor};
    use crate::testing::get_device;
    use crate::{EdgeBlock, Graph};

    #[test]
    fn imputes_mean_of_neighbors_with_rows() {
        let graph = Graph::from_edges(4, &[EdgeBlock { src: vec![0, 1, 2, 0], dst: vec![2, 2, 3, 1], weight: None }]);
        let table = FeatureTable::new(Vec::new(), vec![1, 0, FeatureTable::NO_ROW, FeatureTable::NO_ROW]);
        let features = to_column_tensor(&[1.0, 5.0, 0.0, 0.0], get_device());
        assert_eq!(impute_from_neighbors(features, &table, graph.adjacency()).to_vec(), [1.0, 5.0, 3.0, 0.0]);
    }
}
