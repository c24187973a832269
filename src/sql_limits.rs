//! Parses SQL within limits on its depth. The parser and the planner clone, compare and drop their trees recursively,
//! so an unbounded depth would overflow the stack.

use std::ops::ControlFlow;

use datafusion::common::tree_node::{TreeNodeRecursion, TreeNodeVisitor};
use datafusion::common::{DataFusionError, Result, plan_datafusion_err};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::{DFParserBuilder, Statement};
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Query, SetExpr, TableFactor, Value, VisitMut, VisitorMut};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use graphcluster_udfs::internal::{format_number, visit_statement};

use crate::cancellation::run_with_large_stack;

/// The limit on the names, keywords and operators of a statement.
const MAX_TOKEN_COUNT: usize = 200_000;
/// The parser's recursion limit. A parenthesis takes one level, and a subquery two.
const MAX_NESTING_DEPTH: usize = 200;
const MAX_EXPRESSION_DEPTH: usize = 1_200;
/// The limit on the table references and set operations of a statement.
const MAX_RELATION_COUNT: usize = 5_000;
const MAX_PLAN_DEPTH: usize = 2_500;
const MAX_PLAN_NODE_COUNT: usize = 100_000;
/// A longer chain of `AND` or `OR` is rebalanced.
const MAX_UNBALANCED_CHAIN_LENGTH: usize = 32;

/// Parses a script, and applies [`limit_statement`] to each of its statements.
pub fn parse_script(sql: &str) -> Result<Vec<Statement>> {
    let tokens = Tokenizer::new(&GenericDialect, sql).tokenize_with_location().map_err(ParserError::from)?;
    // The parser builds a chain of operators without recursion, but drops it recursively if it meets an error.
    tokens.split(|token| token.token == Token::SemiColon).try_for_each(validate_token_count)?;
    validate_unchecked_nesting(&tokens)?;
    run_with_large_stack(|| {
        let mut parser = DFParserBuilder::new(tokens).with_recursion_limit(MAX_NESTING_DEPTH).build()?;
        let mut statements = Vec::from(parser.parse_statements().map_err(describe_recursion_error)?);
        statements.iter_mut().try_for_each(limit_statement)?;
        Ok(statements)
    })
}

/// Clones `statement`, for which the caller's stack may be too small.
pub fn clone_statement(statement: &Statement) -> Result<Statement> {
    run_with_large_stack(|| Ok(statement.clone()))
}

/// Rebalances the long `AND` and `OR` chains of `statement`, and rejects it if it is still too deep.
pub fn limit_statement(statement: &mut Statement) -> Result<()> {
    let mut limiter = SyntaxLimiter::default();
    let flow = match statement {
        Statement::CreateExternalTable(table) => match table.columns.visit(&mut limiter) {
            ControlFlow::Continue(()) => table.order_exprs.visit(&mut limiter),
            flow => flow,
        },
        _ => visit_statement(statement, &mut limiter),
    };
    flow.break_value().map_or(Ok(()), Err)
}

/// Rejects a plan that is too deep or too large. Chains of CTEs and views have a flat syntax tree, but a deep plan.
pub fn validate_plan_size(plan: &LogicalPlan) -> Result<()> {
    plan.visit_with_subqueries(&mut PlanLimiter::default()).map(drop)
}

fn create_limit_error(limit: usize, unit: &str, advice: &str) -> DataFusionError {
    plan_datafusion_err!("the SQL statement exceeds the limit of {} {unit}. {advice}.", format_number(limit))
}

/// Literals and separators add no depth, so long `VALUES` and `IN` lists do not count.
fn validate_token_count(tokens: &[TokenWithSpan]) -> Result<()> {
    use Token::{Comma, LParen, Number, RParen, SingleQuotedString, Whitespace};
    let is_counted = |token: &&TokenWithSpan| {
        !matches!(token.token, Whitespace(_) | Comma | LParen | RParen | Number(..) | SingleQuotedString(_))
    };
    if tokens.iter().filter(is_counted).count() > MAX_TOKEN_COUNT {
        let advice = "Split the statement, or read its values from a table";
        return Err(create_limit_error(MAX_TOKEN_COUNT, "names, keywords and operators", advice));
    }
    Ok(())
}

/// Limits the nesting that the parser's recursion limit does not cover: `INT[][]`, `ARRAY<ARRAY<`, `STRUCT<a STRUCT<`
/// and `EXPLAIN EXPLAIN`. Any other punctuation ends a chain.
fn validate_unchecked_nesting(tokens: &[TokenWithSpan]) -> Result<()> {
    let (mut depth, mut previous_token) = (0, &Token::EOF);
    for token in tokens.iter().map(|token| &token.token).filter(|token| !matches!(token, Token::Whitespace(_))) {
        match (previous_token, token) {
            (Token::RBracket, Token::LBracket) => depth += 1,
            (Token::Word(word), Token::Lt) if matches!(word.keyword, Keyword::ARRAY | Keyword::STRUCT) => depth += 1,
            (Token::Word(word), _) if word.keyword == Keyword::EXPLAIN => depth += 1,
            (_, Token::LBracket | Token::RBracket | Token::Number(..) | Token::Word(_)) => {}
            _ => depth = 0,
        }
        if depth > MAX_NESTING_DEPTH {
            return Err(create_limit_error(MAX_NESTING_DEPTH, "levels of nested types or subscripts", "Flatten them"));
        }
        previous_token = token;
    }
    Ok(())
}

