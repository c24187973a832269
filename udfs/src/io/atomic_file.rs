//! Atomic replacement of a local file.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use datafusion::common::{DataFusionError, Result};
use tempfile::TempDir;

use super::sync::sync_parent_directories;
use super::temporary::TemporaryDirectoryGuard;
use crate::error::Error;

/// The pending new version of a local file. Dropping it without a commit leaves the old version unchanged.
pub struct AtomicFile {
    /// A sibling of `target`, because a rename is atomic only within one file system. A directory also holds the
    /// writer's own temporary files.
    staging_directory: TempDir,
    _guard: TemporaryDirectoryGuard,
    target: PathBuf,
}

impl AtomicFile {
    /// Prepares to replace `target`, and creates its parent directory if that is missing.
    pub fn new(target: &Path) -> Result<Self> {
        // Writes through a symbolic link instead of replacing it.
        let target = target.canonicalize().unwrap_or_else(|_| target.to_owned());
        let create_staging_directory = || {
            if target.exists() {
                check_regular_file(&target.metadata()?)?;
            }
            let absolute = std::path::absolute(&target)?;
            let parent = absolute.parent().unwrap_or(&absolute);
            fs::create_dir_all(parent)?;
            tempfile::Builder::new().prefix(".graphcluster-").tempdir_in(parent.canonicalize()?)
        };
        let staging_directory = create_staging_directory().map_err(|error| add_write_context(&target, error))?;
        Ok(Self { _guard: TemporaryDirectoryGuard::new(staging_directory.path()), staging_directory, target })
    }

    /// The path to write to. Readers of the target's directory ignore its extension.
    pub fn staging_path(&self) -> PathBuf {
        self.staging_directory.path().join("rows.partial")
    }

    /// Renames the staged file to the target, with the permissions of the file that it replaces. The contents and
    /// the rename are synced to disk.
    pub fn commit(self) -> Result<()> {
        self.sync_contents()?;
        let target = self.rename()?;
        sync_parent_directories([&target]).map_err(|error| add_write_context(&target, error))
    }

    /// Gives the staged file the permissions of the target, and syncs it.
    pub(super) fn sync_contents(&self) -> Result<()> {
        let sync_staged_file = || {
            let staged = File::open(self.staging_path())?;
            if let Ok(metadata) = self.target.metadata() {
                staged.set_permissions(metadata.permissions())?;
            }
            staged.sync_all()
        };
        sync_staged_file().map_err(|error| add_write_context(&self.target, error))
    }

    /// Replaces the target and returns its path. The caller syncs its directories.
    pub(super) fn rename(self) -> Result<PathBuf> {
        fs::rename(self.staging_path(), &self.target).map_err(|error| add_write_context(&self.target, error))?;
        Ok(self.target)
    }
}

/// Rejects a directory, a device or a pipe.
pub fn check_regular_file(metadata: &fs::Metadata) -> io::Result<()> {
    if metadata.is_file() { Ok(()) } else { Err(io::Error::other("the path is not a regular file")) }
}

fn add_write_context(target: &Path, error: io::Error) -> DataFusionError {
    Error::io(format_args!("cannot write {}", target.display()), error).into()
}
