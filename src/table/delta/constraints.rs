//! Checks the values of a result against a Delta table's CHECK constraints, and against the limits of partition values.

use datafusion::arrow::datatypes::Schema;
use datafusion::common::{DFSchema, Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::prelude::{Expr, SessionContext};
use deltalake::NULL_PARTITION_VALUE_DATA_PATH;
use deltalake::delta_datafusion::create_session;
use deltalake::delta_datafusion::expr::parse_predicate_expression;
use deltalake::table::config::TablePropertiesExt;
use deltalake::table::state::DeltaTableState;
use graphcluster_udfs::internal::format_count;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::table::buffered_rows::BufferedRows;
use crate::table::partition_values::{collect_partition_values, validate_directory_name};

/// 0001-01-01 to 9999-12-31, in days since 1970. Partition values are text with a four-digit year.
const PARTITION_DAYS: std::ops::RangeInclusive<i64> = -719_162..=2_932_896;
const MICROSECONDS_PER_DAY: i64 = 86_400_000_000;
/// The characters that `deltalake` percent-encodes in a directory name.
const ESCAPED_CHARACTERS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub struct CheckConstraint {
    /// The name and SQL text, for messages.
    description: String,
    predicate: Expr,
}

/// Fails if a CHECK constraint of the table does not apply to `schema`.
pub fn parse_constraints(state: &DeltaTableState, schema: &Schema) -> Result<Vec<CheckConstraint>> {
    let schema = DFSchema::try_from(schema.clone())?;
    let constraints = state.table_config().get_constraints().into_iter().map(|constraint| {
        let description = format!("CHECK constraint {} ({})", constraint.name, constraint.expr);
        match parse_predicate_expression(&schema, &constraint.expr, &create_session().state()) {
            Ok(predicate) => Ok(CheckConstraint { description, predicate }),
            Err(error) => Err(plan_datafusion_err!(
                "the table's {description} cannot be evaluated on the result ({error}). Select its columns, or drop \
                 the constraint"
            )),
        }
    });
    constraints.collect()
}

/// As in Delta's protocol, a row for which a constraint is NULL violates it.
pub async fn validate_constraints(
    state: &DeltaTableState,
    rows: &BufferedRows,
    session: &SessionContext,
) -> Result<()> {
    for CheckConstraint { description, predicate } in parse_constraints(state, &rows.schema)? {
        let violations = session.read_table(rows.to_table_provider()?)?.filter(predicate.is_not_true())?;
        let violation_count = violations.count().await?;
        if violation_count > 0 {
            return plan_err!("the table's {description} fails for {}", format_count(violation_count, "row"));
        }
    }
    Ok(())
}

/// Fails if a value of the partition `columns` would not be read back.
pub async fn validate_partition_values(
    rows: &BufferedRows,
    columns: &[String],
    session: &SessionContext,
) -> Result<()> {
    for values in collect_partition_values(rows, columns, session).await? {
        columns.iter().zip(&values).try_for_each(|(column, value)| validate_partition_value(column, value))?;
    }
    Ok(())
}

fn validate_partition_value(column: &str, value: &ScalarValue) -> Result<()> {
    let day = match value {
        ScalarValue::Date32(days) => days.map(i64::from),
        ScalarValue::TimestampMicrosecond(time, _) => time.map(|time| time.div_euclid(MICROSECONDS_PER_DAY)),
        _ => None,
    };
    if day.is_some_and(|day| !PARTITION_DAYS.contains(&day)) {
        return plan_err!(
            "the partition column {column} has a value outside the years 1 to 9999. Filter or replace it"
        );
    }
    let Some(Some(text)) = value.try_as_str() else { return Ok(()) };
    if text.is_empty() || text == NULL_PARTITION_VALUE_DATA_PATH {
        return plan_err!(
            "the partition column {column} has the value '{text}', which a Delta table cannot distinguish from NULL. \
             Replace the value, or convert it with nullif({column}, '{text}')"
        );
    }
    validate_directory_name(column, &format!("{column}={}", utf8_percent_encode(text, ESCAPED_CHARACTERS)))
}
