//! Rewrites the table arguments of a statement before it is planned.

use std::ops::ControlFlow;

use datafusion::sql::parser::{CopyToSource, CopyToStatement, Statement};
use datafusion::sql::sqlparser::ast::{Expr, Ident, TableFactor, Value, VisitMut, VisitorMut};

use super::syntax::{ArgumentSyntax, CallSyntax, build_select_all, extract_table_options};

/// Replaces each quoted table argument that satisfies `predicate` with `(SELECT * FROM 'argument')`. DataFusion then
/// resolves it asynchronously before planning, which opening a file requires.
pub fn rewrite_table_arguments(statement: &mut Statement, predicate: fn(&str) -> bool) {
    let _ = visit_statement(statement, &mut TableArgumentRewriter { predicate });
}

/// Visits the syntax tree of `statement`, including the query inside `COPY` and `EXPLAIN`.
pub fn visit_statement<V: VisitorMut>(statement: &mut Statement, visitor: &mut V) -> ControlFlow<V::Break> {
    match statement {
        Statement::Statement(statement) => statement.visit(visitor),
        Statement::CopyTo(CopyToStatement { source: CopyToSource::Query(query), .. }) => query.visit(visitor),
        Statement::Explain(explain) => visit_statement(&mut explain.statement, visitor),
        _ => ControlFlow::Continue(()),
    }
}

struct TableArgumentRewriter {
    predicate: fn(&str) -> bool,
}

impl VisitorMut for TableArgumentRewriter {
    type Break = ();

    fn pre_visit_table_factor(&mut self, relation: &mut TableFactor) -> ControlFlow<()> {
        let Some(call) = CallSyntax::from_relation(relation) else { return ControlFlow::Continue(()) };
        let (signature, table_options) = (call.function.signature(), call.function.table_options());
        extract_table_options(call.arguments, &table_options);
        for (position, argument) in call.arguments.iter_mut().enumerate() {
            if let Some(ArgumentSyntax { name, expression }) = ArgumentSyntax::from_argument(argument)
                && (signature.is_table(position, name.as_deref())
                    || name.is_some_and(|name| table_options.contains(&&*name)))
                && let Expr::Value(literal) = expression
                && let Value::SingleQuotedString(text) = &literal.value
                && (self.predicate)(text)
            {
                *expression = Expr::Subquery(build_select_all(vec![Ident::with_quote('\'', text)].into()));
            }
        }
        ControlFlow::Continue(())
    }
}
