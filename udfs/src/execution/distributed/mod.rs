//! Remote execution of ordinary queries, and serialization of the out-of-core plan nodes.

pub mod codec;
pub mod remote_exec;
pub mod rule;
