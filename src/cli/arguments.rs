//! The flags and value parsers that several subcommands share.

use std::path::PathBuf;

use chrono::{Datelike, NaiveDate};
use clap::builder::RangedU64ValueParser;

use crate::ballista::Ballista;
use crate::resources::{available_memory, available_threads};

/// A higher `--threads` exceeds any machine's core count, and only exhausts the process's resource limits.
const MAX_THREAD_COUNT: u64 = 1024;

#[derive(clap::Args)]
pub struct SessionFlags {
    /// Register a file, a directory of files or a Delta table, by path or URL
    #[arg(long = "table", value_name = "NAME=PATH", value_parser = parse_table)]
    pub tables: Vec<NamedTable>,
    #[command(flatten)]
    pub execution: ExecutionFlags,
}

#[derive(Clone)]
pub struct NamedTable {
    pub name: String,
    pub path: PathBuf,
}

#[derive(clap::Args)]
pub struct ExecutionFlags {
    #[command(flatten)]
    pub limits: ResourceLimits,
    /// Execute queries on the Ballista cluster whose scheduler has this URL
    #[arg(long, value_name = "URL")]
    ballista: Option<String>,
    /// A directory or URL that every host of the cluster can write [default: the temporary directory, on loopback]
    #[arg(long, value_name = "PATH", requires = "ballista")]
    staging: Option<String>,
}

impl ExecutionFlags {
    pub fn get_ballista_config(&self) -> Option<Ballista> {
        self.ballista.clone().map(|url| Ballista { url, staging: self.staging.clone() })
    }
}

#[derive(clap::Args)]
pub struct ResourceLimits {
    /// The memory limit for queries and training, as in 4G [default: all available memory]
    #[arg(long, value_name = "SIZE", value_parser = parse_memory_limit)]
    memory_limit: Option<usize>,
    /// The thread count for reading, SQL and training [default: one per core]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_THREAD_COUNT))]
    threads: Option<usize>,
}

impl ResourceLimits {
    pub fn get_thread_count(&self) -> usize {
        self.threads.unwrap_or_else(available_threads)
    }

    pub fn get_memory_limit(&self) -> usize {
        self.memory_limit.unwrap_or_else(available_memory)
    }
}

#[derive(clap::Args, Default)]
pub struct RunFlags {
    /// Open the tables and plan every query, but compute and write nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Run even if a finished run had the same inputs
    #[arg(long)]
    pub force: bool,
}

pub fn parse_date(text: &str) -> Result<NaiveDate, &'static str> {
    let date = text.parse::<NaiveDate>().ok().filter(|date| (1000..=9999).contains(&date.year()));
    date.ok_or("expected a date such as 2027-01-31")
}

fn parse_table(text: &str) -> Result<NamedTable, &'static str> {
    match text.split_once('=') {
        Some((name, path)) if !name.is_empty() && !path.is_empty() => {
            Ok(NamedTable { name: name.into(), path: path.into() })
        }
        _ => Err("expected NAME=PATH, as in edges=edges.parquet"),
    }
}

fn parse_memory_limit(text: &str) -> Result<usize, &'static str> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text).ok();
    let bytes = bytes.and_then(|bytes| bytes.try_into().ok()).filter(|&bytes| bytes > 0);
    bytes.ok_or("expected a positive size, as in 512M or 4G")
}