fn describe_recursion_error(error: DataFusionError) -> DataFusionError {
    match error.find_root() {
        DataFusionError::SQL(cause, _) if **cause == ParserError::RecursionLimitExceeded => {
            create_limit_error(MAX_NESTING_DEPTH, "levels of parentheses and subqueries", "Use CTEs instead")
        }
        _ => error,
    }
}

#[derive(Default)]
struct SyntaxLimiter {
    expression_depth: usize,
    relation_count: usize,
}

impl SyntaxLimiter {
    fn count_relation(&mut self) -> ControlFlow<DataFusionError> {
        self.relation_count += 1;
        if self.relation_count > MAX_RELATION_COUNT {
            let advice = "Use VALUES, or read a directory as one table";
            return ControlFlow::Break(create_limit_error(MAX_RELATION_COUNT, "tables and set operations", advice));
        }
        ControlFlow::Continue(())
    }
}

impl VisitorMut for SyntaxLimiter {
    type Break = DataFusionError;

    fn pre_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<Self::Break> {
        rebalance_chain(expression);
        self.expression_depth += 1;
        if self.expression_depth > MAX_EXPRESSION_DEPTH {
            let advice = "Group the terms of a long chain of operators with parentheses";
            return ControlFlow::Break(create_limit_error(MAX_EXPRESSION_DEPTH, "levels in an expression", advice));
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, _expression: &mut Expr) -> ControlFlow<Self::Break> {
        self.expression_depth -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Self::Break> {
        let mut pending = vec![&*query.body];
        while let Some(body) = pending.pop() {
            if let SetExpr::SetOperation { left, right, .. } = body {
                self.count_relation()?;
                pending.extend([&**left, &**right]);
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, _table: &mut TableFactor) -> ControlFlow<Self::Break> {
        self.count_relation()
    }
}

/// Turns a long chain `((a OR b) OR c) OR d` into `(a OR b) OR (c OR d)`, and likewise for `AND`. Both operators are
/// associative, and the terms keep their order. The planning time of a chain is quadratic in its depth.
fn rebalance_chain(expression: &mut Expr) {
    let Expr::BinaryOp { op: operator @ (BinaryOperator::And | BinaryOperator::Or), .. } = &*expression else { return };
    let operator = operator.clone();
    let mut chain = std::iter::successors(Some(&*expression), |link| match link {
        Expr::BinaryOp { left, op, .. } if *op == operator => Some(&**left),
        _ => None,
    });
    if chain.nth(MAX_UNBALANCED_CHAIN_LENGTH).is_none() {
        return;
    }
    let (mut remainder, mut terms) = (std::mem::replace(expression, Expr::value(Value::Null)), Vec::new());
    loop {
        match remainder {
            Expr::BinaryOp { left, op, right } if op == operator => {
                terms.push(*right);
                remainder = *left;
            }
            first_term => break terms.push(first_term),
        }
    }
    terms.reverse();
    *expression = build_balanced_tree(terms, &operator);
}

fn build_balanced_tree(mut terms: Vec<Expr>, operator: &BinaryOperator) -> Expr {
    if terms.len() == 1 {
        return terms.remove(0);
    }
    let right = Box::new(build_balanced_tree(terms.split_off(terms.len() / 2), operator));
    Expr::BinaryOp { left: Box::new(build_balanced_tree(terms, operator)), op: operator.clone(), right }
}

#[derive(Default)]
struct PlanLimiter {
    depth: usize,
    node_count: usize,
}

impl TreeNodeVisitor<'_> for PlanLimiter {
    type Node = LogicalPlan;

    fn f_down(&mut self, _node: &LogicalPlan) -> Result<TreeNodeRecursion> {
        const ADVICE: &str = "Store intermediate results in tables";
        self.depth += 1;
        self.node_count += 1;
        if self.depth > MAX_PLAN_DEPTH {
            Err(create_limit_error(MAX_PLAN_DEPTH, "levels in its plan", ADVICE))
        } else if self.node_count > MAX_PLAN_NODE_COUNT {
            Err(create_limit_error(MAX_PLAN_NODE_COUNT, "nodes in its plan", ADVICE))
        } else {
            Ok(TreeNodeRecursion::Continue)
        }
    }

    fn f_up(&mut self, _node: &LogicalPlan) -> Result<TreeNodeRecursion> {
        self.depth -= 1;
        Ok(TreeNodeRecursion::Continue)
    }
}
