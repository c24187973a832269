//! `graphcluster doctor`.

use std::io::Write;

use datafusion::DATAFUSION_VERSION;
use graphcluster_engine::{get_device_info, measure_throughput};
use graphcluster_udfs::internal::format_bytes;

use super::error::CommandError;
use super::output::StandardOutput;
use crate::error::Error;
use crate::resources::available_memory;

#[derive(clap::Args)]
pub struct Arguments {
    /// Also benchmark the numerical kernels against the machine's peak throughput
    #[arg(long)]
    rates: bool,
}

impl Arguments {
    pub fn execute(self) -> Result<(), CommandError> {
        let device_info = get_device_info();
        let libtorch_location = device_info.libtorch_path.map(|path| format!(", at {path}")).unwrap_or_default();
        let cuda_status = match device_info.cuda_device_count {
            Ok(1) => "1 device".to_owned(),
            Ok(count) => format!("{count} devices"),
            Err(reason) => format!("not available: {reason}"),
        };
        let properties = [
            ("graphcluster", env!("CARGO_PKG_VERSION").to_owned()),
            ("DataFusion", DATAFUSION_VERSION.to_owned()),
            ("libtorch", format!("{}{libtorch_location}", device_info.libtorch_version)),
            ("CUDA", cuda_status),
            ("CPU matrices", device_info.matmul_backend.to_owned()),
            ("threads", device_info.thread_count.to_string()),
            ("memory", format_bytes(available_memory())),
        ];
        let mut stdout = StandardOutput;
        properties.iter().try_for_each(|(name, value)| writeln!(stdout, "{name:14}{value}"))?;
        if self.rates {
            for throughput in measure_throughput().map_err(Error::from)? {
                writeln!(stdout, "{:8.0} {:9}{}", throughput.value, throughput.unit, throughput.workload)?;
            }
        }
        Ok(())
    }
}
