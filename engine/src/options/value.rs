//! Option values and their conversion to Rust types.

use std::fmt;

use serde::{Deserialize, Serialize};

/// An option's value as the user passed it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum OptionValue {
    Null,
    Integer(i64),
    Number(f64),
    Flag(bool),
    Text(String),
    TextList(Vec<String>),
    NumbersByName(Vec<(String, f64)>),
}

/// A Rust type that an option can be read as.
pub trait FromValue: Sized {
    fn from_value(value: &OptionValue) -> Option<Self>;
}

macro_rules! impl_from_value {
    ($type:ty, $($pattern:pat => $result:expr),+) => {
        impl FromValue for $type {
            fn from_value(value: &OptionValue) -> Option<Self> {
                match value {
                    $($pattern => $result,)+
                    _ => None,
                }
            }
        }
    };
}

impl_from_value!(i64, OptionValue::Integer(n) => Some(*n));
impl_from_value!(usize, OptionValue::Integer(n) => usize::try_from(*n).ok());
impl_from_value!(f64, OptionValue::Number(x) => Some(*x), OptionValue::Integer(n) => Some(*n as f64));
impl_from_value!(bool, OptionValue::Flag(flag) => Some(*flag));
impl_from_value!(String, OptionValue::Text(text) => Some(text.clone()));
impl_from_value!(Vec<String>, OptionValue::TextList(list) => Some(list.clone()));
impl_from_value!(Vec<(String, f64)>, OptionValue::NumbersByName(entries) => Some(entries.clone()));

/// Formats the value as a SQL literal.
impl fmt::Display for OptionValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quote = |text: &String| format!("'{}'", text.replace('\'', "''"));
        match self {
            Self::Null => write!(f, "NULL"),
            Self::Integer(n) => write!(f, "{n}"),
            Self::Number(x) => write!(f, "{x:?}"),
            Self::Flag(flag) => write!(f, "{flag}"),
            Self::Text(text) => f.write_str(&quote(text)),
            Self::TextList(list) => write!(f, "[{}]", list.iter().map(quote).collect::<Vec<_>>().join(", ")),
            Self::NumbersByName(entries) => {
                let entries: Vec<_> = entries.iter().map(|(name, x)| format!("{}: {x:?}", quote(name))).collect();
                write!(f, "{{{}}}", entries.join(", "))
            }
        }
    }
}
