//! Formatting of counts, sizes and lists for messages, and escaping of messages for logs.

const MAX_LISTED_ITEMS: usize = 12;
/// In characters.
const MAX_LINE_LENGTH: usize = 2_000;
const MAX_LINE_COUNT: usize = 100;
/// Starts a continuation line, as in PostgreSQL's log.
const LINE_SEPARATOR: &str = "\n\t";

/// Formats `count` with thousands separators.
pub fn format_number(count: usize) -> String {
    let digits = count.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// Formats `count` with a noun: "1 edge", "2 edges".
pub fn format_count(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", format_number(count), if count == 1 { "" } else { "s" })
}

/// Formats `byte_count` in the largest binary unit that does not exceed it.
pub fn format_bytes(byte_count: usize) -> String {
    let units = [("GiB", 1usize << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
    match units.into_iter().find(|(_, size)| byte_count >= *size) {
        Some((unit, size)) => format!("{:.1} {unit}", byte_count as f64 / size as f64),
        None => format_count(byte_count, "byte"),
    }
}

/// Joins the first few `items` with commas, and counts the rest.
pub fn format_list(items: impl IntoIterator<Item = impl ToString>) -> String {
    let mut items = items.into_iter();
    let listed: Vec<_> = items.by_ref().take(MAX_LISTED_ITEMS).map(|item| item.to_string()).collect();
    match items.count() {
        0 => listed.join(", "),
        omitted_count => format!("{} and {} more", listed.join(", "), format_number(omitted_count)),
    }
}

/// Escapes the control characters of `message`, so that a value in it cannot forge a log line or control a terminal,
/// and truncates it if it is huge. A newline is kept only before a tab, where it starts a continuation line.
///
/// Idempotent. Call it where text leaves the process, after redaction: an escaped or truncated secret would not match.
pub fn escape_message(message: &str) -> String {
    let mut lines: Vec<_> =
        message.split(LINE_SEPARATOR).take(MAX_LINE_COUNT + 1).map(|line| truncate_line(escape_line(line))).collect();
    if let Some(excess_line) = lines.get_mut(MAX_LINE_COUNT) {
        *excess_line = "[more lines omitted]".to_owned();
    }
    lines.join(LINE_SEPARATOR)
}

fn escape_line(line: &str) -> String {
    let mut escaped = String::with_capacity(line.len());
    for character in line.chars() {
        // Unicode's line and paragraph separators, and the characters that reorder the displayed text.
        let is_layout_control = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || is_layout_control {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Omits the middle of a long line, because a message starts with its context and ends with its advice.
fn truncate_line(line: String) -> String {
    const RETAINED_LENGTH: usize = MAX_LINE_LENGTH / 4;
    let length = line.chars().count();
    if length <= MAX_LINE_LENGTH {
        return line;
    }
    let head: String = line.chars().take(RETAINED_LENGTH).collect();
    let tail: String = line.chars().skip(length - RETAINED_LENGTH).collect();
    format!("{head}[{} omitted]{tail}", format_count(length - 2 * RETAINED_LENGTH, "character"))
}
