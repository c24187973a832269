//! The native module of the wheel. `graphcluster/_native.pyi` declares its Python types.

mod error;
mod foreign_call;
mod host_table;
mod listener;
mod parameters;
mod runtime;
mod session;

#[pyo3::pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::error::{CheckFailed, Error, InvalidPipeline};
    #[pymodule_export]
    use crate::foreign_call::{ForeignCall, export_aggregates, is_cte_in_scope};
    #[pymodule_export]
    use crate::runtime::shut_down_runtime;
    #[pymodule_export]
    use crate::session::Session;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    #[pymodule_export]
    const DATAFUSION_VERSION: &str = datafusion::DATAFUSION_VERSION;

    #[pyfunction]
    fn list_table_functions() -> Vec<&'static str> {
        graphcluster_udfs::internal::table_function_names()
    }

    #[pyfunction]
    fn run_command(py: Python<'_>, arguments: Vec<OsString>) {
        py.detach(|| graphcluster::command::main(arguments))
    }
}
