//! Evaluates constant arguments at planning time.

use datafusion::arrow::array::Array;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result, ScalarValue, plan_datafusion_err};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::sql::sqlparser::ast;
use graphcluster_engine::options::{FromValue, OptionValue};

pub fn evaluate_option_value(expression: &ast::Expr, context: &mut dyn RelationPlannerContext) -> Result<OptionValue> {
    convert_scalar(evaluate_constant(expression, context)?)
}

pub fn evaluate_constant(expression: &ast::Expr, context: &mut dyn RelationPlannerContext) -> Result<ScalarValue> {
    let build_error =
        || plan_datafusion_err!("{expression} is not a constant. Strings and column names go in single quotes.");
    if matches!(expression, ast::Expr::Identifier(_) | ast::Expr::CompoundIdentifier(_)) {
        return Err(build_error());
    }
    let empty_schema = DFSchema::empty();
    let planned = context.sql_to_expr(expression.clone(), &empty_schema)?;
    let simplifier = ExprSimplifier::new(SimplifyContext::builder().build());
    match simplifier.simplify(simplifier.coerce(planned, &empty_schema)?)?.unalias() {
        Expr::Literal(scalar, _) => Ok(scalar),
        _ => Err(build_error()),
    }
}

pub fn convert_scalar(scalar: ScalarValue) -> Result<OptionValue> {
    let data_type = scalar.data_type();
    let build_error = || plan_datafusion_err!("cannot use the value {scalar}, of type {data_type}.");
    let widened = match &data_type {
        _ if scalar.is_null() => return Ok(OptionValue::Null),
        _ if data_type.is_integer() => scalar.cast_to(&DataType::Int64).map_err(|_| build_error())?,
        _ if data_type.is_numeric() => scalar.cast_to(&DataType::Float64)?,
        _ => scalar.clone(),
    };
    Ok(match widened {
        ScalarValue::Int64(Some(integer)) => OptionValue::Integer(integer),
        ScalarValue::Float64(Some(number)) => OptionValue::Number(number),
        ScalarValue::Boolean(Some(flag)) => OptionValue::Flag(flag),
        ScalarValue::List(list) => {
            let list = list.value(0);
            let elements = (0..list.len()).map(|index| convert_element(&list, index));
            OptionValue::TextList(elements.collect::<Option<_>>().ok_or_else(build_error)?)
        }
        ScalarValue::Struct(fields) => {
            let entries = fields.column_names().into_iter().zip(fields.columns());
            let entries = entries.map(|(name, column)| Some((name.to_owned(), convert_element(column, 0)?)));
            OptionValue::NumbersByName(entries.collect::<Option<_>>().ok_or_else(build_error)?)
        }
        ScalarValue::Map(map) => {
            let map = map.value(0);
            let entries = (0..map.len())
                .map(|index| Some((convert_element(map.column(0), index)?, convert_element(map.column(1), index)?)));
            OptionValue::NumbersByName(entries.collect::<Option<_>>().ok_or_else(build_error)?)
        }
        other => OptionValue::Text(other.try_as_str().flatten().ok_or_else(build_error)?.to_owned()),
    })
}

/// Converts one element of a list, struct or map. Returns `None` if it is not of type `T`.
fn convert_element<T: FromValue>(array: &dyn Array, index: usize) -> Option<T> {
    T::from_value(&convert_scalar(ScalarValue::try_from_array(array, index).ok()?).ok()?)
}
