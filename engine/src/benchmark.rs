//! Microbenchmarks of the engine's hot loops, and of the machine's peak rates for comparison.

use std::time::Instant;

use tch::{Device, Kind, Tensor};

use crate::device::{get_network_precision, select_device};
use crate::error::{Result, catch_panics};
use crate::linalg::csr::Csr;
use crate::linalg::distance::Metric;
use crate::linalg::random::Rng;
use crate::linalg::sparse::SparseTensor;
use crate::neighbors::brute_force::NearestNeighbors;
use crate::nn::linear::{Activation, LinearLayer};
use crate::nn::parameters::Parameters;
use crate::options::Options;

const REPETITIONS: usize = 6;
const NODE_COUNT: usize = 1 << 20;
const DEGREE: usize = 20;

/// The best measured rate of one workload.
#[derive(Clone, Debug)]
pub struct Throughput {
    pub workload: &'static str,
    pub value: f64,
    pub unit: &'static str,
}

/// Runs for a few seconds on the default device.
pub fn measure_throughput() -> Result<Vec<Throughput>> {
    catch_panics(|| {
        let (device, rng) = (select_device(&Options::default())?, &mut Rng::new(0));
        // `amount` is the number of operations or bytes of one run.
        let measure = |workload, unit, amount: usize, run_workload: &dyn Fn()| {
            let durations = (0..REPETITIONS).map(|_| {
                let start = Instant::now();
                run_workload();
                if let Device::Cuda(index) = device {
                    tch::Cuda::synchronize(index as i64);
                }
                start.elapsed().as_secs_f64()
            });
            Throughput { workload, unit, value: amount as f64 / 1e9 / durations.fold(f64::MAX, f64::min) }
        };
        let matrix = rng.draw_normal(2048, 2048, device);
        let low_precision = matrix.to_kind(get_network_precision(device));
        let weight = rng.draw_normal(128, 192, Device::Cpu);
        let layer = LinearLayer::new(weight, true, Activation::LeakyRelu, &mut Parameters::new(device));
        let (batch, points) = (rng.draw_normal(8192, 128, device), rng.draw_normal(4096, 64, device));

        let neighbors: Vec<u32> = (0..DEGREE * NODE_COUNT).map(|_| rng.draw_index(NODE_COUNT) as u32).collect();
        let adjacency = Csr::from_rows(NODE_COUNT, |row, entries| {
            entries.extend(neighbors[DEGREE * row..][..DEGREE].iter().map(|&neighbor| (neighbor, 1.0)));
        });
        let adjacency = SparseTensor::new(adjacency, device);
        let features = Tensor::ones([NODE_COUNT as i64, 32], (Kind::Float, device));
        let destination = features.copy();
        Ok(vec![
            measure("machine: product of 2048² matrices, float32", "GFLOP/s", 2 << 33, &|| {
                drop(matrix.matmul(&matrix))
            }),
            measure("machine: the same in the networks' precision", "GFLOP/s", 2 << 33, &|| {
                drop(low_precision.matmul(&low_precision));
            }),
            measure("machine: copy, bytes read plus written", "GB/s", 8 * 32 * NODE_COUNT, &|| {
                destination.shallow_clone().copy_(&features);
            }),
            measure("128 x 192 layer with activation", "GFLOP/s", 2 * 8192 * 128 * 192, &|| {
                drop(layer.forward(&batch))
            }),
            measure("20 nearest neighbors among 4,096 points", "GFLOP/s", 2 * 4096 * 4096 * 64, &|| {
                NearestNeighbors::search(&points, &points, 20, Metric::Cosine);
            }),
            measure("one hop on random edges, 32 columns", "GB/s", (DEGREE * (8 + 128) + 128) * NODE_COUNT, &|| {
                drop(adjacency.matmul(&features));
            }),
        ])
    })
}
