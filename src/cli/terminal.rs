//! Notices and progress on standard error.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use graphcluster_udfs::Listener;
use indicatif::{ProgressBar, ProgressStyle};

use super::output::{log_message, sanitize_message};

/// Prints notices, and draws a progress bar when standard error is a terminal.
#[derive(Default)]
pub struct TerminalListener {
    progress_bar: Mutex<Option<ProgressBar>>,
    /// The notices already printed, if duplicates are suppressed.
    printed_notices: Option<Mutex<HashSet<String>>>,
}

impl TerminalListener {
    /// Prints each distinct notice once, for a command that passes the same tables to several functions.
    pub fn with_deduplication() -> Self {
        Self { printed_notices: Some(Mutex::default()), ..Self::default() }
    }

    fn lock_progress_bar(&self) -> MutexGuard<'_, Option<ProgressBar>> {
        self.progress_bar.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Listener for TerminalListener {
    fn notice(&self, function: &str, text: &str) {
        if let Some(printed) = &self.printed_notices
            && !printed.lock().unwrap_or_else(PoisonError::into_inner).insert(text.to_owned())
        {
            return;
        }
        let print_notice = || log_message(format_args!("{function}: {text}"));
        match &*self.lock_progress_bar() {
            Some(bar) => bar.suspend(print_notice),
            None => print_notice(),
        }
    }

    fn progress(&self, function: &str, phase: &str, done: usize, total: usize) {
        let mut bar = self.lock_progress_bar();
        let bar = bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len} {elapsed}");
            ProgressBar::no_length().with_style(style.expect("the template is valid"))
        });
        if !bar.is_hidden() {
            bar.update(|state| {
                state.set_len(total as u64);
                state.set_pos(done as u64);
            });
            bar.set_message(sanitize_message(format_args!("{function}: {phase}")));
        }
    }

    fn finished(&self, _function: &str) {
        if let Some(bar) = self.lock_progress_bar().take() {
            bar.finish_and_clear();
        }
    }
}
