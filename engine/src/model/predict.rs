//! In-memory prediction with a saved model.

use super::{Model, Predictor};
use crate::assignment::{Assignment, Clustering};
use crate::device::initialize_libtorch;
use crate::error::{Result, catch_panics};
use crate::graph::Graph;
use crate::options::{DEVICE, OptionSpec, Options, PROBABILITIES};
use crate::preprocessing::table::FeatureTable;
use crate::progress::{Monitor, Observer};

impl Model {
    /// The options that [`Self::open`] and [`Self::predict`] read.
    pub const OPTIONS: &[&OptionSpec] = &[&DEVICE, &PROBABILITIES];

    /// The bytes of host memory that [`Self::predict`] needs in addition to its inputs.
    pub fn estimate_memory(&self, graph: &Graph) -> usize {
        let feature_count = match &self.predictor {
            Predictor::Classifier(predictor) => predictor.transform.feature_count(),
            Predictor::Lookup(_) => 0,
        };
        2 * graph.adjacency().byte_size() + 4 * graph.node_count() * (5 * feature_count + 5 * self.cluster_count() + 8)
    }

    /// Assigns each node to a cluster. `features` has the columns of the fit. `get_node_keys` returns the
    /// `hash_node_id` of each node, and is called only by a model that was fitted without features.
    pub fn predict(
        &self,
        graph: Graph,
        features: FeatureTable,
        get_node_keys: impl FnOnce() -> Vec<u64>,
        options: &Options,
        observer: &dyn Observer,
    ) -> Result<Clustering> {
        if graph.node_count() == 0 {
            return Ok(Clustering::default());
        }
        catch_panics(|| {
            initialize_libtorch();
            let (adjacency, monitor) =
                (graph.into_log_scaled(self.metadata.geometric_mean_weight).adjacency, Monitor::new(observer));
            let probabilities = match &self.predictor {
                Predictor::Classifier(predictor) => predictor.predict_probabilities(&adjacency, features, monitor)?,
                Predictor::Lookup(predictor) => {
                    predictor.predict_probabilities(&adjacency, &get_node_keys(), self.cluster_count(), monitor)?
                }
            };
            let assignment = Assignment { embedding: probabilities.shallow_clone(), probabilities };
            Ok(assignment.to_clustering(&assignment.predict_labels()?, &self.cluster_ids, options))
        })
    }
}
