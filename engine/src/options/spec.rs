//! Option declarations: name, type, range, default and description.

use std::fmt;

use super::value::{FromValue, OptionValue};
use crate::error::{Error, Result};

/// The declaration of one option.
#[derive(Debug)]
pub struct OptionSpec {
    pub name: &'static str,
    pub kind: OptionKind,
    pub default: DefaultValue,
    pub help: &'static str,
}

/// The type and range of an option. Ranges are inclusive.
#[derive(Debug)]
pub enum OptionKind {
    Integer {
        min: i64,
        max: i64,
    },
    Number {
        min: f64,
        max: f64,
    },
    Flag,
    /// The caller resolves it like a table argument, so it never has an [`OptionValue`].
    Table,
    Text,
    Choice(&'static [&'static str]),
    TextList,
    NumbersByName {
        min: f64,
        max: f64,
    },
}

/// The value of an omitted option.
#[derive(Debug)]
pub enum DefaultValue {
    Integer(i64),
    Number(f64),
    Flag(bool),
    Text(&'static str),
    /// Computed from the input, as the text describes.
    Derived(&'static str),
}

impl OptionSpec {
    /// An integer option with a fixed default.
    pub const fn integer(name: &'static str, default: i64, (min, max): (i64, i64), help: &'static str) -> Self {
        Self { name, kind: OptionKind::Integer { min, max }, default: DefaultValue::Integer(default), help }
    }

    /// A floating-point option with a fixed default.
    pub const fn number(name: &'static str, default: f64, (min, max): (f64, f64), help: &'static str) -> Self {
        Self { name, kind: OptionKind::Number { min, max }, default: DefaultValue::Number(default), help }
    }

    /// Checks the type and range of `value`, and coerces it to the declared type.
    pub(super) fn validate_value(&self, value: OptionValue) -> Result<OptionValue> {
        let coerced = match (&self.kind, &value) {
            (_, OptionValue::Null)
            | (OptionKind::Flag, OptionValue::Flag(_))
            | (OptionKind::Text, OptionValue::Text(_))
            | (OptionKind::TextList, OptionValue::TextList(_)) => Some(value.clone()),
            (OptionKind::Integer { min, max }, OptionValue::Integer(n)) => {
                (min..=max).contains(&n).then(|| value.clone())
            }
            (OptionKind::Number { min, max }, _) => {
                f64::from_value(&value).filter(|x| (min..=max).contains(&x)).map(OptionValue::Number)
            }
            (OptionKind::Choice(choices), OptionValue::Text(text)) => choices
                .iter()
                .find(|choice| choice.eq_ignore_ascii_case(text))
                .map(|choice| OptionValue::Text((*choice).to_owned())),
            (OptionKind::TextList, OptionValue::Text(text)) => Some(OptionValue::TextList(vec![text.clone()])),
            (OptionKind::NumbersByName { min, max }, OptionValue::NumbersByName(entries)) => {
                entries.iter().all(|(_, x)| (min..=max).contains(&x)).then(|| value.clone())
            }
            _ => None,
        };
        coerced.ok_or_else(|| {
            Error::invalid_input(format!("option '{}' must be {}, but is {value}.", self.name, self.kind))
        })
    }
}

impl DefaultValue {
    /// `None` for a derived default.
    pub(super) fn to_value(&self) -> Option<OptionValue> {
        match *self {
            Self::Integer(n) => Some(OptionValue::Integer(n)),
            Self::Number(x) => Some(OptionValue::Number(x)),
            Self::Flag(flag) => Some(OptionValue::Flag(flag)),
            Self::Text(text) => Some(OptionValue::Text(text.to_owned())),
            Self::Derived(_) => None,
        }
    }
}

impl fmt::Display for OptionKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer { min: i64::MIN, max: i64::MAX } => write!(f, "an integer"),
            Self::Integer { min, max } => write!(f, "an integer from {min} to {max}"),
            Self::Number { min, max } => write!(f, "a number from {min} to {max}"),
            Self::Flag => write!(f, "true or false"),
            Self::Table => write!(f, "a table"),
            Self::Text => write!(f, "a string"),
            Self::Choice(choices) => write!(f, "one of '{}'", choices.join("', '")),
            Self::TextList => write!(f, "a list of strings"),
            Self::NumbersByName { min, max } => write!(f, "a struct or map of numbers from {min} to {max}"),
        }
    }
}

impl fmt::Display for DefaultValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Derived(description) => f.write_str(description),
            fixed => fixed.to_value().unwrap_or(OptionValue::Null).fmt(f),
        }
    }
}
