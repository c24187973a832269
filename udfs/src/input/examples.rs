//! Example values for messages.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// The formatted node ids that a message shows.
pub type IdExamples = Examples<3>;

/// The `CAPACITY` smallest distinct strings inserted so far. The result is independent of row order and partitioning.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Examples<const CAPACITY: usize>(BTreeSet<String>);

impl<const CAPACITY: usize> Examples<CAPACITY> {
    pub fn insert(&mut self, value: &str) {
        let is_candidate = self.0.len() < CAPACITY || self.0.last().is_some_and(|last| value < last.as_str());
        if is_candidate && !self.0.contains(value) {
            self.0.insert(value.to_owned());
            if self.0.len() > CAPACITY {
                self.0.pop_last();
            }
        }
    }

    pub fn merge(&mut self, other: Self) {
        other.iter().for_each(|value| self.insert(value));
    }

    pub fn first(&self) -> Option<&str> {
        self.iter().next()
    }

    /// Iterates in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }
}
