//! [`Critic`]: a value head on a model's hidden states.

use burn::backend::{Autodiff, Flex};
use burn::optim::{AdamConfig, AdamState, AdaptiveMomentumState, SimpleOptimizer};
use burn::tensor::activation::relu;
use burn::tensor::backend::Backend;
use burn::tensor::{Tensor, TensorData};
use rand::{Rng, RngExt};
use serde::{Deserialize, Serialize};

const UNITS: usize = 64;
const LEARNING_RATE: f64 = 0.003;
/// How far the target network, and the inputs' mean and variance, move at each fit.
const FOLLOWING: f32 = 0.1;
/// Adam's steps in a fit. They cost far less than the model's passes that give their inputs.
const STEPS: usize = 2;

/// A value head of one hidden layer, with a slowly moving target network, trained by Adam on the CPU.
/// Its inputs are [hidden states](crate::HiddenStates). Every call needs at least one, of the first width.
#[derive(Clone, Serialize, Deserialize)]
pub struct Critic {
    /// Each unit has its inputs' weights, a bias and its output's weight. The output's bias comes last.
    weights: Vec<f32>,
    /// The target network's.
    slow: Vec<f32>,
    moments: Vec<[f32; 2]>,
    steps: usize,
    /// Each input's mean and variance. Most of a hidden state is the same for every prompt.
    spread: Vec<[f32; 2]>,
}

fn vector<B: Backend>(values: impl IntoIterator<Item = f32>) -> Tensor<B, 1> {
    Tensor::from_data(TensorData::from(&*Vec::from_iter(values)), &Default::default())
}

fn matrix<B: Backend>(rows: &[Vec<f32>]) -> Tensor<B, 2> {
    vector(rows.concat()).reshape([rows.len(), rows[0].len()])
}

fn list<const D: usize>(tensor: Tensor<Flex, D>) -> Vec<f32> {
    tensor.into_data().iter().collect()
}

/// The mean and the variance of each column.
fn spread(inputs: &[Vec<f32>]) -> Vec<[f32; 2]> {
    let (variance, mean) = matrix::<Flex>(inputs).var_mean_bias(0);
    list(mean).into_iter().zip(list(variance)).map(<[_; 2]>::from).collect()
}

impl Critic {
    /// A critic for inputs like these, which values everything at 0.
    pub fn new(inputs: &[Vec<f32>], rng: &mut impl Rng) -> Self {
        let width = inputs[0].len();
        let bound = (3.0 / width as f32).sqrt();
        let weight =
            |at| if at % (width + 2) < width { rng.random_range(-bound..bound) } else { 0.0 };
        let weights = Vec::from_iter((0..UNITS * (width + 2)).map(weight).chain([0.0]));
        let moments = vec![[0.0; 2]; weights.len()];
        Self { slow: weights.clone(), weights, moments, steps: 0, spread: spread(inputs) }
    }

    /// The value of each input.
    pub fn values(&self, inputs: &[Vec<f32>]) -> Vec<f32> {
        list(self.forward(vector(self.weights.clone()), matrix(inputs)))
    }

    /// The target network's value of each input.
    pub fn target_values(&self, inputs: &[Vec<f32>]) -> Vec<f32> {
        list(self.forward(vector(self.slow.clone()), matrix(inputs)))
    }

    /// The gradient of half the mean squared error with respect to each input.
    pub fn input_gradients(&self, inputs: &[Vec<f32>], targets: &[f32]) -> Vec<Vec<f32>> {
        let [_, gradient] = self.gradients(inputs, targets);
        list(gradient).chunks(inputs[0].len()).map(Vec::from).collect()
    }

    /// Takes a few steps towards `targets`, and moves the target network.
    pub fn fit(&mut self, inputs: &[Vec<f32>], targets: &[f32]) {
        let follow = |(old, new): (&mut f32, &f32)| *old += FOLLOWING * (new - *old);
        self.spread
            .as_flattened_mut()
            .iter_mut()
            .zip(spread(inputs).as_flattened())
            .for_each(follow);
        let adam = AdamConfig::new().with_epsilon(1e-8).build();
        for _ in 0..STEPS {
            let [first, second] = [0, 1].map(|at| vector(self.moments.iter().map(|both| both[at])));
            let state = AdamState::new(AdaptiveMomentumState::new(self.steps, first, second));
            let [gradient, _] = self.gradients(inputs, targets);
            let (weights, state) =
                adam.step(LEARNING_RATE, vector(self.weights.clone()), gradient, Some(state));
            let state = state.expect("Adam always has one").momentum;
            self.moments = list(state.moment_1)
                .into_iter()
                .zip(list(state.moment_2))
                .map(<[_; 2]>::from)
                .collect();
            (self.weights, self.steps) = (list(weights), state.time);
        }
        self.slow.iter_mut().zip(&self.weights).for_each(follow);
    }

    fn forward<B: Backend>(&self, weights: Tensor<B, 1>, inputs: Tensor<B, 2>) -> Tensor<B, 1> {
        let width = self.spread.len();
        let mean = vector(self.spread.iter().map(|[mean, _]| *mean));
        let deviation = vector(self.spread.iter().map(|[_, variance]| (variance + 0.01).sqrt()));
        let inputs = (inputs - mean.unsqueeze()) / deviation.unsqueeze();
        let last = UNITS * (width + 2);
        let units = weights.clone().narrow(0, 0, last).reshape([UNITS, width + 2]).transpose();
        let rows = |first, count| units.clone().narrow(0, first, count);
        let hidden = relu(inputs.matmul(rows(0, width)) + rows(width, 1));
        (hidden * rows(width + 1, 1)).sum_dim(1).flatten::<1>(0, 1) + weights.narrow(0, last, 1)
    }

    /// Of half the mean squared error, with respect to the weights and to the inputs.
    fn gradients(&self, inputs: &[Vec<f32>], targets: &[f32]) -> [Tensor<Flex, 1>; 2] {
        let leaves = [self.weights.clone(), inputs.concat()]
            .map(|all| vector::<Autodiff<Flex>>(all).require_grad());
        let rows = leaves[1].clone().reshape([inputs.len(), self.spread.len()]);
        let errors = self.forward(leaves[0].clone(), rows) - vector(targets.to_vec());
        let gradients = ((errors.clone() * errors).mean() / 2.0).backward();
        leaves.map(|leaf| leaf.grad(&gradients).expect("the loss depends on both"))
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand_chacha::ChaCha8Rng;

    use super::*;

    #[test]
    fn it_fits_what_no_line_can_and_its_target_network_follows() {
        let corners = [[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]];
        let inputs = corners.map(|corner| corner.repeat(5));
        let targets = [0.0, 1.0, 1.0, 0.0];
        let mut critic = Critic::new(&inputs, &mut ChaCha8Rng::seed_from_u64(0));
        critic.fit(&inputs, &targets);
        assert!(critic.target_values(&inputs)[1] < 0.2 * critic.values(&inputs)[1]);

        let error =
            |input: &Vec<f32>| 0.5 * (critic.values(std::slice::from_ref(input))[0] - 1.0).powi(2);
        let mut moved = inputs[1].clone();
        moved[3] += 0.01;
        let gradient = critic.input_gradients(&inputs[1..2], &[1.0])[0][3];
        assert!(((error(&moved) - error(&inputs[1])) / 0.01 / gradient - 1.0).abs() < 0.05);

        (0..400).for_each(|_| critic.fit(&inputs, &targets));
        for values in [critic.values(&inputs), critic.target_values(&inputs)] {
            assert!(
                values.iter().zip(targets).all(|(value, target)| (value - target).abs() < 0.01)
            );
        }
    }
}
