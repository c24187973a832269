//! Writes the manifests and the manifest list of a snapshot that adds data files, and may remove others.

use std::collections::HashMap;

use chrono::Utc;
use datafusion::common::{Result, exec_err};
use iceberg::io::OutputFile;
use iceberg::spec::{
    DataFile, FormatVersion, ManifestFile, ManifestListWriter, ManifestWriterBuilder, Operation, PartitionSpec,
    Snapshot, Summary, UNASSIGNED_SEQUENCE_NUMBER,
};
use iceberg::table::Table;
use uuid::Uuid;

use super::replacement::ReplacedManifest;
use crate::error::wrap_external;
use crate::table::iceberg::avro_names::sanitize_partition_fields;
use crate::table::iceberg::manifest::{LiveFile, Manifest, load_manifest, load_manifest_list};
use crate::table::markers_v1::ICEBERG_PIPELINE_PROPERTY;

/// The state that all attempts of one commit share.
pub struct SnapshotWriter {
    snapshot_id: i64,
    pipeline: String,
    added_files: Vec<DataFile>,
    added_manifest: Option<ManifestFile>,
}

impl SnapshotWriter {
    /// Writes the manifest of `added_files`, which have the current schema and partition spec of `table`.
    pub async fn new(table: &Table, pipeline: &str, added_files: Vec<DataFile>) -> Result<Self> {
        let (high_bits, low_bits) = Uuid::new_v4().as_u64_pair();
        let snapshot_id = ((high_bits ^ low_bits) >> 1) as i64;
        let mut writer = Self { snapshot_id, pipeline: pipeline.to_owned(), added_files, added_manifest: None };
        if !writer.added_files.is_empty() {
            let (schema, spec) = (table.current_schema_ref(), table.metadata().default_partition_spec().clone());
            let manifest = Manifest { schema, spec, files: Vec::new() };
            writer.added_manifest = Some(writer.write_manifest(table, &manifest, &writer.added_files, &[]).await?);
        }
        Ok(writer)
    }

    /// Returns a child of the current snapshot of `table`.
    pub async fn write_snapshot(&self, table: &Table, replaced_manifests: Vec<ReplacedManifest>) -> Result<Snapshot> {
        let metadata = table.metadata();
        let mut manifests = match metadata.current_snapshot() {
            Some(parent) => load_manifest_list(table, parent).await?,
            None => Vec::new(),
        };
        for ReplacedManifest { path, manifest, removed_files } in &replaced_manifests {
            manifests.retain(|file| file.manifest_path != *path);
            manifests.push(self.write_manifest(table, manifest, &[], removed_files).await?);
        }
        manifests.extend(self.added_manifest.clone());

        let (id, parent_id) = (self.snapshot_id, metadata.current_snapshot_id());
        let (sequence_number, first_row_id) = (metadata.next_sequence_number(), metadata.next_row_id());
        let output = create_output_file(table, &format!("snap-{id}-0-{}.avro", Uuid::new_v4()))?;
        let file = output.writer().await.map_err(wrap_external)?;
        let mut list_writer = match metadata.format_version() {
            FormatVersion::V1 => ManifestListWriter::v1(file, id, parent_id),
            FormatVersion::V2 => ManifestListWriter::v2(file, id, parent_id, sequence_number),
            FormatVersion::V3 => ManifestListWriter::v3(file, id, parent_id, sequence_number, Some(first_row_id)),
        };
        list_writer.add_manifests(manifests.into_iter()).map_err(wrap_external)?;
        let next_row_id = list_writer.next_row_id();
        list_writer.close().await.map_err(wrap_external)?;

        let builder = Snapshot::builder()
            .with_snapshot_id(id)
            .with_parent_snapshot_id(parent_id)
            .with_sequence_number(sequence_number)
            .with_timestamp_ms(Utc::now().timestamp_millis())
            .with_manifest_list(output.location())
            .with_summary(self.build_summary(table, &replaced_manifests))
            .with_schema_id(metadata.current_schema_id());
        Ok(match next_row_id {
            Some(next_row_id) => builder.with_row_range(first_row_id, next_row_id - first_row_id).build(),
            None => builder.build(),
        })
    }

