//! The log of a run.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use graphcluster_udfs::internal::escape_message;
use graphcluster_udfs::{Listener, Notice, NoticeLevel};

use crate::redaction::redact;

/// Bounds the size of a run's record.
const MAX_RECORDED_WARNINGS: usize = 100;

/// Forwards the notices of a run and of its functions to `listener`, with secrets redacted.
#[derive(Clone)]
pub struct RunLogger {
    /// The pipeline's name and, within a run, the run date.
    source: String,
    /// If `None`, notices go to the `log` crate.
    listener: Option<Arc<dyn Listener>>,
    warnings: Arc<Mutex<Vec<String>>>,
}

impl RunLogger {
    pub fn new(source: String, listener: Option<Arc<dyn Listener>>) -> Self {
        Self { source, listener, warnings: Arc::default() }
    }

    /// Returns the first line of each distinct warning so far. The other lines may contain rows of a table.
    pub fn list_warnings(&self) -> Vec<String> {
        self.lock_warnings().clone()
    }

    fn lock_warnings(&self) -> MutexGuard<'_, Vec<String>> {
        self.warnings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn record_warning(&self, text: &str) {
        let first_line = escape_message(text).lines().next().unwrap_or_default().trim_end_matches(':').to_owned();
        let mut warnings = self.lock_warnings();
        if warnings.len() < MAX_RECORDED_WARNINGS && !warnings.contains(&first_line) {
            warnings.push(first_line);
        }
    }

    pub fn info(&self, text: impl AsRef<str>) {
        self.log(NoticeLevel::Info, text.as_ref());
    }

    pub fn warn(&self, text: impl AsRef<str>) {
        self.log(NoticeLevel::Warning, text.as_ref());
    }

    fn log(&self, level: NoticeLevel, text: &str) {
        let notice = Notice { level, text: redact(text) };
        if level == NoticeLevel::Warning {
            self.record_warning(&notice.text);
        }
        match (&self.listener, level) {
            (Some(listener), _) => listener.handle_notice(&self.source, &notice),
            (None, NoticeLevel::Info) => log::info!("{}: {}", self.source, escape_message(&notice.text)),
            (None, NoticeLevel::Warning) => log::warn!("{}: {}", self.source, escape_message(&notice.text)),
        }
    }
}

impl Listener for RunLogger {
    fn notice(&self, function: &str, text: &str) {
        self.handle_notice(function, &Notice::info(text));
    }

    fn handle_notice(&self, function: &str, notice: &Notice) {
        self.log(notice.level, &format!("{function}: {}", notice.text));
    }

    fn progress(&self, function: &str, phase: &str, done: usize, total: usize) {
        self.listener.iter().for_each(|listener| listener.progress(function, phase, done, total));
    }

    fn finished(&self, function: &str) {
        self.listener.iter().for_each(|listener| listener.finished(function));
    }
}
