//! Removes the temporary files of cancelled queries before the process exits.

use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use datafusion::execution::DiskManager;
use graphcluster_udfs::internal::{is_staging_clean, list_temporary_directories};

use super::detached::has_running_tasks;

/// How long cancelled queries get to stop and to delete their own local files.
const STOP_TIMEOUT: Duration = Duration::from_millis(700);
/// How long they get to delete their staged files in an object store.
const REMOTE_CLEANUP_TIMEOUT: Duration = Duration::from_secs(40);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

static DISK_MANAGERS: Mutex<Vec<Weak<DiskManager>>> = Mutex::new(Vec::new());

/// Includes the directories to which `disk_manager` spills in [`remove_temporary_files`].
pub fn register_spill_directories(disk_manager: &Arc<DiskManager>) {
    let mut disk_managers = DISK_MANAGERS.lock().unwrap_or_else(PoisonError::into_inner);
    disk_managers.retain(|manager| manager.strong_count() > 0);
    disk_managers.push(Arc::downgrade(disk_manager));
}

/// Blocks until cancelled queries have deleted their files, or until a timeout.
pub fn wait_for_cancelled_queries() {
    wait_until(STOP_TIMEOUT, || !has_running_tasks() && list_temporary_directories().is_empty());
    wait_until(REMOTE_CLEANUP_TIMEOUT, is_staging_clean);
}

/// Deletes the local temporary directories of all queries, including running ones. The process must exit next.
pub fn remove_temporary_files() {
    let disk_managers = DISK_MANAGERS.lock().unwrap_or_else(PoisonError::into_inner);
    let spill_directories = disk_managers.iter().filter_map(Weak::upgrade).flat_map(|manager| manager.temp_dir_paths());
    for directory in spill_directories.chain(list_temporary_directories()) {
        // A running query may add a file during the first attempt.
        let _ = std::fs::remove_dir_all(&directory).or_else(|_| std::fs::remove_dir_all(&directory));
    }
}

fn wait_until(timeout: Duration, condition: impl Fn() -> bool) {
    let deadline = Instant::now() + timeout;
    while !condition() && Instant::now() < deadline {
        std::thread::sleep(POLL_INTERVAL);
    }
}
