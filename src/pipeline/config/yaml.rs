//! Parses pipeline YAML with limits on nesting and alias expansion, and maps key paths to line numbers.

use std::cell::Cell;
use std::collections::HashSet;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::spec::PipelineSpec;
use crate::error::describe_yaml_error;

/// Size limit of a document after alias expansion. Each node counts as its text plus [`NODE_OVERHEAD_BYTES`].
const MAX_EXPANDED_BYTES: usize = 4 << 20;
const NODE_OVERHEAD_BYTES: usize = 32;
const MAX_NESTING_DEPTH: usize = 64;
/// The number of opening brackets by which each prefix in [`visit_prefixes`] extends the previous one.
const BRACKETS_PER_PREFIX: usize = 1024;

/// The first syntax or schema error in a document.
pub struct ParseError {
    pub line: Option<usize>,
    pub message: String,
}

pub fn parse_spec(text: &str) -> Result<PipelineSpec, ParseError> {
    let to_parse_error = |error: serde_yaml::Error| ParseError {
        line: error.location().map(|location| location.line()),
        message: describe_yaml_error(&error, text),
    };
    visit_prefixes(text).and_then(|()| visit_document(text, None)).map_err(to_parse_error)?;
    if !text.contains("<<:") {
        return serde_yaml::from_str(text).map_err(to_parse_error);
    }
    // serde_yaml applies merge keys only to a `Value` tree, which has no line numbers.
    let parse_merged = || {
        let mut tree: serde_yaml::Value = serde_yaml::from_str(text)?;
        tree.apply_merge()?;
        serde_yaml::from_str(&serde_yaml::to_string(&tree)?)
    };
    parse_merged().map_err(|error| ParseError { line: None, ..to_parse_error(error) })
}

/// Removes comments and formatting by parsing and serializing `text`.
pub fn normalize_text(text: &str) -> String {
    let tree = serde_yaml::from_str::<serde_yaml::Value>(text);
    tree.and_then(|tree| serde_yaml::to_string(&tree)).unwrap_or_else(|_| text.to_owned())
}

/// Returns the line of the node at `key_path` (mapping keys and sequence indices), or of its nearest ancestor.
pub fn find_line(text: &str, key_path: &[String]) -> Option<usize> {
    let find_prefix_line = |depth| Some(visit_document(text, Some(&key_path[..depth])).err()?.location()?.line());
    (1..=key_path.len()).rev().find_map(find_prefix_line)
}

/// Finds an error without scanning far beyond it. serde_yaml scans a whole document before it visits any node, in time
/// quadratic in the depth of brackets. Ordinary files have too few brackets for any prefix to be visited.
fn visit_prefixes(text: &str) -> Result<(), serde_yaml::Error> {
    let mut previous_message = None;
    for (offset, _) in text.match_indices(['[', '{']).step_by(BRACKETS_PER_PREFIX).skip(1) {
        let result = visit_document(&text[..=offset], None);
        // An error that the truncation causes has the position of the prefix's end, so it does not repeat.
        let message = result.as_ref().err().map(ToString::to_string);
        if message.is_some() && message == previous_message {
            return result;
        }
        previous_message = message;
    }
    Ok(())
}

fn visit_document(text: &str, target_path: Option<&[String]>) -> Result<(), serde_yaml::Error> {
    NodeVisitor { target_path, remaining_bytes: &Cell::new(MAX_EXPANDED_BYTES), has_column_keys: false, depth: 0 }
        .deserialize(serde_yaml::Deserializer::from_str(text))
}

/// Visits every node, following aliases, and rejects oversized documents and malformed keys.
#[derive(Clone, Copy)]
struct NodeVisitor<'a> {
    /// The visitor fails at this node, because serde_yaml reports a line number only in an error.
    target_path: Option<&'a [String]>,
    remaining_bytes: &'a Cell<usize>,
    /// Whether this mapping's keys are column names, which may contain a colon.
    has_column_keys: bool,
    /// The number of lists and mappings that contain this node.
    depth: usize,
}

impl NodeVisitor<'_> {
    fn enter_node<E: de::Error>(self, text_bytes: usize) -> Result<(), E> {
        let Some(remaining_bytes) = self.remaining_bytes.get().checked_sub(NODE_OVERHEAD_BYTES + text_bytes) else {
            return Err(E::custom(format!("the file exceeds {} MiB after alias expansion", MAX_EXPANDED_BYTES >> 20)));
        };
        self.remaining_bytes.set(remaining_bytes);
        if self.depth > MAX_NESTING_DEPTH {
            return Err(E::custom(format!("the nesting exceeds the limit of {MAX_NESTING_DEPTH} levels")));
        }
        if self.target_path.is_some_and(<[_]>::is_empty) { Err(E::custom("reached the target node")) } else { Ok(()) }
    }

    fn for_child(self, key: &str) -> Self {
        let matched = self.target_path.and_then(<[_]>::split_first).filter(|(first, _)| *first == key);
        let has_column_keys = matches!(key, "schema" | "partition");
        Self { target_path: matched.map(|(_, rest)| rest), has_column_keys, depth: self.depth + 1, ..self }
    }
}

impl<'de> DeserializeSeed<'de> for NodeVisitor<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! visit_scalars {
    ($($method:ident($($type:ty)?)),*) => {
        $(fn $method<E: de::Error>(self $(, _: $type)?) -> Result<(), E> {
            self.enter_node(0)
        })*
    };
}

impl<'de> Visitor<'de> for NodeVisitor<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value without a tag")
    }

    visit_scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_i128(i128), visit_u128(u128));
    visit_scalars!(visit_f64(f64), visit_unit(), visit_none());

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        self.enter_node(text.len())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        self.enter_node(0)?;
        let mut index = 0;
        while items.next_element_seed(self.for_child(&index.to_string()))?.is_some() {
            index += 1;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        self.enter_node(0)?;
        let mut keys = HashSet::new();
        while let Some(key) = entries.next_key::<String>()? {
            self.enter_node(key.len())?;
            // YAML parses `{ key:value }` as one key. Quote only the prefix, since the value may be a secret.
            if let Some((prefix, _)) = key.split_once(':').filter(|_| !self.has_column_keys) {
                return Err(de::Error::custom(format!("add a space after `{prefix}:`")));
            }
            entries.next_value_seed(self.for_child(&key))?;
            if let Some(duplicate) = keys.replace(key) {
                return Err(de::Error::custom(format!("duplicate key `{duplicate}`")));
            }
        }
        Ok(())
    }
}
