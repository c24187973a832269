//! The interactive shell of `graphcluster sql`.

use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use rustyline::error::ReadlineError;
use rustyline::history::MemHistory;
use rustyline::{Config, Editor};

use super::error::CommandError;
use super::output::{is_stdout_closed, write_stderr_line};
use super::session_runner::SessionRunner;
use super::signals::enable_interactive_mode;
use crate::error::wrap_external;
use crate::formats::writer::TextFormat;

const HELP: &str = "End a statement with a semicolon. SHOW TABLES; lists the tables.\n\
                    Ctrl-C cancels a query, and Ctrl-D or \\q exits.";

pub fn run_shell(runner: &SessionRunner, format: TextFormat) -> Result<(), CommandError> {
    enable_interactive_mode();
    write_stderr_line(format_args!("graphcluster {}\n{HELP}", env!("CARGO_PKG_VERSION")));
    let mut history = MemHistory::new();
    loop {
        // An editor handles SIGINT until it is dropped, which would prevent Ctrl-C from cancelling the query.
        let mut editor = Editor::with_history(Config::default(), history).map_err(wrap_external)?;
        let Some(script) = read_script(&mut editor).map_err(wrap_external)? else { return Ok(()) };
        history = std::mem::take(editor.history_mut());
        drop(editor);
        match runner.run_scripts(&[script], format, None) {
            Err(error) if is_stdout_closed() || matches!(error, CommandError::Interrupted(libc::SIGTERM)) => {
                return Err(error);
            }
            Err(error) => error.print_message(),
            Ok(()) => {}
        }
    }
}

/// Reads lines up to a terminating semicolon. Returns `None` if the user exits.
fn read_script(editor: &mut Editor<(), MemHistory>) -> rustyline::Result<Option<String>> {
    let mut script = String::new();
    while !is_complete(&script) {
        let line = match editor.readline(if script.is_empty() { "sql> " } else { "...> " }) {
            Err(ReadlineError::Interrupted) => {
                script.clear();
                continue;
            }
            Err(ReadlineError::Eof) => return Ok(None),
            line => line?,
        };
        if script.is_empty() {
            match line.trim().trim_end_matches(';') {
                "" => continue,
                "\\q" | "quit" | "exit" => return Ok(None),
                "\\?" | "help" => {
                    write_stderr_line(HELP);
                    continue;
                }
                _ => {}
            }
        }
        script.push_str(&line);
        script.push('\n');
    }
    editor.add_history_entry(script.trim_end())?;
    Ok(Some(script))
}

/// Whether `script` ends in a semicolon outside any string literal or comment.
fn is_complete(script: &str) -> bool {
    Tokenizer::new(&GenericDialect, script).tokenize().is_ok_and(|tokens| {
        tokens.iter().rfind(|token| !matches!(token, Token::Whitespace(_))) == Some(&Token::SemiColon)
    })
}
