//! Lists the files at or under a location, locally or in an object store.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use datafusion::common::{DataFusionError, Result};
use futures::TryStreamExt;
use graphcluster_udfs::internal::{describe_local_file, run_blocking};
use object_store::ObjectMeta;
use object_store::path::Path as ObjectPath;

use super::delta_detection::DELTA_LOG_DIRECTORY;
use super::format::{FileSuffix, is_data_file};
use crate::storage::{Location, Registry, format_object_version};

pub enum Listing {
    Missing,
    DeltaTable,
    /// Sorted by relative path.
    Entries(Vec<Entry>),
}

pub struct Entry {
    /// Relative to the listed location. Empty if the location is this file.
    pub relative_path: PathBuf,
    /// `None` for a subdirectory that was not traversed.
    pub file: Option<FileMetadata>,
    /// Whether this is a subdirectory with a data file at any depth.
    pub contains_data_file: bool,
}

pub struct FileMetadata {
    /// For a local file, `object.location` is empty.
    pub object: ObjectMeta,
    /// Changes whenever the file is modified. Run fingerprints hash it, so a new format causes a repeated run.
    pub version: String,
}

impl Entry {
    pub fn is_root(&self) -> bool {
        self.relative_path.as_os_str().is_empty()
    }

    pub(super) fn from_file(relative_path: PathBuf, metadata: FileMetadata) -> Self {
        Self { relative_path, file: Some(metadata), contains_data_file: false }
    }

    fn from_local_file(relative_path: PathBuf, metadata: &Metadata) -> Self {
        let mut version = format!("{} {:?}", metadata.len(), metadata.modified().ok());
        // A rename or a copy may keep the size and the modification time, but it sets the status change time.
        if (metadata.ctime(), metadata.ctime_nsec()) != (metadata.mtime(), metadata.mtime_nsec()) {
            version += &format!(" {}.{:09}", metadata.ctime(), metadata.ctime_nsec());
        }
        Self::from_file(
            relative_path,
            FileMetadata { object: describe_local_file(ObjectPath::default(), metadata), version },
        )
    }

    fn from_object(relative_path: PathBuf, object: ObjectMeta) -> Self {
        Self::from_file(relative_path, FileMetadata { version: format_object_version(&object), object })
    }
}

/// Lists `location`, descending only into partition directories (`key=value`).
pub async fn list_location(location: &Location, registry: &Registry) -> Result<Listing> {
    let entries = match location {
        Location::Local(path) => {
            let path = path.clone();
            run_blocking(move || Ok(list_local_path(&path)?)).await?
        }
        Location::Remote(_) => list_remote_path(location, registry).await?,
    };
    let Some(mut entries) = entries else { return Ok(Listing::Missing) };
    if entries.iter().any(|entry| entry.relative_path == Path::new(DELTA_LOG_DIRECTORY)) {
        return Ok(Listing::DeltaTable);
    }
    entries.sort_by(|left, right| left.relative_path.cmp(&right.relative_path));
    Ok(Listing::Entries(entries))
}

/// Whether `location` is a file on a web server, which has no directories.
pub fn is_web_location(location: &Location) -> bool {
    matches!(location, Location::Remote(url) if url.scheme().starts_with("http"))
}

/// Whether table readers skip a file of this name, such as `_SUCCESS` or `.part.crc`.
pub fn is_hidden_file(name: &str) -> bool {
    name.starts_with(['.', '_'])
}

fn is_partition_directory(name: &str) -> bool {
    name.contains('=') && !name.starts_with('.')
}

/// Returns `None` if `root` does not exist.
fn list_local_path(root: &Path) -> io::Result<Option<Vec<Entry>>> {
    match root.metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Ok(metadata) if metadata.is_dir() => {}
        metadata => return Ok(Some(vec![Entry::from_local_file(PathBuf::new(), &metadata?)])),
    }
    let mut entries = Vec::new();
    let mut pending_directories = vec![PathBuf::new()];
    while let Some(directory) = pending_directories.pop() {
        for entry in root.join(&directory).read_dir()? {
            let name = entry?.file_name();
            let relative_path = directory.join(&name);
            let (name, path) = (name.to_string_lossy(), root.join(&relative_path));
            match path.metadata() {
                Ok(metadata) if metadata.is_dir() && is_partition_directory(&name) => {
                    pending_directories.push(relative_path);
                }
                Ok(metadata) if metadata.is_dir() => {
                    let contains_data_file = !is_hidden_file(&name) && contains_local_data_file(&path);
                    entries.push(Entry { relative_path, file: None, contains_data_file });
                }
                // A concurrent writer may already have deleted its temporary file.
                Err(_) if is_hidden_file(&name) => {}
                // Likewise a file that it replaced with others. A broken symbolic link remains an error.
                Err(error) if error.kind() == io::ErrorKind::NotFound && !path.is_symlink() => {}
                metadata => entries.push(Entry::from_local_file(relative_path, &metadata?)),
            }
        }
    }
    Ok(Some(entries))
}

