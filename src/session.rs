//! A DataFusion session that is configured for graph clustering.

use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::catalog::{DynamicFileCatalog, MemTable};
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::cache::cache_manager::CacheManagerConfig;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};
use datafusion::sql::parser::Statement;
use graphcluster_udfs::internal::{
    ModelStore, RemoteExecutionRule, RemoteExecutor, rewrite_table_arguments, with_schema,
};
use graphcluster_udfs::{Listener, ReadFloatLists, with_listener};

use crate::ballista::{Ballista, configure_session, create_remote_executor};
use crate::cancellation::{CancellableJoins, collect_batches, register_spill_directories, run_detached};
use crate::copy::execute_copy;
use crate::formats::format::is_path;
use crate::formats::parquet::external_table::register_parquet_format;
use crate::resources::{available_memory, available_threads};
use crate::sql_limits::{limit_statement, parse_script, validate_plan_size};
use crate::storage::StoreRegistry;
use crate::table::{PipelineScope, TableOpener};

/// The smallest file that is split between partitions. Sparse features compress by a factor of about 1,000, so even a
/// small file can be expensive to decode.
const MIN_REPARTITIONED_FILE_BYTES: usize = 64 << 10;

/// The resources of a [`Session`]. By default it uses all available cores and memory.
#[derive(Clone)]
pub struct Settings {
    /// The number of partitions that a query is split into.
    pub partitions: usize,
    /// The number of bytes that queries and training may reserve in total.
    pub memory_limit: usize,
    /// Receives notices and progress. If `None`, notices go to the `log` crate.
    pub listener: Option<Arc<dyn Listener>>,
    /// The cluster that executes queries. If `None`, they execute in this process.
    pub ballista: Option<Ballista>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { partitions: available_threads(), memory_limit: available_memory(), listener: None, ballista: None }
    }
}

/// Executes SQL that may call the clustering functions and reference paths as tables.
pub struct Session {
    context: SessionContext,
    table_opener: Arc<TableOpener>,
    remote_executor: Option<Arc<dyn RemoteExecutor>>,
    settings: Settings,
    registry: Arc<StoreRegistry>,
}

/// The configuration in which the session of a pipeline run differs from its parent session.
pub(crate) struct RunScope {
    pub settings: Settings,
    pub registry: Arc<StoreRegistry>,
    pub pipeline: PipelineScope,
    pub model_store: Arc<dyn ModelStore>,
}

impl Session {
    /// Creates a session without tables.
    pub fn new(settings: Settings) -> Result<Self> {
        let runtime = RuntimeEnvBuilder::new().with_memory_limit(settings.memory_limit, 1.0);
        Self::from_config(settings, SessionConfig::new(), runtime, Arc::new(StoreRegistry::from_env()), None)
    }

    /// Creates a session without tables for a pipeline run. It shares the memory pool of this session.
    pub(crate) fn for_run(&self, scope: RunScope) -> Result<Self> {
        let runtime = RuntimeEnvBuilder::new().with_memory_pool(Arc::clone(&self.context.runtime_env().memory_pool));
        let config = SessionConfig::new().with_extension(Arc::new(scope.model_store));
        Self::from_config(scope.settings, config, runtime, scope.registry, Some(scope.pipeline))
    }

    fn from_config(
        settings: Settings,
        config: SessionConfig,
        runtime: RuntimeEnvBuilder,
        registry: Arc<StoreRegistry>,
        pipeline: Option<PipelineScope>,
    ) -> Result<Self> {
        let mut config = config
            .with_information_schema(true)
            .with_target_partitions(settings.partitions)
            .with_repartition_file_min_size(MIN_REPARTITIONED_FILE_BYTES);
        if let Some(listener) = settings.listener.clone() {
            config = with_listener(config, listener);
        }
        let runtime = runtime
            .with_object_store_registry(registry.clone())
            // A cached directory listing would omit files that were added since.
            .with_cache_manager(CacheManagerConfig::default().with_list_files_cache_limit(0))
            .build_arc()?;
        register_spill_directories(&runtime.disk_manager);
        let remote_executor =
            settings.ballista.as_ref().map(|ballista| create_remote_executor(ballista, &runtime)).transpose()?;
        let last_rules: Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> = match remote_executor.clone() {
            Some(executor) => {
                config = configure_session(config, Arc::clone(&executor));
                vec![Arc::new(RemoteExecutionRule(executor))]
            }
            None => vec![Arc::new(ReadFloatLists), Arc::new(CancellableJoins)],
        };
        let create_builder =
            || SessionStateBuilder::new().with_config(config.clone()).with_runtime_env(runtime.clone());
        let table_opener = Arc::new(TableOpener::new(create_builder().build(), settings.listener.clone(), pipeline));
        let builder = create_builder().with_default_features();
        let mut state = last_rules.into_iter().fold(builder, SessionStateBuilder::with_physical_optimizer_rule).build();
        register_parquet_format(&mut state)?;
        let catalogs = DynamicFileCatalog::new(state.catalog_list().clone(), table_opener.clone());
        state.register_catalog_list(Arc::new(catalogs));
        let context = SessionContext::new_with_state(state);
        graphcluster_udfs::register(&context)?;
        Ok(Self { context, table_opener, remote_executor, settings, registry })
    }

