//! The Llama-style decoder, forward and backward, written once over [`Kernels`].
//!
//! The backward pass is written out rather than taped. That is what lets a layer be recomputed, a
//! frozen weight cost no gradient, and the same code run on every set of kernels.

use crate::kernels::{Allowed, Attended, Head, Kernels, KeyValue, Qkv};
use crate::model::draws::{self, Ask, Chunk};
use crate::model::layout::{GateUp, Layer};
use crate::model::slice::Slice;

/// The most distributions that the head computes at once under constrained decoding.
const CONSTRAINED_ROWS: usize = 512;

/// The decoder, ready to run on one slice of the tree.
pub(super) struct TunedDecoder<K: Kernels> {
    kernels: K,
    tokens: Vec<u32>,
    plan: K::Plan,
    /// The nodes whose hidden states are wanted, ascending.
    outputs: Vec<u32>,
    /// Their rows and their plan, if they are not all the slice's nodes. The rest need only keys and
    /// values from the last layer.
    output_rows: Option<(Vec<u32>, K::Plan)>,
    /// What the frozen layers give for each row, if that is known and they are to be skipped.
    frozen: Option<K::Mat>,
}

/// The residual stream. Its last term is added by the norm that reads it, in the same pass.
struct Residual<M> {
    sum: M,
    last: Option<M>,
}

/// What a layer's backward pass reads.
pub(super) struct Activations<M> {
    first: AttentionHalf<M>,
    gate: M,
    up: M,
    hidden: M,
}

/// A layer's activations up to its feed-forward block.
struct AttentionHalf<M> {
    input: M,
    normed: M,
    qkv: Qkv<M>,
    attended: Attended<M>,
    middle: M,
    mlp_normed: M,
}

/// The part of a layer's activations that takes a matmul or attention to compute.
pub(super) struct MatmulOutputs<M> {
    pub input: M,
    pub qkv: Qkv<M>,
    pub mixed: M,
    pub middle: M,
    pub gate: M,
    pub up: M,
}

impl<M> MatmulOutputs<M> {
    fn of(first: AttentionHalf<M>, gate: M, up: M) -> Self {
        let AttentionHalf { input, qkv, attended, middle, .. } = first;
        Self { input, qkv, mixed: attended.mixed, middle, gate, up }
    }

    fn map(self, change: impl Fn(M) -> M) -> Self {
        let Self { input, qkv: Qkv { queries, current, raw }, mixed, middle, gate, up } = self;
        let [input, queries, keys, values, mixed, middle, gate, up] =
            [input, queries, current.keys, current.values, mixed, middle, gate, up].map(&change);
        let raw = raw.map(|x| x.map(&change));
        let qkv = Qkv { queries, current: KeyValue { keys, values }, raw };
        Self { input, qkv, mixed, middle, gate, up }
    }
}

/// What a pass leaves of each layer that learns. The last has outputs for only some rows, so it
/// leaves only its input.
pub(super) struct PassActivations<M> {
    pub layers: Vec<MatmulOutputs<M>>,
    pub last_input: Option<M>,
}

/// What a forward pass keeps of a layer for its backward pass.
pub(super) enum SavedLayer<'t, M> {
    Everything(Box<Activations<M>>),
    /// The layer is computed again from its input.
    Input(M),
    /// Its matmuls' results are kept, here or by an earlier pass, and are fetched only when the backward pass reaches it.
    Traced(Box<dyn FnOnce() -> MatmulOutputs<M> + 't>),
}

/// The first layers that learn, as a forward pass left them, and the `output` of the last of those.
pub(super) struct SavedForward<'t, M> {
    pub layers: Vec<SavedLayer<'t, M>>,
    pub output: M,
}

impl<K: Kernels> TunedDecoder<K> {
    /// There must be at least one of `outputs`.
    pub fn new(
        kernels: K,
        slice: &Slice<'_>,
        outputs: Vec<u32>,
        frozen: Option<K::Mat>,
        learns: bool,
    ) -> Self {
        let plan = |nodes: &[u32]| kernels.plan(slice, nodes, learns);
        let rows = outputs.iter().map(|&node| slice.row(node));
        let output_rows = (outputs != slice.nodes).then(|| (rows.collect(), plan(&outputs)));
        let tokens = slice.nodes.iter().map(|&node| slice.tree.tokens[node as usize]).collect();
        Self { kernels, tokens, plan: plan(&slice.nodes), outputs, output_rows, frozen }
    }

