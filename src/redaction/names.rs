//! Recognizes secrets by the name of their setting, parameter or environment variable.

/// A name indicates a secret if one of its words ends with one of these.
const SECRET_SUFFIXES: [&str; 12] = [
    "authorization",
    "credential",
    "credentials",
    "key",
    "passphrase",
    "passwd",
    "password",
    "pwd",
    "sas",
    "secret",
    "secrets",
    "token",
];
/// These indicate a secret only as a whole word, unlike in `bypass`.
const SECRET_WORDS: [&str; 2] = ["pass", "pw"];
/// The shell's variables for the working directory.
const DIRECTORY_VARIABLES: [&str; 2] = ["PWD", "OLDPWD"];
/// After one of these words, `key` means a table's key. `primary` is absent because Azure uses it for a credential.
const TABLE_KEY_QUALIFIERS: [&str; 7] = ["foreign", "group", "join", "merge", "partition", "sort", "unique"];

/// Whether the setting or environment variable `name` with this `value` is a secret.
pub(super) fn is_secret_setting(name: &str, value: &str) -> bool {
    let is_secret_word =
        |word: &String| SECRET_WORDS.contains(&word.as_str()) || SECRET_SUFFIXES.iter().any(|end| word.ends_with(end));
    let is_flag = ["true", "false"].iter().any(|flag| value.eq_ignore_ascii_case(flag));
    let is_path = name.to_ascii_lowercase().ends_with("file") || DIRECTORY_VARIABLES.contains(&name);
    !is_flag && !is_path && split_words(name).iter().any(is_secret_word)
}

/// Like [`is_secret_setting`], for a pipeline parameter, which may also name a table's key or a column.
pub fn is_secret_parameter(name: &str, value: &str) -> bool {
    let is_column_name = match split_words(name).as_slice() {
        [qualifier, last] if last == "key" => TABLE_KEY_QUALIFIERS.contains(&qualifier.as_str()),
        [.., last] => last == "column" || last == "columns",
        [] => false,
    };
    !is_column_name && is_secret_setting(name, value)
}

/// Splits `name` into lowercase words at punctuation, at digits and at camel case boundaries.
fn split_words(name: &str) -> Vec<String> {
    let letters = name.split(|character: char| !character.is_ascii_alphabetic());
    let is_same_word = |left: &u8, right: &u8| !(left.is_ascii_lowercase() && right.is_ascii_uppercase());
    let words = letters.flat_map(|letters| letters.as_bytes().chunk_by(is_same_word));
    words.map(|word| String::from_utf8_lossy(word).to_ascii_lowercase()).collect()
}
