//! Executes the stages of one call, locally or remotely, and tracks their staged files.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result, internal_err};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use futures::future::{BoxFuture, join_all};
use futures::{FutureExt, TryStreamExt};
use graphcluster_engine::release_free_memory;

use super::memory::MemoryBudget;
use super::operators::Plan;
use super::stage::exec::{StageExec, parse_task_results};
use super::stage::statistics::StageStatistics;
use super::stage::step::StageStep;
use super::stage::table_step::TableStep;
use super::stage::task::StageTask;
use super::staging::directory::StagingDirectory;
use super::staging::file::{delete_file, write_file};
use super::staging::scan::StagedScanExec;
use super::staging::table::{BatchWriter, StagedOutput, StagedTable, TableLayout};
use crate::context::{CallContext, lock_ignoring_poison};
use crate::execution::remote_executor::{RemoteExecutor, can_run_remotely};
use crate::input::partitions::{read_partitions, with_batch_size};
use crate::memory::MemoryWaiter;
use crate::message::{format_bytes, format_count};

/// The target number of adjacency entries per partition on a remote executor.
const REMOTE_PARTITION_ENTRIES: usize = 1 << 23;
const MIN_REMOTE_PARTITIONS: usize = 4;
const MAX_REMOTE_PARTITIONS: usize = 4096;

/// Where the stages run.
pub(super) enum Backend {
    /// In this process, because the in-memory attempt failed with `memory_error`.
    Local {
        memory_error: DataFusionError,
    },
    Remote(Arc<dyn RemoteExecutor>),
}

pub struct StageRunner {
    pub call_context: Arc<CallContext>,
    /// The context of the work that runs in this process.
    pub(super) task_context: Arc<TaskContext>,
    pub(super) backend: Backend,
    directory: Arc<StagingDirectory>,
    /// The minimum over the processes that have run a task.
    memory_budget: Mutex<Option<MemoryBudget>>,
    /// The maximum dimension of the vectors in upcoming stages.
    vector_dimension: AtomicUsize,
    /// The staged tables' files that have not been deleted.
    live_file_urls: Mutex<Vec<String>>,
    stage_count: AtomicUsize,
    staged_bytes: AtomicUsize,
}

impl StageRunner {
    /// Creates a runner for a call whose in-memory attempt failed with `memory_error`, and reserves its memory.
    pub(crate) async fn new_local(
        memory_error: DataFusionError,
        context: &Arc<CallContext>,
        waiter: &mut MemoryWaiter,
    ) -> Result<Self> {
        let budget = MemoryBudget::reserve_local(context, waiter).await?;
        let runner = Self::new(Backend::Local { memory_error }, context)?;
        let task_context = budget.create_task_context(&context.task_context)?;
        Ok(Self { task_context, memory_budget: Mutex::new(Some(budget)), ..runner })
    }

    pub(crate) fn new_remote(executor: Arc<dyn RemoteExecutor>, context: &Arc<CallContext>) -> Result<Self> {
        Self::new(Backend::Remote(executor), context)
    }

    fn new(backend: Backend, context: &Arc<CallContext>) -> Result<Self> {
        let staging_url = match &backend {
            Backend::Local { .. } => None,
            Backend::Remote(executor) => executor.staging_url(),
        };
        Ok(Self {
            directory: Arc::new(StagingDirectory::create(staging_url, &context.task_context)?),
            call_context: Arc::clone(context),
            task_context: Arc::clone(&context.task_context),
            backend,
            memory_budget: Mutex::default(),
            vector_dimension: AtomicUsize::default(),
            live_file_urls: Mutex::default(),
            stage_count: AtomicUsize::default(),
            staged_bytes: AtomicUsize::default(),
        })
    }

    /// A context for work in this process, whose reservations count against the runner's budget.
    pub(crate) fn create_local_context(&self) -> Arc<CallContext> {
        self.call_context.with_memory_pool(Arc::clone(self.task_context.memory_pool()))
    }

