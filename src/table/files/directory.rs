//! Lists and deletes the files of a table without a transaction log.

use std::collections::BTreeMap;

use datafusion::common::{Result, plan_err};
use futures::{StreamExt, stream};
use graphcluster_udfs::internal::run_blocking;

use super::partitioning::get_file_name;
use crate::formats::listing::{FileMetadata, Listing, is_hidden_file, list_location};
use crate::storage::{Location, Registry, compute_digest, sync_parent_directories};
use crate::table::opener::create_unexpected_delta_error;

/// Files by their path relative to the table's location. The path of a single file is empty.
pub type FileListing = BTreeMap<String, FileMetadata>;

/// Lists the files at `location` and in its partition directories, except hidden ones.
pub async fn list_files(location: &Location, registry: &Registry, is_single_file: bool) -> Result<FileListing> {
    let entries = match list_location(location, registry).await? {
        Listing::DeltaTable => return Err(create_unexpected_delta_error()),
        Listing::Missing => Vec::new(),
        Listing::Entries(entries) => entries,
    };
    match entries.first().map(|entry| entry.relative_path.as_os_str().is_empty()) {
        Some(true) if !is_single_file => return plan_err!("the path is a file, not a directory"),
        Some(false) if is_single_file => return plan_err!("the path is a directory, not a file"),
        _ => {}
    }
    let files =
        entries.into_iter().filter_map(|entry| Some((entry.relative_path.to_string_lossy().into_owned(), entry.file?)));
    Ok(files.filter(|(path, _)| !is_hidden_file(get_file_name(path))).collect())
}

/// A digest of the paths and versions of the `files` whose path satisfies `is_included`.
pub fn compute_files_digest(files: &FileListing, is_included: impl Fn(&str) -> bool) -> String {
    let versions = files.iter().filter(|(path, _)| is_included(path)).map(|(path, file)| (path, &file.version));
    compute_digest(&Vec::from_iter(versions))
}

/// `paths` are relative to `directory`. A file that is already deleted is not an error.
pub async fn delete_files(directory: &Location, registry: &Registry, paths: &[String]) -> Result<()> {
    let (store, _) = directory.resolve_object(registry)?;
    let object_paths = paths.iter().map(|path| Ok(directory.join(path).resolve_object(registry)?.1));
    let object_paths = object_paths.collect::<Result<Vec<_>>>()?;
    let mut deletions = store.delete_stream(stream::iter(object_paths).map(Ok).boxed());
    while let Some(result) = deletions.next().await {
        match result {
            Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
            Err(error) => return Err(error.into()),
        }
    }
    if let Location::Local(directory) = directory {
        let deleted_paths = Vec::from_iter(paths.iter().map(|path| directory.join(path)));
        run_blocking(move || Ok(sync_parent_directories(deleted_paths)?)).await?;
    }
    Ok(())
}
