//! A model's tensors, and its optimiser, in Burn's stock operations.

use std::sync::Arc;

use burn::tensor::backend::Backend;
use burn::tensor::{DType, Tensor, TensorData};

use super::plan::ModuleDesign;
use crate::error::{Error, Result};
use crate::kernels::{AdamStep, Storage};
use crate::model::spec::Spec;

pub(crate) struct BurnStorage<B: Backend> {
    pub device: B::Device,
    pub design: Arc<ModuleDesign>,
}

pub(crate) fn download<B: Backend>(x: Tensor<B, 2>) -> Result<Vec<f32>> {
    let failed =
        |cause: &dyn std::fmt::Display| Error::Failed(format!("the device failed: {cause}"));
    let data = x.try_into_data().map_err(|error| failed(&error))?;
    data.convert::<f32>().into_vec().map_err(|error| failed(&error))
}

impl<B: Backend> Storage for BurnStorage<B> {
    type Tensor = Tensor<B, 2>;

    fn upload(&self, values: Vec<f32>, spec: &Spec) -> Tensor<B, 2> {
        let dtype = if self.design.is_bf16(spec) { DType::BF16 } else { DType::F32 };
        Tensor::from_data(TensorData::new(values, spec.shape), (&self.device, dtype))
    }

    fn download(&self, x: &Tensor<B, 2>) -> Result<Vec<f32>> {
        download(x.clone())
    }

    fn zeros(&self, shape: [usize; 2]) -> Tensor<B, 2> {
        Tensor::zeros(shape, &self.device)
    }

    fn add(&self, total: &mut Tensor<B, 2>, part: &Tensor<B, 2>) {
        total.inplace(|total| total + part.clone());
    }

    fn sums_of_squares(&self, all: &[&Tensor<B, 2>]) -> Result<Vec<f32>> {
        // By rows first, so that no one sum is long enough to lose its small terms.
        let sum = |&x: &&Tensor<B, 2>| (x.clone() * x.clone()).sum_dim(1).sum_dim(0);
        download(Tensor::cat(all.iter().map(sum).collect(), 0))
    }

    fn adamw(
        &self,
        weight: &mut Tensor<B, 2>,
        [mean, square]: [&mut Tensor<B, 2>; 2],
        gradient: &Tensor<B, 2>,
        step: AdamStep,
    ) {
        let [beta1, beta2] = step.betas;
        let clipped = gradient.clone() * step.clip;
        mean.inplace(|mean| mean * beta1 + clipped.clone() * (1.0 - beta1));
        square.inplace(|square| square * beta2 + clipped.clone() * clipped * (1.0 - beta2));
        let denominator = (square.clone() / step.corrections[1]).sqrt() + step.eps;
        let change = mean.clone() * (step.learning_rate / step.corrections[0]) / denominator;
        weight.inplace(|weight| weight * step.decay - change);
    }
}
