//! Execution. `run` locks, retries and records a run; each `attempt` plans, executes, checks and publishes.

mod append_scope;
mod attempt;
mod checks;
pub mod context;
pub mod logger;
mod publish;
mod restatement;
mod retry;
pub mod run;
mod skip;
