//! Publishes the result of a `COPY` statement to a directory or a Delta table.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::{Result, plan_err};
use datafusion::prelude::SessionContext;
use graphcluster_udfs::internal::{format_count, run_blocking};
use uuid::Uuid;

use super::buffered_rows::BufferedRows;
use super::factory::open_delta_table;
use super::files::{FileSource, FileStager, get_file_name, list_files, replace_files};
use super::interface::{CommitContext, PublishOutcome, WriteMode, WriteOperation};
use super::markers_v1::{format_file_name, is_written_by_pipeline};
use super::opener::TableOpener;
use crate::formats::delta_detection::reject_delta_partition;
use crate::formats::format::FileSuffix;
use crate::storage::{Location, Registry};

/// Identifies `COPY` wherever a pipeline's name identifies a writer.
const WRITER_NAME: &str = "COPY";

/// Publishes the files under the local `staging_directory` to `location`, replacing those of an earlier `COPY`.
pub async fn publish_copied_files(
    opener: &Arc<TableOpener>,
    staging_directory: &Path,
    location: &Location,
) -> Result<PublishOutcome> {
    let registry = opener.registry();
    reject_delta_partition(location, registry).await?;
    let staged_files = list_files(&Location::Local(staging_directory.to_owned()), registry, false).await?;
    let source = CopiedFiles { directory: staging_directory, paths: staged_files.into_keys().collect() };
    let existing_paths = list_files(location, registry, false).await?.into_keys();
    let (replaced_paths, other_paths): (Vec<_>, Vec<_>) = existing_paths.partition(|path| source.is_replaced(path));
    if let Some(path) = other_paths.iter().find(|path| FileSuffix::from_path(path.as_ref()).is_some()) {
        return plan_err!(
            "the directory has the data file {path}, whose rows would be read together with the new ones. Remove its \
             data files, or copy to another directory"
        );
    }
    replace_files(location, registry, &source).await?;
    let warning = (!replaced_paths.is_empty())
        .then(|| format!("had {} from an earlier COPY, now replaced", format_count(replaced_paths.len(), "file")));
    Ok(PublishOutcome { is_new: true, warning, ..PublishOutcome::default() })
}

/// Creates or overwrites the Delta table at `location`, in one commit.
pub async fn publish_copy_to_delta(
    rows: BufferedRows,
    location: &Location,
    registry: &Registry,
    partition_by: Vec<String>,
    overwrite_schema: bool,
    session: &SessionContext,
) -> Result<PublishOutcome> {
    let table = open_delta_table(location, registry)?;
    let operation = WriteOperation { mode: WriteMode::Overwrite, partition_by, overwrite_schema };
    let target = table.validate_write(&rows.schema, &operation).await?;
    let rows = rows.cast_to(target.schema).await?;
    table.validate_rows(&rows, &operation, session).await?;
    let commit = CommitContext::for_replacement(WRITER_NAME, Uuid::new_v4().simple().to_string(), session);
    table.publish(&rows, &operation, &commit).await
}

struct CopiedFiles<'a> {
    directory: &'a Path,
    /// Relative to `directory`, in sorted order.
    paths: Vec<String>,
}

#[async_trait]
impl FileSource for CopiedFiles<'_> {
    fn is_replaced(&self, path: &str) -> bool {
        is_written_by_pipeline(get_file_name(path), WRITER_NAME)
    }

    /// The files of each partition are numbered from 0, so that each replaces its predecessor atomically.
    async fn stage_files(&self, stager: &mut FileStager<'_>) -> Result<()> {
        let mut file_counts = HashMap::<&str, usize>::new();
        for path in &self.paths {
            let name = get_file_name(path);
            let partition_path = &path[..path.len() - name.len()];
            let extension = name.find('.').map_or("", |index| &name[index..]);
            let file_count = file_counts.entry(partition_path).or_default();
            let new_name = format_file_name(&format!("{WRITER_NAME}.{file_count}"), extension);
            *file_count += 1;
            let new_path = format!("{partition_path}{new_name}");
            let writer = stager.create_writer(&new_path)?;
            let (mut input, mut output) = (File::open(self.directory.join(path))?, writer.file().try_clone()?);
            run_blocking(move || Ok(std::io::copy(&mut input, &mut output)?)).await?;
            stager.add_file(new_path, writer).await?;
        }
        Ok(())
    }
}
