//! CUDA support: loading its libraries, and testing what a device can run.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_uint};
use std::sync::{LazyLock, Mutex, Once, PoisonError};

use libloading::Library;
use tch::{Cuda, Device, Kind, Tensor};

use crate::error::{Error, ErrorKind};

/// Ampere. Earlier devices emulate bfloat16.
const MIN_BFLOAT16_CAPABILITY: c_int = 8;
const CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: c_int = 75;
const CUDA_SUCCESS: c_int = 0;

/// Returns the driver, and loads libtorch's CUDA libraries if there is one. Linking them would slow every start, and
/// would tie the binary to a CUDA build of libtorch.
pub fn load_libraries() -> Result<&'static Library, String> {
    static DRIVER: LazyLock<Result<Library, String>> = LazyLock::new(|| {
        let driver = load_library("libcuda.so.1").map_err(|_| "no NVIDIA driver is installed".to_owned())?;
        // It is in the same directory as libtorch_cpu, which is on the search path.
        let backend = load_library("libtorch_cuda.so");
        backend.map(std::mem::forget).map_err(|error| format!("libtorch has no CUDA support ({error})"))?;
        Ok(driver)
    });
    DRIVER.as_ref().map_err(String::clone)
}

/// Returns the number of devices, or the reason why there are none.
pub fn count_devices() -> Result<usize, String> {
    load_libraries()?;
    match Cuda::device_count() {
        count @ 1.. => Ok(count as usize),
        _ => Err("the NVIDIA driver reports no usable device".to_owned()),
    }
}

/// Returns the index of the first device that passes `probe`, or else the reason why each failed.
pub fn find_usable_device(device_count: usize, probe: impl Fn(usize) -> Result<(), String>) -> Result<usize, String> {
    let mut reasons = Vec::new();
    for index in 0..device_count {
        match probe(index) {
            Ok(()) => return Ok(index),
            Err(reason) => reasons.push(reason),
        }
    }
    Err(reasons.join("; "))
}

/// Runs a kernel on the device `index`, which must be valid. The driver also lists devices for whose architecture
/// libtorch has no code. The result is cached, so that all steps of a fit select the same device.
pub fn probe_device(index: usize) -> Result<(), String> {
    static RESULTS: Mutex<BTreeMap<usize, Result<(), String>>> = Mutex::new(BTreeMap::new());
    let run_kernel = || {
        // Reading the value synchronizes, which also reports an asynchronous failure.
        let value = Tensor::f_ones([1], (Kind::Float, Device::Cuda(index))).and_then(|ones| ones.f_double_value(&[0]));
        interpret_probe(index, value.map(drop).map_err(Error::from))
    };
    RESULTS.lock().unwrap_or_else(PoisonError::into_inner).entry(index).or_insert_with(run_kernel).clone()
}

/// A device that is out of memory stays selected: other processes must not determine which device computes a result.
fn interpret_probe(index: usize, result: Result<(), Error>) -> Result<(), String> {
    match result {
        Err(error) if error.kind() != ErrorKind::OutOfMemory => {
            let cause = std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string);
            let summary = cause.lines().next().unwrap_or_default();
            Err(format!("CUDA device {index} cannot run libtorch's kernels ({summary})"))
        }
        _ => Ok(()),
    }
}

/// `index` must be valid. Loads the linear algebra library eagerly, because libtorch's lazy loading is not
/// thread-safe.
pub fn open_device(index: usize) -> Device {
    static LOAD_LINALG: Once = Once::new();
    // The error is ignored because some builds include this library in libtorch_cuda.
    LOAD_LINALG.call_once(|| drop(load_library("libtorch_cuda_linalg.so").map(std::mem::forget)));
    Device::Cuda(index)
}

/// The floating-point type of hidden layers on a device whose compute capability has this major version, if known.
pub fn select_precision(major_capability: Option<c_int>) -> Kind {
    if major_capability >= Some(MIN_BFLOAT16_CAPABILITY) { Kind::BFloat16 } else { Kind::Float }
}

/// Asks the driver, which numbers the devices as libtorch does. tch does not expose device properties.
pub fn query_major_capability(index: usize) -> Option<c_int> {
    type Init = unsafe extern "C" fn(flags: c_uint) -> c_int;
    type DeviceGet = unsafe extern "C" fn(device: *mut c_int, ordinal: c_int) -> c_int;
    type DeviceGetAttribute = unsafe extern "C" fn(value: *mut c_int, attribute: c_int, device: c_int) -> c_int;
    let driver = load_libraries().ok()?;
    let (mut device, mut major) = (0, 0);
    // SAFETY: the signatures are those of cuda.h, and each pointer refers to a local variable that outlives the call.
    let has_succeeded = unsafe {
        let initialize = driver.get::<Init>("cuInit").ok()?;
        let get_device = driver.get::<DeviceGet>("cuDeviceGet").ok()?;
        let get_attribute = driver.get::<DeviceGetAttribute>("cuDeviceGetAttribute").ok()?;
        initialize(0) == CUDA_SUCCESS
            && get_device(&raw mut device, index as c_int) == CUDA_SUCCESS
            && get_attribute(&raw mut major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device) == CUDA_SUCCESS
    };
    has_succeeded.then_some(major)
}

fn load_library(name: &str) -> Result<Library, libloading::Error> {
    // SAFETY: the driver and libtorch support dynamic loading, and are not unloaded once in use.
    unsafe { Library::new(name) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fail_probe(index: usize, message: &str) -> Result<(), String> {
        interpret_probe(index, Err(tch::TchError::Torch(message.to_owned()).into()))
    }

    #[test]
    fn device_without_kernels_is_skipped() {
        let message = "CUDA error: no kernel image is available for execution on the device\nframe #0";
        let reason = find_usable_device(1, |index| fail_probe(index, message)).unwrap_err();
        assert!(reason.starts_with("CUDA device 0 cannot run") && reason.ends_with("on the device)"), "{reason}");
        assert_eq!(find_usable_device(3, |index| if index == 0 { fail_probe(index, message) } else { Ok(()) }), Ok(1));
    }

    #[test]
    fn device_without_free_memory_stays_selected() {
        assert_eq!(find_usable_device(2, |index| fail_probe(index, "CUDA error: out of memory")), Ok(0));
    }

    #[test]
    fn bfloat16_requires_compute_capability_8() {
        let actual = [None, Some(7), Some(8), Some(12)].map(select_precision);
        assert_eq!(actual, [Kind::Float, Kind::Float, Kind::BFloat16, Kind::BFloat16]);
    }
}