    /// Writes `manifest` with entries for added and removed files, and verifies that its live files can be read back.
    async fn write_manifest(
        &self,
        table: &Table,
        manifest: &Manifest,
        added_files: &[DataFile],
        removed_files: &[LiveFile],
    ) -> Result<ManifestFile> {
        let fields = sanitize_partition_fields(manifest.spec.fields());
        let spec = serde_json::json!({ "spec-id": manifest.spec.spec_id(), "fields": fields });
        let spec: PartitionSpec = serde_json::from_value(spec).map_err(wrap_external)?;
        let output = create_output_file(table, &format!("{}-m0.avro", Uuid::new_v4()))?;
        let builder = ManifestWriterBuilder::new(output, Some(self.snapshot_id), manifest.schema.clone(), spec);
        let mut writer = match table.metadata().format_version() {
            FormatVersion::V1 => builder.build_v1(),
            FormatVersion::V2 => builder.build_v2_data(),
            FormatVersion::V3 => builder.build_v3_data(),
        };
        for file in added_files {
            writer.add_file(file.clone(), UNASSIGNED_SEQUENCE_NUMBER).map_err(wrap_external)?;
        }
        for file @ LiveFile { snapshot_id, sequence_number, file_sequence_number, .. } in &manifest.files {
            writer
                .add_existing_file(
                    file.data_file().clone(),
                    *snapshot_id,
                    *sequence_number,
                    Some(*file_sequence_number),
                )
                .map_err(wrap_external)?;
        }
        for file in removed_files {
            writer
                .add_delete_file(file.data_file().clone(), file.sequence_number, Some(file.file_sequence_number))
                .map_err(wrap_external)?;
        }
        let manifest_file = writer.write_manifest_file().await.map_err(wrap_external)?;

        let stored_files = load_manifest(table.file_io(), &manifest_file).await?.files;
        let expected_files = added_files.iter().chain(manifest.files.iter().map(LiveFile::data_file));
        if !expected_files.map(DataFile::partition).eq(stored_files.iter().map(|file| file.data_file().partition())) {
            return exec_err!("a partition value changes when it is written to a manifest. Partition by another type");
        }
        Ok(manifest_file)
    }

    fn build_summary(&self, table: &Table, replaced_manifests: &[ReplacedManifest]) -> Summary {
        let removed_files = replaced_manifests.iter().flat_map(|replaced| &replaced.removed_files);
        let removed_files = Vec::from_iter(removed_files.map(LiveFile::data_file));
        let parent = table.metadata().current_snapshot();
        let get_parent_total = |name: &str| match parent {
            Some(parent) => parent.summary().additional_properties.get(name)?.parse::<u64>().ok(),
            None => Some(0),
        };
        let mut properties = HashMap::from([(ICEBERG_PIPELINE_PROPERTY.to_owned(), self.pipeline.clone())]);
        let mut add_metric = |name: &str, removed_prefix: &str, measure_file: fn(&DataFile) -> u64| {
            let added: u64 = self.added_files.iter().map(measure_file).sum();
            let removed: u64 = removed_files.iter().copied().map(measure_file).sum();
            let total =
                get_parent_total(&format!("total-{name}")).and_then(|total| (total + added).checked_sub(removed));
            let changes = [("added", added), (removed_prefix, removed)].into_iter().filter(|&(_, value)| value > 0);
            for (prefix, value) in changes.chain(total.map(|total| ("total", total))) {
                properties.insert(format!("{prefix}-{name}"), value.to_string());
            }
        };
        add_metric("data-files", "deleted", |_| 1);
        add_metric("records", "deleted", DataFile::record_count);
        add_metric("files-size", "removed", DataFile::file_size_in_bytes);
        for name in ["delete-files", "position-deletes", "equality-deletes"] {
            add_metric(name, "removed", |_| 0);
        }
        let operation = if removed_files.is_empty() { Operation::Append } else { Operation::Overwrite };
        Summary { operation, additional_properties: properties }
    }
}

/// Returns a new file in the table's metadata directory.
fn create_output_file(table: &Table, name: &str) -> Result<OutputFile> {
    let directory = table.metadata().metadata_location().map_err(wrap_external)?;
    table.file_io().new_output(format!("{directory}/{name}")).map_err(wrap_external)
}
