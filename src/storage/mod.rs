//! Access to local files, S3, Google Cloud Storage, Azure and HTTP servers.
//!
//! Locations and atomic writes are defined in `graphcluster-udfs`, which needs them for model files.

mod credentials;
mod pinned;
mod registry;
mod settings;
mod timeout;
mod version;
mod web;

pub use graphcluster_udfs::internal::{
    AtomicFile, AtomicWriter, Location, Registry, StagedFile, sync_parent_directories,
};

pub use self::pinned::{PinnedFile, PinnedObject};
pub use self::registry::StoreRegistry;
pub use self::settings::validate_setting_name;
pub use self::version::{compute_digest, format_object_version};
