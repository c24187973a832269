//! Formatting of numbers and distinctive features for non-technical readers.

use datafusion::arrow::datatypes::DataType;
use graphcluster_udfs::internal::{format_number, format_time_mean, unwrap_dictionary};

use super::data::DistinctiveFeature;

/// The maximum number of characters displayed of a name or value, which bounds the page size.
const MAX_TEXT_LENGTH: usize = 48;
/// The number of trailing characters that truncation keeps, since long ids often differ only in their suffix.
const SUFFIX_LENGTH: usize = 12;
const SECONDS_PER_DAY: f64 = 86_400.0;

/// Truncates `text` to [`MAX_TEXT_LENGTH`], and replaces control and bidirectional formatting characters with U+FFFD.
pub fn abbreviate_text(text: &str) -> String {
    let replace_unprintable = |character| match character {
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => char::REPLACEMENT_CHARACTER,
        _ if character.is_control() => char::REPLACEMENT_CHARACTER,
        _ => character,
    };
    let characters: Vec<_> = text.chars().map(replace_unprintable).collect();
    if characters.len() <= MAX_TEXT_LENGTH {
        return characters.into_iter().collect();
    }
    let prefix = &characters[..MAX_TEXT_LENGTH - SUFFIX_LENGTH - 1];
    let suffix = &characters[characters.len() - SUFFIX_LENGTH..];
    prefix.iter().chain(&['…']).chain(suffix).collect()
}

/// Formats `fraction` as an integer percentage. Only exactly 0 and 1 give 0% and 100%.
pub fn format_percent(fraction: f64) -> String {
    match 100.0 * fraction {
        percent if percent > 0.0 && percent < 0.5 => "<1%".to_owned(),
        percent if (99.5..100.0 - 1e-9).contains(&percent) => ">99%".to_owned(),
        percent => format!("{percent:.0}%"),
    }
}

/// Formats both values to three significant digits of the larger, or up to 15 if needed to distinguish them.
fn format_number_pair(pair: [f64; 2]) -> [String; 2] {
    let magnitude = pair[0].abs().max(pair[1].abs());
    let difference = (pair[0] - pair[1]).abs();
    let exponent = magnitude.log10().floor();
    let last_digit_exponent = (exponent - 2.0).min(difference.log10().floor()).max(exponent - 14.0);
    pair.map(|value| {
        if !(1e-4..1e15).contains(&magnitude) {
            return format!("{value:.precision$e}", precision = (exponent - last_digit_exponent) as usize);
        }
        let digits = format!("{:.precision$}", value.abs(), precision = (-last_digit_exponent).max(0.0) as usize);
        let (integer_part, fraction_part) = digits.split_at(digits.find('.').unwrap_or(digits.len()));
        let sign = if value < 0.0 && digits.contains(|digit| ('1'..='9').contains(&digit)) { "−" } else { "" };
        format!("{sign}{}{fraction_part}", format_number(integer_part.parse().unwrap_or_default()))
    })
}

impl DistinctiveFeature {
    fn get_value_type(&self) -> Option<&DataType> {
        self.column_type.as_ref().map(unwrap_dictionary)
    }

    /// Whether the feature is a 0/1 indicator, so that its means are fractions of the nodes.
    fn is_indicator(&self) -> bool {
        self.category.is_some() || self.get_value_type() == Some(&DataType::Boolean)
    }

    fn is_datetime(&self) -> bool {
        self.category.is_none()
            && matches!(self.get_value_type(), Some(DataType::Date32 | DataType::Date64 | DataType::Timestamp(..)))
    }

    pub fn format_name(&self) -> String {
        match &self.category {
            Some(category) => format!("{}: {}", abbreviate_text(&self.name), abbreviate_text(category)),
            None => abbreviate_text(&self.name),
        }
    }

    /// Formats `[mean, overall_mean]`.
    pub fn format_means(&self) -> [String; 2] {
        let means = [self.mean, self.overall_mean];
        match means.map(|mean| format_time_mean(self.get_value_type()?, mean)) {
            _ if self.is_indicator() => means.map(format_percent),
            // Omit the time of day if the means are more than two days apart.
            [Some(mean), Some(overall_mean)]
                if self.is_datetime() && (means[0] - means[1]).abs() > 2.0 * SECONDS_PER_DAY =>
            {
                [mean, overall_mean].map(|datetime| datetime.split(' ').take(1).collect())
            }
            [Some(mean), Some(overall_mean)] => [mean, overall_mean],
            _ => format_number_pair(means),
        }
    }

    /// Formats the direction of the effect and the name, as in "higher age".
    pub fn format_summary(&self) -> String {
        let direction = match self.effect_size > 0.0 {
            true if self.is_indicator() && self.mean > 0.5 => "mostly",
            true if self.is_indicator() => "more often",
            false if self.is_indicator() && self.mean < 0.1 => "rarely",
            false if self.is_indicator() => "less often",
            true if self.is_datetime() => "later",
            false if self.is_datetime() => "earlier",
            true => "higher",
            false => "lower",
        };
        format!("{direction} {}", self.format_name())
    }
}
