//! The context of one execution of a call: notices, phase timings, memory reservation and cancellation.

use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricType};
use datafusion::prelude::SessionConfig;
use graphcluster_engine::options::Options;
use graphcluster_engine::{Notice, NoticeLevel, Observer};

use crate::error::{Error, ErrorKind, convert_engine_error};
use crate::message::{escape_message, format_bytes};

/// Receives the notices and progress of a session's functions. Several calls may report concurrently.
pub trait Listener: Send + Sync {
    /// Receives the text of a notice, which reports what was selected, dropped or imputed. A warning starts with
    /// `Warning: `.
    fn notice(&self, function: &str, text: &str);
    /// Receives a notice with its level. By default, forwards its text to [`Listener::notice`].
    fn handle_notice(&self, function: &str, notice: &Notice) {
        self.notice(function, &notice.to_string());
    }
    /// `done` of the `total` steps of `phase` are complete.
    fn progress(&self, _function: &str, _phase: &str, _done: usize, _total: usize) {}
    /// A call succeeded, failed or was cancelled.
    fn finished(&self, _function: &str) {}
}

struct ListenerExtension(Arc<dyn Listener>);

/// Sends a session's notices and progress to `listener`. Without one, notices go to the `log` crate.
pub fn with_listener(config: SessionConfig, listener: Arc<dyn Listener>) -> SessionConfig {
    config.with_extension(Arc::new(ListenerExtension(listener)))
}

/// Returns the listener of a session. Without one, the result forwards notices to the `log` crate.
pub fn get_listener(config: &SessionConfig) -> Arc<dyn Listener> {
    match config.get_extension::<ListenerExtension>() {
        Some(extension) => Arc::clone(&extension.0),
        None => Arc::new(LogListener),
    }
}

struct LogListener;

impl Listener for LogListener {
    fn notice(&self, function: &str, text: &str) {
        log::info!("{function}: {}", escape_message(text));
    }

    fn handle_notice(&self, function: &str, notice: &Notice) {
        match notice.level {
            NoticeLevel::Info => self.notice(function, &notice.text),
            NoticeLevel::Warning => log::warn!("{function}: {}", escape_message(&notice.text)),
        }
    }
}

struct NoopListener;

impl Listener for NoopListener {
    fn notice(&self, _function: &str, _text: &str) {}
}

/// Locks a mutex whose contents stay valid even if a holder panicked.
pub fn lock_ignoring_poison<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The metrics and notices of a call, which `EXPLAIN ANALYZE` displays.
#[derive(Debug, Default)]
pub struct CallReport {
    pub metrics: ExecutionPlanMetricsSet,
    pub notices: Mutex<Vec<Notice>>,
}

/// Shared by the tasks and threads of one execution. Its memory stays reserved until the last of them ends.
pub struct CallContext {
    function: &'static str,
    pub task_context: Arc<TaskContext>,
    report: Arc<CallReport>,
    /// `None` once the call has ended, which cancels a thread that is still training.
    listener: Arc<Mutex<Option<Arc<dyn Listener>>>>,
    reservation: MemoryReservation,
}

/// Ends a call when dropped, so that dropping a query cancels its training.
pub struct CallGuard {
    pub context: Arc<CallContext>,
}

impl CallGuard {
    /// Starts a call of `function` that reports to the session's listener.
    pub fn start_call(function: &'static str, task_context: Arc<TaskContext>, report: Arc<CallReport>) -> Self {
        let listener = get_listener(task_context.session_config());
        Self::new(function, listener, task_context, report)
    }

    /// Starts one task of a call, possibly in another process. Its notices go only to `report`.
    pub fn start_task(task_context: Arc<TaskContext>, report: Arc<CallReport>) -> Self {
        Self::new("graphcluster", Arc::new(NoopListener), task_context, report)
    }

    fn new(
        function: &'static str,
        listener: Arc<dyn Listener>,
        task_context: Arc<TaskContext>,
        report: Arc<CallReport>,
    ) -> Self {
        let reservation = MemoryConsumer::new(function).register(task_context.memory_pool());
        let listener = Arc::new(Mutex::new(Some(listener)));
        Self { context: Arc::new(CallContext { function, task_context, report, listener, reservation }) }
    }
}

impl Drop for CallGuard {
    fn drop(&mut self) {
        if let Some(listener) = lock_ignoring_poison(&self.context.listener).take() {
            listener.finished(self.context.function);
        }
    }
}

impl CallContext {
    /// A context of the same call with an empty reservation in `memory_pool`, which its inputs use too.
    pub fn with_memory_pool(&self, memory_pool: Arc<dyn MemoryPool>) -> Arc<Self> {
        let reservation = MemoryConsumer::new(self.function).register(&memory_pool);
        let runtime = Arc::new(RuntimeEnv { memory_pool, ..RuntimeEnv::clone(&self.task_context.runtime_env()) });
        let task_context = reconfigure_context(&self.task_context, self.task_context.session_config().clone(), runtime);
        let (report, listener) = (Arc::clone(&self.report), Arc::clone(&self.listener));
        Arc::new(Self { function: self.function, task_context, report, listener, reservation })
    }

    /// Emits an informational notice.
    pub fn info(&self, text: impl Into<String>) {
        self.notice(&Notice::info(text));
    }

