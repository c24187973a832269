//! Parses a formatted number: either decimal separator, thousands separators, a currency or a percent sign.

/// The supported prefixes and suffixes. A unit precedes any unit that is a suffix of it (`US$` before `$`).
const UNITS: [&str; 24] = [
    "%", "US$", "R$", "$", "€", "£", "¥", "₹", "₩", "₽", "₺", "zł", "kr", "USD", "EUR", "GBP", "CHF", "JPY", "CNY",
    "INR", "CAD", "AUD", "SEK", "PLN",
];
/// The supported thousands separators. One of `.` and `,` is the decimal separator instead.
const THOUSANDS_SEPARATORS: [char; 7] = ['.', ',', ' ', '\u{a0}', '\u{202f}', '\'', '’'];

/// A string split into sign, unit and magnitude. The magnitude is not validated until [`Self::parse_value`].
pub struct Amount<'a> {
    is_negative: bool,
    magnitude: &'a str,
    /// Empty for a number without a unit.
    pub unit: &'static str,
}

impl<'a> Amount<'a> {
    /// The sign may precede or follow a prefix unit. Parentheses mean a negative amount, as in accounting.
    pub fn new(text: &'a str) -> Self {
        let (has_outer_minus, text) = strip_sign(text);
        let is_digit = |character: char| character.is_ascii_digit();
        let may_have_unit = !(text.starts_with(is_digit) && text.ends_with(is_digit));
        let strip_unit =
            |unit: &'static str| Some((unit, text.strip_prefix(unit).or_else(|| text.strip_suffix(unit))?));
        match if may_have_unit { UNITS.into_iter().find_map(strip_unit) } else { None } {
            Some((unit, remainder)) if has_outer_minus => Self { is_negative: true, magnitude: remainder.trim(), unit },
            Some((unit, remainder)) => {
                let (is_negative, magnitude) = strip_sign(remainder);
                Self { is_negative, magnitude, unit }
            }
            None => Self { is_negative: has_outer_minus, magnitude: text, unit: "" },
        }
    }

    /// Whether the amount parses with either decimal separator.
    pub fn is_number(&self) -> bool {
        self.parse_value('.').or_else(|| self.parse_value(',')).is_some()
    }

    /// Returns the value if it is a finite number under `decimal_separator`. `5%` is 0.05.
    pub fn parse_value(&self, decimal_separator: char) -> Option<f64> {
        let text = self.magnitude;
        if !text.starts_with(|first: char| first.is_ascii_digit() || first == decimal_separator) {
            return None;
        }
        let is_separator =
            |character: char| character != decimal_separator && THOUSANDS_SEPARATORS.contains(&character);
        let integer_part = text.split(decimal_separator).next()?;
        let mut groups = integer_part.split(is_separator);
        let first_group = groups.next()?;
        let has_valid_groups = first_group.len() <= 3
            && !first_group.starts_with('0')
            && groups.all(|group| group.len() == 3 && is_digits(group));
        if (first_group != integer_part && !has_valid_groups) || text[integer_part.len()..].contains(is_separator) {
            return None;
        }
        let normalized: String = text
            .chars()
            .filter(|&character| !is_separator(character))
            .map(|character| if character == decimal_separator { '.' } else { character })
            .collect();
        let magnitude = normalized.parse::<f64>().ok().filter(|magnitude| magnitude.is_finite())?;
        let value = if self.is_negative { -magnitude } else { magnitude };
        Some(if self.unit == "%" { value / 100.0 } else { value })
    }
}

/// Whether `text` is one or more ASCII digits.
pub fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Returns whether `text` is negative, and `text` without its sign.
fn strip_sign(text: &str) -> (bool, &str) {
    let text = text.trim();
    match text.strip_prefix(['-', '−']).or_else(|| text.strip_prefix('(')?.strip_suffix(')')) {
        Some(remainder) => (true, remainder.trim()),
        None => (false, text.strip_prefix('+').unwrap_or(text)),
    }
}