    pub(crate) fn table_opener(&self) -> &Arc<TableOpener> {
        &self.table_opener
    }

    pub(crate) fn registry(&self) -> &Arc<StoreRegistry> {
        &self.registry
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The DataFusion context, in which you can register your own tables and functions.
    pub fn context(&self) -> &SessionContext {
        &self.context
    }

    /// Registers the table at `path`, which may be a URL: a Parquet, CSV, TSV, JSON or Arrow file, a directory of such
    /// files, or a Delta table.
    pub async fn register_path(&self, name: &str, path: &Path) -> Result<()> {
        self.context.register_table(name, self.table_opener.open(path).await?.provider)?;
        Ok(())
    }

    /// Registers `batches` as a table without copying them. An existing table called `name` is replaced.
    pub fn register_batches(&self, name: &str, schema: &Schema, batches: &[RecordBatch]) -> Result<()> {
        // Table-level metadata, such as that of a pandas index, would be invalid for query results.
        let schema = Arc::new(Schema::new(schema.fields().clone()));
        let config = self.context.copied_config();
        let batch_size = config.batch_size();
        // A data frame is often a single batch, which could not be scanned in parallel.
        let mut slices = Vec::new();
        for batch in batches {
            let batch = with_schema(batch, &schema)?;
            let offsets = (0..batch.num_rows()).step_by(batch_size);
            slices.extend(offsets.map(|offset| batch.slice(offset, batch_size.min(batch.num_rows() - offset))));
        }
        let partitions = match slices.len().div_ceil(config.target_partitions()) {
            0 => vec![Vec::new()],
            slices_per_partition => slices.chunks(slices_per_partition).map(<[_]>::to_vec).collect(),
        };
        let table = Arc::new(MemTable::try_new(schema, partitions)?);
        self.context.deregister_table(name)?;
        self.context.register_table(name, table)?;
        Ok(())
    }

    /// Parses a script into statements. A statement that exceeds the limits on SQL's depth is an error.
    pub fn parse(sql: &str) -> Result<Vec<Statement>> {
        parse_script(sql)
    }

    /// Runs all statements of a script but the last to completion, and passes the last to [`Session::execute`].
    pub async fn sql(&self, sql: &str) -> Result<DataFrame> {
        self.execute_script(Self::parse(sql)?).await
    }

    /// Like [`Session::sql`], for parsed statements.
    pub async fn execute_script(&self, mut statements: Vec<Statement>) -> Result<DataFrame> {
        let last_statement = statements.pop().ok_or_else(|| plan_datafusion_err!("the query is empty"))?;
        for statement in statements {
            collect_batches(self.execute(statement).await?).await?;
        }
        self.execute(last_statement).await
    }

    /// Plans `statement`. DDL and `COPY` are executed immediately. Any other statement is executed when the returned
    /// frame is consumed.
    pub async fn execute(&self, statement: Statement) -> Result<DataFrame> {
        if let Some(executor) = &self.remote_executor {
            executor.check_connection().await?;
        }
        run_detached(execute_statement(self.context.clone(), Arc::clone(&self.table_opener), statement)).await
    }
}

async fn execute_statement(
    context: SessionContext,
    table_opener: Arc<TableOpener>,
    mut statement: Statement,
) -> Result<DataFrame> {
    limit_statement(&mut statement)?;
    rewrite_table_arguments(&mut statement, is_path);
    if let Statement::CopyTo(copy) = statement {
        return execute_copy(&context, &table_opener, copy).await;
    }
    let plan = context.state().statement_to_plan(statement).await?;
    validate_plan_size(&plan)?;
    if let LogicalPlan::Analyze(analyze) = &plan
        && let LogicalPlan::Copy(_) = *analyze.input
    {
        return plan_err!("EXPLAIN ANALYZE cannot run COPY, because the write would not be atomic. Analyze its query");
    }
    context.execute_logical_plan(plan).await
}
