//! Standard output and standard error. Unlike `println!`, nothing here panics if a stream is full or closed.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use graphcluster_udfs::internal::escape_message;

use crate::redaction::redact;

static IS_STDOUT_CLOSED: AtomicBool = AtomicBool::new(false);

/// Standard output, with errors that name it.
pub struct StandardOutput;

impl Write for StandardOutput {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        io::stdout().write(bytes).map_err(record_output_error)
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush().map_err(record_output_error)
    }
}

fn record_output_error(error: io::Error) -> io::Error {
    IS_STDOUT_CLOSED.fetch_or(error.kind() == io::ErrorKind::BrokenPipe, Ordering::Relaxed);
    io::Error::new(error.kind(), format!("cannot write to standard output: {error}"))
}

/// Whether a write has failed because the reader of standard output has exited, as in `graphcluster sql ... | head`.
pub fn is_stdout_closed() -> bool {
    IS_STDOUT_CLOSED.load(Ordering::Relaxed)
}

/// Redacts and escapes `message` for a log.
pub fn sanitize_message(message: impl Display) -> String {
    escape_message(&redact(&message.to_string()))
}

/// Writes `message` to standard error, redacted and escaped.
pub fn log_message(message: impl Display) {
    write_stderr_line(sanitize_message(message));
}

/// Writes `line` unchanged. A failure is ignored: it must not fail the work, and there is nowhere to report it.
pub fn write_stderr_line(line: impl Display) {
    // A single write keeps the line whole in a log that several processes share.
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}
