//! Agreement between a clustering and known labels: accuracy, F1, NMI and ARI.

use std::collections::{BTreeMap, HashMap};

use pathfinding::directed::bfs::bfs_reach;
use pathfinding::kuhn_munkres::kuhn_munkres;
use pathfinding::matrix::Matrix;

/// The maximum number of entries of an assignment problem, whose solution takes cubic time.
const MAX_MATCHING_PAIRS: usize = 2_000 * 2_000;

/// Too many labels and clusters overlap for the Hungarian algorithm.
#[derive(Debug, thiserror::Error)]
#[error(
    "{row_count} groups overlap {column_count} others, and the best matching is limited to {MAX_MATCHING_PAIRS} pairs; \
     NMI and ARI have no such limit"
)]
pub struct MatchingLimitError {
    row_count: usize,
    column_count: usize,
}

/// The number of items with one label index and one cluster index.
#[derive(Clone, Copy, Debug)]
struct Cell {
    label: usize,
    cluster: usize,
    count: u64,
}

/// A sparse contingency table of labels against clusters.
#[derive(Debug)]
pub struct ContingencyTable {
    cells: Vec<Cell>,
    labels: GroupIndex,
    clusters: GroupIndex,
    item_count: u64,
}

impl ContingencyTable {
    /// Sums `(label, cluster, count)` triples. Labels and clusters are arbitrary ids.
    pub fn from_counts(counts: impl IntoIterator<Item = (usize, usize, u64)>) -> Self {
        let mut sums = BTreeMap::new();
        for (label, cluster, count) in counts.into_iter().filter(|&(_, _, count)| count > 0) {
            *sums.entry((label, cluster)).or_insert(0) += count;
        }
        let (mut labels, mut clusters) = (GroupIndex::default(), GroupIndex::default());
        let cells = Vec::from_iter(sums.into_iter().map(|((label, cluster), count)| Cell {
            label: labels.add_items(label, count),
            cluster: clusters.add_items(cluster, count),
            count,
        }));
        Self { cells, item_count: labels.sizes.iter().sum(), labels, clusters }
    }

    /// The fraction of items whose cluster is matched to their label.
    pub fn compute_accuracy(&self) -> Result<f64, MatchingLimitError> {
        let matched_count: u64 = self.find_matching()?.iter().map(|cell| cell.count).sum();
        Ok(matched_count as f64 / self.item_count as f64)
    }

    /// The `(label, cluster)` ids of the best one-to-one matching.
    pub(crate) fn find_matched_ids(&self) -> Result<Vec<(usize, usize)>, MatchingLimitError> {
        let cells = self.find_matching()?;
        Ok(cells.iter().map(|cell| (self.labels.ids[cell.label], self.clusters.ids[cell.cluster])).collect())
    }

    /// The macro F1 score under the best matching. An unmatched label scores 0.
    pub fn compute_f1(&self) -> Result<f64, MatchingLimitError> {
        let sum: f64 = self.find_matching()?.iter().map(|cell| self.compute_cell_f1(cell)).sum();
        Ok(sum / self.labels.sizes.len() as f64)
    }

    /// Mutual information, normalized by the arithmetic mean of the two entropies.
    pub fn compute_nmi(&self) -> f64 {
        let entropy_sum = self.compute_entropy(&self.labels.sizes) + self.compute_entropy(&self.clusters.sizes);
        if entropy_sum == 0.0 {
            return 1.0;
        }
        let joint_entropy = self.compute_entropy(self.cells.iter().map(|cell| &cell.count));
        (2.0 * (entropy_sum - joint_entropy) / entropy_sum).clamp(0.0, 1.0)
    }

    /// The adjusted Rand index.
    pub fn compute_ari(&self) -> f64 {
        let count_pairs = |&size: &u64| u128::from(size) * u128::from(size.saturating_sub(1)) / 2;
        let cell_pairs: u128 = self.cells.iter().map(|cell| count_pairs(&cell.count)).sum();
        let label_pairs: u128 = self.labels.sizes.iter().map(count_pairs).sum();
        let cluster_pairs: u128 = self.clusters.sizes.iter().map(count_pairs).sum();
        if cell_pairs == label_pairs && cell_pairs == cluster_pairs {
            return 1.0;
        }
        let expected_pairs = label_pairs as f64 * cluster_pairs as f64 / count_pairs(&self.item_count) as f64;
        (cell_pairs as f64 - expected_pairs) / ((label_pairs + cluster_pairs) as f64 / 2.0 - expected_pairs)
    }

