//! The validated arguments of a call.

use datafusion::logical_expr::LogicalPlan;
use graphcluster_engine::options::{OptionValue, Options};
use serde::{Deserialize, Serialize};

/// A table argument. Serialization keeps its schema and drops its rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Table {
    /// Its name in messages: `'payments'`, or `the edges subquery`.
    pub label: String,
    #[serde(with = "crate::io::ipc::serde_plan_schema")]
    pub plan: LogicalPlan,
}

/// The arguments of a call, in the order of the function's signature.
#[derive(Debug)]
pub struct Arguments {
    /// The table parameters, then the table-valued options. `None` for one that is NULL or omitted.
    pub tables: Vec<Option<Table>>,
    /// The constant parameters. NULL for one that is omitted.
    pub values: Vec<OptionValue>,
    pub options: Options,
}
