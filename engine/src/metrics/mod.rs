//! Evaluation of any clustering: against known labels, on the graph, and on the features.

mod membership;
mod modularity;
mod profile;
mod supervised;

pub use membership::Membership;
pub use modularity::{ClusterGraph, ClusterLink, ClusterQuality};
pub use profile::ColumnProfile;
pub use supervised::{ContingencyTable, MatchingLimitError};
