//! From probabilities to the final clustering: repairs empty clusters, and assigns cluster ids.

use std::cmp::Reverse;

use tch::Tensor;

use crate::assignment::{Assignment, Clustering};
use crate::config::postprocessing::PostprocessingConfig;
use crate::error::{Error, ErrorKind, Result};
use crate::linalg::dense::MatrixExt;
use crate::linalg::labels::count_labels;
use crate::options::Options;
use crate::progress::Monitor;
use crate::warm_start::PreviousClusters;

/// The ids are matched to those of `previous`, or else count from 0 by descending cluster size.
pub fn finalize_clustering(
    assignment: &Assignment,
    previous: Option<&PreviousClusters>,
    options: &Options,
    config: &PostprocessingConfig,
    monitor: Monitor,
) -> Result<Clustering> {
    let (k, mut labels) = (assignment.cluster_count(), assignment.predict_labels()?);
    let sizes = count_labels(&labels, k);
    let empty_clusters: Vec<usize> = (0..k).filter(|&cluster| sizes[cluster] == 0).collect();
    // Very few nodes may form one cluster even if training succeeded.
    if empty_clusters.len() == k - 1 && k > 2 && labels.len() >= config.min_collapse_nodes_per_cluster * k {
        let message =
            "training collapsed into one cluster. Lower learning_rate, or leave the options at their defaults.";
        return Err(Error::new(ErrorKind::Training, message));
    }
    if !empty_clusters.is_empty() {
        monitor.warn(format!(
            "{} of k = {k} clusters were empty and were reseeded with their most probable nodes; k may be too high",
            empty_clusters.len()
        ));
        empty_clusters
            .iter()
            .for_each(|&cluster| reseed_empty_cluster(cluster, &assignment.probabilities, &mut labels));
    }

    let (sizes, mut first_nodes) = (count_labels(&labels, k), vec![0; k]);
    labels.iter().enumerate().rev().for_each(|(node, &label)| first_nodes[label as usize] = node);
    let ranks = rank_clusters(k, |cluster| (Reverse(sizes[cluster]), first_nodes[cluster]));
    let id_by_rank = match previous {
        Some(previous) => {
            previous.match_cluster_ids(&Vec::from_iter(labels.iter().map(|&label| ranks[label as usize])), k)?
        }
        None => (0..k as i32).collect(),
    };
    let cluster_ids: Vec<i32> = ranks.iter().map(|&rank| id_by_rank[rank as usize]).collect();
    Ok(assignment.to_clustering(&labels, &cluster_ids, options))
}

/// The rank of each of k clusters in a stable sort by `get_key`.
pub fn rank_clusters<Key: Ord>(k: usize, get_key: impl Fn(usize) -> Key) -> Vec<u32> {
    let (mut order, mut ranks) = (Vec::from_iter(0..k), vec![0; k]);
    order.sort_by_key(|&cluster| get_key(cluster));
    order.into_iter().zip(0..).for_each(|(cluster, rank)| ranks[cluster] = rank);
    ranks
}

/// Moves the most probable nodes into an empty `cluster`, up to its expected size. No other cluster loses more than
/// half of its nodes.
fn reseed_empty_cluster(cluster: usize, probabilities: &Tensor, labels: &mut [u32]) {
    let k = probabilities.column_count();
    let probabilities = probabilities.select(1, cluster as i64).to_vec();
    let mut movable_counts: Vec<usize> = count_labels(labels, k).iter().map(|size| size / 2).collect();
    let mut nodes: Vec<usize> = (0..labels.len()).collect();
    nodes.sort_by(|&a, &b| probabilities[b].total_cmp(&probabilities[a]));
    let mut remaining_count = (probabilities.iter().sum::<f32>() as usize).clamp(1, labels.len() / k);
    for node in nodes {
        let movable_count = &mut movable_counts[labels[node] as usize];
        if *movable_count > 0 && remaining_count > 0 {
            *movable_count -= 1;
            remaining_count -= 1;
            labels[node] = cluster as u32;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::{OptionValue, PROBABILITIES};
    use crate::progress::NoticeLevel;
    use crate::testing::{RecordingObserver, noop_monitor};

    fn finalize_rows(rows: &[[f32; 3]], monitor: Monitor) -> Result<Clustering> {
        let assignment = Assignment { probabilities: Tensor::from_slice2(rows), embedding: Tensor::new() };
        let options = Options::default().with(&PROBABILITIES, OptionValue::Flag(true));
        finalize_clustering(&assignment, None, &options, &PostprocessingConfig::default(), monitor)
    }

    #[test]
    fn orders_clusters_by_descending_size() {
        let rows = [[0.7, 0.1, 0.2], [0.1, 0.1, 0.8], [0.0, 0.6, 0.4], [0.3, 0.2, 0.5]];
        let clustering = finalize_rows(&rows, noop_monitor()).unwrap();
        assert_eq!(clustering.cluster_ids, [1, 0, 2, 0]);
        assert_eq!(clustering.confidence, [0.7, 0.8, 0.6, 0.5]);
        assert_eq!(clustering.probabilities.unwrap().values[..3], [0.2, 0.7, 0.1]);
    }

    #[test]
    fn reseeds_empty_cluster_with_warning() {
        let (rows, observer) =
            ([[0.9, 0.0, 0.1], [0.7, 0.0, 0.3], [0.0, 0.6, 0.4], [1.0, 0.0, 0.0]], RecordingObserver::default());
        assert_eq!(finalize_rows(&rows, Monitor::new(&observer)).unwrap().cluster_ids, [0, 1, 2, 0]);
        assert!(observer.has_notice(NoticeLevel::Warning, "1 of k = 3 clusters were empty"));
    }

    #[test]
    fn rejects_divergence_and_collapse() {
        for (rows, expected) in [(&[[f32::NAN; 3]; 3][..], "diverged"), (&[[0.8, 0.1, 0.1]; 30], "collapsed")] {
            let error = finalize_rows(rows, noop_monitor()).unwrap_err();
            assert!(error.kind() == ErrorKind::Training && error.to_string().contains(expected), "{error:?}");
        }
    }
}
