//! Neural network building blocks.

pub mod init;
pub mod linear;
pub mod parameters;
pub mod sparse_autograd;
