//! How a layer sees earlier tokens, wherever they were computed.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use burn::tensor::backend::Backend;
use burn::tensor::{Int, Tensor, TensorData};

use super::host::softmax;
use super::matmul::matmul;
use super::stage::TokenStage;

/// What one layer has kept of earlier stages, in the order that it asked. Rows come first.
pub(crate) type LayerCache<B> = Vec<Tensor<B, 4>>;

pub(crate) fn indices<B: Backend>(
    values: impl IntoIterator<Item = usize>,
    device: &B::Device,
) -> Tensor<B, 1, Int> {
    let values: Vec<i32> = values.into_iter().map(|value| value as i32).collect();
    let shape = [values.len()];
    Tensor::from_data(TensorData::new(values, shape), device)
}

pub(crate) fn matrix<B: Backend>(
    values: Vec<f32>,
    shape: [usize; 2],
    device: &B::Device,
) -> Tensor<B, 2> {
    Tensor::from_data(TensorData::new(values, shape), device)
}

/// A layer's view of the sequences that its tokens belong to. It holds the KV cache, and masks the
/// padding. A layer must make the same calls, in the same order, each time that it runs.
pub struct Context<B: Backend> {
    stage: Arc<TokenStage>,
    device: B::Device,
    earlier: VecDeque<Tensor<B, 4>>,
    kept: LayerCache<B>,
    /// By window and heads. These and the next are repeated for each head, since the CPU back end
    /// is slow to broadcast over a middle dimension.
    masks: HashMap<(Option<usize>, usize), Tensor<B, 2>>,
    /// Cosines and signed sines, by the bits of all that they depend on.
    turns: HashMap<Vec<u32>, [Tensor<B, 2>; 2]>,
}

impl<B: Backend> Context<B> {
    /// Causal attention. All three are `[rows, length, heads, dim]`, where keys and values may have
    /// fewer heads, and the result is `[rows, length, heads × dim]`. Scores are divided by √dim.
    pub fn attend(
        &mut self,
        queries: Tensor<B, 4>,
        keys: Tensor<B, 4>,
        values: Tensor<B, 4>,
    ) -> Tensor<B, 3> {
        let scale = (queries.dims()[3] as f32).sqrt().recip();
        self.attend_within([queries, keys, values], scale, None)
    }

    /// Causal attention whose scores are multiplied by `scale`. With a sliding `window`, a token sees
    /// only that many, itself included. The shapes are those of [`Context::attend`].
    pub fn attend_within(
        &mut self,
        [queries, keys, values]: [Tensor<B, 4>; 3],
        scale: f32,
        window: Option<usize>,
    ) -> Tensor<B, 3> {
        let [rows, length, heads, dim] = queries.dims();
        let keys = self.extend(keys.swap_dims(1, 2));
        let values = self.extend(values.swap_dims(1, 2));
        let [_, kv_heads, columns, value_dim] = values.dims();
        // The heads that share keys are stacked as more queries, so that no key is copied.
        let stacked = heads / kv_heads * length;
        let queries = (queries * scale).swap_dims(1, 2).reshape([rows, kv_heads, stacked, dim]);
        let flat = [rows * heads * length, columns];
        let scores = matmul(queries, keys.swap_dims(2, 3)).reshape(flat);
        let mask = self.masks.entry((window, heads)).or_insert_with(|| {
            let mask = matrix(self.stage.mask(window), [rows, length * columns], &self.device);
            mask.repeat_dim(1, heads).reshape(flat)
        });
        let weights = softmax(scores + mask.clone()).reshape([rows, kv_heads, stacked, columns]);
        let mixed = matmul(weights, values).reshape([rows, heads, length, value_dim]);
        mixed.swap_dims(1, 2).reshape([rows, length, heads * value_dim])
    }

    /// Rotary position embedding (RoPE) for `[rows, length, heads, dim]`. With n `frequencies`, in
    /// radians per position, entries i and i + n rotate together, and those from 2n on are unchanged.
    pub fn rotate(&mut self, x: Tensor<B, 4>, frequencies: &[f32]) -> Tensor<B, 4> {
        self.rotate_and_scale(x, frequencies, 1.0)
    }

