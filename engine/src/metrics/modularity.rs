//! The edges within and between clusters, and each cluster's modularity and conductance.

use rayon::prelude::*;

use super::membership::Membership;
use crate::graph::Graph;

/// The edges from one cluster to another, or to itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ClusterLink {
    /// [`Membership::UNASSIGNED`] stands for all unassigned nodes.
    pub other_cluster: u32,
    pub edge_count: usize,
    pub weight: f64,
}

/// How well the edges separate one cluster. A measure whose denominator is zero is `None`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ClusterQuality {
    /// The cut weight divided by the smaller of the cluster's volume and its complement's.
    pub conductance: Option<f64>,
    /// The cluster's term in Newman's modularity.
    pub modularity: Option<f64>,
}

/// The quotient graph, in which each cluster is contracted to one node.
#[derive(Debug)]
pub struct ClusterGraph {
    /// The links of each cluster, followed by those of the unassigned nodes.
    links: Vec<Vec<ClusterLink>>,
    /// Twice the total edge weight.
    total_volume: f64,
}

struct GroupWeights {
    internal: f64,
    cut: f64,
}

impl GroupWeights {
    fn volume(&self) -> f64 {
        2.0 * self.internal + self.cut
    }
}

impl ClusterGraph {
    pub fn new(graph: &Graph, membership: &Membership) -> Self {
        let (adjacency, cluster_count) = (graph.adjacency(), membership.cluster_count());
        // `totals` is a scratch buffer with an edge count and a weight for each group. It is zero between calls.
        let collect_links = |totals: &mut Vec<(usize, f64)>, (group, nodes): (usize, &Vec<u32>)| {
            let mut adjacent_groups = Vec::new();
            for (neighbor, edge_weight) in nodes.iter().flat_map(|&node| adjacency.row(node as usize)) {
                let other_group = membership.group_by_node[neighbor as usize] as usize;
                let (edge_count, weight) = &mut totals[other_group];
                if *edge_count == 0 {
                    adjacent_groups.push(other_group);
                }
                *edge_count += 1;
                *weight += f64::from(edge_weight);
            }
            adjacent_groups.sort_unstable();
            let take_link = |other_group: usize| {
                let (edge_count, weight) = std::mem::take(&mut totals[other_group]);
                // An internal edge was counted from both endpoints.
                let multiplicity = 1 + usize::from(other_group == group);
                ClusterLink {
                    other_cluster: get_group_label(other_group, cluster_count),
                    edge_count: edge_count / multiplicity,
                    weight: weight / multiplicity as f64,
                }
            };
            adjacent_groups.into_iter().map(take_link).collect()
        };
        let groups = membership.groups.par_iter().enumerate();
        let links = groups.map_init(|| vec![(0, 0.0); cluster_count + 1], collect_links).collect();
        let mut quotient = Self { links, total_volume: 0.0 };
        quotient.total_volume = (0..=cluster_count).map(|group| quotient.sum_weights(group).volume()).sum();
        quotient
    }

    /// An upper bound of the number of links, counting each in both directions.
    pub fn get_max_link_count(graph: &Graph, cluster_count: usize) -> usize {
        (cluster_count + 1).pow(2).min(2 * graph.edge_count())
    }

    /// The bytes that [`Self::new`] needs.
    pub fn estimate_memory(graph: &Graph, cluster_count: usize) -> usize {
        size_of::<ClusterLink>() * Self::get_max_link_count(graph, cluster_count)
            + (24 + 24 * rayon::current_num_threads()) * cluster_count
    }

    /// A cluster's links, sorted by `other_cluster`.
    pub fn get_links(&self, cluster: usize) -> &[ClusterLink] {
        &self.links[cluster]
    }

    pub fn compute_quality(&self, cluster: usize) -> ClusterQuality {
        let (weights, total_volume) = (self.sum_weights(cluster), self.total_volume);
        let volume = weights.volume();
        // The complement's volume is at least the cut weight, although the subtraction may round below it.
        let min_volume = volume.min((total_volume - volume).max(weights.cut));
        ClusterQuality {
            conductance: (min_volume > 0.0).then(|| weights.cut / min_volume),
            modularity: (total_volume > 0.0)
                .then(|| 2.0 * weights.internal / total_volume - (volume / total_volume).powi(2)),
        }
    }

    fn sum_weights(&self, group: usize) -> GroupWeights {
        let label = get_group_label(group, self.links.len() - 1);
        let mut weights = GroupWeights { internal: 0.0, cut: 0.0 };
        for link in &self.links[group] {
            let total = if link.other_cluster == label { &mut weights.internal } else { &mut weights.cut };
            *total += link.weight;
        }
        weights
    }
}

fn get_group_label(group: usize, cluster_count: usize) -> u32 {
    if group == cluster_count { Membership::UNASSIGNED } else { group as u32 }
}
