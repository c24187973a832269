//! Finds the CTEs that are in scope at a call, for a host whose planner does not pass them to a table function.

use std::ops::ControlFlow;

use datafusion::common::TableReference;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{Ident, Query, TableFactor, VisitorMut};

use super::rewrite::visit_statement;
use super::syntax::CallSyntax;

/// Whether the table argument `table_name` would refer to a CTE at some call of `function` in `statement`.
pub fn is_cte_in_scope(statement: &mut Statement, function: &str, table_name: &str) -> bool {
    let TableReference::Bare { table } = TableReference::parse_str(table_name) else { return false };
    visit_statement(statement, &mut CteFinder { function, table_name: &table, scopes: Vec::new() }).is_break()
}

struct CteFinder<'a> {
    function: &'a str,
    /// Normalized as an identifier.
    table_name: &'a str,
    /// The state of the CTE of that name in each enclosing query.
    scopes: Vec<CteState>,
}

#[derive(PartialEq)]
enum CteState {
    Absent,
    /// It comes into scope after its definition, which is the query at this address.
    Pending(*const Query),
    InScope,
}

impl CteFinder<'_> {
    /// Accepts both forms of an unquoted name, because the host may have disabled normalization.
    fn matches_name(&self, name: &Ident) -> bool {
        name.value == self.table_name
            || (name.quote_style.is_none() && name.value.to_ascii_lowercase() == self.table_name)
    }
}

impl VisitorMut for CteFinder<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        let state = query.with.as_ref().and_then(|with| {
            let cte = with.cte_tables.iter().find(|cte| self.matches_name(&cte.alias.name))?;
            Some(if with.recursive { CteState::InScope } else { CteState::Pending(&raw const *cte.query) })
        });
        self.scopes.push(state.unwrap_or(CteState::Absent));
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        self.scopes.pop();
        if let Some(state) = self.scopes.last_mut()
            && *state == CteState::Pending(&raw const *query)
        {
            *state = CteState::InScope;
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, relation: &mut TableFactor) -> ControlFlow<()> {
        let is_call = CallSyntax::from_relation(relation).is_some_and(|call| call.function.name() == self.function);
        if is_call && self.scopes.contains(&CteState::InScope) {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    }
}
