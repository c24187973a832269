//! Version strings and digests. They are stored in run histories, table metadata and file names, so their formats
//! must not change between releases.

use object_store::ObjectMeta;
use serde::Serialize;
use sha2::{Digest, Sha256};

/// A string that changes whenever `object` does: its size, modification time and ETag.
pub fn format_object_version(object: &ObjectMeta) -> String {
    let e_tag = object.e_tag.as_deref().unwrap_or_default().trim_matches('"');
    format!("{} {} {e_tag}", object.size, object.last_modified.timestamp())
}

/// The first 128 bits of the SHA-256 hash of `value` as JSON, in hexadecimal.
pub fn compute_digest(value: &impl Serialize) -> String {
    let json = serde_json::to_vec(value).expect("all map keys are strings");
    let prefix = *Sha256::digest(json).first_chunk().expect("a SHA-256 hash has 32 bytes");
    format!("{:032x}", u128::from_be_bytes(prefix))
}
