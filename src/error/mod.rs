//! Error classification, context and formatting.
//!
//! Retries, exit statuses and Python exceptions depend on the [`ErrorKind`] that [`classify_error`] returns, never on
//! graphcluster's own messages. Where a library exposes a condition only as text, `third_party_text` matches it.

#[cfg(feature = "ballista")]
mod ballista;
mod classification;
mod context;
mod third_party_text;

pub use graphcluster_udfs::internal::{Error, ErrorKind};

#[cfg(feature = "ballista")]
pub use self::ballista::{decode_task_error, encode_task_error};
pub use self::classification::{classify_error, find_missing_table};
#[cfg(feature = "iceberg")]
pub use self::context::convert_catalog_error;
pub use self::context::{add_context, format_error, reword_error, wrap_external, wrap_io_error};
pub use self::third_party_text::{describe_yaml_error, is_caught_panic};
