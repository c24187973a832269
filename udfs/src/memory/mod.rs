//! Sharing the session's memory pool between concurrent calls.

mod attempt_pool;
mod waiter;

pub use waiter::MemoryWaiter;
