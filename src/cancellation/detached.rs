//! Runs queries on a blocking thread with a large stack, so that the calling task stays responsive.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result, internal_err};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::DataFrame;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use super::stack::run_with_large_stack;
use crate::error::{Error, ErrorKind};

static RUNNING_TASK_COUNT: AtomicUsize = AtomicUsize::new(0);

tokio::task_local! {
    /// Set once the caller has stopped waiting for the current detached task.
    pub(super) static IS_CANCELLED: Arc<AtomicBool>;
}

/// Runs `future` on another thread. Dropping the returned future cancels it, without waiting for it to stop.
/// A physical plan that `future` creates must not be executed after `future` has completed.
pub async fn run_detached<T: Send + 'static>(future: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    DetachedTask::spawn(future).join().await
}

/// Like [`DataFrame::collect`], but plans and executes `frame` as [`run_detached`] does.
pub async fn collect_batches(frame: DataFrame) -> Result<Vec<RecordBatch>> {
    run_detached(frame.collect()).await
}

/// Like [`DataFrame::execute_stream`], but plans and executes `frame` as [`run_detached`] does.
pub async fn execute_stream(frame: DataFrame) -> Result<SendableRecordBatchStream> {
    let (schema_sender, schema_receiver) = oneshot::channel();
    let (batch_sender, mut batch_receiver) = mpsc::channel(1);
    let task = DetachedTask::spawn(async move {
        let mut batches = frame.execute_stream().await?;
        schema_sender.send(batches.schema()).map_err(|_| create_cancelled_error())?;
        while let Some(batch) = batches.try_next().await? {
            batch_sender.send(batch).await.map_err(|_| create_cancelled_error())?;
        }
        Ok(())
    });
    let Ok(schema) = schema_receiver.await else {
        task.join().await?;
        return internal_err!("a query ended without a schema");
    };
    let batches = stream::poll_fn(move |context| batch_receiver.poll_recv(context)).map(Ok);
    let error = stream::once(task.join()).filter_map(|result| std::future::ready(result.err().map(Err)));
    Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches.chain(error))))
}

pub(super) fn has_running_tasks() -> bool {
    RUNNING_TASK_COUNT.load(Ordering::SeqCst) > 0
}

pub(super) fn create_cancelled_error() -> DataFusionError {
    Error::new(ErrorKind::Cancelled, "the query was cancelled").into()
}

/// A future on a blocking thread, which is cancelled on drop.
struct DetachedTask<T> {
    handle: JoinHandle<Result<T>>,
    is_cancelled: Arc<AtomicBool>,
    /// Dropping it wakes the thread.
    _cancel_sender: oneshot::Sender<()>,
}

impl<T: Send + 'static> DetachedTask<T> {
    fn spawn(future: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        let is_cancelled = Arc::new(AtomicBool::new(false));
        let (cancel_sender, cancel_receiver) = oneshot::channel();
        let future = IS_CANCELLED.scope(Arc::clone(&is_cancelled), Box::pin(future));
        // `future` is dropped inside the runtime, which the destructors of staging directories and uploads require.
        let future = async move {
            tokio::select! {
                biased;
                _ = cancel_receiver => Err(create_cancelled_error()),
                result = future => result,
            }
        };
        let count_guard = RunningTaskGuard::new();
        // The runtime waits for its blocking tasks when it shuts down, which it would not do for a plain thread.
        let handle = tokio::task::spawn_blocking(move || {
            let _count_guard = count_guard;
            let runtime = Handle::current();
            run_with_large_stack(move || runtime.block_on(future))
        });
        Self { handle, is_cancelled, _cancel_sender: cancel_sender }
    }

    async fn join(mut self) -> Result<T> {
        match (&mut self.handle).await.map_err(|error| error.try_into_panic()) {
            Ok(result) => result,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down.
            Err(Err(_)) => Err(create_cancelled_error()),
        }
    }
}

impl<T> Drop for DetachedTask<T> {
    fn drop(&mut self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
    }
}

struct RunningTaskGuard;

impl RunningTaskGuard {
    fn new() -> Self {
        RUNNING_TASK_COUNT.fetch_add(1, Ordering::SeqCst);
        Self
    }
}

impl Drop for RunningTaskGuard {
    fn drop(&mut self) {
        RUNNING_TASK_COUNT.fetch_sub(1, Ordering::SeqCst);
    }
}
