//! Plans a SQL call of a table function as a [`GraphExec`](exec::GraphExec) node. Planning never reads rows or trains.

mod binding;
mod call;
pub mod catalog;
mod constants;
pub mod cte_scope;
pub mod exec;
pub mod models;
pub mod relation_planner;
mod result_cache;
pub mod rewrite;
mod syntax;
mod tables;
