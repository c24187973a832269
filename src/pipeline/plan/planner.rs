//! Opens a run's tables and plans all of its SQL, without executing any step.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::Statement;
use futures::future::join_all;
use graphcluster_udfs::internal::{find_model_references, is_table_function};

use super::models::StagingModelStore;
use super::placeholder::PlaceholderTable;
use super::resolver::TableResolver;
use super::sinks::ResolvedSink;
use super::sources::{OpenedSource, open_source};
use crate::cancellation::run_detached;
use crate::error::find_missing_table;
use crate::pipeline::config::diagnostics::{Diagnostics, KeyPath, format_suggestion};
use crate::pipeline::config::params::Params;
use crate::pipeline::config::pipeline::Pipeline;
use crate::pipeline::error::PipelineError;
use crate::pipeline::history::record::{InputRecord, ModelRecord};
use crate::session::Session;
use crate::sql_limits::clone_statement;
use crate::storage::{Location, compute_digest};
use crate::table::WriteOperation;

/// `steps`, `checks` and `sinks` are in the order of the file.
pub struct RunPlan<'a> {
    pub inputs: Vec<InputRecord>,
    /// The identities of the inputs whose version may include writes of this pipeline, which `fingerprint` ignores.
    pub self_written_inputs: Vec<String>,
    pub steps: Vec<PlannedStep>,
    pub checks: Vec<Statement>,
    pub sinks: Vec<PlannedSink<'a>>,
    pub models: Vec<ModelRecord>,
    /// Digest of everything that the result depends on.
    pub fingerprint: String,
}

pub struct PlannedStep {
    pub statement: Statement,
    /// Whether the step is a view instead of buffered rows: it is repeatable, scanned once, and not published.
    pub is_inlined: bool,
}

pub struct PlannedSink<'a> {
    pub sink: ResolvedSink<'a>,
    pub operation: WriteOperation,
    pub target_exists: bool,
    pub overwrites_other_dates: bool,
}

/// Plans a run, and registers its sources and a placeholder for each step in `session`.
///
/// `local_context` shares the object stores of `session`, and never uses Ballista.
pub async fn plan_run<'a>(
    pipeline: &'a Pipeline,
    params: &Params,
    session: &Session,
    local_context: &SessionContext,
    model_store: &StagingModelStore,
) -> Result<RunPlan<'a>, PipelineError> {
    let mut planner = Planner {
        pipeline,
        resolver: TableResolver { pipeline, params, opener: session.table_opener() },
        session,
        local_context,
        model_store,
        models: Vec::new(),
        diagnostics: pipeline.create_diagnostics(),
        registered_tables: Vec::new(),
        failed_tables: Vec::new(),
    };
    let sinks = planner.resolve_sinks();
    let sources = planner.open_sources(&sinks).await?;
    let step_queries = planner.plan_steps().await?;
    let checks = planner.plan_checks().await;
    let sinks = planner.plan_sinks(sinks).await?;
    let Planner { diagnostics, models, .. } = planner;
    diagnostics.into_result()?;

    // The fingerprint is stored in the history and in idempotency keys, so its input must not change.
    let (mut inputs, mut input_versions, mut self_written_inputs) = (Vec::new(), Vec::new(), Vec::new());
    for source in sources {
        if source.record.version.as_ref().is_some_and(|version| *version != source.external_version) {
            self_written_inputs.push(source.identity.clone());
        }
        input_versions.push((source.identity, source.external_version));
        inputs.push(source.record);
    }
    for (path, snapshot) in session.table_opener().get_referenced_tables().await {
        if snapshot.version != snapshot.external_version {
            self_written_inputs.push(Location::parse(path.as_ref(), &pipeline.base_directory)?.to_url()?.into());
        }
        input_versions.push((path.clone(), snapshot.external_version));
        inputs.push(InputRecord { name: path.clone(), location: path, version: Some(snapshot.version) });
    }
    for model in &models {
        // A model that the pipeline saves is not an input, even if an earlier step reads its previous version.
        let version = model.version.clone().filter(|_| !model.saved);
        input_versions.push((model.location.clone(), version.unwrap_or_default()));
    }
    let targets = sinks.iter().map(|PlannedSink { sink, .. }| (&sink.target.identity, sink.compute_replaced_digest()));
    let fingerprint =
        compute_digest(&(&pipeline.hash, Vec::from_iter(params.iter()), input_versions, Vec::from_iter(targets)));

    let steps = pipeline.spec.steps.iter().zip(step_queries).map(|(step, (query, placeholder))| {
        let is_published = pipeline.spec.sinks.iter().any(|sink| sink.from.eq_ignore_ascii_case(&step.name));
        let is_inlined = query.is_repeatable && placeholder.scan_count() == 1 && !is_published;
        PlannedStep { statement: query.statement, is_inlined }
    });
    Ok(RunPlan { inputs, self_written_inputs, steps: steps.collect(), checks, sinks, models, fingerprint })
}

