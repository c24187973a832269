//! The settings of one run, resolved from the file, the options and the session.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, NaiveDate, Utc};
use datafusion::common::{Result, plan_datafusion_err};

use super::logger::RunLogger;
use super::retry::{DEFAULT_INITIAL_DELAY, RetryPolicy};
use crate::ballista::Ballista;
use crate::pipeline::config::params::Params;
use crate::pipeline::config::pipeline::Pipeline;
use crate::pipeline::config::spec::{BallistaSpec, Template};
use crate::pipeline::error::PipelineError;
use crate::pipeline::history::store::HistoryStore;
use crate::redaction::register_secret_setting;
use crate::session::Session;
use crate::storage::{Location, StoreRegistry};

const DEFAULT_HISTORY_DIRECTORY: &str = ".graphcluster/history";

/// The options of one run of a pipeline.
#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    /// Values for the pipeline's parameters, as text.
    pub params: BTreeMap<String, String>,
    /// The `run_date`. The default is the last complete day in the schedule's time zone.
    pub date: Option<NaiveDate>,
    /// Runs even if a successful run had the same inputs.
    pub force: bool,
    /// Opens the tables and plans every query, but executes and writes nothing.
    pub dry_run: bool,
}

impl RunOptions {
    pub(super) fn resolve_run_date(&self, pipeline: &Pipeline) -> NaiveDate {
        self.date.unwrap_or_else(|| pipeline.calendar().get_run_date(Utc::now()))
    }
}

/// What started a run.
#[derive(Clone, Copy, PartialEq)]
pub enum RunTrigger {
    Manual,
    Backfill,
    /// The scheduler, for this cron time.
    Cron(DateTime<Utc>),
}

/// The immutable state that all attempts of a run share.
pub struct RunContext<'a> {
    pub session: &'a Session,
    pub pipeline: &'a Pipeline,
    pub options: &'a RunOptions,
    pub trigger: RunTrigger,
    pub run_date: NaiveDate,
    pub params: Params,
    pub registry: Arc<StoreRegistry>,
    pub history: HistoryStore,
    pub ballista: Option<Ballista>,
    pub logger: RunLogger,
    pub timeout: Option<Duration>,
    pub retry_policy: RetryPolicy,
}

impl<'a> RunContext<'a> {
    pub fn new(
        session: &'a Session,
        pipeline: &'a Pipeline,
        options: &'a RunOptions,
        trigger: RunTrigger,
    ) -> Result<Self, PipelineError> {
        let (spec, run_date) = (&pipeline.spec, options.resolve_run_date(pipeline));
        // Report invalid parameters first, since each would cause another error in every template that uses it.
        let mut diagnostics = pipeline.create_diagnostics();
        let params = Params::resolve(spec, &options.params, run_date, &mut diagnostics);
        diagnostics.into_result()?;

        let mut diagnostics = pipeline.create_diagnostics();
        let mut resolve_duration = |key: &str, template: &Option<Template>| {
            diagnostics.check_result(&[&key], params.expand_template(template.as_ref()?).and_then(parse_duration))
        };
        let timeout = resolve_duration("timeout", &spec.timeout);
        let initial_delay = resolve_duration("retry_delay", &spec.retry_delay).unwrap_or(DEFAULT_INITIAL_DELAY);
        let ballista = spec.ballista.as_ref().map(|ballista| resolve_ballista(ballista, pipeline, &params));
        let ballista = ballista.and_then(|result| diagnostics.check_result(&[&"ballista"], result));
        diagnostics.into_result()?;

        let (registry, history) = open_storage(session, pipeline, &params)?;
        let settings = session.settings();
        Ok(Self {
            session,
            pipeline,
            options,
            trigger,
            run_date,
            params,
            registry,
            history,
            ballista: settings.ballista.clone().or(ballista),
            logger: RunLogger::new(format!("{} {run_date}", spec.name), settings.listener.clone()),
            timeout,
            retry_policy: RetryPolicy { max_retries: if options.dry_run { 0 } else { spec.retries }, initial_delay },
        })
    }
}

fn parse_duration(text: String) -> Result<Duration> {
    humantime::parse_duration(&text)
        .map_err(|_| plan_datafusion_err!("expected a duration with a unit, such as 30s, 90m or 2h, but got '{text}'"))
}

fn resolve_ballista(spec: &BallistaSpec, pipeline: &Pipeline, params: &Params) -> Result<Ballista> {
    let (url, staging) = match spec {
        BallistaSpec::Url(url) => (params.expand_template(&Template(url.clone()))?, None),
        BallistaSpec::WithStaging { url, staging } => (params.expand_template(url)?, staging.as_ref()),
    };
    let resolve_location = |path| Location::parse(params.expand_template(path)?.as_ref(), &pipeline.base_directory);
    let staging = staging.map(resolve_location).transpose()?;
    Ok(Ballista { url, staging: staging.as_ref().map(Location::to_string) })
}

/// Returns an object store registry with the file's `storage` settings, and the history that is accessed through it.
pub fn open_storage(
    session: &Session,
    pipeline: &Pipeline,
    params: &Params,
) -> Result<(Arc<StoreRegistry>, HistoryStore), PipelineError> {
    let (mut diagnostics, mut settings) = (pipeline.create_diagnostics(), Vec::new());
    for (name, template) in &pipeline.spec.storage {
        if let Some(value) = diagnostics.check_result(&[&"storage", name], params.expand_template(template)) {
            register_secret_setting(name, &value);
            settings.push((name.clone(), value));
        }
    }
    let history_path = match &pipeline.spec.history {
        Some(template) => params.expand_template(template),
        None => Ok(DEFAULT_HISTORY_DIRECTORY.to_owned()),
    };
    let history_root = history_path.and_then(|path| Location::parse(path.as_ref(), &pipeline.base_directory));
    let history_root = diagnostics.check_result(&[&"history"], history_root);
    diagnostics.into_result()?;
    let location = history_root.expect("diagnostics has no errors").join(pipeline.name());
    let registry = Arc::new(session.registry().with_settings(settings));
    Ok((Arc::clone(&registry), HistoryStore { location, registry }))
}
