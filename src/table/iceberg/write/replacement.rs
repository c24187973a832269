//! Finds the data files of an earlier append, which a new one removes.

use datafusion::common::{DataFusionError, Result};
use iceberg::spec::{FormatVersion, ManifestContentType, ManifestFile};
use iceberg::table::Table;

use crate::error::{Error, ErrorKind};
use crate::table::iceberg::append_log::AppendLog;
use crate::table::iceberg::manifest::{LiveFile, Manifest, load_manifest, load_manifest_list};
use crate::table::iceberg::read::DeleteIndex;

/// A manifest of the current snapshot that lists files to remove.
pub struct ReplacedManifest {
    pub path: String,
    /// Its files are those that stay in the table.
    pub manifest: Manifest,
    pub removed_files: Vec<LiveFile>,
}

/// Fails unless the data files of `log.live_commits` still hold exactly their rows. Otherwise another writer may have
/// copied some of the rows to other files, where they would remain next to their replacements.
pub async fn find_replaced_manifests(table: &Table, log: &AppendLog) -> Result<Vec<ReplacedManifest>> {
    let commits = Vec::from_iter(log.live_commits.iter().filter(|commit| commit.row_count > 0));
    let Some(current_snapshot) = table.metadata().current_snapshot().filter(|_| !commits.is_empty()) else {
        return Ok(Vec::new());
    };
    let Some(snapshots) = commits.iter().map(|commit| commit.snapshot).collect::<Option<Vec<_>>>() else {
        return Err(create_replacement_error(log, "the table's metadata no longer identifies its data files"));
    };
    let manifest_list = load_manifest_list(table, current_snapshot).await?;
    let may_list_files = |file: &ManifestFile| {
        let sequence_numbers = file.min_sequence_number..=file.sequence_number;
        file.content == ManifestContentType::Data
            && snapshots.iter().any(|snapshot| sequence_numbers.contains(&snapshot.sequence_number))
    };
    let is_removed = |file: &mut LiveFile| snapshots.iter().any(|snapshot| snapshot.id == file.snapshot_id);
    let mut replaced_manifests = Vec::new();
    for file in &manifest_list {
        if !may_list_files(file) {
            continue;
        }
        let mut manifest = load_manifest(table.file_io(), file).await?;
        let removed_files = Vec::from_iter(manifest.files.extract_if(.., is_removed));
        if !removed_files.is_empty() {
            replaced_manifests.push(ReplacedManifest { path: file.manifest_path.clone(), manifest, removed_files });
        }
    }
    let delete_index = DeleteIndex::load(table.file_io(), &manifest_list).await?;
    let removed_files = || replaced_manifests.iter().flat_map(|replaced| &replaced.removed_files);
    let removed_row_count: u64 = removed_files().map(|file| file.data_file().record_count()).sum();
    if removed_row_count != commits.iter().map(|commit| commit.row_count).sum::<u64>()
        || removed_files().any(|file| !delete_index.find_deletes(file).is_empty())
    {
        return Err(create_replacement_error(log, "another writer has compacted, updated or deleted its rows"));
    }
    // The files that stay would lose the row ids that they inherit from their manifest.
    if table.metadata().format_version() == FormatVersion::V3
        && replaced_manifests.iter().any(|replaced| !replaced.manifest.files.is_empty())
    {
        return Err(create_replacement_error(log, "another writer has merged its manifest with others"));
    }
    Ok(replaced_manifests)
}

fn create_replacement_error(log: &AppendLog, reason: &str) -> DataFusionError {
    let markers = Vec::from_iter(log.live_commits.iter().map(|commit| log.format_marker(commit))).join(" and ");
    let message = format!(
        "the table has an append for this run date from different inputs, which cannot be replaced because {reason}. \
         Delete its rows with another engine, remove the table property {markers}, and run again"
    );
    Error::new(ErrorKind::InvalidInput, message).into()
}