    fn layers(&self) -> &[Layer] {
        &self.kernels.design().layout.layers
    }

    fn frozen_layers(&self) -> usize {
        self.kernels.design().layout.frozen_layers
    }

    /// The residual stream's sum, and its final norm.
    fn final_norm(&self, x: Residual<K::Mat>) -> [K::Mat; 2] {
        self.kernels.add_norm(x.sum, x.last, self.kernels.design().layout.norm)
    }

    /// The outputs' hidden states, and the keys and values of each layer that has a `cache`, which
    /// begins with the first layer that is not skipped. It fills in any `activations`.
    pub fn infer(
        &self,
        cache: &[KeyValue<K::Mat>],
        activations: Option<&mut PassActivations<K::Mat>>,
    ) -> (K::Mat, Vec<KeyValue<K::Mat>>) {
        let (x, fresh) = self.run(self.layers().len(), cache, activations);
        let [_, hidden] = self.final_norm(x);
        (hidden, fresh)
    }

    /// What the frozen layers give for each row, and their keys and values.
    pub fn infer_frozen(&self, cache: &[KeyValue<K::Mat>]) -> (K::Mat, Vec<KeyValue<K::Mat>>) {
        let (x, fresh) = self.run(self.frozen_layers(), cache, None);
        let [sum, _] = self.final_norm(x);
        (sum, fresh)
    }

    /// Runs the layers below `end`, and saves nothing for a backward pass of its own.
    fn run(
        &self,
        end: usize,
        cache: &[KeyValue<K::Mat>],
        mut activations: Option<&mut PassActivations<K::Mat>>,
    ) -> (Residual<K::Mat>, Vec<KeyValue<K::Mat>>) {
        let (sum, start) = match &self.frozen {
            Some(sum) => (sum.clone(), self.frozen_layers()),
            None => (self.kernels.embed(&self.tokens), 0),
        };
        let mut x = Residual { sum, last: None };
        let mut fresh = Vec::new();
        for index in start..end {
            let cache = cache.get(index - start);
            let first = self.attention_half(index, x, cache);
            let layer = &self.layers()[index];
            fresh.extend(cache.map(|_| first.qkv.current.clone()));
            if let Some(activations) = activations.as_mut().filter(|_| index + 1 < end) {
                let [gate, up, hidden] = self.gate(layer, &first.mlp_normed);
                x = self.finish(layer, first.middle.clone(), &hidden);
                let outputs = MatmulOutputs::of(first, gate, up);
                activations.layers.push(outputs.map(|x| self.kernels.keep(x)));
                continue;
            }
            let AttentionHalf { input, middle, mlp_normed, .. } = first;
            let hidden = self.kernels.project_gated(&mlp_normed, layer.gate_up);
            let hidden = hidden.unwrap_or_else(|| {
                let [.., hidden] = self.gate(layer, &mlp_normed);
                hidden
            });
            x = self.finish(layer, middle, &hidden);
            if let Some(activations) = &mut activations {
                activations.last_input = Some(input);
            }
        }
        (x, fresh)
    }

