//! `graphcluster report`.

use std::path::PathBuf;

use clap::{Arg, ArgMatches, Command};
use futures::TryFutureExt;
use graphcluster_engine::options::{OptionKind, OptionSpec, OptionValue};

use super::arguments::SessionFlags;
use super::error::CommandError;
use super::session_runner::{SessionRunner, read_scripts};
use super::terminal::TerminalListener;
use crate::error::reword_error;
use crate::formats::writer::TextFormat;
use crate::report::Report;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    session: SessionFlags,
    /// The HTML file to write
    #[arg(long, value_name = "PATH", value_parser = parse_html_path)]
    output: PathBuf,
    /// The page title
    #[arg(long, default_value = "Cluster report")]
    title: String,
    /// Run the statements of a file first, to define tables; several files run in order
    #[arg(long = "file", value_name = "PATH")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    options: TableOptions,
}

impl Arguments {
    pub fn execute(self) -> Result<(), CommandError> {
        let scripts = read_scripts(&self.files)?;
        let report = Report { title: self.title, options: self.options.0 };
        SessionRunner::run_with_tables(&self.session, TerminalListener::with_deduplication(), |runner| {
            runner.run_scripts(&scripts, TextFormat::Table, None)?;
            let save = report.save(&runner.session, &self.output);
            runner.block_until_interrupted(save.map_err(|error| reword_error(error, append_flag_hints)))
        })
    }
}

/// Requires an HTML extension, so that a mistyped `--output` cannot overwrite a table.
fn parse_html_path(text: &str) -> Result<PathBuf, &'static str> {
    let is_html = [".html", ".htm"].iter().any(|extension| text.to_ascii_lowercase().ends_with(extension));
    if is_html { Ok(text.into()) } else { Err("expected a path that ends in .html") }
}

/// Appends the flag of each option that `message` mentions in SQL's syntax, `name => value`. The message itself is left
/// unchanged, because it may quote column names and values.
fn append_flag_hints(message: String) -> String {
    let is_mentioned = |spec: &&OptionSpec| message.contains(&format!(" {} => ", spec.name));
    let format_hint = |spec: &OptionSpec| format!("\n\tThe flag for {} is --{}.", spec.name, format_flag_name(spec));
    let hints: String = Report::list_options().into_iter().filter(is_mentioned).map(format_hint).collect();
    message + &hints
}

fn format_flag_name(spec: &OptionSpec) -> String {
    spec.name.replace('_', "-")
}

fn build_flag(spec: &OptionSpec) -> Arg {
    // clap requires `&'static str` names. The leak is bounded by the number of options.
    let long_name: &str = format_flag_name(spec).leak();
    let flag = Arg::new(spec.name).long(long_name).help(spec.help).help_heading("Table options");
    match spec.kind {
        OptionKind::TextList => flag.value_name("COLUMN,...").value_delimiter(',').action(clap::ArgAction::Append),
        OptionKind::Choice(choices) => flag.value_name("CHOICE").value_parser(choices.to_vec()),
        _ => flag.value_name("COLUMN"),
    }
}

/// The values of the flags that are generated from [`Report::list_options`].
struct TableOptions(Vec<(String, OptionValue)>);

impl clap::Args for TableOptions {
    fn augment_args(command: Command) -> Command {
        command.args(Report::list_options().into_iter().map(build_flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for TableOptions {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let parse_option = |spec: &OptionSpec| {
            let mut values: Vec<String> = matches.get_many(spec.name)?.cloned().collect();
            let value = match spec.kind {
                OptionKind::TextList => OptionValue::TextList(values),
                _ if values == ["NULL"] => OptionValue::Null,
                _ => OptionValue::Text(values.pop()?),
            };
            Some((spec.name.to_owned(), value))
        };
        Ok(Self(Report::list_options().into_iter().filter_map(parse_option).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
