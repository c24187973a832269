//! Model files. `safetensors` is the container, `v1` the frozen schema of its description, and `convert` maps that
//! schema to the domain types, which can therefore change without changing any file.

pub mod convert;
pub mod safetensors;
pub mod v1;

use tch::Device;

use self::convert::{decode_model, encode_model};
use self::safetensors::{FileFormat, TensorStore};
use super::Model;
use crate::device::{initialize_libtorch, select_device};
use crate::error::{Result, catch_panics};
use crate::options::Options;

const MODEL_FORMAT: FileFormat = FileFormat { name: "graphcluster model", version: 1 };

impl Model {
    /// The length of the file prefix that [`Self::has_file_signature`] needs.
    pub const SIGNATURE_BYTES: u64 = safetensors::SIGNATURE_BYTES as u64;

    /// Whether a file with this `prefix` is a model of any version, even a truncated one.
    pub fn has_file_signature(prefix: &[u8]) -> bool {
        MODEL_FORMAT.has_signature(prefix)
    }

    /// Deserializes a model onto the device that `options` select. `name` identifies the file in error messages.
    pub fn open(bytes: &[u8], name: &str, options: &Options) -> Result<Self> {
        Self::open_on_device(bytes, name, select_device(options)?)
    }

    /// Like [`Self::open`], on the CPU.
    pub fn open_on_host(bytes: &[u8], name: &str) -> Result<Self> {
        initialize_libtorch();
        Self::open_on_device(bytes, name, Device::Cpu)
    }

    fn open_on_device(bytes: &[u8], name: &str, device: Device) -> Result<Self> {
        catch_panics(|| MODEL_FORMAT.read_file(bytes, name, device, decode_model))
    }

    /// Serializes the model.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut tensors = TensorStore::default();
        MODEL_FORMAT.write_file(&encode_model(self, &mut tensors), tensors)
    }
}
