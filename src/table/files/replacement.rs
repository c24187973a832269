//! Replaces a set of files in a directory, so that concurrent writers leave one complete result.
//!
//! Writers to a local directory hold a lock. Object stores have no lock that ends with its holder's process, so each
//! writer instead verifies after its last change that the set consists of exactly its own files, and otherwise writes
//! again after a random delay. Whoever changes the directory last has therefore verified its final state.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use datafusion::common::Result;
use uuid::Uuid;

use super::directory::{FileListing, delete_files, list_files};
use super::lock::DirectoryLock;
use super::staging::{FileStager, WrittenFile, WrittenFiles};
use crate::error::{Error, ErrorKind};
use crate::formats::listing::FileMetadata;
use crate::storage::{Location, Registry};

const MAX_ATTEMPTS: u32 = 12;
/// The limit of the delay before another attempt, as a multiple of the duration of the failed one.
const MAX_BACKOFF_FACTOR: u32 = 8;

/// A result that can be written as files, repeatedly.
#[async_trait]
pub trait FileSource: Sync {
    /// Whether the result replaces the file at the relative `path`. True for every file that it stages.
    fn is_replaced(&self, path: &str) -> bool;

    /// Whether to compare each file with the existing one, and to leave that in place if they are identical.
    fn keeps_identical_files(&self) -> bool {
        false
    }

    async fn stage_files(&self, stager: &mut FileStager<'_>) -> Result<()>;
}

pub struct Replacement {
    /// Whether any file was written or deleted.
    pub has_changes: bool,
    /// All files of the directory afterwards.
    pub files: FileListing,
}

/// Writes the files of `source`, and deletes the other files that it replaces.
pub async fn replace_files(directory: &Location, registry: &Registry, source: &dyn FileSource) -> Result<Replacement> {
    let _lock = match directory {
        Location::Local(path) => Some(DirectoryLock::acquire(path).await?),
        Location::Remote(_) => None,
    };
    let mut has_changes = false;
    for attempt in 1..=MAX_ATTEMPTS {
        let start_time = Instant::now();
        let reusable_files = match attempt > 1 || source.keeps_identical_files() {
            true => list_files(directory, registry, false).await?,
            false => FileListing::new(),
        };
        let mut stager = FileStager::new(directory, registry, &reusable_files);
        source.stage_files(&mut stager).await?;
        let written_files = stager.commit().await?;
        has_changes |= written_files.values().any(|file| file.is_new);

        let are_files_intact = |files: &FileListing| {
            let is_intact = |(path, file)| is_file_intact(file, reusable_files.get(path), files.get(path));
            written_files.iter().all(is_intact)
        };
        let mut files = list_files(directory, registry, false).await?;
        let stale_paths = find_stale_paths(&files, &written_files, source);
        if are_files_intact(&files) && !stale_paths.is_empty() {
            delete_files(directory, registry, &stale_paths).await?;
            has_changes = true;
            files = list_files(directory, registry, false).await?;
        }
        if are_files_intact(&files) && find_stale_paths(&files, &written_files, source).is_empty() {
            return Ok(Replacement { has_changes, files });
        }
        if attempt < MAX_ATTEMPTS {
            tokio::time::sleep(draw_backoff(start_time.elapsed(), attempt)).await;
        }
    }
    let message = format!("another writer changed the directory during all {MAX_ATTEMPTS} attempts. Run again");
    Err(Error::new(ErrorKind::Conflict, message).into())
}

/// Whether `written` is still in place. `before` and `after` are its entries in the listings around the write.
fn is_file_intact(written: &WrittenFile, before: Option<&FileMetadata>, after: Option<&FileMetadata>) -> bool {
    // The listing of an object store may omit empty objects.
    let Some(after) = after else { return written.size == 0 };
    if !written.is_new {
        return before.is_some_and(|before| before.version == after.version);
    }
    // Azure quotes an ETag in a response header, but not in a listing.
    let listed_e_tag = after.object.e_tag.as_deref().map(|e_tag| e_tag.trim_matches('"'));
    after.object.size == written.size
        && written.e_tag.as_deref().is_none_or(|e_tag| listed_e_tag == Some(e_tag.trim_matches('"')))
}

fn find_stale_paths(files: &FileListing, written_files: &WrittenFiles, source: &dyn FileSource) -> Vec<String> {
    files.keys().filter(|path| source.is_replaced(path) && !written_files.contains_key(*path)).cloned().collect()
}

/// Returns a random delay that grows with `attempt`, so that one of two colliding writers finishes first.
fn draw_backoff(attempt_duration: Duration, attempt: u32) -> Duration {
    let random_bits = Uuid::new_v4().as_fields().0;
    let fraction = f64::from(random_bits) / f64::from(u32::MAX);
    (attempt_duration * (2 * attempt).min(MAX_BACKOFF_FACTOR)).mul_f64(fraction)
}
