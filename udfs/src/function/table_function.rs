//! The planning-time interface of a SQL table function.

use std::sync::Arc;

use datafusion::common::Result;
use graphcluster_engine::options::{OptionKind, OptionSpec};

use super::arguments::Arguments;
use super::job::Job;
use super::signature::Signature;

pub trait TableFunction {
    fn name(&self) -> &'static str;
    fn signature(&self) -> Signature;
    fn options(&self) -> Vec<&'static OptionSpec>;
    /// The names of the options whose value is a table.
    fn table_options(&self) -> Vec<&'static str> {
        self.options().into_iter().filter(|spec| matches!(spec.kind, OptionKind::Table)).map(|spec| spec.name).collect()
    }
    /// Validates `arguments` against the schemas of their tables, without reading rows.
    fn bind(&self, arguments: &Arguments) -> Result<Arc<dyn Job>>;
}
