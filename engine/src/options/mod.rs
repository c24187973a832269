//! User-facing options. Each is declared once; validation, error messages and the reference page derive from that.

mod spec;
mod standard;
mod value;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use spec::{DefaultValue, OptionKind, OptionSpec};
pub use standard::{DEVICE, EMBEDDING, PROBABILITIES, SEED, SMOOTHING};
pub use value::{FromValue, OptionValue};

use crate::error::{Error, Result};

/// The Jaro-Winkler similarity above which a name is suggested as a correction.
const MIN_SUGGESTION_SIMILARITY: f64 = 0.8;

/// Validated options. Two are equal if they hold the same values, defaults included.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Options(BTreeMap<String, OptionValue>);

impl Options {
    /// Validates `arguments` against `specs` and fills in the defaults. Names are case-insensitive.
    /// NULL selects a fixed default; for a derived default it is kept, and [`Self::is_null`] reports it.
    pub fn try_new(
        specs: &[&'static OptionSpec],
        arguments: impl IntoIterator<Item = (String, OptionValue)>,
    ) -> Result<Self> {
        let mut values = BTreeMap::new();
        for (name, value) in arguments {
            let spec = find_spec(specs, &name)?;
            if values.insert(spec.name.to_owned(), spec.validate_value(value)?).is_some() {
                return Err(Error::invalid_input(format!("option '{}' is given twice.", spec.name)));
            }
        }
        for spec in specs {
            if let (Some(default), None | Some(OptionValue::Null)) = (spec.default.to_value(), values.get(spec.name)) {
                values.insert(spec.name.to_owned(), default);
            }
        }
        Ok(Self(values))
    }

    /// The option's value, or `None` if it must be derived from the input.
    pub fn get<T: FromValue>(&self, spec: &OptionSpec) -> Option<T> {
        self.0.get(spec.name).and_then(T::from_value)
    }

    /// The value of an option that is declared with a fixed default.
    pub fn get_or_default<T: FromValue>(&self, spec: &OptionSpec) -> T {
        self.get(spec)
            .or_else(|| T::from_value(&spec.default.to_value()?))
            .unwrap_or_else(|| panic!("option '{}' has no default of the requested type", spec.name))
    }

    /// Whether the user passed NULL for an option whose default is derived.
    pub fn is_null(&self, spec: &OptionSpec) -> bool {
        self.0.get(spec.name) == Some(&OptionValue::Null)
    }

    /// Whether the option has an explicit or a default value.
    pub fn has_value(&self, spec: &OptionSpec) -> bool {
        self.0.get(spec.name).is_some_and(|value| *value != OptionValue::Null)
    }

    /// Every name and value, sorted by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &OptionValue)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }

    /// Replaces one value. The caller ensures that `value` is valid for `spec`.
    pub fn with(mut self, spec: &OptionSpec, value: OptionValue) -> Self {
        self.0.insert(spec.name.to_owned(), value);
        self
    }
}

fn find_spec(specs: &[&'static OptionSpec], name: &str) -> Result<&'static OptionSpec> {
    let lowercase_name = name.to_lowercase();
    if let Some(spec) = specs.iter().find(|spec| spec.name == lowercase_name) {
        return Ok(spec);
    }
    let names = specs.iter().map(|spec| spec.name);
    let hint = match find_closest_match(&lowercase_name, names.clone()) {
        Some(suggestion) => format!("Did you mean '{suggestion}'?"),
        None if specs.is_empty() => "There are no options.".to_owned(),
        None => format!("The options are: {}.", names.collect::<Vec<_>>().join(", ")),
    };
    Err(Error::invalid_input(format!("unknown option '{name}'. {hint}")))
}

/// The candidate that is most similar to a misspelled `word`, if any is similar enough to suggest.
pub fn find_closest_match<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    candidates
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(word, candidate), candidate))
        .filter(|(similarity, _)| *similarity > MIN_SUGGESTION_SIMILARITY)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use super::OptionValue::{Integer, Null, Number};
    use super::*;

    const LEARNING_RATE: OptionSpec = OptionSpec::number("learning_rate", 0.5, (0.0, 1.0), "");
    const EPOCHS: OptionSpec = OptionSpec {
        name: "epochs",
        kind: OptionKind::Integer { min: 1, max: 9 },
        default: DefaultValue::Derived("as needed"),
        help: "",
    };

    fn parse_options(arguments: &[(&str, OptionValue)]) -> Result<Options> {
        let arguments = arguments.iter().map(|(name, value)| (name.to_string(), value.clone()));
        Options::try_new(&[&LEARNING_RATE, &EPOCHS], arguments)
    }

    fn get_error_message(arguments: &[(&str, OptionValue)]) -> String {
        parse_options(arguments).unwrap_err().to_string()
    }

    #[test]
    fn explicit_default_equals_omitted_option() {
        let defaults = parse_options(&[]).unwrap();
        assert_eq!(defaults, parse_options(&[("Learning_Rate", Number(0.5))]).unwrap());
        assert_eq!(defaults, parse_options(&[("learning_rate", Null)]).unwrap());
        assert_eq!(defaults.get::<usize>(&EPOCHS), None);
    }

    #[test]
    fn suggests_correction_for_unknown_name() {
        assert_eq!(get_error_message(&[("epoch", Integer(1))]), "unknown option 'epoch'. Did you mean 'epochs'?");
        assert!(get_error_message(&[("zzz", Null)]).ends_with("The options are: learning_rate, epochs."));
    }

    #[test]
    fn rejects_invalid_and_duplicate_values() {
        assert_eq!(
            get_error_message(&[("epochs", Number(2.0))]),
            "option 'epochs' must be an integer from 1 to 9, but is 2.0."
        );
        assert!(get_error_message(&[("learning_rate", Number(f64::NAN))]).ends_with("but is NaN."));
        assert!(get_error_message(&[("epochs", Integer(1)), ("EPOCHS", Integer(2))]).contains("twice"));
    }
}
