//! Progress reporting, notices and cancellation.

use std::fmt;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind, Result};

/// The severity of a [`Notice`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NoticeLevel {
    /// Reports a decision or a statistic.
    Info,
    /// Reports that an input or a result was discarded, or that the result is degraded.
    Warning,
}

/// A message for the user that does not stop the call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    pub level: NoticeLevel,
    pub text: String,
}

impl Notice {
    pub fn info(text: impl Into<String>) -> Self {
        Self { level: NoticeLevel::Info, text: text.into() }
    }

    pub fn warning(text: impl Into<String>) -> Self {
        Self { level: NoticeLevel::Warning, text: text.into() }
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.level {
            NoticeLevel::Info => f.write_str(&self.text),
            NoticeLevel::Warning => write!(f, "Warning: {}", self.text),
        }
    }
}

/// The caller's callbacks for a running computation.
pub trait Observer: Sync {
    /// `done` of the `total` steps of `phase` are complete. A phase starts with `done` = 0.
    fn progress(&self, _phase: &'static str, _done: usize, _total: usize) {}
    /// A phase ended. A phase that runs several times is reported each time.
    fn phase_finished(&self, _phase: &'static str, _elapsed: Duration) {}
    /// Receives a message for the user.
    fn notice(&self, _notice: &Notice) {}
    /// Polled between steps. Once it is true, the call fails with [`ErrorKind::Cancelled`].
    fn is_cancelled(&self) -> bool {
        false
    }
}

/// An observer that ignores every event.
pub struct NoopObserver;

impl Observer for NoopObserver {}

/// An [`Observer`] bound to the current phase.
#[derive(Clone, Copy)]
pub struct Monitor<'a> {
    observer: &'a dyn Observer,
    phase: &'static str,
}

impl<'a> Monitor<'a> {
    pub fn new(observer: &'a dyn Observer) -> Self {
        Self { observer, phase: "" }
    }

    /// Runs `operation` as a timed phase. Callers derive metric names from `phase`, so it is public interface.
    pub fn run_phase<T>(self, phase: &'static str, operation: impl FnOnce(Self) -> Result<T>) -> Result<T> {
        let monitor = Self { phase, ..self };
        let start = Instant::now();
        monitor.start_step(0, 1)?;
        let result = operation(monitor)?;
        self.observer.phase_finished(phase, start.elapsed());
        Ok(result)
    }

    /// Reports progress and checks for cancellation.
    pub fn start_step(self, done: usize, total: usize) -> Result<()> {
        self.report_progress(done, total);
        self.check_cancelled()
    }

    pub fn report_progress(self, done: usize, total: usize) {
        self.observer.progress(self.phase, done, total);
    }

    pub fn check_cancelled(self) -> Result<()> {
        if self.observer.is_cancelled() { Err(Error::new(ErrorKind::Cancelled, "cancelled")) } else { Ok(()) }
    }

    pub fn info(self, text: impl Into<String>) {
        self.observer.notice(&Notice::info(text));
    }

    pub fn warn(self, text: impl Into<String>) {
        self.observer.notice(&Notice::warning(text));
    }
}
