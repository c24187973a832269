//! Binds values as literals in a parsed statement, so that no value is ever parsed as SQL.

use std::ops::ControlFlow;

use datafusion::common::{DataFusionError, Result};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{CastKind, DataType, Expr, Value, VisitorMut};
use graphcluster_udfs::internal::visit_statement;

/// Returns `'text'`.
pub fn create_string_literal(text: String) -> Expr {
    Expr::value(Value::SingleQuotedString(text))
}

/// Returns `CAST('text' AS data_type)`. A bare number after `ORDER BY` would be a column position.
pub fn create_typed_literal(text: String, data_type: DataType) -> Expr {
    let expr = Box::new(create_string_literal(text));
    Expr::Cast { kind: CastKind::Cast, expr, data_type, array: false, format: None }
}

/// Replaces each `$name` in `statement` for which `get_literal(name)` returns an expression.
pub fn bind_placeholders(statement: &mut Statement, get_literal: impl Fn(&str) -> Result<Option<Expr>>) -> Result<()> {
    visit_statement(statement, &mut PlaceholderBinder { get_literal }).break_value().map_or(Ok(()), Err)
}

struct PlaceholderBinder<F> {
    get_literal: F,
}

impl<F: Fn(&str) -> Result<Option<Expr>>> VisitorMut for PlaceholderBinder<F> {
    type Break = DataFusionError;

    fn post_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<DataFusionError> {
        match expression {
            Expr::Value(token) if let Value::Placeholder(name) = &token.value => {
                match (self.get_literal)(name.trim_start_matches('$')) {
                    Ok(Some(literal)) => *expression = literal,
                    Ok(None) => {}
                    Err(error) => return ControlFlow::Break(error),
                }
            }
            // DataFusion accepts only a bare literal in `INTERVAL $days DAY`, so remove the cast.
            Expr::Interval(interval) if let Expr::Cast { expr, .. } = &*interval.value => interval.value = expr.clone(),
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
