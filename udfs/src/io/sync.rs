//! Makes local files and their directory entries durable. These functions block.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

/// Syncs the contents of each file in `paths`, and then the directories that lead to them.
pub fn sync_files(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> io::Result<()> {
    let paths = Vec::from_iter(paths);
    paths.iter().try_for_each(|path| File::open(path)?.sync_all())?;
    sync_parent_directories(paths)
}

/// Syncs each ancestor directory of `paths` once, so that a creation, rename or deletion survives a power failure.
/// All ancestors are included, because a killed process may have created one without syncing its parent.
pub fn sync_parent_directories(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> io::Result<()> {
    let mut directories = BTreeSet::<PathBuf>::new();
    for path in paths {
        directories.extend(std::path::absolute(path)?.ancestors().skip(1).map(Path::to_owned));
    }
    for directory in directories.iter().rev() {
        match File::open(directory).and_then(|directory| directory.sync_all()) {
            Err(error) if is_sync_unavailable(&error) => {}
            result => result?,
        }
    }
    Ok(())
}

/// An ancestor may be unreadable, or on a read-only or FUSE file system that cannot sync directories.
fn is_sync_unavailable(error: &io::Error) -> bool {
    use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
    matches!(error.kind(), PermissionDenied | InvalidInput | ReadOnlyFilesystem | Unsupported)
}
