//! One stage of out-of-core execution: a plan, and a step that transforms its rows and stages them.

pub mod exec;
pub mod model_step;
pub mod statistics;
pub mod step;
pub mod table_step;
pub mod task;
pub mod training_step;
mod transform;
