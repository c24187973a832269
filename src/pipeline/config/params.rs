//! The parameters of one run: bound as literals in SQL, and interpolated into templates.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use chrono::NaiveDate;
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, DataType, ExactNumberInfo, Expr};
use graphcluster_udfs::internal::format_list;
use regex::Regex;

use super::diagnostics::{Diagnostics, format_suggestion};
use super::literals::{bind_placeholders, create_string_literal, create_typed_literal};
use super::spec::{ParamDeclaration, ParamSpec, ParamType, PipelineSpec, Template};
use crate::redaction::{
    REDACTED, is_secret_parameter, redact, register_secret, register_secret_setting, register_url_secrets,
};
use crate::session::Session;
use crate::storage::compute_digest;

pub const RUN_DATE: &str = "run_date";

/// Matches `${name}` and the escape `$${`. Group 1 is the name, and group 2 the closing brace, if present.
static REFERENCE_PATTERN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\$\{|\$\{([^}]*)(\}?)").expect("the pattern is valid"));

/// Parameter values by name, including `run_date`.
#[derive(Clone)]
pub struct Params(BTreeMap<String, ParamValue>);

#[derive(Clone)]
struct ParamValue {
    param_type: ParamType,
    /// In canonical form, so that equal values have equal hashes.
    text: String,
    is_secret: bool,
}

impl Params {
    /// Combines `overrides` with the file's defaults. Invalid parameters are omitted and added to `diagnostics`.
    pub fn resolve(
        spec: &PipelineSpec,
        overrides: &BTreeMap<String, String>,
        run_date: NaiveDate,
        diagnostics: &mut Diagnostics,
    ) -> Self {
        let run_date = ParamValue { param_type: ParamType::Date, text: run_date.to_string(), is_secret: false };
        let built_ins = Self(BTreeMap::from([(RUN_DATE.to_owned(), run_date)]));
        let mut params = built_ins.clone();
        for (name, text) in overrides.iter().filter(|(name, _)| !spec.params.contains_key(*name)) {
            diagnostics.add_error(&[&"params"], describe_unknown_parameter(spec, name, text));
        }
        for (name, param) in &spec.params {
            let (param_type, default) = get_type_and_default(param);
            let text = match (overrides.get(name), default) {
                (Some(text), _) => Ok(text.clone()),
                (None, Some(default)) => built_ins.expand_template(&Template(default)),
                (None, None) => plan_err!("the parameter has no default. Pass --param {name}=VALUE"),
            };
            let value = text.and_then(|text| ParamValue::parse(param_type, &text, is_secret(name, param, &text)));
            let value = value.inspect(ParamValue::register_secrets);
            params.0.extend(diagnostics.check_result(&[&"params", name], value).map(|value| (name.clone(), value)));
        }
        params
    }

    /// Iterates over all names and values, in name order.
    pub fn iter(&self) -> impl Iterator<Item = (&String, &String)> {
        self.0.iter().map(|(name, value)| (name, &value.text))
    }

    /// Like [`Self::iter`], without `run_date`.
    fn iter_declared(&self) -> impl Iterator<Item = (&String, &String)> {
        self.iter().filter(|(name, _)| *name != RUN_DATE)
    }

    /// Like [`Self::iter_declared`], with secrets of any length redacted.
    pub fn iter_redacted(&self) -> impl Iterator<Item = (&String, String)> {
        self.iter_declared()
            .map(|(name, text)| (name, if self.0[name].is_secret { REDACTED.to_owned() } else { redact(text) }))
    }

    /// Returns the history's `params_hash`. Stored idempotency keys derive from it, so its input must not change.
    pub fn compute_hash(&self) -> String {
        compute_digest(&Vec::from_iter(self.iter_declared()))
    }

    fn get_value(&self, name: &str) -> Result<&ParamValue> {
        let suggest_name = || format_suggestion(name, self.0.keys().map(String::as_str));
        self.0.get(name).ok_or_else(|| plan_datafusion_err!("unknown parameter '{name}'.{}", suggest_name()))
    }

    /// Replaces `${name}` and `${env:NAME}`. Substituted values are not expanded again.
    pub fn expand_template(&self, Template(template): &Template) -> Result<String> {
        let has_sql_placeholder = |name: &&String| {
            let mut suffixes = template.split('$').skip(1).filter_map(|segment| segment.strip_prefix(name.as_str()));
            suffixes.any(|suffix| !suffix.starts_with(|next: char| next.is_alphanumeric() || next == '_'))
        };
        if let Some(name) = self.0.keys().find(has_sql_placeholder) {
            return plan_err!("${name} is replaced only in SQL. Outside SQL, write ${{{name}}}");
        }
        let (mut expanded, mut offset) = (String::new(), 0);
        for captures in REFERENCE_PATTERN.captures_iter(template) {
            let reference = captures.get_match();
            expanded += &template[offset..reference.start()];
            offset = reference.end();
            expanded += &match captures.get(1).map(|name| name.as_str()) {
                None => "${".to_owned(),
                Some(_) if captures[2].is_empty() => {
                    return plan_err!("${{ has no closing brace. Write $${{ for a literal ${{");
                }
                Some(name) => match name.strip_prefix("env:") {
                    Some(variable) => read_environment_variable(variable)?,
                    None => self.get_value(name)?.text.clone(),
                },
            };
        }
        Ok(expanded + &template[offset..])
    }

