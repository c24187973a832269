//! Serialization of the out-of-core plan nodes. They contain file URLs, and never a credential.

use std::sync::Arc;

use datafusion::common::{Result, internal_err};
use datafusion::physical_plan::ExecutionPlan;
use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind, input_datafusion_err};
use crate::execution::out_of_core::stage::exec::StageExec;
use crate::execution::out_of_core::stage::task::StageTask;
use crate::execution::out_of_core::staging::scan::StagedScanExec;
use crate::execution::out_of_core::staging::table::TableProperties;

/// An encoded node is this prefix, [`VERSION_LINE`], and an [`EncodedNode`] as JSON.
const MAGIC_PREFIX: &[u8] = b"graphcluster ";
const VERSION_LINE: &str = concat!(env!("CARGO_PKG_VERSION"), "\n");

#[derive(Serialize, Deserialize)]
enum EncodedNode {
    StagedScan(TableProperties),
    Stage(Arc<StageTask>),
}

/// Encodes `node` without its children. Returns `None` if it is not an out-of-core plan node.
pub fn encode_node(node: &dyn ExecutionPlan) -> Option<Result<Vec<u8>>> {
    let node = match node.downcast_ref::<StagedScanExec>() {
        Some(scan) => EncodedNode::StagedScan(scan.table_properties.clone()),
        None => EncodedNode::Stage(Arc::clone(&node.downcast_ref::<StageExec>()?.task)),
    };
    Some(match serde_json::to_vec(&node) {
        Ok(json) => Ok([MAGIC_PREFIX, VERSION_LINE.as_bytes(), &json].concat()),
        Err(error) => Err(Error::caused_by(ErrorKind::Internal, "cannot encode a plan node", error).into()),
    })
}

/// Decodes the output of [`encode_node`]. Returns `None` if `bytes` come from another codec.
pub fn decode_node(bytes: &[u8], children: &[Arc<dyn ExecutionPlan>]) -> Option<Result<Arc<dyn ExecutionPlan>>> {
    Some(decode_payload(bytes.strip_prefix(MAGIC_PREFIX)?, children))
}

fn decode_payload(payload: &[u8], children: &[Arc<dyn ExecutionPlan>]) -> Result<Arc<dyn ExecutionPlan>> {
    let json = payload.strip_prefix(VERSION_LINE.as_bytes()).ok_or_else(|| {
        let version = VERSION_LINE.trim();
        input_datafusion_err!(
            "the cluster runs graphcluster {version}, and the client another release. Use one release."
        )
    })?;
    let [child] = children else {
        return internal_err!("an out-of-core plan node requires 1 child, but has {}", children.len());
    };
    let node = serde_json::from_slice(json)
        .map_err(|error| Error::caused_by(ErrorKind::Internal, "cannot decode a plan node", error))?;
    Ok(match node {
        EncodedNode::StagedScan(properties) => Arc::new(StagedScanExec::new(properties, Arc::clone(child))),
        EncodedNode::Stage(task) => Arc::new(StageExec::new(task, Arc::clone(child))),
    })
}
