//! Detects that a file was replaced, modified or deleted after it was listed.

use std::fmt::Display;
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use datafusion::common::{DataFusionError, Result};
use datafusion::object_store::ObjectMeta;
use datafusion::object_store::path::Path as ObjectPath;

use crate::error::{Error, ErrorKind};

/// Describes a local file exactly as `LocalFileSystem` does. The ETag includes the inode, which identifies a
/// replacement that has the same size and modification time.
pub fn describe_local_file(location: ObjectPath, metadata: &Metadata) -> ObjectMeta {
    let modified_time = metadata.modified().unwrap_or(UNIX_EPOCH);
    let microseconds = modified_time.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
    let e_tag = format!("{:x}-{microseconds:x}-{:x}", metadata.ino(), metadata.len());
    ObjectMeta {
        location,
        last_modified: modified_time.into(),
        size: metadata.len(),
        e_tag: Some(e_tag),
        version: None,
    }
}

/// Fails unless `actual`, the current metadata of the file at `path`, is that of the version `expected`.
pub fn verify_local_file(path: &Path, expected: &ObjectMeta, actual: io::Result<Metadata>) -> Result<()> {
    let actual = match actual {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        metadata => Some(describe_local_file(ObjectPath::default(), &metadata?)),
    };
    // A plan that was sent to another process has no ETags.
    let is_unchanged = actual.is_some_and(|actual| {
        (actual.size, actual.last_modified) == (expected.size, expected.last_modified)
            && (expected.e_tag.is_none() || actual.e_tag == expected.e_tag)
    });
    if is_unchanged { Ok(()) } else { Err(create_changed_file_error(path.display())) }
}

/// An error of kind [`ErrorKind::Conflict`]: a retry lists the file again.
pub fn create_changed_file_error(file: impl Display) -> DataFusionError {
    let message = format!(
        "{file} was replaced, modified or deleted after its table was opened. Run again once its writer has finished"
    );
    Error::new(ErrorKind::Conflict, message).into()
}
