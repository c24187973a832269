//! The shell and the progress bar, on a pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::path::Path;
use std::process::Child;
use std::ptr::null_mut;
use std::time::Instant;

use crate::command::build_command;
use crate::fixture::{GRAPH_SQL, TEST_TIMEOUT, build_endless_call};

struct Shell {
    process: Child,
    terminal: File,
}

impl Shell {
    fn start() -> Self {
        let (mut controller_fd, mut child_fd) = (0, 0);
        let mut size = libc::winsize { ws_row: 24, ws_col: 200, ws_xpixel: 0, ws_ypixel: 0 };
        // SAFETY: the pointers are valid for the call, and each new descriptor gets one owner.
        let (terminal, child_terminal) = unsafe {
            assert_eq!(
                libc::openpty(&raw mut controller_fd, &raw mut child_fd, null_mut(), null_mut(), &raw mut size),
                0
            );
            (File::from_raw_fd(controller_fd), File::from_raw_fd(child_fd))
        };
        let clone_terminal = || child_terminal.try_clone().unwrap();
        let mut command = build_command(Path::new("."), &["sql", "--format", "csv"]);
        let process = command
            .env("TERM", "xterm")
            .stdin(clone_terminal())
            .stdout(clone_terminal())
            .stderr(clone_terminal())
            .spawn()
            .unwrap();
        Self { process, terminal }
    }

    /// Reads the terminal until its output ends in `expected`.
    fn read_until(&mut self, expected: &str) {
        let (mut output, start) = (Vec::new(), Instant::now());
        while !output.ends_with(expected.as_bytes()) {
            let mut poll_fd = libc::pollfd { fd: self.terminal.as_raw_fd(), events: libc::POLLIN, revents: 0 };
            // SAFETY: the pointer is to one valid entry.
            let is_readable = unsafe { libc::poll(&raw mut poll_fd, 1, TEST_TIMEOUT.as_millis() as i32) } == 1;
            let mut byte = [0];
            assert!(
                is_readable && start.elapsed() < TEST_TIMEOUT && self.terminal.read_exact(&mut byte).is_ok(),
                "expected {expected} after {}",
                String::from_utf8_lossy(&output[output.len().saturating_sub(500)..])
            );
            output.extend(byte);
        }
    }

    fn enter_line(&mut self, prompt: &str, line: &str) {
        self.read_until(prompt);
        write!(self.terminal, "{line}\r").unwrap();
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[test]
fn shell_shows_progress_and_recovers_from_errors_and_sigint() {
    let mut shell = Shell::start();
    shell.enter_line("sql> ", &GRAPH_SQL.replace('\n', " "));
    shell.read_until("\n");
    shell.enter_line("sql> ", "SELECT upper('a;");
    shell.enter_line("...> ", "b') AS s;");
    shell.read_until("A;\r\nB");
    shell.enter_line("sql> ", "SELECT * FROM missing;");
    shell.read_until("error: table");

    shell.enter_line("sql> ", &format!("SELECT * FROM {};", build_endless_call()));
    shell.read_until("distinct edges");
    shell.read_until("░");
    // SAFETY: this signals only the child, which has not been waited for.
    unsafe { libc::kill(shell.process.id() as i32, libc::SIGINT) };
    shell.read_until("interrupted");

    shell.enter_line("sql> ", "SELECT count(*) * 1001 FROM nodes;");
    shell.read_until("120120");
    shell.enter_line("sql> ", "\\q");
    shell.read_until("\n");
    assert!(shell.process.wait().unwrap().success());
}
