//! A timer that is independent of the Tokio workers.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use tokio::sync::oneshot;

/// Completes after `duration`, even while queries occupy all Tokio workers, which drive Tokio's own timers.
pub async fn sleep(duration: Duration) {
    let (elapsed_sender, elapsed_receiver) = oneshot::channel::<()>();
    // Dropping this future drops the sender, which ends the thread.
    let (_cancel_sender, cancel_receiver) = mpsc::channel::<()>();
    let timer_thread = thread::Builder::new().name("timer".to_owned()).spawn(move || {
        let _ = cancel_receiver.recv_timeout(duration);
        drop(elapsed_sender);
    });
    match timer_thread {
        Ok(_) => drop(elapsed_receiver.await),
        Err(_) => tokio::time::sleep(duration).await,
    }
}
