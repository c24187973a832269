//! The file container: a safetensors file whose byte tensor `description` holds JSON that refers to the other tensors
//! by name. The header's metadata holds the format's name, its version and a checksum.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tch::{Device, Kind, Tensor};
use xxhash_rust::xxh3::Xxh3;

use crate::error::{Error, Result};

/// The header starts with the metadata, so this prefix includes the format's name.
pub const SIGNATURE_BYTES: usize = 1024;
const DESCRIPTION_NAME: &str = "description";
const ELEMENT_TYPES: [(Kind, Dtype); 4] =
    [(Kind::Float, Dtype::F32), (Kind::Int, Dtype::I32), (Kind::Int64, Dtype::I64), (Kind::Uint8, Dtype::U8)];

/// The tensors of one file, by name.
#[derive(Default)]
pub struct TensorStore(BTreeMap<String, Tensor>);

#[derive(Debug, thiserror::Error)]
#[error("{0} is missing")]
pub struct MissingTensorError(String);

impl TensorStore {
    /// Returns the tensor's generated name.
    pub fn insert(&mut self, tensor: &Tensor) -> String {
        let name = format!("tensor.{}", self.0.len());
        self.0.insert(name.clone(), tensor.detach());
        name
    }

    pub fn take(&mut self, name: String) -> std::result::Result<Tensor, MissingTensorError> {
        self.0.remove(&name).ok_or(MissingTensorError(name))
    }
}

pub struct FileFormat {
    pub name: &'static str,
    pub version: u32,
}

