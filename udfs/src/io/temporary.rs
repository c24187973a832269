//! The list of this process's local temporary directories, for a host that exits without running their destructors.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

static DIRECTORIES: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// Keeps a directory in [`list_temporary_directories`] until it is dropped. It does not delete the directory.
pub struct TemporaryDirectoryGuard(PathBuf);

impl TemporaryDirectoryGuard {
    /// Adds `path`, which must be unique and contain only temporary files.
    pub fn new(path: &Path) -> Self {
        lock_directories().insert(path.to_owned());
        Self(path.to_owned())
    }
}

impl Drop for TemporaryDirectoryGuard {
    fn drop(&mut self) {
        lock_directories().remove(&self.0);
    }
}

/// Returns the directories that have a [`TemporaryDirectoryGuard`].
pub fn list_temporary_directories() -> Vec<PathBuf> {
    lock_directories().iter().cloned().collect()
}

fn lock_directories() -> MutexGuard<'static, BTreeSet<PathBuf>> {
    DIRECTORIES.lock().unwrap_or_else(PoisonError::into_inner)
}
