//! Decides whether a failed attempt is retried, and after what delay.

use std::time::Duration;

use crate::error::classify_error;
use crate::pipeline::error::PipelineError;

pub const DEFAULT_INITIAL_DELAY: Duration = Duration::from_secs(5);
/// The limit of the backoff, unless `initial_delay` is longer.
const MAX_DELAY: Duration = Duration::from_secs(300);

/// Exponential backoff for transient errors.
pub struct RetryPolicy {
    pub max_retries: u32,
    pub initial_delay: Duration,
}

impl RetryPolicy {
    /// Returns the delay before the next attempt, or `None` if the run must fail with `error`.
    ///
    /// `attempt_count` includes the attempt that failed. The decision depends on the error's kind, not its message.
    pub fn get_retry_delay(&self, error: &PipelineError, attempt_count: u32) -> Option<Duration> {
        let is_transient = matches!(error, PipelineError::Failed(cause) if classify_error(cause).is_transient());
        (is_transient && attempt_count <= self.max_retries).then(|| {
            let max_delay = MAX_DELAY.max(self.initial_delay);
            (1..attempt_count).fold(self.initial_delay, |delay, _| delay.saturating_mul(2).min(max_delay))
        })
    }
}
