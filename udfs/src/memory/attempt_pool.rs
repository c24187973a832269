//! A view of a memory pool that tells one attempt's reservations from those of other work.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use datafusion::common::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};

use crate::context::lock_ignoring_poison;

/// Forwards to the session's pool. It serves one attempt of a call, including the operators that compute its inputs.
#[derive(Debug)]
pub(super) struct AttemptPool {
    inner: Arc<dyn MemoryPool>,
    used_bytes: AtomicUsize,
    contended_bytes: Mutex<Option<usize>>,
}

impl AttemptPool {
    pub fn new(inner: Arc<dyn MemoryPool>) -> Self {
        Self { inner, used_bytes: AtomicUsize::default(), contended_bytes: Mutex::default() }
    }

    /// The bytes that the attempt holds.
    pub fn used_bytes(&self) -> usize {
        self.used_bytes.load(Ordering::Relaxed)
    }

    /// The total that the attempt needed at its last rejected request, if other work caused that rejection.
    pub fn contended_bytes(&self) -> Option<usize> {
        *lock_ignoring_poison(&self.contended_bytes)
    }
}

impl fmt::Display for AttemptPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.inner, f)
    }
}

impl MemoryPool for AttemptPool {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.inner.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.inner.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.inner.grow(reservation, additional);
        self.used_bytes.fetch_add(additional, Ordering::Relaxed);
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.inner.shrink(reservation, shrink);
        self.used_bytes.fetch_sub(shrink, Ordering::Relaxed);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        let (used_before, reserved_before) = (self.used_bytes(), self.inner.reserved());
        let result = self.inner.try_grow(reservation, additional);
        if result.is_ok() {
            self.used_bytes.fetch_add(additional, Ordering::Relaxed);
        } else if let MemoryLimit::Finite(limit) = self.inner.memory_limit() {
            // Both values may change concurrently. A pool can also reject a request while it is not full.
            let required_bytes = used_before.max(self.used_bytes()).saturating_add(additional);
            let is_full = reserved_before.max(self.inner.reserved()).saturating_add(additional) > limit;
            *lock_ignoring_poison(&self.contended_bytes) =
                (is_full && required_bytes <= limit).then_some(required_bytes);
        }
        result
    }

    fn reserved(&self) -> usize {
        self.inner.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.inner.memory_limit()
    }
}