impl FileFormat {
    /// Whether a file with this `prefix` has this format, in any version.
    pub fn has_signature(&self, prefix: &[u8]) -> bool {
        let signature = format!(r#""format":"{}""#, self.name);
        let mut windows = prefix[..prefix.len().min(SIGNATURE_BYTES)].windows(signature.len());
        // The JSON header follows its 8-byte length.
        prefix.get(8) == Some(&b'{') && windows.any(|window| window == signature.as_bytes())
    }

    pub fn write_file(&self, description: &impl Serialize, TensorStore(mut tensors): TensorStore) -> Result<Vec<u8>> {
        let description = serde_json::to_vec(description).map_err(to_internal_error)?;
        tensors.insert(DESCRIPTION_NAME.into(), Tensor::from_slice(&description));
        let buffers = Vec::from_iter(tensors.values().map(|tensor| {
            let mut buffer = vec![0; tensor.numel() * tensor.kind().elt_size_in_bytes()];
            tensor.copy_data_u8(&mut buffer, tensor.numel());
            buffer
        }));
        let views = tensors.iter().zip(&buffers).map(|((name, tensor), buffer)| {
            let element_type = ELEMENT_TYPES.iter().find(|(kind, _)| *kind == tensor.kind());
            let &(_, dtype) = element_type.expect("models use only these element types");
            let shape = tensor.size().iter().map(|&size| size as usize).collect();
            Ok((name.as_str(), TensorView::new(dtype, shape, buffer).map_err(to_internal_error)?))
        });
        let views = views.collect::<Result<BTreeMap<_, _>>>()?;
        let metadata = HashMap::from([
            ("format".to_owned(), self.name.to_owned()),
            ("version".to_owned(), self.version.to_string()),
            ("checksum".to_owned(), compute_checksum(&views)),
        ]);
        safetensors::serialize(views, Some(metadata)).map_err(to_internal_error)
    }

    /// Verifies a file, loads its tensors onto `device`, and passes them to `decode` with the parsed description.
    /// `file_name` identifies the file in error messages.
    pub fn read_file<Description: DeserializeOwned, T>(
        &self,
        bytes: &[u8],
        file_name: &str,
        device: Device,
        decode: impl FnOnce(Description, &mut TensorStore) -> std::result::Result<T, MissingTensorError>,
    ) -> Result<T> {
        let report_damage =
            |cause: &dyn Display| Error::invalid_input(format!("{file_name} is damaged or is not a model ({cause})."));
        let (_, header) =
            SafeTensors::read_metadata(bytes).map_err(|error| report_damage(&error).with_source(error))?;
        let get_metadata = |key: &str| header.metadata().as_ref()?.get(key).map(String::as_str);
        let version = get_metadata("version").and_then(|version| version.parse::<u32>().ok());
        match version.filter(|_| get_metadata("format") == Some(self.name)) {
            Some(version) if version == self.version => {}
            Some(version) if version > self.version => {
                return Err(Error::invalid_input(format!(
                    "{file_name} is a model of version {version}, and this release reads up to version {}. \
                     Upgrade graphcluster.",
                    self.version
                )));
            }
            _ => return Err(report_damage(&"the header has no format or version")),
        }
        let file = SafeTensors::deserialize(bytes).map_err(|error| report_damage(&error).with_source(error))?;
        let views: BTreeMap<_, _> = file.iter().collect();
        if get_metadata("checksum") != Some(&compute_checksum(&views)) {
            return Err(report_damage(&"the checksum does not match"));
        }
        let description = file.tensor(DESCRIPTION_NAME).map_err(|error| report_damage(&error).with_source(error))?;
        let description =
            serde_json::from_slice(description.data()).map_err(|error| report_damage(&error).with_source(error))?;
        let tensors = views.iter().filter(|(name, _)| **name != DESCRIPTION_NAME).map(|(name, view)| {
            let element_type = ELEMENT_TYPES.iter().find(|(_, dtype)| *dtype == view.dtype());
            let &(kind, _) = element_type.ok_or_else(|| report_damage(&view.dtype()))?;
            let shape: Vec<i64> = view.shape().iter().map(|&size| size as i64).collect();
            Ok((name.to_string(), Tensor::f_from_data_size(view.data(), &shape, kind)?.f_to(device)?))
        });
        let mut tensors = TensorStore(tensors.collect::<Result<_>>()?);
        decode(description, &mut tensors).map_err(|error| report_damage(&error).with_source(error))
    }
}

fn to_internal_error(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::internal(&error).with_source(error)
}

fn compute_checksum(views: &BTreeMap<&str, TensorView>) -> String {
    let mut hasher = Xxh3::new();
    for (name, view) in views {
        let shape: Vec<String> = view.shape().iter().map(usize::to_string).collect();
        hasher.update(format!("{name} {} {}\n", view.dtype(), shape.join("x")).as_bytes());
        hasher.update(view.data());
    }
    format!("{:016x}", hasher.digest())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    const FORMAT: FileFormat = FileFormat { name: "test", version: 1 };

    fn create_tensors() -> Vec<Tensor> {
        vec![Tensor::from_slice2(&[[1f32, 2.0], [3.0, 4.0]]).transpose(0, 1), Tensor::from_slice(&[-7i64])]
    }

    fn write_tensors(format: FileFormat) -> Vec<u8> {
        let mut store = TensorStore::default();
        let names = Vec::from_iter(create_tensors().iter().map(|tensor| store.insert(tensor)));
        format.write_file(&names, store).unwrap()
    }

    fn read_tensors(bytes: &[u8]) -> Result<Vec<Tensor>> {
        FORMAT.read_file(bytes, "file", Device::Cpu, |names: Vec<String>, store| {
            names.into_iter().map(|name| store.take(name)).collect()
        })
    }

    #[test]
    fn detects_truncation_and_corruption() {
        let bytes = write_tensors(FORMAT);
        assert_eq!(read_tensors(&bytes).unwrap(), create_tensors());
        for index in 0..bytes.len() {
            assert_eq!(read_tensors(&bytes[..index]).unwrap_err().kind(), ErrorKind::InvalidInput);
            let mut corrupted = bytes.clone();
            corrupted[index] ^= 1;
            match read_tensors(&corrupted) {
                Ok(actual) => assert_eq!(actual, create_tensors()),
                Err(error) => assert_eq!(error.kind(), ErrorKind::InvalidInput),
            }
        }
    }

    #[test]
    fn rejects_newer_version() {
        let error = read_tensors(&write_tensors(FileFormat { version: 9, ..FORMAT })).unwrap_err();
        assert!(error.to_string().contains("Upgrade"));
    }
}