    /// Emits a warning.
    pub fn warn(&self, text: impl Into<String>) {
        self.notice(&Notice::warning(text));
    }

    /// Grows the reservation as input arrives, while the total size is unknown.
    pub fn reserve_input(&self, additional_bytes: usize) -> Result<()> {
        self.reservation.try_grow(additional_bytes).map_err(|_| {
            self.build_memory_error("the input alone needs at least", self.reserved_bytes() + additional_bytes)
        })
    }

    /// Resizes the reservation to the `total_bytes` that `phase` requires.
    pub fn reserve_total(&self, phase: &str, total_bytes: usize) -> Result<()> {
        self.reservation
            .try_resize(total_bytes)
            .map_err(|_| self.build_memory_error(&format!("{phase} needs an estimated"), total_bytes))
    }

    pub fn reserved_bytes(&self) -> usize {
        self.reservation.size()
    }

    /// Exchanges the call's reservation for one that covers its result, which is already allocated.
    pub fn take_result_reservation(&self, result_bytes: usize) -> MemoryReservation {
        self.reservation.resize(result_bytes);
        self.reservation.split(result_bytes)
    }

    fn build_memory_error(&self, requirement: &str, required_bytes: usize) -> DataFusionError {
        let pool = self.task_context.memory_pool();
        let (kind, reason) = match pool.memory_limit() {
            MemoryLimit::Finite(limit) if required_bytes > limit => {
                (ErrorKind::MemoryLimit, format!("the memory limit is {}", format_bytes(limit)))
            }
            MemoryLimit::Finite(limit) => {
                let held = format_bytes(pool.reserved().saturating_sub(self.reserved_bytes()));
                let reason =
                    format!("the memory limit is {}, of which other operators hold {held}", format_bytes(limit));
                (ErrorKind::MemoryContention, reason)
            }
            _ => (ErrorKind::MemoryLimit, "the memory pool is exhausted".to_owned()),
        };
        let required = format_bytes(required_bytes);
        Error::new(
            kind,
            format!("{requirement} {required}, but {reason}. Raise the limit, or use fewer rows or columns."),
        )
        .into()
    }

    /// Awaits `work`, and records its duration under the name `phase`.
    pub async fn run_phase<T>(&self, phase: &'static str, work: impl Future<Output = Result<T>>) -> Result<T> {
        let start = Instant::now();
        self.progress(phase, 0, 1);
        let result = work.await?;
        self.phase_finished(phase, start.elapsed());
        Ok(result)
    }
}

impl Observer for CallContext {
    fn progress(&self, phase: &'static str, done: usize, total: usize) {
        if let Some(listener) = &*lock_ignoring_poison(&self.listener) {
            listener.progress(self.function, phase, done, total);
        }
    }

    fn phase_finished(&self, phase: &'static str, elapsed: Duration) {
        let name = format!("{}_time", phase.replace([' ', '-'], "_"));
        MetricBuilder::new(&self.report.metrics)
            .with_type(MetricType::Summary)
            .subset_time(name, 0)
            .add_duration(elapsed);
    }

    fn notice(&self, notice: &Notice) {
        lock_ignoring_poison(&self.report.notices).push(notice.clone());
        if let Some(listener) = &*lock_ignoring_poison(&self.listener) {
            listener.handle_notice(self.function, notice);
        }
    }

    fn is_cancelled(&self) -> bool {
        lock_ignoring_poison(&self.listener).is_none()
    }
}

/// Each closure of [`run_blocking`] holds a clone.
static BLOCKING_WORK: LazyLock<Arc<()>> = LazyLock::new(Arc::default);

/// Whether any call in this process is computing, and will therefore release its memory without waiting for another.
pub fn is_blocking_work_running() -> bool {
    Arc::strong_count(&BLOCKING_WORK) > 1
}

/// Runs CPU-bound or blocking `work` off the async worker threads.
pub async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let guard = Arc::clone(&BLOCKING_WORK);
    let counted_work = move || {
        let _guard = guard;
        work()
    };
    join_task(SpawnedTask::spawn_blocking(counted_work)).await
}

/// Awaits `task`, and converts a panic into an error.
pub async fn join_task<T: 'static>(task: SpawnedTask<Result<T>>) -> Result<T> {
    task.join().await.map_err(|error| Error::caused_by(ErrorKind::Internal, "internal error", error))?
}

/// Initializes the device that `options` select. Await it concurrently with reading the input.
pub async fn start_device(options: &Options, context: &Arc<CallContext>) -> Result<()> {
    let (options, context) = (options.clone(), Arc::clone(context));
    run_blocking(move || graphcluster_engine::initialize_device(&options, &*context).map_err(convert_engine_error))
        .await
}

/// Returns a copy of `context` with another `config` and `runtime`, and the same registered functions.
pub fn reconfigure_context(context: &TaskContext, config: SessionConfig, runtime: Arc<RuntimeEnv>) -> Arc<TaskContext> {
    Arc::new(TaskContext::new(
        context.task_id(),
        context.session_id(),
        config,
        context.scalar_functions().clone(),
        context.higher_order_functions().clone(),
        context.aggregate_functions().clone(),
        context.window_functions().clone(),
        runtime,
    ))
}
