//! Keeps plain files out of Delta tables, whose data files include removed and uncommitted rows.

use std::path::{Path, PathBuf};

use datafusion::common::{Result, plan_err};
use futures::TryStreamExt;

use crate::error::classify_error;
use crate::storage::{Location, Registry};

pub(super) const DELTA_LOG_DIRECTORY: &str = "_delta_log";

/// Fails if `location`, which need not exist, is a `key=value` directory of a Delta table or is directly in one.
pub async fn reject_delta_partition(location: &Location, registry: &Registry) -> Result<()> {
    let mut url = location.to_url()?;
    let path = PathBuf::from(url.path());
    let is_partition =
        |directory: &&Path| directory.file_name().and_then(|name| name.to_str()).is_some_and(|name| name.contains('='));
    let first_index = usize::from(!is_partition(&path.as_path()));
    for parent in path.ancestors().skip(first_index).take_while(is_partition).filter_map(Path::parent) {
        url.set_path(&parent.to_string_lossy());
        let table = Location::parse(Path::new(url.as_str()), Path::new(""))?;
        if has_delta_log(&table, registry).await? {
            return plan_err!(
                "the path is in a partition of the Delta table {table}, whose log determines which files are current. \
                 Use the table's path, and select the partition by its column"
            );
        }
    }
    Ok(())
}

async fn has_delta_log(directory: &Location, registry: &Registry) -> Result<bool> {
    match directory.join(DELTA_LOG_DIRECTORY) {
        Location::Local(path) => Ok(path.is_dir()),
        log_directory => match log_directory.list(registry)?.try_next().await {
            // The credentials may be limited to the partition's prefix.
            Err(error) if !classify_error(&error).is_transient() => Ok(false),
            first_file => Ok(first_file?.is_some()),
        },
    }
}
