//! A model's weights, reference and optimiser, as a matrix for each tensor.

use std::sync::Arc;

use super::adamw::AdamStep;
use super::weights::{Kept, ReadTensor, Values, Weights};
use crate::error::Result;
use crate::model::spec::{Id, Spec, per_trained};

/// Where matrices are kept, and what an optimiser does with them.
pub(crate) trait Storage: Send + Sync + 'static {
    type Tensor: Clone + Send + Sync;

    /// A tensor that trains is held in f32. A frozen one may take any form.
    fn upload(&self, values: Vec<f32>, spec: &Spec) -> Self::Tensor;
    fn download(&self, x: &Self::Tensor) -> Result<Vec<f32>>;
    fn zeros(&self, shape: [usize; 2]) -> Self::Tensor;
    fn add(&self, total: &mut Self::Tensor, part: &Self::Tensor);
    fn sums_of_squares(&self, all: &[&Self::Tensor]) -> Result<Vec<f32>>;
    fn adamw(
        &self,
        weight: &mut Self::Tensor,
        moments: [&mut Self::Tensor; 2],
        gradient: &Self::Tensor,
        step: AdamStep,
    );
}

/// A matrix for each tensor that trains, indexed by [`Id`].
pub(crate) type Trained<M> = Vec<Option<M>>;

pub(crate) struct PerTensor<S: Storage> {
    pub storage: S,
    specs: Arc<[Spec]>,
    present: Vec<S::Tensor>,
    /// Only the tensors that train: with LoRA, a frozen copy of the adapter.
    reference: Option<Trained<S::Tensor>>,
    moments: [Option<Trained<S::Tensor>>; 2],
    uses_reference: bool,
}

impl<S: Storage> PerTensor<S> {
    pub fn load(storage: S, specs: Arc<[Spec]>, values: ReadTensor<'_>) -> Result<Self> {
        let upload = |(id, spec): (Id, &Spec)| Ok(storage.upload(values(id)?, spec));
        let present = specs.iter().enumerate().map(upload).collect::<Result<_>>()?;
        let moments = [None, None];
        Ok(Self { storage, specs, present, reference: None, moments, uses_reference: false })
    }

    pub fn present(&self, id: Id) -> &S::Tensor {
        &self.present[id]
    }

    /// A tensor of the weights that are selected.
    pub fn get(&self, id: Id) -> &S::Tensor {
        let reference = self.reference.as_ref().filter(|_| self.uses_reference);
        reference.and_then(|set| set[id].as_ref()).unwrap_or(&self.present[id])
    }

    fn kept(&self, kept: Kept) -> Option<&Trained<S::Tensor>> {
        match kept {
            Kept::Reference => self.reference.as_ref(),
            Kept::Moment(which) => self.moments[which].as_ref(),
        }
    }

    /// The tensors that are `wanted`.
    fn upload(&self, values: Values<'_>, wanted: fn(&Spec) -> bool) -> Result<Trained<S::Tensor>> {
        let upload = |(id, spec): (Id, &Spec)| {
            wanted(spec).then(|| Ok(self.storage.upload(values(id)?, spec))).transpose()
        };
        self.specs.iter().enumerate().map(upload).collect()
    }

    fn zero_moments(&self) -> Trained<S::Tensor> {
        let zeros = |spec: &Spec| spec.is_stepped().then(|| self.storage.zeros(spec.shape));
        self.specs.iter().map(zeros).collect()
    }
}

impl<S: Storage> Weights for PerTensor<S> {
    type Gradient = Trained<S::Tensor>;

    fn select(&mut self, reference: bool) {
        self.uses_reference = reference;
    }

    fn zero_gradient(&self) -> Self::Gradient {
        per_trained(&self.specs, |_, spec| self.storage.zeros(spec.shape))
    }

    fn add_gradient(&self, total: &mut Self::Gradient, part: &Self::Gradient) {
        for (total, part) in total.iter_mut().flatten().zip(part.iter().flatten()) {
            self.storage.add(total, part);
        }
    }

    fn read_gradient(&self, gradient: &Self::Gradient, id: Id) -> Result<Vec<f32>> {
        self.storage.download(gradient[id].as_ref().expect("only what trains is read"))
    }

    fn write_gradient(&self, gradient: &mut Self::Gradient, values: Values<'_>) -> Result<()> {
        self.upload(values, |spec| spec.trains).map(|new| *gradient = new)
    }

    fn squared_norm(&self, gradient: &Self::Gradient) -> Result<f64> {
        let sums = self.storage.sums_of_squares(&gradient.iter().flatten().collect::<Vec<_>>())?;
        Ok(sums.into_iter().map(f64::from).sum())
    }

    fn step(&mut self, gradient: &Self::Gradient, step: AdamStep) {
        let [mut means, mut squares] =
            std::mem::take(&mut self.moments).map(|set| set.unwrap_or_else(|| self.zero_moments()));
        for (id, weight) in self.present.iter_mut().enumerate() {
            if let (Some(gradient), Some(mean), Some(square)) =
                (&gradient[id], &mut means[id], &mut squares[id])
            {
                self.storage.adamw(weight, [mean, square], gradient, step);
            }
        }
        self.moments = [Some(means), Some(squares)];
    }

    fn restart(&mut self, keep_reference: bool) {
        self.moments = [None, None];
        self.reference = None;
        self.reference =
            keep_reference.then(|| per_trained(&self.specs, |id, _| self.present[id].clone()));
    }

    fn has(&self, kept: Kept) -> bool {
        self.kept(kept).is_some()
    }

    fn read(&self, kept: Option<Kept>, id: Id) -> Result<Vec<f32>> {
        let held = |kept| self.kept(kept).and_then(|set| set[id].as_ref());
        let matrix = kept.map_or(Some(&self.present[id]), held);
        self.storage.download(matrix.expect("only what is held is read"))
    }

    fn replace(&mut self, values: Values<'_>) -> Result<()> {
        for (id, new) in self.upload(values, |spec| spec.trains)?.into_iter().enumerate() {
            if let Some(new) = new {
                self.present[id] = new;
            }
        }
        Ok(())
    }

    fn restore(&mut self, kept: Kept, values: Values<'_>) -> Result<()> {
        match kept {
            Kept::Reference => self.reference = Some(self.upload(values, |spec| spec.trains)?),
            Kept::Moment(which) => {
                self.moments[which] = Some(self.upload(values, Spec::is_stepped)?)
            }
        }
        Ok(())
    }
}
