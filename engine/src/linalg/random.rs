//! A seeded, portable random number generator. libtorch's generator is global, so concurrent fits would affect each
//! other's results; the engine never uses it.

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use tch::{Device, Tensor};

#[derive(Clone)]
pub struct Rng(Xoshiro256PlusPlus);

impl Rng {
    pub fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    /// An independent generator, for another thread.
    pub fn fork(&mut self) -> Self {
        Self::new(self.0.random())
    }

    /// A uniform value in `[0, 1)`.
    pub fn draw_uniform(&mut self) -> f64 {
        self.0.random()
    }

    /// A uniform index in `0..bound`.
    pub fn draw_index(&mut self, bound: usize) -> usize {
        self.0.random_range(0..bound)
    }

    /// A matrix of standard normal values.
    pub fn draw_normal(&mut self, row_count: usize, column_count: usize, device: Device) -> Tensor {
        let values: Vec<f32> = (&mut self.0).sample_iter(StandardNormal).take(row_count * column_count).collect();
        Tensor::from_slice(&values).view([row_count as i64, column_count as i64]).to(device)
    }

    /// Up to `count` distinct indices in `0..bound`, in ascending order.
    pub fn sample_indices(&mut self, bound: usize, count: usize) -> Vec<u32> {
        let sample = rand::seq::index::sample(&mut self.0, bound, count.min(bound));
        let mut indices: Vec<u32> = sample.iter().map(|index| index as u32).collect();
        indices.sort_unstable();
        indices
    }

    /// Up to `count` of the `items`, without replacement and in their original order.
    pub fn sample_items(&mut self, items: &[u32], count: usize) -> Vec<u32> {
        self.sample_indices(items.len(), count).iter().map(|&index| items[index as usize]).collect()
    }

    pub fn shuffle(&mut self, mut items: Vec<u32>) -> Vec<u32> {
        items.shuffle(&mut self.0);
        items
    }
}
