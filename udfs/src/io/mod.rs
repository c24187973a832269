//! File access on the local disk and in object stores.

pub mod atomic_file;
pub mod atomic_writer;
pub mod file_version;
pub mod ipc;
pub mod location;
pub mod model_file;
pub mod multipart;
pub mod sync;
pub mod temporary;