    /// The outputs' hidden states, and what [`TunedDecoder::backward`] needs. It starts after the
    /// layers that were `traced` for the same rows.
    pub fn forward<'t>(
        &self,
        traced: Option<SavedForward<'t, K::Mat>>,
    ) -> (K::Mat, SavedForward<'t, K::Mat>)
    where
        K: 't,
    {
        let (mut x, mut layers) = match traced {
            Some(SavedForward { layers, output }) => (Residual { sum: output, last: None }, layers),
            None => (self.run(self.frozen_layers(), &[], None).0, Vec::new()),
        };
        for index in self.frozen_layers() + layers.len()..self.layers().len() {
            let layer = &self.layers()[index];
            let kept = self.activations(index, x);
            let (k, design) = (self.kernels, self.kernels.design());
            if design.settings.recompute {
                x = self.finish(layer, kept.first.middle, &kept.hidden);
                layers.push(SavedLayer::Input(kept.first.input));
            } else if design.is_integer_cpu() && index + 1 < self.layers().len() {
                // Rounded as a trace would have them, so that a gradient never depends on having one.
                x = self.finish(layer, kept.first.middle.clone(), &kept.hidden);
                let outputs = MatmulOutputs::of(kept.first, kept.gate, kept.up).map(|x| k.keep(x));
                layers.push(SavedLayer::Traced(Box::new(move || outputs.map(|x| k.restore(x)))));
            } else {
                x = self.finish(layer, kept.first.middle.clone(), &kept.hidden);
                layers.push(SavedLayer::Everything(Box::new(kept)));
            }
        }
        let [output, hidden] = self.final_norm(x);
        (hidden, SavedForward { layers, output })
    }

    fn restore(&self, index: usize, outputs: MatmulOutputs<K::Mat>) -> Activations<K::Mat> {
        let k = self.kernels;
        let layer = &self.layers()[index];
        let MatmulOutputs { input, qkv, mixed, middle, gate, up } = outputs;
        let [input, normed] = k.add_norm(input, None, layer.attention_norm);
        let [middle, mlp_normed] = k.add_norm(middle, None, layer.mlp_norm);
        let attended = Attended { mixed, lse: None };
        let hidden = k.swiglu(&gate, &up);
        let first = AttentionHalf { input, normed, qkv, attended, middle, mlp_normed };
        Activations { first, gate, up, hidden }
    }

    /// Adds to the gradient `g` what follows from that of the outputs' hidden states.
    pub fn backward(&self, saved: SavedForward<'_, K::Mat>, d_hidden: K::Mat, g: &mut K::Gradient) {
        let k = self.kernels;
        let mut d_x = k.norm_back((&saved.output, k.design().layout.norm), d_hidden, None, g);
        for (index, saved) in (self.frozen_layers()..self.layers().len()).zip(saved.layers).rev() {
            let kept = match saved {
                SavedLayer::Everything(kept) => *kept,
                SavedLayer::Traced(fetch) => self.restore(index, fetch()),
                SavedLayer::Input(sum) => self.activations(index, Residual { sum, last: None }),
            };
            d_x = self.layer_back(index, kept, &d_x, g);
        }
        k.embed_back(&self.tokens, &d_x, g);
    }

    /// The rows that a layer has an output for, or `None` for all, and their plan.
    fn queries(&self, index: usize) -> (Option<&[u32]>, &K::Plan) {
        match &self.output_rows {
            Some((rows, plan)) if index + 1 == self.layers().len() => (Some(rows), plan),
            _ => (None, &self.plan),
        }
    }

    /// A layer up to its last projection, which a recomputation can skip.
    fn activations(&self, index: usize, x: Residual<K::Mat>) -> Activations<K::Mat> {
        let first = self.attention_half(index, x, None);
        let [gate, up, hidden] = self.gate(&self.layers()[index], &first.mlp_normed);
        Activations { first, gate, up, hidden }
    }

    fn attention_half(
        &self,
        index: usize,
        x: Residual<K::Mat>,
        cache: Option<&KeyValue<K::Mat>>,
    ) -> AttentionHalf<K::Mat> {
        let k = self.kernels;
        let layer = &self.layers()[index];
        let (rows, plan) = self.queries(index);

        let [x, normed] = k.add_norm(x.sum, x.last, layer.attention_norm);
        let (projected, skip) = match rows {
            None => (k.project(&normed, [layer.query, layer.key, layer.value]), x.clone()),
            Some(rows) => {
                let [queries] = k.project(&k.gather(&normed, rows), [layer.query]);
                let [keys, values] = k.project(&normed, [layer.key, layer.value]);
                ([queries, keys, values], k.gather(&x, rows))
            }
        };
        let qkv = k.rope(layer, projected, [plan, &self.plan], cache);
        let attended = k.attend(plan, &qkv, cache);
        let [output] = k.project(&attended.mixed, [layer.output]);

        let [middle, mlp_normed] = k.add_norm(skip, Some(output), layer.mlp_norm);
        AttentionHalf { input: x, normed, qkv, attended, middle, mlp_normed }
    }

    /// The gate projection, the up projection, and their SwiGLU.
    fn gate(&self, layer: &Layer, x: &K::Mat) -> [K::Mat; 3] {
        let k = self.kernels;
        let [gate, up] = match layer.gate_up {
            GateUp::Apart(both) => k.project(x, both),
            GateUp::Fused(one) => {
                let [fused] = k.project(x, [one]);
                k.halves(fused)
            }
        };
        let hidden = k.swiglu(&gate, &up);
        [gate, up, hidden]
    }

    fn finish(&self, layer: &Layer, middle: K::Mat, hidden: &K::Mat) -> Residual<K::Mat> {
        let [down] = self.kernels.project(hidden, [layer.down]);
        Residual { sum: middle, last: Some(down) }
    }

    fn layer_back(
        &self,
        index: usize,
        Activations { first: kept, gate, up, hidden }: Activations<K::Mat>,
        d_out: &K::Mat,
        g: &mut K::Gradient,
    ) -> K::Mat {
        let k = self.kernels;
        let layer = &self.layers()[index];
        let (rows, plan) = self.queries(index);

        let d_middle = {
            let d_hidden = k.project_back(&hidden, [(layer.down, d_out)], g);
            let [d_gate, d_up] = k.swiglu_back(gate, up, &d_hidden);
            let d_normed = match layer.gate_up {
                GateUp::Apart([gate, up]) => {
                    k.project_back(&kept.mlp_normed, [(gate, &d_gate), (up, &d_up)], g)
                }
                GateUp::Fused(one) => {
                    k.project_back(&kept.mlp_normed, [(one, &k.join_halves([d_gate, d_up]))], g)
                }
            };
            k.norm_back((&kept.middle, layer.mlp_norm), d_normed, Some(d_out), g)
        };

        let d_mixed = k.project_back(&kept.attended.mixed, [(layer.output, &d_middle)], g);
        let d_qkv = k.attend_back(plan, &kept.qkv, &kept.attended, &d_mixed);
        let [d_queries, d_keys, d_values] =
            k.rope_back(layer, &kept.qkv.raw, d_qkv, [plan, &self.plan], g);
        let [query, key, value] =
            [(layer.query, &d_queries), (layer.key, &d_keys), (layer.value, &d_values)];
        let norm = (&kept.input, layer.attention_norm);
        let Some(rows) = rows else {
            let d_normed = k.project_back(&kept.normed, [query, key, value], g);
            return k.norm_back(norm, d_normed, Some(&d_middle), g);
        };
        let mut d_normed = k.project_back(&kept.normed, [key, value], g);
        let d_asked = k.project_back(&k.gather(&kept.normed, rows), [query], g);
        k.scatter_add(&mut d_normed, rows, &d_asked);
        let mut d_x = k.norm_back(norm, d_normed, None, g);
        k.scatter_add(&mut d_x, rows, &d_middle);
        d_x
    }

    /// The row of the hidden states that belongs to one of the outputs.
    pub fn output_row(&self, node: u32) -> usize {
        self.outputs.partition_point(|&output| output < node)
    }

    /// Groups `asks` into the distributions that the head computes together.
    pub fn chunks<'a>(&self, asks: &[Ask<'a>]) -> Vec<Chunk<'a>> {
        draws::chunks(asks, self.kernels.design().head_rows, CONSTRAINED_ROWS)
    }

    /// The rows of the hidden states that a chunk reads.
    pub fn head_rows(&self, chunk: &Chunk<'_>) -> Vec<u32> {
        chunk.rows.iter().map(|ask| self.output_row(ask.node) as u32).collect()
    }

    /// A chunk's distributions. Under constrained decoding only the allowed tokens have logits.
    pub fn head(&self, chunk: &Chunk<'_>, hidden: &K::Mat, temperature: f32) -> Head<K::Mat> {
        let k = self.kernels;
        let rows = self.head_rows(chunk);
        let allowed = (!chunk.columns.is_empty()).then(|| Allowed {
            mask: chunk.mask([rows.len(), chunk.columns.len()]),
            tokens: chunk.columns.clone(),
        });
        k.head(k.gather(hidden, &rows), allowed, temperature * k.design().shape.logit_divisor)
    }
}
