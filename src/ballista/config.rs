//! The settings of a session that runs on a cluster.

use std::sync::Arc;

use datafusion::prelude::SessionConfig;
use graphcluster_udfs::internal::{RemoteExecutor, with_remote_executor};

/// The Ballista cluster that executes a session's queries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ballista {
    /// The scheduler's URL, such as `http://127.0.0.1:50050`.
    pub url: String,
    /// A directory or object store URL that this process and every executor can write to. Optional if the scheduler
    /// has a loopback address; the default is then the temporary directory.
    pub staging: Option<String>,
}

/// Registers `executor`, and disables the optimizations that are invalid when a plan's stages run in other processes.
pub fn configure_session(mut config: SessionConfig, executor: Arc<dyn RemoteExecutor>) -> SessionConfig {
    let optimizer = &mut config.options_mut().optimizer;
    // Both rely on memory shared between plan nodes.
    optimizer.enable_round_robin_repartition = false;
    optimizer.enable_physical_uncorrelated_scalar_subquery = false;
    // A hash join cannot spill.
    optimizer.prefer_hash_join = false;
    // A dynamic filter cannot cross stages. Setting the option by name also disables its per-operator variants.
    let config = config.set_bool("datafusion.optimizer.enable_dynamic_filter_pushdown", false);
    with_remote_executor(config, executor)
}
