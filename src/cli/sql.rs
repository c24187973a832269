//! `graphcluster sql`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use datafusion::common::Result;

use super::arguments::SessionFlags;
use super::error::CommandError;
use super::session_runner::{OutputFile, SessionRunner, read_scripts};
use super::shell::run_shell;
use super::terminal::TerminalListener;
use crate::formats::format::FileFormat;
use crate::formats::writer::{OutputFormat, TextFormat};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    session: SessionFlags,
    /// Write the last statement's rows to a file, in the format of its extension
    #[arg(long, value_name = "PATH", value_parser = parse_output_file)]
    output: Option<OutputFile>,
    /// The format of rows on standard output
    #[arg(long, default_value = "table")]
    format: TextFormat,
    /// Run the statements of a file; several files run in order, and before the query
    #[arg(long = "file", value_name = "PATH")]
    files: Vec<PathBuf>,
    /// SQL statements, separated by semicolons
    query: Option<String>,
}

fn parse_output_file(text: &str) -> Result<OutputFile, String> {
    match OutputFormat::from_path(text.as_ref()) {
        Some(format) => Ok(OutputFile { path: text.into(), format }),
        None => Err(format!("expected a path that ends in {}, or in .xlsx", FileFormat::EXTENSIONS)),
    }
}

impl Arguments {
    pub fn execute(self) -> Result<(), CommandError> {
        let scripts = self.collect_scripts()?;
        if scripts.is_none() && self.output.is_some() {
            let message = "--output requires a query or --file; in the shell, use COPY\n";
            return Err(CommandError::Usage(clap::Error::raw(
                clap::error::ErrorKind::MissingRequiredArgument,
                message,
            )));
        }
        SessionRunner::run_with_tables(&self.session, TerminalListener::default(), |runner| match scripts {
            Some(scripts) => runner.run_scripts(&scripts, self.format, self.output.as_ref()),
            None => run_shell(runner, self.format),
        })
    }

    /// Returns the SQL of `--file` and the query, or else of standard input. `None` selects the interactive shell.
    fn collect_scripts(&self) -> Result<Option<Vec<String>>> {
        if self.query.is_some() || !self.files.is_empty() {
            return Ok(Some(read_scripts(&self.files)?.into_iter().chain(self.query.clone()).collect()));
        }
        Ok(if io::stdin().is_terminal() { None } else { Some(vec![io::read_to_string(io::stdin())?]) })
    }
}
