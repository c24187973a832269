//! Receives SIGINT and SIGTERM on a thread of its own, because queries may occupy all Tokio workers.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use super::process::{EXIT_SIGNAL_BASE, exit_immediately};

/// How long the main thread has to respond to a signal. It cannot while it is blocked, for example on a full pipe.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(1);

static IS_INTERACTIVE: AtomicBool = AtomicBool::new(false);

/// Makes SIGINT cancel only the current query, instead of ending the command.
pub fn enable_interactive_mode() {
    IS_INTERACTIVE.store(true, Ordering::Relaxed);
}

/// Delivers signals to [`SignalMonitor::receive_signal`], and exits the process if that does not take one in time.
#[derive(Clone)]
pub struct SignalMonitor {
    pending_signal: watch::Sender<Option<i32>>,
}

impl SignalMonitor {
    /// Installs the signal handlers.
    pub fn start() -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let (mut sigint, mut sigterm) = {
            let _runtime_guard = runtime.enter();
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
        };
        let monitor = Self { pending_signal: watch::Sender::new(None) };
        let sender = monitor.clone();
        let forward_signals = async move {
            loop {
                let signal = tokio::select! {
                    _ = sigint.recv() => libc::SIGINT,
                    _ = sigterm.recv() => libc::SIGTERM,
                };
                let is_received = sender.deliver_signal(signal).await;
                if signal == libc::SIGINT && IS_INTERACTIVE.load(Ordering::Relaxed) {
                    continue;
                }
                if !is_received {
                    exit_immediately(EXIT_SIGNAL_BASE + signal);
                }
                // The command is shutting down, which a repeated signal must not cut short.
                return;
            }
        };
        std::thread::Builder::new().name("signals".to_owned()).spawn(move || runtime.block_on(forward_signals))?;
        Ok(monitor)
    }

    /// Returns the number of the next signal. The caller must then stop its work.
    pub async fn receive_signal(self) -> i32 {
        let mut receiver = self.pending_signal.subscribe();
        loop {
            let _ = receiver.wait_for(Option::is_some).await;
            if let Some(signal) = self.pending_signal.send_replace(None) {
                return signal;
            }
        }
    }

    /// Returns whether [`Self::receive_signal`] took `signal` within the timeout.
    async fn deliver_signal(&self, signal: i32) -> bool {
        let mut receiver = self.pending_signal.subscribe();
        self.pending_signal.send_replace(Some(signal));
        let _ = tokio::time::timeout(RESPONSE_TIMEOUT, receiver.wait_for(Option::is_none)).await;
        self.pending_signal.send_replace(None).is_none()
    }
}
