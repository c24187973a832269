//! The command line. Each subcommand has a module of the same name, with its `Arguments` and its `execute`.
//! `error` maps errors to exit statuses.

mod arguments;
mod backfill;
#[cfg(feature = "ballista")]
mod ballista;
mod doctor;
mod error;
mod history;
mod json_log;
mod output;
mod pipeline_runner;
mod process;
mod report;
mod run;
mod schedule;
mod schema;
mod session_runner;
mod shell;
mod signals;
mod sql;
mod terminal;
mod usage_error;
mod validate;

use std::ffi::OsString;

use clap::Parser;
use error::CommandError;
#[doc(hidden)]
pub use process::hide_caught_panics;

/// Deep graph clustering from SQL.
#[derive(Parser)]
#[command(name = "graphcluster", version)]
enum Command {
    /// Run SQL, or start an interactive shell if no query is given
    Sql(sql::Arguments),
    /// Run a pipeline for one date
    Run(run::Arguments),
    /// Validate a pipeline, without training or writing
    Validate(validate::Arguments),
    /// Run a pipeline for each date of a range, oldest first
    Backfill(backfill::Arguments),
    /// Run pipelines on their cron schedules, until stopped
    Schedule(schedule::Arguments),
    /// Show a pipeline's run history
    History(history::Arguments),
    /// Print the JSON Schema of pipeline files
    Schema,
    /// Write an HTML report on a clustering, from the tables edges, clusters and, optionally, features
    Report(report::Arguments),
    /// Start a Ballista scheduler or executor
    #[cfg(feature = "ballista")]
    #[command(subcommand)]
    Ballista(ballista::Arguments),
    /// Show the detected libtorch, devices, threads and memory
    Doctor(doctor::Arguments),
}

/// Runs a command line and exits the process. `arguments` starts with the program name.
/// Must be called before any other thread is started.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ! {
    process::configure_allocator();
    process::enable_huge_pages();
    process::ignore_sigpipe();
    process::hide_caught_panics();
    let arguments = Vec::from_iter(arguments);
    let result = match Command::try_parse_from(&arguments) {
        Ok(command) => execute_command(command),
        // The text of `--help` or `--version`.
        Err(error) if !error.use_stderr() => error.print().map_err(CommandError::from),
        Err(error) => Err(CommandError::Usage(usage_error::redact_usage_error(error, &arguments))),
    };
    if output::is_stdout_closed() {
        process::exit_by_sigpipe();
    }
    process::exit_immediately(match result {
        Ok(()) => 0,
        Err(error) => {
            error.print_message();
            error.get_exit_status()
        }
    })
}

fn execute_command(command: Command) -> Result<(), CommandError> {
    match command {
        Command::Sql(arguments) => arguments.execute(),
        Command::Run(arguments) => arguments.execute(),
        Command::Validate(arguments) => arguments.execute(),
        Command::Backfill(arguments) => arguments.execute(),
        Command::Schedule(arguments) => arguments.execute(),
        Command::History(arguments) => arguments.execute(),
        Command::Schema => schema::print_schema(),
        Command::Report(arguments) => arguments.execute(),
        #[cfg(feature = "ballista")]
        Command::Ballista(arguments) => arguments.execute(),
        Command::Doctor(arguments) => arguments.execute(),
    }
}
