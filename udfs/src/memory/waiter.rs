//! Waiting for memory that other work holds, so that the result of a call depends only on the memory limit.
//!
//! A call holds no memory while it waits, so waiting calls cannot deadlock: it abandons its attempt and starts again.
//! A call within the input of another never waits, because the outer call may hold the memory. It fails the outer
//! call's attempt instead.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use datafusion::common::Result;
use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool};
use futures::lock::{Mutex as AsyncMutex, OwnedMutexGuard};
use graphcluster_engine::release_free_memory;
use tokio::time::{Instant, sleep};

use super::attempt_pool::AttemptPool;
use crate::context::{CallContext, is_blocking_work_running, lock_ignoring_poison};
use crate::error::{Error, ErrorKind};
use crate::message::format_bytes;

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// A pool does not record which query holds a reservation. Memory that stays unchanged for this long, while no call
/// computes, probably belongs to the query that is waiting.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// The time that the aborted tasks of an abandoned attempt get to release their memory.
const ABORT_TIMEOUT: Duration = Duration::from_secs(2);

/// Runs the attempts of one call. Once it has had to wait, it excludes other waiting calls until it is dropped, so
/// that their retries cannot keep failing each other.
pub struct MemoryWaiter {
    context: Arc<CallContext>,
    attempt_pools: Vec<Arc<AttemptPool>>,
    retry_guard: Option<OwnedMutexGuard<()>>,
    has_reported_wait: bool,
}

impl MemoryWaiter {
    pub fn new(context: &Arc<CallContext>) -> Self {
        Self { context: Arc::clone(context), attempt_pools: Vec::new(), retry_guard: None, has_reported_wait: false }
    }

    /// Runs `attempt` with a context of its own, and again whenever it fails for memory that other work holds. An error
    /// has the kind [`ErrorKind::MemoryLimit`] only if the attempt would also fail alone.
    pub async fn run_attempts<T, F>(&mut self, attempt: impl Fn(Arc<CallContext>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        loop {
            let pool = Arc::new(AttemptPool::new(Arc::clone(self.get_pool())));
            self.attempt_pools.push(Arc::clone(&pool));
            let error = match attempt(self.context.with_memory_pool(Arc::clone(&pool) as _)).await {
                Err(error) if ErrorKind::of(&error).is_memory_exhausted() => error,
                result => return result,
            };
            release_free_memory();
            match pool.contended_bytes() {
                Some(bytes) if !self.is_nested() => self.wait_until(bytes, |free_bytes| free_bytes >= bytes).await?,
                Some(_) => return Err(Error::reclassify(error, ErrorKind::MemoryContention).into()),
                None => return Err(Error::reclassify(error, ErrorKind::MemoryLimit).into()),
            }
        }
    }

    /// Reserves `target_bytes` for the call once they are free, and returns the reserved size. It is smaller only if
    /// the call's inputs still hold memory from an abandoned attempt, as a hash join does while its plan exists.
    pub async fn reserve_budget(&mut self, phase: &str, target_bytes: usize, min_bytes: usize) -> Result<usize> {
        let (context, start) = (Arc::clone(&self.context), Instant::now());
        let available_bytes = |waiter: &Self| waiter.get_limit().saturating_sub(waiter.count_retained_bytes());
        while available_bytes(self) < target_bytes && start.elapsed() < ABORT_TIMEOUT {
            sleep(POLL_INTERVAL).await;
        }
        let bytes = target_bytes.min(available_bytes(self)).max(min_bytes);
        if self.is_nested() {
            context.reserve_total(phase, bytes)?;
        } else {
            self.wait_until(bytes, |_| context.reserve_total(phase, bytes).is_ok()).await?;
        }
        Ok(bytes)
    }

    /// Polls `is_ready` with the pool's free bytes.
    async fn wait_until(&mut self, required_bytes: usize, is_ready: impl Fn(usize) -> bool) -> Result<()> {
        let pool = Arc::clone(self.get_pool());
        if self.retry_guard.is_none() {
            let lock = get_retry_lock(&pool);
            self.retry_guard = Some(match lock.try_lock_owned() {
                Some(guard) => guard,
                None => {
                    self.report_wait(required_bytes);
                    lock.lock_owned().await
                }
            });
        }
        let (limit, mut reserved_bytes, mut last_activity) = (self.get_limit(), pool.reserved(), Instant::now());
        while !is_ready(limit.saturating_sub(reserved_bytes)) {
            if reserved_bytes > self.count_retained_bytes() {
                self.report_wait(required_bytes);
            }
            sleep(POLL_INTERVAL).await;
            if pool.reserved() != reserved_bytes || is_blocking_work_running() {
                (reserved_bytes, last_activity) = (pool.reserved(), Instant::now());
            } else if last_activity.elapsed() > STALL_TIMEOUT {
                let [required, reserved, limit] = [required_bytes, reserved_bytes, limit].map(format_bytes);
                let message = format!(
                    "the call needs {required}, but other operators or queries have held {reserved} of the memory limit \
                     of {limit} for {} seconds. Raise the limit, or run the call in a statement of its own.",
                    STALL_TIMEOUT.as_secs()
                );
                return Err(Error::new(ErrorKind::MemoryContention, message).into());
            }
        }
        Ok(())
    }

    fn report_wait(&mut self, required_bytes: usize) {
        if !std::mem::replace(&mut self.has_reported_wait, true) {
            let required = format_bytes(required_bytes);
            self.context.info(format!("Waiting for {required} of memory that other operators or queries hold."));
        }
    }

    fn get_pool(&self) -> &Arc<dyn MemoryPool> {
        self.context.task_context.memory_pool()
    }

    fn get_limit(&self) -> usize {
        match self.get_pool().memory_limit() {
            MemoryLimit::Finite(limit) => limit,
            _ => usize::MAX,
        }
    }

    /// Whether the call is an input of another call's attempt.
    fn is_nested(&self) -> bool {
        self.get_pool().is::<AttemptPool>()
    }

    /// The bytes that the abandoned attempts have not released.
    fn count_retained_bytes(&self) -> usize {
        self.attempt_pools.iter().map(|pool| pool.used_bytes()).sum()
    }
}

/// The lock that the calls waiting on `pool` share. Its holders keep the pool alive, so the address is unique.
fn get_retry_lock(pool: &Arc<dyn MemoryPool>) -> Arc<AsyncMutex<()>> {
    static LOCKS: Mutex<Vec<(usize, Weak<AsyncMutex<()>>)>> = Mutex::new(Vec::new());
    let (pool_address, mut locks) = (Arc::as_ptr(pool).addr(), lock_ignoring_poison(&LOCKS));
    locks.retain(|(_, lock)| lock.strong_count() > 0);
    let existing = locks.iter().filter(|(address, _)| *address == pool_address).find_map(|(_, lock)| lock.upgrade());
    existing.unwrap_or_else(|| {
        let lock = Arc::default();
        locks.push((pool_address, Arc::downgrade(&lock)));
        lock
    })
}
