//! Every match on the message text of a third-party library. Review this file when upgrading a dependency.
//!
//! Callers pass only text that a library produced, never a message of graphcluster or a value from a table.

use std::panic::PanicHookInfo;

use graphcluster_udfs::internal::{ErrorKind, find_closest_match};
use regex::Regex;

/// Precedes the HTTP status code in the errors of `object_store`.
const STORE_STATUS_PREFIX: &str = "Server returned non-2xx status code: ";
/// `object_store` reports an error in the body of a 200 response, which S3 documents as retryable.
const STORE_RESPONSE_PREFIX: &str = "Server returned error response";
/// The Delta kernel wraps an `object_store` error without exposing it as a source.
const DELTA_KERNEL_STORE_PREFIX: &str = "Error interacting with object store: ";

/// Lowercase fragments that identify a transient error whose type was lost.
const TRANSIENT_ERROR_PATTERNS: [&str; 12] = [
    // Network.
    "http error: ",
    "error sending request",
    "error decoding response body",
    "operation timed out",
    "connection timed out",
    "connection refused",
    "connection reset",
    "broken pipe",
    // Disk.
    "no space left on device",
    "input/output error",
    // SQLite.
    "database is locked",
    "database or disk is full",
];

/// Arrow and Delta quote values from a table after these fragments, so the rest of the message is ignored.
const QUOTED_VALUE_MARKERS: [&str; 3] = ["Cast error", "Parser error", "Invalid data found"];

/// Whether `message` belongs to an object store error of a type that cannot be downcast, because it is private.
pub(super) fn is_private_store_error(message: &str) -> bool {
    [STORE_STATUS_PREFIX, STORE_RESPONSE_PREFIX, DELTA_KERNEL_STORE_PREFIX]
        .iter()
        .any(|&prefix| message.starts_with(prefix))
}

/// Classifies a library error that embeds its cause as text. Returns `None` if the text is inconclusive.
pub(super) fn classify_flattened_error(message: &str) -> Option<ErrorKind> {
    let end = QUOTED_VALUE_MARKERS.iter().filter_map(|&marker| message.find(marker)).min();
    let message = &message[..end.unwrap_or(message.len())];
    if let Some((_, response)) = message.split_once(STORE_STATUS_PREFIX) {
        // S3 reports an idle upload as a 400 response with the code `RequestTimeout`.
        let is_unavailable = is_transient_status(response) || response.contains("<Code>RequestTimeout");
        return Some(match is_unavailable {
            true => ErrorKind::Unavailable,
            false if response.starts_with("409") => ErrorKind::Conflict,
            false => ErrorKind::Io,
        });
    }
    let lowercase = message.to_lowercase();
    let is_transient = message.contains(STORE_RESPONSE_PREFIX)
        || TRANSIENT_ERROR_PATTERNS.iter().any(|pattern| lowercase.contains(pattern));
    is_transient.then_some(ErrorKind::Unavailable)
}

/// Whether `text` starts with an HTTP status code after which a retry may succeed.
fn is_transient_status(text: &str) -> bool {
    matches!(text.get(..3).and_then(|code| code.parse::<u16>().ok()), Some(408 | 429 | 500..=599))
}

/// Whether an Iceberg REST catalog responded with a transient status, which the client exposes only as text.
#[cfg(feature = "iceberg")]
pub(super) fn is_catalog_unavailable(error: &iceberg::Error) -> bool {
    // The format is `{kind}, context: { key: value, ... } => {message}, source: {cause}`.
    let text = error.to_string();
    let context = text.split_once(" => ").map_or(text.as_str(), |(context, _)| context);
    let has_transient_status = |key| context.split_once(key).is_some_and(|(_, value)| is_transient_status(value));
    has_transient_status("{ status: ")
        || has_transient_status(", code: ")
        || error.message().ends_with("the commit state is unknown.")
}

/// Whether the Iceberg REST client failed to deserialize a response, which it then quotes in full.
#[cfg(feature = "iceberg")]
pub(super) fn is_unparsed_catalog_response(error: &iceberg::Error) -> bool {
    error.message().starts_with("Failed to parse response")
}

/// Extracts the name from DataFusion's "table 'datafusion.public.name' not found".
pub(super) fn parse_missing_table(message: &str) -> Option<&str> {
    message.split_once("table 'datafusion.public.")?.1.strip_suffix("' not found")
}

/// Whether `panic` is one that `deltalake` catches itself: after a failed write it aborts an upload that has already
/// ended, catches the resulting panic, and returns the original error.
pub fn is_caught_panic(panic: &PanicHookInfo) -> bool {
    panic.payload_as_str() == Some("Already shut down")
}

/// Rewords an error in the YAML document `source` in YAML's terms, and adds a hint where one applies. The result omits
/// the position, and any string value, which may be a secret.
pub fn describe_yaml_error(error: &serde_yaml::Error, source: &str) -> String {
    let (message, location) = (error.to_string(), error.location());
    let position =
        location.as_ref().map(|location| format!(" at line {} column {}", location.line(), location.column()));
    let message = message.strip_suffix(&position.unwrap_or_default()).unwrap_or(&message);
    let string_value = Regex::new(r#"string "(\\.|[^"\\])*""#).expect("the pattern is valid");
    let message = string_value.replace_all(message, "a string");

    let mut description = message
        .replace("unknown field", "unknown key")
        .replace("unknown variant", "unknown value")
        .replace("missing field", "missing key");
    // The format is "unknown field `a`, expected one of `b`, `c`".
    let mut quoted_names = message.split('`').skip(1).step_by(2);
    if (message.contains("unknown field") || message.contains("unknown variant"))
        && let Some(unknown_name) = quoted_names.next()
        && let Some(suggestion) = find_closest_match(unknown_name, quoted_names)
    {
        description += &format!(". Did you mean `{suggestion}`?");
    }
    let source_line = location.and_then(|location| source.lines().nth(location.line().saturating_sub(1)));
    if message.contains("while parsing a flow") && source_line.is_some_and(|line| line.contains("${")) {
        description += ". Within { } or [ ], a string that contains ${ needs quotes";
    }
    description
}
