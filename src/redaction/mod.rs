//! Redacts secrets from messages. Servers and libraries echo request data, so all text is redacted before it reaches a
//! log, an error message or the run history.

mod names;
mod registry;

pub use names::is_secret_parameter;
pub use registry::{REDACTED, redact, register_secret, register_secret_setting, register_url_secrets};
