//! Deep graph clustering as DataFusion table functions. [`register`] adds them to a session.
//!
//! `planner` turns a SQL call into validated arguments and a plan node. At execution, a job from `functions` reads the
//! node's children through `input`, calls the engine, and builds batches through `output`. For fits and predictions,
//! `execution` chooses between in-memory and out-of-core execution.

#![warn(missing_docs)]

mod context;
mod error;
mod execution;
mod function;
mod functions;
mod input;
mod io;
mod memory;
mod message;
mod output;
mod parquet;
mod planner;
mod reference;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::prelude::SessionContext;
pub use graphcluster_engine::{Notice, NoticeLevel};

pub use crate::context::{Listener, with_listener};
pub use crate::parquet::rule::ReadFloatLists;
use crate::planner::catalog::CatalogLookup;
use crate::planner::relation_planner::CallPlanner;

/// Adds the table functions and the metric aggregates to a session, with named arguments, and with
/// subqueries and CTEs as tables. They use the session's catalogs, object stores and memory pool.
pub fn register(context: &SessionContext) -> Result<()> {
    for aggregate in functions::agreement::create_aggregates() {
        context.register_udaf(aggregate);
    }
    context.register_udtf(CatalogLookup::NAME, Arc::new(CatalogLookup));
    context.register_relation_planner(Arc::new(CallPlanner::default()))
}

/// Shared with the `graphcluster` crate and the Python package. Not a stable API.
#[doc(hidden)]
pub mod internal {
    pub use graphcluster_engine::options::find_closest_match;

    pub use crate::context::{get_listener, run_blocking};
    pub use crate::error::{Error, ErrorKind, describe_error};
    pub use crate::execution::distributed::codec::{decode_node, encode_node};
    pub use crate::execution::distributed::rule::RemoteExecutionRule;
    pub use crate::execution::out_of_core::stage::exec::is_training_node;
    pub use crate::execution::out_of_core::staging::directory::{is_staging_clean, run_async_cleanup};
    pub use crate::execution::out_of_core::vector_sum::create_vector_sum_udaf;
    pub use crate::execution::remote_executor::{RemoteExecutor, with_remote_executor};
    pub use crate::functions::agreement::create_aggregates;
    pub use crate::functions::get_function_options;
    pub use crate::input::columns::CSV_TABLE_DEFINITION;
    pub use crate::input::data_types::unwrap_dictionary;
    pub use crate::input::features::parsing::amounts::is_digits;
    pub use crate::input::features::parsing::dates::parse_iso_timestamp;
    pub use crate::input::features::time_kind::format_time_mean;
    pub use crate::input::key_columns::KeyColumns;
    pub use crate::io::atomic_file::AtomicFile;
    pub use crate::io::atomic_writer::{AtomicWriter, StagedFile};
    pub use crate::io::file_version::{create_changed_file_error, describe_local_file, verify_local_file};
    pub use crate::io::location::{Location, Registry, may_contain_secret};
    pub use crate::io::model_file::ModelStore;
    pub use crate::io::sync::{sync_files, sync_parent_directories};
    pub use crate::io::temporary::{TemporaryDirectoryGuard, list_temporary_directories};
    pub use crate::message::{escape_message, format_bytes, format_count, format_list, format_number};
    pub use crate::output::batches::{compact_batch, with_schema};
    pub use crate::planner::cte_scope::is_cte_in_scope;
    pub use crate::planner::exec::is_table_function;
    pub use crate::planner::models::{ModelReference, find_model_references};
    pub use crate::planner::rewrite::{rewrite_table_arguments, visit_statement};
    pub use crate::reference::render_options_page;

    /// The names of the table functions that `register` adds.
    pub fn table_function_names() -> Vec<&'static str> {
        crate::functions::list_table_functions().iter().map(|function| function.name()).collect()
    }
}
