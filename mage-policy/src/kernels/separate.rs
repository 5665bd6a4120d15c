//! A model's weights, reference and optimiser, as a matrix for each tensor.

use std::sync::Arc;

use super::{AdamStep, Kept, ReadTensor, Values, Weights};
use crate::error::Result;
use crate::model::Bits;
use crate::model::spec::{Id, Spec, per_trained};

/// What an uploaded matrix is for, which lets the kernels choose how to store it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// Any operation may read or change it.
    General,
    /// A weight that never changes, and is only multiplied or gathered from.
    Frozen {
        /// Whether it may be held in fewer bits, if that loses none.
        may_narrow: bool,
    },
    /// The same, rounded to integers. Only the tuned CPU kernels are given one.
    Quantised(Bits),
}

/// Where matrices are kept, and what an optimiser does with them.
pub(crate) trait Storage: Send + Sync {
    type Tensor: Clone + Send + Sync;

    fn hold(&self, values: Vec<f32>, shape: [usize; 2], role: Role) -> Self::Tensor;
    fn fetch(&self, x: &Self::Tensor) -> Result<Vec<f32>>;
    fn blank(&self, shape: [usize; 2]) -> Self::Tensor;
    fn accumulate(&self, total: &mut Self::Tensor, part: &Self::Tensor);
    /// The sum of each one's squares.
    fn squares(&self, all: &[&Self::Tensor]) -> Result<Vec<f32>>;
    fn optimise(
        &self,
        weight: &mut Self::Tensor,
        moments: [&mut Self::Tensor; 2],
        gradient: &Self::Tensor,
        step: &AdamStep<'_>,
    );
}

/// A matrix for each tensor that trains, indexed by [`Id`].
pub(crate) type Trained<M> = Vec<Option<M>>;

pub(crate) struct Separate<S: Storage, T> {
    storage: S,
    specs: Arc<[Spec]>,
    /// What the kernels read beside the weights.
    pub beside: T,
    present: Vec<S::Tensor>,
    /// Only the tensors that train: with LoRA, a frozen copy of the adapter.
    reference: Option<Trained<S::Tensor>>,
    moments: [Option<Trained<S::Tensor>>; 2],
    uses_reference: bool,
}

impl<S: Storage, T> Separate<S, T> {
    pub fn load(
        storage: S,
        specs: Arc<[Spec]>,
        beside: T,
        values: ReadTensor<'_>,
        role: impl Fn(&Spec) -> Role,
    ) -> Result<Self> {
        let hold = |(id, spec): (Id, &Spec)| Ok(storage.hold(values(id)?, spec.shape, role(spec)));
        let present = specs.iter().enumerate().map(hold).collect::<Result<_>>()?;
        Ok(Self {
            storage,
            specs,
            beside,
            present,
            reference: None,
            moments: [None, None],
            uses_reference: false,
        })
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
        let hold = |(id, spec): (Id, &Spec)| {
            let held = || Ok(self.storage.hold(values(id)?, spec.shape, Role::General));
            wanted(spec).then(held).transpose()
        };
        self.specs.iter().enumerate().map(hold).collect()
    }

    fn zero_moments(&self) -> Trained<S::Tensor> {
        let zeros = |spec: &Spec| spec.is_stepped().then(|| self.storage.blank(spec.shape));
        self.specs.iter().map(zeros).collect()
    }
}

impl<S: Storage, T: Send + Sync> Weights for Separate<S, T> {
    type Gradient = Trained<S::Tensor>;

    fn select(&mut self, reference: bool) {
        self.uses_reference = reference;
    }

    fn zero_gradient(&self) -> Self::Gradient {
        per_trained(&self.specs, |_, spec| self.storage.blank(spec.shape))
    }

    fn add_gradient(&self, total: &mut Self::Gradient, part: &Self::Gradient) {
        for (total, part) in total.iter_mut().flatten().zip(part.iter().flatten()) {
            self.storage.accumulate(total, part);
        }
    }

    fn read_gradient(&self, gradient: &Self::Gradient, id: Id) -> Result<Vec<f32>> {
        self.storage.fetch(gradient[id].as_ref().expect("only what trains is read"))
    }

    fn write_gradient(&self, gradient: &mut Self::Gradient, values: Values<'_>) -> Result<()> {
        self.upload(values, |spec| spec.trains).map(|new| *gradient = new)
    }

    fn squared_norm(&self, gradient: &Self::Gradient) -> Result<f64> {
        let sums = self.storage.squares(&gradient.iter().flatten().collect::<Vec<_>>())?;
        Ok(sums.into_iter().map(f64::from).sum())
    }

    fn step(&mut self, gradient: &Self::Gradient, step: &AdamStep<'_>) {
        let [mut means, mut squares] =
            std::mem::take(&mut self.moments).map(|set| set.unwrap_or_else(|| self.zero_moments()));
        for (id, weight) in self.present.iter_mut().enumerate() {
            if let (Some(gradient), Some(mean), Some(square)) =
                (&gradient[id], &mut means[id], &mut squares[id])
            {
                self.storage.optimise(weight, [mean, square], gradient, step);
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
        self.storage.fetch(matrix.expect("only what is held is read"))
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
