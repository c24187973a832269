//! Maps the categories of a column, or the keys of a map column, to vector dimensions.

use foldhash::HashMap;

/// Sentinel code: a NULL, or a term that is not in the vocabulary and cannot be added.
pub const NO_CODE: u32 = u32::MAX;

pub struct Vocabulary {
    /// Codes are assigned in order of first occurrence.
    codes: HashMap<String, u32>,
    max_size: usize,
    /// The terms of a saved model. If set, no term is added.
    fixed_terms: Option<Vec<String>>,
    /// How often [`Self::encode_term`] returned [`NO_CODE`].
    pub rejected_count: usize,
}

/// The final order of a vocabulary.
pub struct TermOrder {
    /// The term of each dimension.
    pub terms: Vec<String>,
    pub dimensions_by_code: Vec<u32>,
}

impl Vocabulary {
    pub fn new(fixed_terms: Option<&[String]>, max_size: usize) -> Self {
        let codes = fixed_terms.into_iter().flatten().cloned().zip(0..).collect();
        Self { codes, max_size, fixed_terms: fixed_terms.map(<[String]>::to_vec), rejected_count: 0 }
    }

    /// Returns the code of `term`, and adds the term if it is new and there is capacity.
    pub fn encode_term(&mut self, term: &str) -> u32 {
        if let Some(&code) = self.codes.get(term) {
            return code;
        }
        if self.fixed_terms.is_some() || self.codes.len() == self.max_size {
            self.rejected_count += 1;
            return NO_CODE;
        }
        let code = self.codes.len() as u32;
        self.codes.insert(term.to_owned(), code);
        code
    }

    /// Whether there were more than `max_size` distinct terms.
    pub fn has_overflowed(&self) -> bool {
        self.rejected_count > 0 && self.fixed_terms.is_none()
    }

    /// Fixed terms keep their order. Learned terms are sorted, so that the result is independent of row order.
    pub fn compute_order(&self) -> TermOrder {
        if let Some(terms) = &self.fixed_terms {
            return TermOrder { terms: terms.clone(), dimensions_by_code: (0..terms.len() as u32).collect() };
        }
        let mut terms: Vec<_> = self.codes.keys().cloned().collect();
        terms.sort_unstable();
        let mut dimensions_by_code = vec![0; terms.len()];
        for (term, dimension) in terms.iter().zip(0..) {
            dimensions_by_code[self.codes[term] as usize] = dimension;
        }
        TermOrder { terms, dimensions_by_code }
    }
}
