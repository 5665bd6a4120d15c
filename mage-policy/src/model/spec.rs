//! One of a model's tensors: its name, its shape, and whether it trains.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// An index into a model's list of [`Spec`]s.
pub(crate) type Id = usize;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Embedding,
    Matrix,
    Gain,
    Bias,
    /// LoRA's A, `[rank, inputs]`.
    Down,
    /// LoRA's B, `[outputs, rank]`.
    Up,
    Other,
}

#[derive(Clone)]
pub(crate) struct Spec {
    pub name: String,
    /// The shape as a file states it.
    pub dims: Vec<usize>,
    /// The shape as a matrix, in which a vector is one row.
    pub shape: [usize; 2],
    pub kind: Kind,
    /// Whether a [`Kind::Matrix`] is `[inputs, outputs]`.
    pub transposed: bool,
    pub trains: bool,
    /// Among several ranks, the one that keeps its moments and takes its steps.
    pub owner: usize,
    /// Whether that is this one.
    pub is_owned: bool,
}

impl Spec {
    /// One that is frozen.
    pub fn new(name: String, dims: &[usize], kind: Kind) -> Self {
        let columns = dims.last().copied().unwrap_or(1);
        let shape = [dims.iter().rev().skip(1).product(), columns];
        let dims = dims.into();
        Self { name, dims, shape, kind, transposed: false, trains: false, owner: 0, is_owned: true }
    }

    pub fn named(&self, name: String) -> Self {
        Self { name, ..self.clone() }
    }

    /// The name of the layer that it is the weight of.
    pub fn module(&self) -> &str {
        self.name.strip_suffix(".weight").unwrap_or(&self.name)
    }

    /// LoRA's A and B for this matrix, as PEFT names them.
    pub fn adapter(&self, rank: usize) -> [Self; 2] {
        let [rows, columns] = self.shape;
        let (outputs, inputs) = if self.transposed { (columns, rows) } else { (rows, columns) };
        let part = |letter, dims: [usize; 2], kind| Self {
            trains: true,
            ..Self::new(format!("{}.lora_{letter}.weight", self.module()), &dims, kind)
        };
        [part('A', [rank, inputs], Kind::Down), part('B', [outputs, rank], Kind::Up)]
    }

    /// The index of the layer that it is in, which is the first number in its name.
    pub fn layer(&self) -> Option<usize> {
        self.name.split('.').find_map(|part| part.parse().ok())
    }

    pub fn len(&self) -> usize {
        self.shape[0] * self.shape[1]
    }

    /// Whether this rank's optimiser moves it.
    pub fn is_stepped(&self) -> bool {
        self.trains && self.is_owned
    }

    pub fn is_adapter(&self) -> bool {
        matches!(self.kind, Kind::Down | Kind::Up)
    }

    /// Whether it is one of the matrices that hold nearly all of a model's weights.
    pub fn is_large(&self) -> bool {
        matches!(self.kind, Kind::Matrix | Kind::Embedding)
    }

    /// Starting values, which depend on the seed and the tensor's name alone.
    pub fn initial(&self, seed: u64) -> Vec<f32> {
        let fan_in = (self.shape[1] as f32).sqrt();
        let bound = match self.kind {
            Kind::Gain => return vec![1.0; self.len()],
            Kind::Bias | Kind::Up => return vec![0.0; self.len()],
            // Rows of unit length, so that a tied head starts with logits of unit spread.
            Kind::Embedding => 3.0_f32.sqrt() / fan_in,
            Kind::Matrix | Kind::Down | Kind::Other => 1.0 / fan_in,
        };
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        rng.set_stream(u64::from(crc32fast::hash(self.name.as_bytes())));
        (0..self.len()).map(|_| (2.0 * rng.random::<f32>() - 1.0) * bound).collect()
    }
}

pub(crate) fn trained(specs: &[Spec]) -> impl Iterator<Item = (Id, &Spec)> {
    specs.iter().enumerate().filter(|(_, spec)| spec.trains)
}

/// One value for each tensor that trains, indexed by [`Id`].
pub(crate) fn per_trained<T>(
    specs: &[Spec],
    mut make: impl FnMut(Id, &Spec) -> T,
) -> Vec<Option<T>> {
    specs.iter().enumerate().map(|(id, spec)| spec.trains.then(|| make(id, spec))).collect()
}

/// How many weights there are, and how many of them train.
pub(crate) fn count(specs: &[Spec]) -> (usize, usize) {
    (specs.iter().map(Spec::len).sum(), trained(specs).map(|(_, spec)| spec.len()).sum())
}
