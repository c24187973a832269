//! The validated arguments and the output of a fit.

use datafusion::arrow::datatypes::SchemaRef;
use graphcluster_engine::options::Options;
use graphcluster_engine::{Estimator, ExportOptions, Method};
use serde::{Deserialize, Serialize};

use crate::input::column_options::encode_column_options;
use crate::input::features::layout::FeatureLayout;
use crate::input::features::layout_v1::encode_layout;
use crate::input::graph::GraphSource;
use crate::input::previous::PreviousTable;
use crate::output::nodes::build_node_schema;

/// The arguments of a clustering function. Serializable, so that a remote task can run the fit.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FitRequest {
    #[serde(with = "serde_method_name")]
    pub method: &'static dyn Method,
    pub source: GraphSource,
    pub previous: Option<PreviousTable>,
    /// The argument `k`, or `None` if the method selects it.
    pub cluster_count: Option<usize>,
    pub options: Options,
}

impl FitRequest {
    pub fn schema(&self) -> SchemaRef {
        build_node_schema(self.source.id_type(), &self.options)
    }

    pub fn create_export_options(&self, node_keys: Vec<u64>, layout: &FeatureLayout) -> ExportOptions {
        ExportOptions {
            node_keys,
            feature_layout: encode_layout(layout),
            column_options: encode_column_options(&self.source),
        }
    }

    pub fn to_estimator(&self) -> Estimator {
        Estimator::new(self.method, self.cluster_count, self.options.clone())
    }
}

pub struct FitOutput<T> {
    /// The serialized model, if the fit exports one.
    pub model: Option<Vec<u8>>,
    /// One row for each node.
    pub rows: T,
}

mod serde_method_name {
    use graphcluster_engine::{METHODS, Method};
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(method: &&'static dyn Method, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(method.name())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<&'static dyn Method, D::Error> {
        let name = String::deserialize(deserializer)?;
        let method = METHODS.iter().copied().find(|method| method.name() == name);
        method.ok_or_else(|| de::Error::custom(format!("unknown method '{name}'")))
    }
}
