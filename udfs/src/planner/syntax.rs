//! Inspection and construction of the SQL syntax of a call.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, FunctionArgOperator, ObjectName, Query, TableAlias, TableFactor,
    visit_relations_mut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

use crate::function::TableFunction;
use crate::functions::list_table_functions;

/// A relation that calls one of this crate's table functions.
pub struct CallSyntax<'a> {
    pub function: Box<dyn TableFunction>,
    pub arguments: &'a mut Vec<FunctionArg>,
    pub alias: &'a mut Option<TableAlias>,
}

impl<'a> CallSyntax<'a> {
    pub fn from_relation(relation: &'a mut TableFactor) -> Option<Self> {
        let (name, arguments, alias) = match relation {
            TableFactor::Table { name, args: Some(args), alias, .. } => (name, &mut args.args, alias),
            TableFactor::Function { name, args, alias, .. } => (name, args, alias),
            _ => return None,
        };
        let [name] = &name.0[..] else { return None };
        let name = &name.as_ident()?.value;
        let function =
            list_table_functions().into_iter().find(|function| function.name().eq_ignore_ascii_case(name))?;
        Some(Self { function, arguments, alias })
    }
}

/// A positional or named argument.
pub struct ArgumentSyntax<'a> {
    /// In lower case.
    pub name: Option<String>,
    pub expression: &'a mut Expr,
}

impl<'a> ArgumentSyntax<'a> {
    /// Returns `None` for a wildcard, or if the name is not an identifier.
    pub fn from_argument(argument: &'a mut FunctionArg) -> Option<Self> {
        let (name, value) = match argument {
            FunctionArg::Unnamed(arg) => (None, arg),
            FunctionArg::Named { name, arg, .. } | FunctionArg::ExprNamed { name: Expr::Identifier(name), arg, .. } => {
                (Some(name.value.to_lowercase()), arg)
            }
            FunctionArg::ExprNamed { .. } => return None,
        };
        match value {
            FunctionArgExpr::Expr(expression) => Some(Self { name, expression }),
            _ => None,
        }
    }
}

/// Moves the `table_options` out of struct literals into named arguments, because a constant cannot hold a subquery.
pub fn extract_table_options(arguments: &mut Vec<FunctionArg>, table_options: &[&str]) {
    let mut extracted = Vec::new();
    arguments.retain_mut(|argument| {
        let Some(ArgumentSyntax { name: None, expression: Expr::Dictionary(fields) }) =
            ArgumentSyntax::from_argument(argument)
        else {
            return true;
        };
        let previous_count = extracted.len();
        extracted.extend(fields.extract_if(.., |field| table_options.contains(&&*field.key.value.to_lowercase())));
        !fields.is_empty() || extracted.len() == previous_count
    });
    arguments.extend(extracted.into_iter().map(|field| FunctionArg::Named {
        name: field.key,
        arg: FunctionArgExpr::Expr(*field.value),
        operator: FunctionArgOperator::RightArrow,
    }));
}

/// Builds `SELECT * FROM table_name`. The name is inserted into the syntax tree, so it is never parsed as SQL.
pub fn build_select_all(table_name: ObjectName) -> Box<Query> {
    let parsed =
        Parser::new(&GenericDialect).try_with_sql("SELECT * FROM t").and_then(|mut parser| parser.parse_query());
    let mut query = parsed.expect("the template is valid SQL");
    let _ = visit_relations_mut(&mut query, |relation| {
        relation.clone_from(&table_name);
        ControlFlow::Break(())
    });
    query
}
