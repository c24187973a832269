//! The SQL function options that a report accepts.

use graphcluster_engine::options::{OptionKind, OptionSpec};
use graphcluster_udfs::internal::get_function_options;

/// Returns the options of `cluster_profile` and `cluster_quality` that select columns or control how they are read.
pub fn list_table_options() -> Vec<&'static OptionSpec> {
    let mut options: Vec<&OptionSpec> = Vec::new();
    for spec in ["cluster_profile", "cluster_quality"].into_iter().flat_map(get_function_options) {
        let is_text = matches!(spec.kind, OptionKind::Text | OptionKind::TextList | OptionKind::Choice(_));
        if is_text && options.iter().all(|existing| existing.name != spec.name) {
            options.push(spec);
        }
    }
    options
}
