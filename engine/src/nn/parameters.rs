//! The trainable tensors of a network.

use tch::{Device, Kind, Tensor};

pub struct Parameters {
    tensors: Vec<Tensor>,
    pub device: Device,
}

impl Parameters {
    pub fn new(device: Device) -> Self {
        Self { tensors: Vec::new(), device }
    }

    /// Registers a parameter, and returns a handle that shares its storage.
    pub fn add_tensor(&mut self, initial_value: Tensor) -> Tensor {
        let tensor = initial_value.to(self.device).detach().contiguous().set_requires_grad(true);
        self.tensors.push(tensor.shallow_clone());
        tensor
    }

    pub fn add_zeros(&mut self, shape: &[usize]) -> Tensor {
        let shape: Vec<i64> = shape.iter().map(|&size| size as i64).collect();
        self.add_tensor(Tensor::zeros(shape, (Kind::Float, self.device)))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Tensor> {
        self.tensors.iter()
    }
}
