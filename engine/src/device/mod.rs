//! Device selection, thread count and floating-point precision.

pub mod allocator;
mod cuda;

use tch::{Device, Kind, Tensor};

use crate::error::{Error, ErrorKind, Result, catch_panics};
use crate::options::{DEVICE, Options};
use crate::progress::{Monitor, NoopObserver, Observer};

/// Sets the number of threads for the whole process. Only the first call has an effect; the default is all cores.
pub fn set_thread_count(thread_count: usize) {
    // This fails only if the pool exists, and libtorch then follows that pool's size.
    let _ = rayon::ThreadPoolBuilder::new().num_threads(thread_count).build_global();
}

/// Must precede a thread's first use of libtorch, whose thread count is thread-local. The CUDA libraries are loaded
/// even for CPU work, because libtorch counts its devices only once.
pub fn initialize_libtorch() {
    let _ = cuda::load_libraries();
    tch::set_num_threads(rayon::current_num_threads() as i32);
}

/// Validates the `device` option and initializes the device. That takes seconds for CUDA, so callers can overlap it
/// with reading their input. `observer` gets a warning if `'auto'` cannot use any of the CUDA devices.
pub fn initialize_device(options: &Options, observer: &dyn Observer) -> Result<()> {
    catch_panics(|| {
        let device = resolve_device(options, Monitor::new(observer))?;
        if device.is_cuda() {
            let matrix = Tensor::eye(64, (Kind::Float, device));
            let low_precision = matrix.to_kind(get_network_precision(device));
            drop([matrix.matmul(&matrix), low_precision.matmul(&low_precision)]);
        }
        Ok(())
    })
}

/// The libtorch build, the CUDA devices and the CPU capabilities of this process.
#[derive(Clone, Debug)]
pub struct DeviceInfo {
    /// The libtorch release that the engine is built for.
    pub libtorch_version: &'static str,
    /// The path of the loaded library, if the operating system reports it.
    pub libtorch_path: Option<String>,
    /// The number of CUDA devices, or the reason why none is usable.
    pub cuda_device_count: std::result::Result<usize, String>,
    pub thread_count: usize,
    /// The precision and library of the networks' matrix products on this CPU.
    pub matmul_backend: &'static str,
}

pub fn get_device_info() -> DeviceInfo {
    let mappings = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let library_mapping = mappings.lines().find(|line| line.ends_with("/libtorch_cpu.so"));
    DeviceInfo {
        libtorch_version: "2.11",
        libtorch_path: library_mapping.and_then(|line| Some(line[line.find('/')?..].to_owned())),
        cuda_device_count: count_cuda_devices(),
        thread_count: rayon::current_num_threads(),
        matmul_backend: match get_network_precision(Device::Cpu) {
            Kind::BFloat16 => "bfloat16 through oneDNN",
            _ => "float32 through BLAS",
        },
    }
}

/// Initializes libtorch on this thread and resolves the `device` option.
pub fn select_device(options: &Options) -> Result<Device> {
    resolve_device(options, Monitor::new(&NoopObserver))
}

/// Warns if `'auto'` falls back to the CPU although there is a CUDA device.
fn resolve_device(options: &Options, monitor: Monitor) -> Result<Device> {
    initialize_libtorch();
    let name = options.get_or_default::<String>(&DEVICE);
    let index = match name.to_lowercase().as_str() {
        "cpu" => return Ok(Device::Cpu),
        "auto" => {
            let Ok(count) = cuda::count_devices() else { return Ok(Device::Cpu) };
            let index = cuda::find_usable_device(count, cuda::probe_device)
                .inspect_err(|reason| monitor.warn(format!("{reason}, so the CPU is used")));
            return Ok(index.map_or(Device::Cpu, cuda::open_device));
        }
        "cuda" => Some(0),
        other => other.strip_prefix("cuda:").and_then(|index| index.parse().ok()),
    };
    let Some(index) = index else {
        return Err(Error::invalid_input(format!(
            "option 'device' must be 'auto', 'cpu', 'cuda' or 'cuda:N', but is '{name}'."
        )));
    };
    let availability = cuda::count_devices().and_then(|count| match index < count {
        true => cuda::probe_device(index),
        false => Err(format!("the CUDA devices are numbered 0 to {}", count - 1)),
    });
    availability.map(|()| cuda::open_device(index)).map_err(|reason| {
        let message = format!("device '{name}' is not available: {reason}. Set device to 'auto' or 'cpu'.");
        Error::new(ErrorKind::DeviceUnavailable, message)
    })
}

/// The floating-point type of hidden layers. Weights, embeddings and losses are always float32.
pub fn get_network_precision(device: Device) -> Kind {
    match device {
        Device::Cuda(index) => cuda::select_precision(cuda::query_major_capability(index)),
        #[cfg(target_arch = "x86_64")]
        Device::Cpu if is_x86_feature_detected!("avx512bf16") && tch::utils::has_mkldnn() => Kind::BFloat16,
        _ => Kind::Float,
    }
}

/// The number of CUDA devices, if at least one can run libtorch's kernels.
fn count_cuda_devices() -> std::result::Result<usize, String> {
    let count = cuda::count_devices()?;
    cuda::find_usable_device(count, cuda::probe_device).map(|_| count)
}
