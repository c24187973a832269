//! Buffers notices and progress until a thread that may call Python flushes them.
//!
//! A training thread must not block on the GIL: the thread that holds it may be waiting for that thread to stop.

use std::sync::{Mutex, MutexGuard, PoisonError};

use graphcluster::Listener;
use graphcluster_udfs::internal::escape_message;
use pyo3::prelude::*;

pub struct BufferedListener {
    /// A `graphcluster._reporter.Reporter`.
    reporter: Py<PyAny>,
    buffer: Mutex<EventBuffer>,
}

#[derive(Default)]
struct EventBuffer {
    notices: Vec<String>,
    progress: Option<Progress>,
}

/// Converts to the dict `graphcluster._reporter.Progress`.
#[derive(Clone, IntoPyObject)]
struct Progress {
    description: String,
    completed_steps: usize,
    total_steps: usize,
}

impl BufferedListener {
    pub fn new(reporter: Py<PyAny>) -> Self {
        Self { reporter, buffer: Mutex::default() }
    }

    fn lock_buffer(&self) -> MutexGuard<'_, EventBuffer> {
        self.buffer.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Passes the notices since the last flush, and the current progress, to the reporter.
    pub fn flush(&self, py: Python<'_>) -> PyResult<()> {
        let mut buffer = self.lock_buffer();
        let notices = std::mem::take(&mut buffer.notices);
        let progress = buffer.progress.clone();
        // Training threads must not block on the lock while Python code runs.
        drop(buffer);
        self.reporter.call_method1(py, "report_events", (notices, progress)).map(drop)
    }

    /// Flushes the remaining notices, and removes the progress bar.
    pub fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.lock_buffer().progress = None;
        self.flush(py)
    }
}

impl Listener for BufferedListener {
    fn notice(&self, function: &str, text: &str) {
        self.lock_buffer().notices.push(escape_message(&format!("{function}: {text}")));
    }

    fn progress(&self, function: &str, phase: &str, completed_steps: usize, total_steps: usize) {
        let description = escape_message(&format!("{function}: {phase}"));
        self.lock_buffer().progress = Some(Progress { description, completed_steps, total_steps });
    }

    fn finished(&self, _function: &str) {
        self.lock_buffer().progress = None;
    }
}
