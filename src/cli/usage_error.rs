//! Keeps the value of a mistyped `--param`, which may be a secret, out of usage errors.

use std::ffi::OsString;

use clap::error::{ContextKind, ContextValue, ErrorKind};

use crate::redaction::REDACTED;

const PARAM_FLAG: &str = "--param";

/// Redacts the argument that `error` quotes, if it may be the value of a `--param` in `arguments`.
pub fn redact_usage_error(mut error: clap::Error, arguments: &[OsString]) -> clap::Error {
    let Some(ContextValue::String(argument)) = error.get(ContextKind::InvalidArg) else { return error };
    let has_param = arguments.iter().any(|argument| argument.to_string_lossy().starts_with(PARAM_FLAG));
    let quoted_context = match error.kind() {
        // `--param token:VALUE`
        ErrorKind::ValueValidation if argument.starts_with(PARAM_FLAG) => ContextKind::InvalidValue,
        // `--param token VALUE`, or an unquoted value with a space.
        ErrorKind::UnknownArgument if has_param && !argument.starts_with('-') => ContextKind::InvalidArg,
        _ => return error,
    };
    error.insert(quoted_context, ContextValue::String(REDACTED.to_owned()));
    let tip = "write --param NAME=VALUE, and quote a value that has spaces";
    error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    error
}