struct PlannedQuery {
    statement: Statement,
    schema: SchemaRef,
    /// Whether executing the query again trains nothing and returns the same rows. Even a single scan can execute
    /// repeatedly: in a recursive query, or below a function that exceeds the memory limit and restarts out-of-core.
    is_repeatable: bool,
}

/// Each method adds its errors to `diagnostics`, and omits the failed items from its result.
struct Planner<'pipeline, 'a> {
    pipeline: &'pipeline Pipeline,
    resolver: TableResolver<'a>,
    session: &'a Session,
    local_context: &'a SessionContext,
    model_store: &'a StagingModelStore,
    models: Vec<ModelRecord>,
    diagnostics: Diagnostics<'pipeline>,
    registered_tables: Vec<String>,
    /// The sources and steps that have an error. A reference to one of them is not reported as another error.
    failed_tables: Vec<String>,
}

impl<'pipeline> Planner<'pipeline, '_> {
    fn resolve_sinks(&mut self) -> Vec<ResolvedSink<'pipeline>> {
        let resolve_sink = |(index, spec): (usize, _)| {
            self.diagnostics.check_result(&[&"sinks", &index], ResolvedSink::new(index, spec, self.resolver))
        };
        self.pipeline.spec.sinks.iter().enumerate().filter_map(resolve_sink).collect()
    }

    async fn open_sources(&mut self, sinks: &[ResolvedSink<'_>]) -> Result<Vec<OpenedSource>> {
        let specs = &self.pipeline.spec.sources;
        let mut results = Vec::new();
        // Declared formats come first, so that a source without one shares the snapshot of a source with one.
        for has_format in [true, false] {
            let (mut names, mut futures) = (Vec::new(), Vec::new());
            for (name, spec) in specs {
                if spec.format.is_some() == has_format {
                    names.push(name);
                    futures.push(open_source(name, spec, self.resolver, sinks, self.local_context));
                }
            }
            results.extend(names.into_iter().zip(join_all(futures).await));
        }
        results.sort_by_key(|(name, _)| specs.get_index_of(*name));
        let mut sources = Vec::new();
        for (name, result) in results {
            let source = self.diagnostics.check_result(&[&"sources", name], result);
            self.register_table(name, source.as_ref().map(|source| Arc::clone(&source.provider)))?;
            sources.extend(source);
        }
        Ok(sources)
    }

    async fn plan_steps(&mut self) -> Result<Vec<(PlannedQuery, Arc<PlaceholderTable>)>> {
        let mut steps = Vec::new();
        for (index, step) in self.pipeline.spec.steps.iter().enumerate() {
            let key_path: KeyPath = &[&"steps", &index, &"sql"];
            let query = self.plan_query(&step.sql, key_path).await;
            let query = query
                .filter(|query| self.diagnostics.check_result(key_path, validate_columns(&query.schema)).is_some());
            let placeholder = query.as_ref().map(|query| Arc::new(PlaceholderTable::new(Arc::clone(&query.schema))));
            self.register_table(&step.name, placeholder.clone().map(|table| table as _))?;
            steps.extend(query.zip(placeholder));
        }
        Ok(steps)
    }

    async fn plan_checks(&mut self) -> Vec<Statement> {
        let mut statements = Vec::new();
        for (index, check) in self.pipeline.spec.checks.iter().enumerate() {
            let query = self.plan_query(&check.sql, &[&"checks", &index, &"sql"]).await;
            statements.extend(query.map(|query| query.statement));
        }
        statements
    }

    async fn plan_sinks(&mut self, sinks: Vec<ResolvedSink<'pipeline>>) -> Result<Vec<PlannedSink<'pipeline>>> {
        let mut planned_sinks: Vec<PlannedSink> = Vec::new();
        for sink in sinks {
            let index = sink.index;
            let key_path: KeyPath = &[&"sinks", &index];
            let is_conflicting = |other: &ResolvedSink| other.conflicts_with(&sink) || sink.conflicts_with(other);
            if planned_sinks.iter().any(|earlier| is_conflicting(&earlier.sink)) {
                self.diagnostics.add_error(key_path, "an earlier sink writes to the same location");
            }
            // If the table is missing, its source or step has already reported an error.
            let Ok(table) = self.session.context().table_provider(sink.spec.from.as_str()).await else { continue };
            let overwrites_other_dates = sink.overwrites_other_dates(&table.schema());
            let validation = sink.validate_schema(self.local_context.read_table(table)?).await;
            if let Some((operation, write_target)) = self.diagnostics.check_result(key_path, validation) {
                let target_exists = write_target.exists;
                planned_sinks.push(PlannedSink { sink, operation, target_exists, overwrites_other_dates });
            }
        }
        Ok(planned_sinks)
    }

    /// Registers `table`, or marks `name` as failed if `table` is `None`.
    fn register_table(&mut self, name: &str, table: Option<Arc<dyn TableProvider>>) -> Result<()> {
        let names = if table.is_some() { &mut self.registered_tables } else { &mut self.failed_tables };
        names.push(name.to_ascii_lowercase());
        table.map(|table| self.session.context().register_table(name, table)).transpose().map(drop)
    }

    async fn plan_query(&mut self, sql: &str, key_path: KeyPath<'_>) -> Option<PlannedQuery> {
        let result = self.try_plan_query(sql).await;
        let Some(missing_table) = result.as_ref().err().and_then(find_missing_table) else {
            return self.diagnostics.check_result(key_path, result);
        };
        if !self.failed_tables.contains(&missing_table) {
            let hint = format_suggestion(&missing_table, self.registered_tables.iter().map(String::as_str));
            let message = format!("no source or earlier step is named '{missing_table}'.{hint}");
            self.diagnostics.add_error(key_path, message);
        }
        None
    }

    async fn try_plan_query(&mut self, sql: &str) -> Result<PlannedQuery> {
        let statement = self.resolver.params.bind_query(sql)?;
        let frame = self.session.execute(clone_statement(&statement)?).await?;
        for reference in find_model_references(frame.logical_plan())? {
            self.model_store.record_reference(reference, &mut self.models).await?;
        }
        let is_volatile = is_volatile(frame.logical_plan())?;
        let plan = run_detached(async move { frame.create_physical_plan().await }).await?;
        let calls_table_function = plan.exists(|node| Ok(is_table_function(&**node)))?;
        Ok(PlannedQuery { statement, schema: plan.schema(), is_repeatable: !calls_table_function && !is_volatile })
    }
}

/// Whether `plan` calls a volatile function, such as `random()`.
fn is_volatile(plan: &LogicalPlan) -> Result<bool> {
    let recursion = plan.apply_with_subqueries(|node| match node.expressions().iter().any(Expr::is_volatile) {
        true => Ok(TreeNodeRecursion::Stop),
        false => Ok(TreeNodeRecursion::Continue),
    });
    Ok(recursion? == TreeNodeRecursion::Stop)
}

fn validate_columns(schema: &Schema) -> Result<()> {
    let mut names = HashSet::new();
    match schema.fields().iter().find(|field| !names.insert(field.name())) {
        Some(duplicate) => plan_err!("the query has two columns named {}. Rename one with AS", duplicate.name()),
        None if names.is_empty() => plan_err!("the query has no columns"),
        None => Ok(()),
    }
}
