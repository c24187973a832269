//! The process-wide set of secret values, and their replacement in text.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{PoisonError, RwLock};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::{Url, form_urlencoded};

use super::names::is_secret_setting;

/// The text that replaces a secret.
pub const REDACTED: &str = "***";
/// Shorter values occur in most messages, so redacting them would corrupt the messages.
const MIN_SECRET_BYTES: usize = 4;
/// A shorter value of only letters or only digits occurs by chance within words, numbers and hashes.
const MIN_DISTINCTIVE_BYTES: usize = 8;
/// All but the unreserved characters of RFC 3986.
const URL_RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

static SECRETS: RwLock<BTreeSet<String>> = RwLock::new(BTreeSet::new());

/// Registers `value` if `name` indicates a secret, and in any case the secrets that it contains as a URL.
pub fn register_secret_setting(name: &str, value: &str) {
    if is_secret_setting(name, value) {
        register_secret(value);
    }
    register_url_secrets(value);
}

/// Registers any password or signature that `value` contains as a URL or query string.
pub fn register_url_secrets(value: &str) {
    let url = Url::parse(value).ok();
    if let Some(password) = url.as_ref().and_then(Url::password) {
        register_secret(password);
    }
    // An Azure shared access signature is a query string, whose parameters are sent separately.
    let query = url.as_ref().and_then(Url::query).unwrap_or(value);
    for (key, value) in query.split(['?', '&']).filter_map(|pair| pair.split_once('=')) {
        if key == "sig" || is_secret_setting(key, value) {
            register_secret(value);
        }
    }
}

/// Registers `secret` and each of its lines, in every encoding in which a message may quote them.
pub fn register_secret(secret: &str) {
    let decoded = percent_decode_str(secret).decode_utf8_lossy();
    let texts = [secret, &decoded].into_iter().chain(secret.split(['\n', '\r'])).map(str::trim);
    let encodings = texts.filter(|text| text.len() >= MIN_SECRET_BYTES).flat_map(list_encodings);
    SECRETS.write().unwrap_or_else(PoisonError::into_inner).extend(encodings);
}

/// Returns `text` verbatim, and as escaped in JSON, `Debug` output, a SQL literal and the components of a URL.
fn list_encodings(text: &str) -> [String; 7] {
    let strip_quotes = |quoted: String| quoted[1..quoted.len() - 1].to_owned();
    let mut url = Url::parse("s3://bucket").expect("the URL is valid");
    // The delimiters prevent the normalization of `text` as a relative path segment.
    url.set_path(&format!("/_{text}_"));
    let url_path = url.path().strip_prefix("/_").and_then(|path| path.strip_suffix('_'));
    [
        text.to_owned(),
        strip_quotes(serde_json::Value::from(text).to_string()),
        strip_quotes(format!("{text:?}")),
        text.replace('\'', "''"),
        url_path.filter(|path| path.len() >= MIN_SECRET_BYTES).unwrap_or(text).to_owned(),
        utf8_percent_encode(text, URL_RESERVED).to_string(),
        form_urlencoded::byte_serialize(text.as_bytes()).collect(),
    ]
}

/// Replaces each registered secret in `text` with `***`.
pub fn redact(text: &str) -> String {
    let secrets = SECRETS.read().unwrap_or_else(PoisonError::into_inner);
    // All occurrences are found before any is replaced, since secrets may overlap or contain each other.
    let mut occurrences: Vec<_> = secrets.iter().flat_map(|secret| find_occurrences(text, secret)).collect();
    occurrences.sort_by_key(|range| range.start);
    let (mut redacted, mut offset) = (String::new(), 0);
    for range in occurrences {
        if range.start >= offset {
            redacted.extend([&text[offset..range.start], REDACTED]);
        }
        offset = offset.max(range.end);
    }
    redacted + &text[offset..]
}

/// Returns the byte ranges of `secret` in `text`. A short word or number matches only as a whole word.
fn find_occurrences<'a>(text: &'a str, secret: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
    let is_word_or_number =
        secret.bytes().all(|byte| byte.is_ascii_alphabetic()) || secret.bytes().all(|byte| byte.is_ascii_digit());
    let is_distinctive = secret.len() >= MIN_DISTINCTIVE_BYTES || !is_word_or_number;
    let is_whole_word = |range: &Range<usize>| {
        !text[..range.start].ends_with(char::is_alphanumeric) && !text[range.end..].starts_with(char::is_alphanumeric)
    };
    let ranges = text.match_indices(secret).map(|(start, matched)| start..start + matched.len());
    ranges.filter(move |range| is_distinctive || is_whole_word(range))
}
