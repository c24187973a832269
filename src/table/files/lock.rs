//! An exclusive lock on a local directory, shared by all processes and, on NFS, by all hosts.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

const LOCK_FILE_NAME: &str = ".graphcluster.lock";
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Dropping it releases the lock and removes the lock file. The kernel releases the lock of a killed process.
pub struct DirectoryLock {
    path: PathBuf,
    _file: File,
}

impl DirectoryLock {
    /// Creates `directory` if it is missing, and waits for its lock.
    pub async fn acquire(directory: &Path) -> io::Result<Self> {
        fs::create_dir_all(directory)?;
        let path = directory.join(LOCK_FILE_NAME);
        loop {
            // A file that another user created may be read-only, which is sufficient for locking.
            let file = File::options().append(true).create(true).open(&path);
            let file = file.or_else(|error| File::open(&path).or(Err(error)))?;
            match file.try_lock() {
                // The previous holder may have removed the file after it was opened here.
                Ok(()) if is_file_at(&file, &path)? => return Ok(Self { path, _file: file }),
                Ok(()) | Err(TryLockError::WouldBlock) => tokio::time::sleep(POLL_INTERVAL).await,
                // Without locks, the verification that follows each write still detects missing and extra files.
                Err(TryLockError::Error(error)) if error.kind() == ErrorKind::Unsupported => {
                    return Ok(Self { path, _file: file });
                }
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
    }
}

impl Drop for DirectoryLock {
    fn drop(&mut self) {
        // The file is removed while it is still locked. The next writer reuses a file that remains.
        let _ = fs::remove_file(&self.path);
    }
}

fn is_file_at(file: &File, path: &Path) -> io::Result<bool> {
    match path.metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        metadata => Ok(metadata?.ino() == file.metadata()?.ino()),
    }
}