/// Skips what it cannot list, such as `lost+found`.
fn contains_local_data_file(directory: &Path) -> bool {
    directory.read_dir().into_iter().flatten().flatten().any(|entry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_directory = entry.file_type().is_ok_and(|file_type| file_type.is_dir());
        !is_hidden_file(&name)
            && if is_directory { contains_local_data_file(&entry.path()) } else { is_data_file(&name) }
    })
}

/// Returns `None` if `root` is neither an object nor a prefix of objects.
async fn list_remote_path(root: &Location, registry: &Registry) -> Result<Option<Vec<Entry>>> {
    let to_entries = |object| vec![Entry::from_object(PathBuf::new(), object)];
    let has_data_suffix = FileSuffix::from_path(Path::new(&root.to_string())).is_some();
    match root.head(registry).await {
        Ok(object) if is_web_location(root) => Ok(object.map(to_entries)),
        Ok(Some(object)) if object.size > 0 => Ok(Some(to_entries(object))),
        // Some stores report a directory as an empty object.
        Ok(object) => {
            Ok(list_remote_prefix(root, registry).await?.or(object.filter(|_| has_data_suffix).map(to_entries)))
        }
        // A policy for `lake/payments/*` does not cover the key `lake/payments`.
        Err(error) if is_permission_denied(&error) && !is_web_location(root) => {
            match list_remote_prefix(root, registry).await? {
                None if has_data_suffix || is_listed_as_object(root, registry).await? => Err(error),
                entries => Ok(entries),
            }
        }
        Err(error) => Err(error),
    }
}

fn is_permission_denied(error: &DataFusionError) -> bool {
    matches!(error, DataFusionError::ObjectStore(cause) if matches!(**cause, object_store::Error::PermissionDenied { .. }))
}

/// Whether the parent of `location` can be listed, and has an object of that name.
async fn is_listed_as_object(location: &Location, registry: &Registry) -> Result<bool> {
    let (store, path) = location.resolve_object(registry)?;
    let parent: ObjectPath = path.parts().take(path.parts().count().saturating_sub(1)).collect();
    let siblings = store.list_with_delimiter(Some(&parent)).await;
    Ok(siblings.is_ok_and(|siblings| siblings.objects.iter().any(|object| object.location == path)))
}

/// Returns `None` if there is no entry under `root`.
async fn list_remote_prefix(root: &Location, registry: &Registry) -> Result<Option<Vec<Entry>>> {
    let mut entries = Vec::<Entry>::new();
    let mut objects = root.list(registry)?;
    while let Some((relative_path, object)) = objects.try_next().await? {
        let segments: Vec<_> = relative_path.split('/').collect();
        let (name, directories) = segments.split_last().expect("split yields at least one item");
        // Cloud consoles and Hadoop create empty objects as directory markers, which precede their contents.
        let is_empty_file = |entry: &Entry| entry.file.as_ref().is_some_and(|file| file.object.size == 0);
        entries.pop_if(|last| is_empty_file(last) && Path::new(&relative_path).starts_with(&last.relative_path));
        match directories.iter().position(|name| !is_partition_directory(name)) {
            None if object.size == 0 && FileSuffix::from_path(Path::new(name)).is_none() => {}
            None => entries.push(Entry::from_object(PathBuf::from(&relative_path), object)),
            Some(depth) => {
                let directory: PathBuf = segments[..=depth].iter().collect();
                let is_visible = !segments[depth..].iter().any(|name| is_hidden_file(name));
                let contains_data_file = is_visible && object.size > 0 && is_data_file(name);
                match entries.last_mut().filter(|last| last.relative_path == directory) {
                    Some(last) => last.contains_data_file |= contains_data_file,
                    None => entries.push(Entry { relative_path: directory, file: None, contains_data_file }),
                }
                if segments[0] == DELTA_LOG_DIRECTORY {
                    break;
                }
            }
        }
    }
    Ok(Some(entries).filter(|entries| !entries.is_empty()))
}
