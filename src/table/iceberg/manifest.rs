//! Loads the manifests of a snapshot.

use std::sync::Arc;

use datafusion::common::{Result, exec_datafusion_err};
use iceberg::io::FileIO;
use iceberg::spec::{self, DataFile, ManifestEntryRef, ManifestFile, PartitionSpec, SnapshotRef};
use iceberg::table::Table;

use super::avro_names::sanitize_manifest;
use crate::error::{wrap_external, wrap_io_error};

/// The number of manifests that are requested at a time.
pub const MANIFEST_CONCURRENCY: usize = 8;

/// The entries of a manifest that are part of its snapshot.
#[derive(Debug)]
pub struct Manifest {
    /// The table's schema when the manifest was written.
    pub schema: spec::SchemaRef,
    pub spec: Arc<PartitionSpec>,
    pub files: Vec<LiveFile>,
}

/// A data or delete file, with the values that its entry inherits from the manifest list.
#[derive(Clone, Debug)]
pub struct LiveFile {
    entry: ManifestEntryRef,
    pub spec: Arc<PartitionSpec>,
    /// The snapshot that added the file.
    pub snapshot_id: i64,
    pub sequence_number: i64,
    pub file_sequence_number: i64,
}

impl LiveFile {
    pub fn data_file(&self) -> &DataFile {
        self.entry.data_file()
    }
}

/// Returns the manifests of `snapshot` that have live files.
pub async fn load_manifest_list(table: &Table, snapshot: &SnapshotRef) -> Result<Vec<ManifestFile>> {
    let list = table.manifest_list_reader(snapshot).load().await.map_err(wrap_external)?;
    Ok(list.consume_entries().into_iter().filter(|file| file.has_added_files() || file.has_existing_files()).collect())
}

pub async fn load_manifest(file_io: &FileIO, file: &ManifestFile) -> Result<Manifest> {
    let parse_manifest = async {
        let input = file_io.new_input(&file.manifest_path).map_err(wrap_external)?;
        let bytes = input.read().await.map_err(wrap_external)?;
        let bytes = sanitize_manifest(&bytes).ok_or_else(|| exec_datafusion_err!("the file is not a manifest"))?;
        spec::Manifest::parse_avro(&bytes).map_err(wrap_external)
    };
    let manifest = parse_manifest.await.map_err(|error| wrap_io_error("read", &file.manifest_path, error))?;
    let (entries, metadata) = manifest.into_parts();
    let spec = Arc::new(metadata.partition_spec.with_spec_id(file.partition_spec_id));
    let files = entries.into_iter().filter(|entry| entry.is_alive()).map(|entry| LiveFile {
        spec: Arc::clone(&spec),
        snapshot_id: entry.snapshot_id.unwrap_or(file.added_snapshot_id),
        sequence_number: entry.sequence_number.unwrap_or(file.sequence_number),
        file_sequence_number: entry.file_sequence_number.unwrap_or(file.sequence_number),
        entry,
    });
    let files = files.collect();
    Ok(Manifest { schema: metadata.schema, spec, files })
}
