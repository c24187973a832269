//! Plan serialization: the extension codec, and the functions that a decoded plan may reference.

use std::sync::Arc;

use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::common::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use graphcluster_udfs::internal::{create_aggregates, create_vector_sum_udaf, decode_node, encode_node};

/// Returns the session state of a scheduler or executor: DataFusion's default functions and our aggregates.
pub fn build_server_state(config: SessionConfig, runtime: Arc<RuntimeEnv>) -> SessionState {
    let mut builder = SessionStateBuilder::new().with_config(config).with_runtime_env(runtime).with_default_features();
    builder
        .aggregate_functions()
        .get_or_insert_default()
        .extend(create_aggregates().map(Arc::new).into_iter().chain([create_vector_sum_udaf()]));
    builder.build()
}

/// Encodes graphcluster's plan nodes, and delegates all others to Ballista's codec.
#[derive(Debug, Default)]
pub struct PlanCodec(BallistaPhysicalExtensionCodec);

impl PhysicalExtensionCodec for PlanCodec {
    fn try_decode(
        &self,
        bytes: &[u8],
        children: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        decode_node(bytes, children).unwrap_or_else(|| self.0.try_decode(bytes, children, context, converter))
    }

    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        match encode_node(&*node) {
            Some(encoded) => encoded.map(|encoded| bytes.extend(encoded)),
            None => self.0.try_encode(node, bytes, converter),
        }
    }
}