    /// RoPE, with the rotated entries multiplied by `scale`.
    pub(super) fn rotate_and_scale(
        &mut self,
        x: Tensor<B, 4>,
        frequencies: &[f32],
        scale: f32,
    ) -> Tensor<B, 4> {
        let [rows, length, heads, dim] = x.dims();
        let flat = [rows * length * heads, dim];
        let pairs = frequencies.len();
        let key = frequencies.iter().map(|frequency| frequency.to_bits()).chain([
            heads as u32,
            dim as u32,
            scale.to_bits(),
        ]);
        let [cosines, sines] = self.turns.entry(key.collect()).or_insert_with(|| {
            let mut cosines = vec![1.0; rows * length * dim];
            let mut sines = vec![0.0; rows * length * dim];
            for (token, position) in self.stage.positions().into_iter().enumerate() {
                for (first, frequency) in (token * dim..).zip(frequencies) {
                    let (sine, cosine) = (position as f32 * frequency).sin_cos();
                    cosines[first] = scale * cosine;
                    cosines[first + pairs] = scale * cosine;
                    sines[first] = -scale * sine;
                    sines[first + pairs] = scale * sine;
                }
            }
            [cosines, sines].map(|all| {
                matrix(all, [rows * length, dim], &self.device).repeat_dim(1, heads).reshape(flat)
            })
        });
        let x = x.reshape(flat);
        let parts = [pairs..2 * pairs, 0..pairs, 2 * pairs..dim]
            .into_iter()
            .filter(|part| !part.is_empty());
        let part = |part: Range<usize>| x.clone().narrow(1, part.start, part.len());
        let partners = Tensor::cat(parts.map(part).collect(), 1);
        (x * cosines.clone() + partners * sines.clone()).reshape([rows, length, heads, dim])
    }

    /// Puts the inputs of the previous `count` tokens before `[rows, length, channels]`, as a causal
    /// convolution needs. Before a sequence's start they are zeros.
    pub fn with_history(&mut self, x: Tensor<B, 3>, count: usize) -> Tensor<B, 3> {
        let [rows, length, channels] = x.dims();
        if count == 0 {
            return x;
        }
        let lengths = self.stage.rows.iter().map(|row| row.tokens.len());
        let last =
            lengths.enumerate().flat_map(|(row, own)| (row * (count + length) + own..).take(count));
        let last = indices(last, &self.device);
        self.recur([1, count, channels], |before| {
            let whole = Tensor::cat(vec![before.reshape([rows, count, channels]), x], 1);
            let kept = whole.clone().reshape([rows * (count + length), channels]).select(0, last);
            (whole, kept.reshape([rows, 1, count, channels]))
        })
    }

    /// Gives `update` each row's recurrent state of this `shape`, at first zeros, and keeps the one
    /// that it returns. Padding must not change the state: see [`Context::token_mask`].
    pub fn recur<T>(
        &mut self,
        shape: [usize; 3],
        update: impl FnOnce(Tensor<B, 4>) -> (T, Tensor<B, 4>),
    ) -> T {
        let zeros =
            || Tensor::zeros([self.stage.rows.len(), shape[0], shape[1], shape[2]], &self.device);
        let (result, state) = update(self.earlier.pop_front().unwrap_or_else(zeros));
        self.kept.push(state);
        result
    }

    /// `[rows, length, 1]`: 1 for a token, and 0 for the padding at a row's end.
    pub fn token_mask(&self) -> Tensor<B, 3> {
        let ones = self.stage.each_token(|_, _| 1).into_iter().map(|one| one as f32).collect();
        let shape = [self.stage.rows.len(), self.stage.length];
        matrix(ones, shape, &self.device).reshape([shape[0], shape[1], 1])
    }

    /// `[rows, heads, length, dim]`, after all that came before it.
    fn extend(&mut self, own: Tensor<B, 4>) -> Tensor<B, 4> {
        let whole = match self.earlier.pop_front() {
            Some(earlier) => Tensor::cat(vec![earlier, own], 2),
            None => own,
        };
        self.kept.push(whole.clone());
        whole
    }

    pub(crate) fn new(stage: Arc<TokenStage>, device: B::Device) -> Self {
        Self {
            stage,
            device,
            earlier: VecDeque::new(),
            kept: Vec::new(),
            masks: HashMap::new(),
            turns: HashMap::new(),
        }
    }

    pub(super) fn is_long(&self) -> bool {
        self.stage.is_long
    }

    /// Runs a `layer` on its `cache`, which it brings up to the end of this stage.
    pub(crate) fn run(
        &mut self,
        cache: &mut LayerCache<B>,
        layer: impl FnOnce(&mut Self) -> Tensor<B, 3>,
    ) -> Tensor<B, 3> {
        let parents = || self.stage.rows.iter().map(|row| row.parent);
        let follow = |state: Tensor<B, 4>| match parents().eq(0..state.dims()[0]) {
            true => state,
            false => state.select(0, indices(parents(), &self.device)),
        };
        self.earlier = cache.drain(..).map(follow).collect();
        let output = layer(self);
        cache.append(&mut self.kept);
        output
    }
}
