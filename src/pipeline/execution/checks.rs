//! Runs a pipeline's checks, and logs the rows that violate them.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::common::Result;
use datafusion::sql::parser::Statement;
use futures::TryStreamExt;
use graphcluster_udfs::internal::{escape_message, format_count, format_list};

use super::context::RunContext;
use crate::cancellation::execute_stream;
use crate::error::add_context;
use crate::pipeline::config::spec::OnFailure;
use crate::pipeline::error::PipelineError;
use crate::pipeline::history::record::{CheckRecord, RunRecord};
use crate::pipeline::plan::planner::RunPlan;
use crate::redaction::redact;
use crate::session::Session;
use crate::sql_limits::clone_statement;

/// The number of a failed check's rows that are logged.
const MAX_LOGGED_ROWS: usize = 5;

/// Runs every check, and then fails if any check with `on_failure: fail` returned rows.
pub async fn run_checks(
    context: &RunContext<'_>,
    session: &Session,
    plan: &RunPlan<'_>,
    record: &mut RunRecord,
) -> Result<(), PipelineError> {
    let mut failed_checks = Vec::new();
    for (spec, statement) in context.pipeline.spec.checks.iter().zip(&plan.checks) {
        let name = &spec.name;
        let result = execute_check(session, clone_statement(statement)?).await;
        let CheckResult { row_count, preview } = result.map_err(|error| add_context(format!("check {name}"), error))?;
        record.checks.push(CheckRecord { name: name.clone(), passed: row_count == 0, rows: row_count as u64 });
        if row_count == 0 {
            context.logger.info(format!("Check {name} passed."));
        } else {
            context.logger.warn(format!("check {name} returned {}:\n\t{preview}", format_count(row_count, "row")));
            failed_checks.extend((spec.on_failure == OnFailure::Fail).then_some(name));
        }
    }
    if failed_checks.is_empty() {
        return Ok(());
    }
    let (count, names) = (format_count(failed_checks.len(), "check"), format_list(failed_checks));
    Err(PipelineError::Check(format!("{count} failed, so nothing was published: {names}")))
}

struct CheckResult {
    row_count: usize,
    /// The first [`MAX_LOGGED_ROWS`] rows, formatted as a table on continuation lines.
    preview: String,
}

async fn execute_check(session: &Session, statement: Statement) -> Result<CheckResult> {
    let mut batches = execute_stream(session.execute(statement).await?).await?;
    let (mut row_count, mut preview_batches) = (0, Vec::new());
    while let Some(batch) = batches.try_next().await? {
        if row_count < MAX_LOGGED_ROWS {
            preview_batches.push(format_cells(&batch.slice(0, batch.num_rows().min(MAX_LOGGED_ROWS - row_count)))?);
        }
        row_count += batch.num_rows();
    }
    Ok(CheckResult { row_count, preview: pretty_format_batches(&preview_batches)?.to_string().replace('\n', "\n\t") })
}

/// Converts each cell and column name to one redacted line. The table's layout would split a multi-line secret, and
/// its padding would reveal a secret's length.
fn format_cells(batch: &RecordBatch) -> Result<RecordBatch> {
    let to_line = |text: &str| escape_message(&redact(text).replace('\n', "\\n"));
    let options = FormatOptions::default().with_display_error(true);
    let mut columns = Vec::new();
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let formatter = ArrayFormatter::try_new(column, &options)?;
        let cells = (0..batch.num_rows()).map(|row| to_line(&formatter.value(row).to_string()));
        columns.push((to_line(field.name()), Arc::new(StringArray::from_iter_values(cells)) as ArrayRef));
    }
    Ok(if columns.is_empty() { batch.clone() } else { RecordBatch::try_from_iter(columns)? })
}
