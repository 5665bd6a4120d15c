//! A model's tensors, and its optimiser, in Burn's stock operations.

use burn::tensor::backend::Backend;
use burn::tensor::{DType, Tensor, TensorData};

use crate::error::{Error, Result};
use crate::kernels::AdamStep;
use crate::kernels::separate::Role;
use crate::kernels::separate::Storage;

#[derive(Clone)]
pub(super) struct OnBurn<B: Backend> {
    pub device: B::Device,
    /// Whether frozen matrices are kept in bf16. All else is f32.
    pub narrows: bool,
}

pub(crate) fn download<B: Backend>(x: Tensor<B, 2>) -> Result<Vec<f32>> {
    let failed =
        |cause: &dyn std::fmt::Display| Error::Failed(format!("the device failed: {cause}"));
    let data = x.try_into_data().map_err(|error| failed(&error))?;
    data.convert::<f32>().into_vec().map_err(|error| failed(&error))
}

impl<B: Backend> Storage for OnBurn<B> {
    type Tensor = Tensor<B, 2>;

    fn hold(&self, values: Vec<f32>, shape: [usize; 2], role: Role) -> Tensor<B, 2> {
        let dtype = if self.narrows && role != Role::General { DType::BF16 } else { DType::F32 };
        Tensor::from_data(TensorData::new(values, shape), (&self.device, dtype))
    }

    fn fetch(&self, x: &Tensor<B, 2>) -> Result<Vec<f32>> {
        download(x.clone())
    }

    fn blank(&self, shape: [usize; 2]) -> Tensor<B, 2> {
        Tensor::zeros(shape, &self.device)
    }

    fn accumulate(&self, total: &mut Tensor<B, 2>, part: &Tensor<B, 2>) {
        total.inplace(|total| total + part.clone());
    }

    fn squares(&self, all: &[&Tensor<B, 2>]) -> Result<Vec<f32>> {
        // By rows first, so that no one sum is long enough to lose its small terms.
        let sum = |&x: &&Tensor<B, 2>| (x.clone() * x.clone()).sum_dim(1).sum_dim(0);
        download(Tensor::cat(all.iter().map(sum).collect(), 0))
    }

    fn optimise(
        &self,
        weight: &mut Tensor<B, 2>,
        [mean, square]: [&mut Tensor<B, 2>; 2],
        gradient: &Tensor<B, 2>,
        step: &AdamStep<'_>,
    ) {
        let settings = step.settings;
        let [beta1, beta2] = settings.betas;
        let slope = gradient.clone() * step.scale;
        mean.inplace(|mean| mean * beta1 + slope.clone() * (1.0 - beta1));
        square.inplace(|square| square * beta2 + slope.clone() * slope * (1.0 - beta2));
        let spread = (square.clone() / step.corrections[1]).sqrt() + settings.eps;
        let change = mean.clone() * (settings.learning_rate / step.corrections[0]) / spread;
        weight.inplace(|weight| {
            weight * (1.0 - settings.learning_rate * settings.weight_decay) - change
        });
    }
}
