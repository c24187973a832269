//! Binds the positional, named and struct arguments of a call to the function's parameters and options.

use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::sql::sqlparser::ast::{Expr, FunctionArg, Value};
use graphcluster_engine::options::{OptionValue, Options};

use super::constants::{convert_scalar, evaluate_constant, evaluate_option_value};
use super::syntax::{ArgumentSyntax, extract_table_options};
use super::tables::{plan_named_table, plan_subquery};
use crate::error::convert_engine_error;
use crate::function::{Arguments, Parameter, Table, TableFunction};

pub fn bind_arguments(
    function: &dyn TableFunction,
    arguments: &[FunctionArg],
    context: &mut dyn RelationPlannerContext,
) -> Result<Arguments> {
    let (signature, table_options) = (function.signature(), function.table_options());
    let usage = format!("The call is {}({signature}, option => value, ...).", function.name());
    // A table-valued option is bound like a parameter that can only be passed by name.
    let named_tables = table_options.iter().copied().map(Parameter::Table);
    let parameters: Vec<_> = signature.parameters.iter().copied().chain(named_tables).collect();
    let find_parameter = |name: &str| parameters.iter().position(|parameter| parameter.name() == name);
    let mut expressions = vec![None; parameters.len()];
    let mut bind_parameter = |index: usize, expression: Expr| match expressions[index].replace(expression) {
        Some(_) => plan_err!("{} is given twice. {usage}", parameters[index].name()),
        None => Ok(()),
    };

    let (mut arguments, mut options) = (arguments.to_vec(), Vec::new());
    extract_table_options(&mut arguments, &table_options);
    for (position, mut argument) in arguments.into_iter().enumerate() {
        let Some(ArgumentSyntax { name, expression }) = ArgumentSyntax::from_argument(&mut argument) else {
            return plan_err!("cannot use the argument {argument}. {usage}");
        };
        match name {
            Some(name) => match find_parameter(&name) {
                Some(index) => bind_parameter(index, expression.clone())?,
                None => options.push((name, evaluate_option_value(expression, context)?)),
            },
            None if signature.is_table(position, None) => bind_parameter(position, expression.clone())?,
            None => match evaluate_constant(expression, context)? {
                ScalarValue::Struct(fields) => {
                    for (field, column) in fields.fields().iter().zip(fields.columns()) {
                        options.push((field.name().clone(), convert_scalar(ScalarValue::try_from_array(column, 0)?)?));
                    }
                }
                _ if position < signature.parameters.len() => bind_parameter(position, expression.clone())?,
                _ => return plan_err!("{expression} is one argument too many. {usage}"),
            },
        }
    }
    // A computed struct, unlike a literal, still contains its table-valued options, as table names.
    for (name, value) in options.extract_if(.., |(name, _)| table_options.contains(&&*name.to_lowercase())) {
        let index = find_parameter(&name.to_lowercase()).unwrap_or_default();
        let table_name = convert_table_name(value, parameters[index].name())?;
        bind_parameter(index, Expr::value(table_name.map_or(Value::Null, Value::SingleQuotedString)))?;
    }
    if let Some(index) = expressions[..signature.required_count].iter().position(Option::is_none) {
        return plan_err!("{} is missing. {usage}", parameters[index].name());
    }

    let options = Options::try_new(&function.options(), options).map_err(convert_engine_error)?;
    let (mut tables, mut values) = (Vec::new(), Vec::new());
    for (parameter, expression) in parameters.into_iter().zip(expressions) {
        let expression = expression.unwrap_or_else(|| Expr::value(Value::Null));
        match parameter {
            Parameter::Table(name) => tables.push(bind_table(expression, name, context)?),
            Parameter::Value(_) => values.push(evaluate_option_value(&expression, context)?),
        }
    }
    Ok(Arguments { tables, values, options })
}

/// Returns `None` for NULL.
fn bind_table(expression: Expr, parameter: &str, context: &mut dyn RelationPlannerContext) -> Result<Option<Table>> {
    let name = match expression {
        Expr::Nested(inner) => return bind_table(*inner, parameter, context),
        Expr::Subquery(query) => return plan_subquery(query, parameter, context).map(Some),
        Expr::Identifier(_) | Expr::CompoundIdentifier(_) => Some(expression.to_string()),
        _ => convert_table_name(evaluate_option_value(&expression, context)?, parameter)?,
    };
    name.map(|name| plan_named_table(&name, context)).transpose()
}

fn convert_table_name(value: OptionValue, parameter: &str) -> Result<Option<String>> {
    match value {
        OptionValue::Null => Ok(None),
        OptionValue::Text(name) => Ok(Some(name)),
        other => plan_err!("{parameter} must be a table's name in quotes, a path or a subquery, but is {other}."),
    }
}
