//! Stores a pipeline's run records: one JSON file per run, in one directory per run date.

use std::fs::{File, TryLockError};
use std::io;
use std::time::Duration;

use chrono::NaiveDate;
use datafusion::common::{DataFusionError, Result};
use futures::{StreamExt, TryStreamExt, future, stream};
use object_store::ObjectStoreExt;
use object_store::path::Path as ObjectPath;
use serde_json::Value;

use super::format_v1::FORMAT_VERSION;
use super::record::RunRecord;
use crate::error::{Error, ErrorKind, reword_error, wrap_external, wrap_io_error};
use crate::storage::{AtomicWriter, Location, Registry, compute_digest};

const DATE_DIRECTORY_PREFIX: &str = "run_date=";
const MAX_CONCURRENT_READS: usize = 16;
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The history of one pipeline. Its methods return runs in order of start time.
pub struct HistoryStore {
    pub location: Location,
    pub registry: Registry,
}

impl HistoryStore {
    /// Writes `record` atomically, replacing any earlier record of the same run.
    pub async fn save_run(&self, record: &RunRecord) -> Result<()> {
        let mut record = record.clone();
        record.redact_secrets();
        let json = serde_json::to_value(&record).map_err(wrap_external)?;
        let file = self.get_date_directory(record.run_date).join(&format!("{}.json", record.run_id));
        AtomicWriter::new(&file, &self.registry)?.write_and_commit(format!("{json}\n").as_bytes()).await
    }

    pub async fn read_all_runs(&self) -> Result<Vec<RunRecord>> {
        self.read_runs(&self.location, None).await
    }

    pub async fn read_runs_for_date(&self, run_date: NaiveDate) -> Result<Vec<RunRecord>> {
        self.read_runs(&self.get_date_directory(run_date), None).await
    }

    /// Reads the runs, of any run date, that started after the run `run_id`.
    pub async fn read_runs_after(&self, run_id: &str) -> Result<Vec<RunRecord>> {
        self.read_runs(&self.location, Some(run_id)).await
    }

    /// Returns the runs that match `predicate`, from the latest run date that has any.
    pub async fn find_latest_runs(&self, predicate: impl Fn(&RunRecord) -> bool) -> Result<Vec<RunRecord>> {
        let (store, prefix) = self.location.resolve_object(&self.registry)?;
        let listing = store.list_with_delimiter(Some(&prefix)).await;
        let directories = listing.map_err(|error| wrap_io_error("read", &self.location, error))?.common_prefixes;
        let parse_date = |path: &ObjectPath| path.filename()?.strip_prefix(DATE_DIRECTORY_PREFIX)?.parse().ok();
        let mut run_dates: Vec<NaiveDate> = directories.iter().filter_map(parse_date).collect();
        run_dates.sort();
        while let Some(run_date) = run_dates.pop() {
            let mut runs = self.read_runs_for_date(run_date).await?;
            runs.retain(&predicate);
            if !runs.is_empty() {
                return Ok(runs);
            }
        }
        Ok(Vec::new())
    }

    fn get_date_directory(&self, run_date: NaiveDate) -> Location {
        self.location.join(&format!("{DATE_DIRECTORY_PREFIX}{run_date}"))
    }

    async fn read_runs(&self, directory: &Location, after_run_id: Option<&str>) -> Result<Vec<RunRecord>> {
        let is_selected = |path: &str| {
            let run_id = path.rsplit('/').next().and_then(|name| name.strip_suffix(".json"));
            run_id.is_some_and(|run_id| run_id > after_run_id.unwrap_or_default() && !run_id.starts_with('.'))
        };
        let read_files = async {
            let files = directory.list(&self.registry)?.try_filter(|(path, _)| future::ready(is_selected(path)));
            let reads: Vec<_> = files.map_ok(|(path, _)| self.read_run(directory.join(&path))).try_collect().await?;
            stream::iter(reads).buffer_unordered(MAX_CONCURRENT_READS).try_collect::<Vec<_>>().await
        };
        let mut runs = read_files.await.map_err(|error| wrap_io_error("read", &"the history", error))?;
        runs.sort_by(|left, right| left.run_id.cmp(&right.run_id));
        Ok(runs)
    }

    async fn read_run(&self, file: Location) -> Result<RunRecord> {
        let (store, path) = file.resolve_object(&self.registry)?;
        let to_corrupt_error = |cause: serde_json::Error| {
            let message = format!("{file} is not a valid run record ({cause}). Remove the file");
            DataFusionError::from(Error::new(ErrorKind::InvalidInput, message).with_cause(cause))
        };
        let json: Value = serde_json::from_slice(&store.get(&path).await?.bytes().await?).map_err(to_corrupt_error)?;
        if let Some(version) = json["format"].as_u64().filter(|&version| version > u64::from(FORMAT_VERSION)) {
            let message = format!("{file} has history format {version}, which requires a newer graphcluster");
            return Err(Error::new(ErrorKind::InvalidInput, message).into());
        }
        serde_json::from_value(json).map_err(to_corrupt_error)
    }

    /// Acquires the host-wide lock `name`, and calls `on_wait` once if another process holds it. The lock is released
    /// when the returned file is closed, which the kernel also does for a killed process.
    pub async fn acquire_lock(&self, name: &str, on_wait: impl FnOnce()) -> Result<File> {
        let path = match &self.location {
            Location::Local(directory) => directory.join(format!(".{name}.lock")),
            Location::Remote(url) => {
                std::env::temp_dir().join(format!("graphcluster-{}.lock", compute_digest(&(url, name))))
            }
        };
        let open_file = || {
            path.parent().map(std::fs::create_dir_all).transpose()?;
            // A file that another user created may be read-only, which is sufficient for locking.
            File::options().append(true).create(true).open(&path).or_else(|error| File::open(&path).or(Err(error)))
        };
        let to_lock_error = |cause: io::Error| {
            let error = wrap_io_error("write", &path.display(), cause);
            reword_error(error, |message| format!("{message}. Set history to a writable location"))
        };
        let file = open_file().map_err(to_lock_error)?;
        let mut on_wait = Some(on_wait);
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::WouldBlock) => on_wait.take().into_iter().for_each(|callback| callback()),
                Err(TryLockError::Error(error)) => return Err(to_lock_error(error)),
            }
            tokio::time::sleep(LOCK_POLL_INTERVAL).await;
        }
    }
}