    pub(crate) fn memory_budget(&self) -> MemoryBudget {
        lock_ignoring_poison(&self.memory_budget).unwrap_or_default()
    }

    /// Sizes the batches of later stages for vectors of `dimension`.
    pub(super) fn set_vector_dimension(&self, dimension: usize) {
        self.vector_dimension.store(dimension, Ordering::Relaxed);
    }

    /// The number of partitions for a graph's tables. Local partitions all run at once, and remote ones a few at a time.
    pub(super) fn select_partition_count(&self, node_count: usize, entry_count: usize, dimension: usize) -> usize {
        let thread_count = self.task_context.session_config().target_partitions();
        match self.backend {
            Backend::Local { .. } => thread_count,
            Backend::Remote(_) => (self.memory_budget().compute_min_partition_count(node_count, dimension))
                .max(entry_count / REMOTE_PARTITION_ENTRIES)
                .clamp(MIN_REMOTE_PARTITIONS, MAX_REMOTE_PARTITIONS)
                .max(thread_count),
        }
    }

    /// Executes `input` followed by `step`, and stages the output. The caller guarantees that the output has `layout`.
    pub(crate) async fn run_stage(
        &self,
        step: impl Into<StageStep>,
        input: Plan,
        layout: TableLayout,
    ) -> Result<StagedTable> {
        Ok(self.run_stage_with_statistics(step, input, layout).await?.0)
    }

    pub(super) async fn run_stage_with_statistics(
        &self,
        step: impl Into<StageStep>,
        input: Plan,
        layout: TableLayout,
    ) -> Result<(StagedTable, StageStatistics)> {
        let step = step.into();
        match &self.backend {
            Backend::Remote(executor) if scans_only_staged_tables(&input) => {
                self.execute_stage(step, input, layout, Some(&**executor)).await
            }
            Backend::Remote(executor) if can_run_remotely(&input, &**executor) => {
                let input = self.stage_local_subplans(input, &**executor, step.get_max_batch_rows()).await?;
                self.execute_stage(step, input, layout, Some(&**executor)).await
            }
            _ => self.execute_stage(step, input, layout, None).await,
        }
    }

    /// Executes a stage on `executor`, or in this process if that is `None`.
    async fn execute_stage(
        &self,
        step: StageStep,
        input: Plan,
        layout: TableLayout,
        executor: Option<&dyn RemoteExecutor>,
    ) -> Result<(StagedTable, StageStatistics)> {
        let (step_name, start) = (step.to_string(), Instant::now());
        let partition_count = input.output_partitioning().partition_count();
        let mut table = StagedTable::new_empty(step.get_output_schema(input.schema()), layout, partition_count.max(1));
        let hash_partition_count = (layout != TableLayout::Arbitrary).then_some(partition_count);
        let task = StageTask { step, directory_url: self.directory.url.clone(), hash_partition_count };
        let plan: Plan = Arc::new(StageExec::new(Arc::new(task), input));
        let batch_rows = self.memory_budget().compute_batch_rows(self.vector_dimension.load(Ordering::Relaxed));
        let task_context = with_batch_size(&self.task_context, batch_rows);
        let mut results = parse_task_results(&match executor {
            Some(executor) => executor.execute(plan, task_context.session_config()).await?,
            None => read_partitions(&plan, task_context, TryStreamExt::try_collect::<Vec<_>>).await?.concat(),
        })?;
        if results.len() != partition_count {
            return internal_err!("{step_name} returned {} results for {partition_count} partitions", results.len());
        }

        release_free_memory();
        results.sort_by_key(|result| result.partition);
        lock_ignoring_poison(&self.live_file_urls).extend(results.iter().filter_map(|result| result.file_url.clone()));
        let mut statistics = StageStatistics::default();
        for (index, result) in results.into_iter().enumerate() {
            if let Some(error) = result.error {
                return Err(error.into());
            }
            if let Some(remote_budget) = executor.and(result.memory_budget) {
                let mut budget = lock_ignoring_poison(&self.memory_budget);
                *budget = Some(budget.map_or(remote_budget, |budget| budget.min(remote_budget)));
            }
            let partition = if layout == TableLayout::Arbitrary { index } else { result.partition };
            table.partitions[partition].extend(result.file_url);
            table.row_count += result.row_count;
            table.byte_count += result.byte_count;
            statistics.merge(result.statistics);
        }
        log::debug!("{step_name}: {} rows, {} bytes, {:.2?}", table.row_count, table.byte_count, start.elapsed());
        self.stage_count.fetch_add(1, Ordering::Relaxed);
        self.staged_bytes.fetch_add(table.byte_count, Ordering::Relaxed);
        Ok((table, statistics))
    }