    /// Parses `sql`, which must be one query, and replaces each `$name` with a literal.
    pub fn bind_query(&self, sql: &str) -> Result<Statement> {
        let mut names = REFERENCE_PATTERN.captures_iter(sql).filter_map(|captures| Some(captures.get(1)?.as_str()));
        if let Some(name) = names.find(|name| self.0.contains_key(*name) || name.starts_with("env:")) {
            return plan_err!(
                "${{{name}}} is not replaced in SQL. Write a parameter as $name, outside quotes: 'models/' || $run_date"
            );
        }
        let mut query = match <[_; 1]>::try_from(Session::parse(sql)?) {
            Ok([Statement::Statement(query)]) if matches!(*query, ast::Statement::Query(_)) => {
                Statement::Statement(query)
            }
            _ => return plan_err!("expected one query, such as a SELECT. Use a sink to write data"),
        };
        bind_placeholders(&mut query, |name| Ok(Some(self.get_value(name)?.to_literal())))?;
        Ok(query)
    }
}

impl ParamValue {
    fn parse(param_type: ParamType, text: &str, is_secret: bool) -> Result<Self> {
        let (canonical, expected) = match param_type {
            ParamType::String => (Some(text.to_owned()), "a string"),
            ParamType::Int => (text.parse::<i64>().ok().map(|value| value.to_string()), "an integer"),
            ParamType::Float => {
                (text.parse::<f64>().ok().filter(|value| value.is_finite()).map(|value| value.to_string()), "a number")
            }
            ParamType::Bool => {
                (text.to_lowercase().parse::<bool>().ok().map(|value| value.to_string()), "true or false")
            }
            ParamType::Date => {
                (text.parse::<NaiveDate>().ok().map(|value| value.to_string()), "a date such as 2027-01-31")
            }
        };
        let Some(text) = canonical else {
            register_url_secrets(text);
            return plan_err!("expected {expected}, but got '{}'", if is_secret { REDACTED } else { text });
        };
        Ok(Self { param_type, text, is_secret })
    }

    fn register_secrets(&self) {
        if self.is_secret {
            register_secret(&self.text);
        }
        register_url_secrets(&self.text);
    }

    fn to_literal(&self) -> Expr {
        let data_type = match self.param_type {
            ParamType::String => return create_string_literal(self.text.clone()),
            ParamType::Int => DataType::BigInt(None),
            ParamType::Float => DataType::Double(ExactNumberInfo::None),
            ParamType::Bool => DataType::Boolean,
            ParamType::Date => DataType::Date,
        };
        create_typed_literal(self.text.clone(), data_type)
    }
}

/// Whether `name` is a valid name of a parameter, source or step.
pub fn is_identifier(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_numeric())
        && name.chars().all(|character| character.is_alphanumeric() || character == '_')
}

fn describe_unknown_parameter(spec: &PipelineSpec, name: &str, text: &str) -> String {
    if name == RUN_DATE {
        return format!("unknown parameter '{name}'. Set the run date with --date.");
    }
    // `--param token:c2VjcmV0==` is split at its Base64 padding, which makes the value a part of the name.
    if !is_identifier(name) || text.trim_matches('=').is_empty() {
        let names = if spec.params.is_empty() { "none".to_owned() } else { format_list(spec.params.keys()) };
        return format!("unknown parameter. Expected --param NAME=VALUE with one of the declared names: {names}");
    }
    format!("unknown parameter '{name}'.{}", format_suggestion(name, spec.params.keys().map(String::as_str)))
}

/// The declaration's `secret` takes precedence over the parameter's name.
fn is_secret(name: &str, param: &ParamSpec, text: &str) -> bool {
    match param {
        ParamSpec::Declared(ParamDeclaration { secret: Some(is_secret), .. }) => *is_secret,
        _ => is_secret_parameter(name, text),
    }
}

/// Returns the declared or inferred type, and the unexpanded default.
fn get_type_and_default(param: &ParamSpec) -> (ParamType, Option<String>) {
    use serde_json::Value::{Bool, Null, String};
    match param {
        ParamSpec::Declared(declaration) => {
            (declaration.param_type, declaration.default.as_ref().map(|template| template.0.clone()))
        }
        ParamSpec::Default(Null) => (ParamType::String, None),
        ParamSpec::Default(String(text)) if text.len() == "YYYY-MM-DD".len() && text.parse::<NaiveDate>().is_ok() => {
            (ParamType::Date, Some(text.clone()))
        }
        ParamSpec::Default(String(text)) => (ParamType::String, Some(text.clone())),
        ParamSpec::Default(Bool(value)) => (ParamType::Bool, Some(value.to_string())),
        ParamSpec::Default(number) if number.is_f64() => (ParamType::Float, Some(number.to_string())),
        ParamSpec::Default(number) => (ParamType::Int, Some(number.to_string())),
    }
}

fn read_environment_variable(name: &str) -> Result<String> {
    // An empty value would silently turn `${env:ROOT}/table` into `/table`.
    let value = std::env::var(name).ok().filter(|value| !value.is_empty());
    let value = value.ok_or_else(|| plan_datafusion_err!("the environment variable {name} is not set or is empty"))?;
    register_secret_setting(name, &value);
    Ok(value)
}
