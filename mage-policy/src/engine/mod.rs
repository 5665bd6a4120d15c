//! A model's state on one back end, behind a trait that hides which.

mod rollout;
mod scoring;

use self::rollout::Cache;
pub(crate) use self::rollout::Stream;
use crate::decoder::{Decoder, Trained};
use crate::error::Result;
use crate::kernels::{AdamStep, Kernels, Role};
use crate::layout::{Id, Kind, Layout};
use crate::shape::Shape;
use crate::{AdamW, Loss, Sample, Sampling, Scores, Settings};

/// One of the sets of matrices that an engine holds.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Set {
    Weights,
    Reference,
    Gradient,
    /// One of AdamW's two moments.
    Moment(usize),
}

/// What a pass over samples is for.
#[derive(Clone, Copy)]
pub(crate) enum Pass<'a> {
    Score,
    Reference,
    Learn(&'a Loss<'a>),
}

pub(crate) trait Engine: Send + Sync {
    fn sample(&mut self, streams: &mut [Stream<'_>], sampling: &Sampling) -> Result<()>;
    fn score(&mut self, samples: &[Sample<'_>], temperature: f32, pass: Pass<'_>)
    -> Result<Scores>;
    /// `count` numbers the step, from 1. Returns the gradient's norm.
    fn step(&mut self, optimiser: &AdamW, count: u64) -> Result<f32>;
    fn freeze_reference(&mut self);
    fn has(&self, set: Set) -> bool;
    fn read(&self, set: Set, id: Id) -> Result<Vec<f32>>;
    /// Replaces the tensors of `set` that train.
    fn restore(&mut self, set: Set, values: &dyn Fn(Id) -> Result<Vec<f32>>) -> Result<()>;
}

/// All that stays the same through a model's life.
pub(crate) struct Design {
    pub shape: Shape,
    pub layout: Layout,
    pub settings: Settings,
}

/// Bytes of gradients that running slices side by side may add.
const LANE_GRADIENTS: usize = 1 << 30;

impl Design {
    /// Slices that a backward pass runs side by side, each with a gradient of its own.
    pub fn training_lanes(&self, threads: usize) -> usize {
        threads.min(1 + LANE_GRADIENTS / (4 * self.layout.trained_parameters()))
    }
}

pub(crate) struct State<K: Kernels> {
    kernels: K,
    design: std::sync::Arc<Design>,
    angles: K::Mat,
    weights: Vec<K::Mat>,
    /// Only the tensors that train: with LoRA, a frozen copy of the adapter.
    reference: Option<Trained<K>>,
    gradient: Option<Trained<K>>,
    moments: [Option<Trained<K>>; 2],
    /// Holds for the present weights only.
    cache: Option<Cache<K>>,
}

impl<K: Kernels> State<K> {
    pub fn boxed(
        kernels: K,
        design: std::sync::Arc<Design>,
        values: &mut dyn FnMut(Id) -> Result<Vec<f32>>,
    ) -> Result<Box<dyn Engine>> {
        let mut weights = Vec::new();
        for (id, spec) in design.layout.tensors.iter().enumerate() {
            let frozen = !spec.trains && matches!(spec.kind, Kind::Matrix | Kind::Embedding);
            weights.push(kernels.upload(
                values(id)?,
                spec.shape,
                if frozen { Role::Frozen } else { Role::General },
            ));
        }
        let positions = design.settings.context;
        let angles = kernels.upload(
            design.shape.angles(positions),
            [positions, design.shape.heads.dim],
            Role::General,
        );
        Ok(Box::new(Self {
            kernels,
            design,
            angles,
            weights,
            reference: None,
            gradient: None,
            moments: [None, None],
            cache: None,
        }))
    }

    /// The present weights, or the reference's if `frozen` and there is one.
    fn decoder<'a>(&'a self, kernels: &'a K, frozen: bool) -> Decoder<'a, K> {
        let reference = self.reference.as_ref().filter(|_| frozen);
        let weight = |(id, present)| {
            reference
                .and_then(|set: &'a Trained<K>| -> Option<&K::Mat> {
                    set.get::<usize>(id)?.as_ref()
                })
                .unwrap_or(present)
        };
        Decoder {
            kernels,
            shape: &self.design.shape,
            layout: &self.design.layout,
            weights: self.weights.iter().enumerate().map(weight).collect(),
            angles: &self.angles,
            adapter_scale: self.design.settings.adapter_scale(),
        }
    }

    fn zeros(&self) -> Trained<K> {
        self.design.layout.per_trained(|_, spec| self.kernels.zeros(spec.shape))
    }

    fn set(&self, set: Set) -> Option<&Trained<K>> {
        match set {
            Set::Weights => None,
            Set::Reference => self.reference.as_ref(),
            Set::Gradient => self.gradient.as_ref(),
            Set::Moment(which) => self.moments[which].as_ref(),
        }
    }
}

impl<K: Kernels> Engine for State<K> {
    fn sample(&mut self, streams: &mut [Stream<'_>], sampling: &Sampling) -> Result<()> {
        let mut cache =
            self.cache.take().unwrap_or_else(|| Cache::new(&self.kernels, &self.design));
        self.roll_out(&mut cache, streams, sampling)?;
        self.cache = Some(cache);
        Ok(())
    }

    fn score(
        &mut self,
        samples: &[Sample<'_>],
        temperature: f32,
        pass: Pass<'_>,
    ) -> Result<Scores> {
        // The cache and the activations are never held together.
        self.cache = None;
        self.score_tree(samples, temperature, pass)
    }

    fn step(&mut self, optimiser: &AdamW, count: u64) -> Result<f32> {
        self.cache = None;
        let gradient = self.gradient.take().unwrap_or_else(|| self.zeros());
        let squares: Vec<K::Mat> =
            gradient.iter().flatten().map(|g| self.kernels.sum_of_squares(g)).collect();
        let squares = self.kernels.download(&squares.iter().collect::<Vec<_>>())?;
        let norm = squares.into_iter().map(f64::from).sum::<f64>().sqrt() as f32;
        if !norm.is_finite() {
            return Ok(norm);
        }
        let step = AdamStep {
            settings: optimiser,
            scale: (optimiser.max_norm / (norm + 1e-6)).min(1.0),
            corrections: optimiser
                .betas
                .map(|beta| (1.0 - f64::from(beta).powf(count as f64)) as f32),
        };
        let [mut means, mut squares] =
            std::mem::take(&mut self.moments).map(|set| set.unwrap_or_else(|| self.zeros()));
        for (id, weight) in self.weights.iter_mut().enumerate() {
            if let (Some(gradient), Some(mean), Some(square)) =
                (&gradient[id], &mut means[id], &mut squares[id])
            {
                self.kernels.adamw(weight, [mean, square], gradient, &step);
            }
        }
        self.moments = [Some(means), Some(squares)];
        Ok(norm)
    }

    fn freeze_reference(&mut self) {
        self.moments = [None, None];
        self.reference = Some(self.design.layout.per_trained(|id, _| self.weights[id].clone()));
    }

    fn has(&self, set: Set) -> bool {
        set == Set::Weights || self.set(set).is_some()
    }

    fn read(&self, set: Set, id: Id) -> Result<Vec<f32>> {
        let matrix = if set == Set::Weights {
            Some(&self.weights[id])
        } else {
            self.set(set).and_then(|set| set[id].as_ref())
        };
        match matrix {
            Some(matrix) => self.kernels.download(&[matrix]),
            None => Ok(vec![0.0; self.design.layout.tensors[id].len()]),
        }
    }

    fn restore(&mut self, set: Set, values: &dyn Fn(Id) -> Result<Vec<f32>>) -> Result<()> {
        let read = self.design.layout.per_trained(|id, spec| {
            Ok(self.kernels.upload(values(id)?, spec.shape, Role::General))
        });
        let read = read.into_iter().map(Option::transpose).collect::<Result<Trained<K>>>()?;
        match set {
            Set::Weights => self
                .weights
                .iter_mut()
                .zip(read)
                .for_each(|(weight, new)| new.into_iter().for_each(|new| *weight = new)),
            Set::Reference => self.reference = Some(read),
            Set::Gradient => self.gradient = Some(read),
            Set::Moment(which) => self.moments[which] = Some(read),
        }
        self.cache = None;
        Ok(())
    }
}