    fn compute_entropy<'a>(&self, sizes: impl IntoIterator<Item = &'a u64>) -> f64 {
        sizes.into_iter().map(|&size| size as f64 / self.item_count as f64).map(|p| -p * p.ln()).sum()
    }

    fn compute_cell_f1(&self, cell: &Cell) -> f64 {
        2.0 * cell.count as f64 / (self.labels.sizes[cell.label] + self.clusters.sizes[cell.cluster]) as f64
    }

    /// The count, with F1 in the low bits as a tie-breaker, so that scores do not depend on the ids.
    fn compute_matching_weight(&self, cell: &Cell) -> i128 {
        (i128::from(cell.count) << 52) + (self.compute_cell_f1(cell) * (1u64 << 40) as f64) as i128
    }

    /// The cells of the one-to-one matching that covers the most items. Each connected component of the bipartite
    /// label-cluster graph is matched separately, so a million clusters that mostly agree are cheap.
    fn find_matching(&self) -> Result<Vec<Cell>, MatchingLimitError> {
        // The vertices are the labels, followed by the clusters.
        let label_count = self.labels.sizes.len();
        let mut cells_by_vertex = vec![Vec::new(); label_count + self.clusters.sizes.len()];
        for cell in &self.cells {
            cells_by_vertex[cell.label].push(*cell);
            cells_by_vertex[label_count + cell.cluster].push(*cell);
        }
        let get_neighbors =
            |&vertex: &usize| cells_by_vertex[vertex].iter().flat_map(|cell| [cell.label, label_count + cell.cluster]);
        let (mut is_visited, mut matching) = (vec![false; cells_by_vertex.len()], Vec::new());
        for root in 0..label_count {
            if is_visited[root] {
                continue;
            }
            let component: Vec<usize> = bfs_reach(root, get_neighbors).collect();
            component.iter().for_each(|&vertex| is_visited[vertex] = true);
            let (labels, clusters): (Vec<usize>, Vec<usize>) =
                component.iter().partition(|&&vertex| vertex < label_count);
            let are_rows_labels = labels.len() <= clusters.len();
            let vertices = if are_rows_labels { labels } else { clusters };
            let rows = vertices.into_iter().map(|vertex| cells_by_vertex[vertex].clone()).collect();
            matching.extend(self.match_rows(rows, |cell| if are_rows_labels { cell.cluster } else { cell.label })?);
        }
        Ok(matching)
    }

    /// Matches each row to a distinct column. There are at least as many columns as rows.
    fn match_rows(
        &self,
        mut rows: Vec<Vec<Cell>>,
        get_column_id: impl Fn(&Cell) -> usize,
    ) -> Result<Vec<Cell>, MatchingLimitError> {
        let row_count = rows.len();
        let mut columns = GroupIndex::default();
        for row in &mut rows {
            // The other rows can take at most `row_count - 1` of a row's best columns.
            row.sort_by_key(|cell| -self.compute_matching_weight(cell));
            row.truncate(row_count);
            for cell in row {
                columns.add_items(get_column_id(cell), cell.count);
            }
        }
        let column_count = columns.sizes.len().max(row_count);
        if row_count * column_count > MAX_MATCHING_PAIRS {
            return Err(MatchingLimitError { row_count, column_count });
        }
        let get_column = |cell: &Cell| columns.index_by_id[&get_column_id(cell)];
        let mut weights = Matrix::new(row_count, column_count, 0);
        for (index, row) in rows.iter().enumerate() {
            row.iter().for_each(|cell| weights[(index, get_column(cell))] = self.compute_matching_weight(cell));
        }
        let matches = rows.into_iter().zip(kuhn_munkres(&weights).1);
        Ok(matches.filter_map(|(row, column)| row.into_iter().find(|cell| get_column(cell) == column)).collect())
    }
}

/// Maps group ids to consecutive indices in order of first appearance, and sums the group sizes.
#[derive(Debug, Default)]
struct GroupIndex {
    index_by_id: HashMap<usize, usize>,
    ids: Vec<usize>,
    sizes: Vec<u64>,
}

impl GroupIndex {
    /// Returns the group's index.
    fn add_items(&mut self, id: usize, count: u64) -> usize {
        let index = *self.index_by_id.entry(id).or_insert(self.sizes.len());
        if index == self.sizes.len() {
            self.ids.push(id);
            self.sizes.push(0);
        }
        self.sizes[index] += count;
        index
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linalg::random::Rng;

    /// The most items that any matching covers. `used_columns` is a bit mask.
    fn search_exhaustively(rows: &[Vec<u64>], used_columns: u32) -> u64 {
        let Some((row, remaining)) = rows.split_first() else { return 0 };
        (0..row.len())
            .filter(|column| used_columns & (1 << column) == 0)
            .map(|column| row[column] + search_exhaustively(remaining, used_columns | (1 << column)))
            .fold(search_exhaustively(remaining, used_columns), u64::max)
    }

    #[test]
    fn matching_is_optimal_and_invariant_to_ids() {
        let mut rng = Rng::new(0);
        for _ in 0..500 {
            let (row_count, column_count) = (1 + rng.draw_index(5), 1 + rng.draw_index(5));
            let mut rows: Vec<Vec<u64>> = (0..row_count)
                .map(|_| (0..column_count).map(|_| rng.draw_index(7).saturating_sub(3) as u64).collect())
                .collect();
            rows[0][0] += 1;
            let cells = (0..row_count).flat_map(|row| (0..column_count).map(move |column| (row, column)));
            let counts = cells.map(|(row, column)| (row, column, rows[row][column]));
            let table = ContingencyTable::from_counts(counts.clone());
            let expected = search_exhaustively(&rows, 0) as f64 / table.item_count as f64;
            assert_eq!(table.compute_accuracy().unwrap(), expected, "{rows:?}");
            let permuted =
                ContingencyTable::from_counts(counts.map(|(row, column, count)| (9 - row, 9 - column, count)));
            assert!((table.compute_f1().unwrap() - permuted.compute_f1().unwrap()).abs() < 1e-9, "{rows:?}");
        }
    }

    #[test]
    fn matches_many_groups_with_little_overlap() {
        let identical = ContingencyTable::from_counts((0..50_000).map(|item| (item, item + 7, 1)));
        assert_eq!(identical.compute_accuracy().unwrap(), 1.0);
        let singletons = ContingencyTable::from_counts((0..50_000).map(|item| (item % 5, item, 1)));
        assert_eq!(singletons.compute_accuracy().unwrap(), 5.0 / 50_000.0);
    }

    #[test]
    fn rejects_matching_above_limit() {
        let chain = ContingencyTable::from_counts((0..10_000usize).map(|item| (item / 2, item.div_ceil(2), 1)));
        assert!(chain.compute_accuracy().is_err());
        assert!(chain.compute_nmi() > 0.9);
    }
}
