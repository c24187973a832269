//! The interface between the planner and the SQL table functions.

mod arguments;
mod job;
mod signature;
mod table_function;

pub use arguments::{Arguments, Table};
pub use job::{InputPlans, Job, JobOutput};
pub use signature::{Parameter, Signature};
pub use table_function::TableFunction;
