//! The Tokio runtime that executes queries, and blocking on it from Python.

use std::pin::pin;
use std::process;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

use futures::future::{Either, select};
use graphcluster::{WORKER_STACK_BYTES, sleep};
use pyo3::prelude::*;
use tokio::runtime::{Builder, Handle, Runtime};

use crate::error::{Error, INTERPRETER_EXIT_MESSAGE};
use crate::listener::BufferedListener;

/// How often a blocked thread runs Python's signal handlers and reports progress.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How long interpreter shutdown waits for a cancelled training step to finish.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(30);

static RUNTIME: Mutex<Option<Runtime>> = Mutex::new(None);
/// The id of the process that started the runtime.
static RUNTIME_PROCESS_ID: OnceLock<u32> = OnceLock::new();

/// Starts the runtime on first use, so that a process can import the package and then fork.
pub fn get_handle() -> PyResult<Handle> {
    if RUNTIME_PROCESS_ID.get().is_some_and(|&id| id != process::id()) {
        return Err(Error::new_err(
            "this process was forked after graphcluster started its threads, which a forked process does not inherit. \
             Use the 'spawn' or 'forkserver' start method.",
        ));
    }
    let mut runtime = RUNTIME.lock().unwrap_or_else(PoisonError::into_inner);
    if RUNTIME_PROCESS_ID.get().is_none() {
        // Each Rust extension module has its own panic hook, so no other module is affected.
        graphcluster::command::hide_caught_panics();
        let thread_count = graphcluster::available_threads();
        *runtime = Some(
            Builder::new_multi_thread()
                .worker_threads(thread_count)
                .thread_stack_size(WORKER_STACK_BYTES)
                .enable_all()
                .build()?,
        );
        RUNTIME_PROCESS_ID.get_or_init(process::id);
    }
    runtime.as_ref().map(|runtime| runtime.handle().clone()).ok_or_else(|| Error::new_err(INTERPRETER_EXIT_MESSAGE))
}

/// Waits for cancelled training threads, which would crash if libtorch were unloaded while they run.
#[pyfunction]
pub fn shut_down_runtime(py: Python<'_>) {
    if RUNTIME_PROCESS_ID.get() == Some(&process::id()) {
        let runtime = RUNTIME.lock().unwrap_or_else(PoisonError::into_inner).take();
        py.detach(|| runtime.map(|runtime| runtime.shutdown_timeout(SHUTDOWN_TIMEOUT)));
    }
}

/// Runs `future` to completion. The calling thread must not hold the GIL. An exception from a signal handler, such as
/// `KeyboardInterrupt`, drops `future`, which cancels it.
pub fn block_on_interruptible<T>(
    listener: &BufferedListener,
    future: impl Future<Output = PyResult<T>>,
) -> PyResult<T> {
    let handle = get_handle()?;
    let _runtime_guard = handle.enter();
    let mut future = Box::pin(future);
    let result = loop {
        if let Either::Left((result, _)) = handle.block_on(select(&mut future, pin!(sleep(POLL_INTERVAL)))) {
            break result;
        }
        if let Err(error) = run_with_gil(|py| py.check_signals().and_then(|()| listener.flush(py))) {
            break Err(error);
        }
    };
    drop(future);
    let close_result = run_with_gil(|py| listener.close(py));
    result.and_then(|value| close_result.map(|()| value))
}

/// Calls `action` with the GIL held. Fails if the interpreter is shutting down.
pub fn run_with_gil<T>(action: impl FnOnce(Python<'_>) -> PyResult<T>) -> PyResult<T> {
    Python::try_attach(action).unwrap_or_else(|| Err(Error::new_err(INTERPRETER_EXIT_MESSAGE)))
}
