//! The nodes of each cluster.

/// Unassigned nodes form an extra group, whose index is the cluster count.
#[derive(Debug)]
pub struct Membership {
    pub(super) group_by_node: Vec<u32>,
    /// The nodes of each group in ascending order, so that sums over them do not depend on the input order.
    pub(super) groups: Vec<Vec<u32>>,
}

impl Membership {
    /// The label of a node that is in no cluster.
    pub const UNASSIGNED: u32 = u32::MAX;

    /// Each of the `labels` is below `cluster_count`, or is [`Self::UNASSIGNED`].
    pub fn new(labels: Vec<u32>, cluster_count: usize) -> Self {
        let group_by_node: Vec<u32> = labels.into_iter().map(|label| label.min(cluster_count as u32)).collect();
        let mut groups = vec![Vec::new(); cluster_count + 1];
        group_by_node.iter().zip(0..).for_each(|(&group, node)| groups[group as usize].push(node));
        Self { group_by_node, groups }
    }

    /// The bytes that [`Self::new`] needs.
    pub fn estimate_memory(node_count: usize, cluster_count: usize) -> usize {
        12 * node_count + 40 * cluster_count
    }

    pub fn cluster_count(&self) -> usize {
        self.groups.len() - 1
    }

    pub fn get_cluster_size(&self, cluster: usize) -> usize {
        self.groups[cluster].len()
    }
}