    /// Executes locally each subplan that cannot run on `executor`, and replaces it with a scan of its staged rows.
    fn stage_local_subplans<'a>(
        &'a self,
        plan: Plan,
        executor: &'a dyn RemoteExecutor,
        max_batch_rows: usize,
    ) -> BoxFuture<'a, Result<Plan>> {
        async move {
            if !can_run_remotely(&plan, executor) {
                let step = TableStep::CopyInput { max_batch_rows }.into();
                return self.execute_stage(step, plan, TableLayout::Arbitrary, None).await?.0.scan();
            }
            let mut children = Vec::new();
            for child in plan.children() {
                children.push(self.stage_local_subplans(Arc::clone(child), executor, max_batch_rows).await?);
            }
            replace_children_if_necessary(plan, children)
        }
        .boxed()
    }

    /// Stages a batch that this process holds.
    pub(super) async fn stage_batch(&self, batch: &RecordBatch) -> Result<StagedTable> {
        let mut writer = BatchWriter::new(&self.directory.url, None, &self.task_context);
        writer.write(batch).await?;
        let mut table = StagedTable::new_empty(batch.schema(), TableLayout::Arbitrary, 1);
        (table.row_count, table.byte_count) = (writer.row_count, writer.byte_count);
        table.partitions[0].extend(writer.finish().await?);
        lock_ignoring_poison(&self.live_file_urls).extend(table.partitions.concat());
        Ok(table)
    }

    /// Stages a serialized model, and returns its URL.
    pub(super) async fn stage_model(&self, model_bytes: Vec<u8>) -> Result<String> {
        write_file(&self.directory.url, model_bytes, &self.task_context).await
    }

    /// Deletes the files of a table that no later stage reads.
    pub(super) async fn delete_table(&self, table: StagedTable) {
        let urls = table.partitions.concat();
        lock_ignoring_poison(&self.live_file_urls).retain(|url| !urls.contains(url));
        self.delete_files(&urls).await;
    }

    /// Ignores failures: the remaining files are deleted with the staging directory.
    async fn delete_files(&self, urls: &[String]) {
        join_all(urls.iter().map(|url| delete_file(url, &self.task_context))).await;
    }

    /// Deletes every staged table except `result`.
    pub(crate) async fn finish(self, result: StagedTable) -> StagedOutput {
        let result_urls = result.partitions.concat();
        let mut urls = std::mem::take(&mut *lock_ignoring_poison(&self.live_file_urls));
        urls.retain(|url| !result_urls.contains(url));
        self.delete_files(&urls).await;
        let (plans, bytes) = (format_count(self.stage_count.into_inner(), "plan"), self.staged_bytes.into_inner());
        self.call_context.info(format!("Ran {plans}, which staged {} in total.", format_bytes(bytes)));
        StagedOutput { table: result, directory: self.directory }
    }
}

/// Whether every leaf of `plan` is a staged table, so that it contains no part of the user's query.
fn scans_only_staged_tables(plan: &Plan) -> bool {
    let children = plan.children();
    plan.is::<StagedScanExec>() || (!children.is_empty() && children.into_iter().all(scans_only_staged_tables))
}
