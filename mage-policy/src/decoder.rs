//! The Llama-style decoder, forward and backward, written once over [`Kernels`].
//!
//! The backward pass is spelled out rather than taped. That is what lets a layer be recomputed, a
//! frozen weight cost no gradient, and the same code run on the tuned CPU kernels and on Burn.

use crate::kernels::Side::{Plain, Transposed};
use crate::kernels::{Kernels, KeyValue, pad};
use crate::layout::{Id, Layer, Layout, Linear};
use crate::shape::Shape;
use crate::tree::Slice;

/// A matrix for each tensor that trains, indexed by [`Id`].
pub(crate) type Trained<K> = Vec<Option<<K as Kernels>::Mat>>;

/// One set of weights, ready to run.
pub(crate) struct Decoder<'a, K: Kernels> {
    pub kernels: &'a K,
    pub shape: &'a Shape,
    pub layout: &'a Layout,
    pub weights: Vec<&'a K::Mat>,
    pub angles: &'a K::Mat,
    pub adapter_scale: f32,
}

/// The rows that a layer computes an output for.
struct Queries<K: Kernels> {
    /// `None` for every row.
    rows: Option<Vec<u32>>,
    plan: K::Plan,
    angles: K::Mat,
}

/// A slice of the tree, prepared for the kernels.
pub(crate) struct Input<K: Kernels> {
    tokens: Vec<u32>,
    all: Queries<K>,
    /// Only the rows that a token is drawn from need more than keys and values from the last layer.
    last: Option<Queries<K>>,
}

/// What a layer's backward pass reads.
struct Activations<M> {
    input: M,
    normed: M,
    /// Queries and keys before their own norms, where the model has those.
    raw: [Option<M>; 2],
    queries: M,
    own: KeyValue<M>,
    mixed: M,
    middle: M,
    mlp_normed: M,
    gate: M,
    up: M,
    hidden: M,
}

enum Kept<M> {
    Everything(Box<Activations<M>>),
    Input(M),
}

/// A forward pass, remembered for [`Decoder::backward`].
pub(crate) struct Tape<M> {
    layers: Vec<Kept<M>>,
    output: M,
}

impl<K: Kernels> Decoder<'_, K> {
    /// `outputs` are the nodes whose hidden states are wanted, ascending and at least one.
    pub fn prepare(&self, slice: &Slice<'_>, outputs: &[u32]) -> Input<K> {
        let k = self.kernels;
        let padded = |nodes: &[u32]| pad(k, nodes.to_vec(), nodes[0]);
        let per_node = |nodes: &[u32], of: &[u32]| {
            nodes.iter().map(|&node| of[node as usize]).collect::<Vec<_>>()
        };
        let queries = |nodes: &[u32], rows| Queries {
            rows,
            plan: k.plan(slice, nodes),
            angles: k.gather(self.angles, &per_node(nodes, &slice.tree.depths)),
        };
        let nodes = padded(&slice.nodes);
        let last = (outputs != slice.nodes).then(|| {
            let outputs = padded(outputs);
            queries(&outputs, Some(outputs.iter().map(|&node| slice.row(node)).collect()))
        });
        Input { tokens: per_node(&nodes, &slice.tree.tokens), all: queries(&nodes, None), last }
    }

    /// The outputs' hidden states, and every layer's keys and values for all rows.
    pub fn infer(
        &self,
        input: &Input<K>,
        cache: &[KeyValue<K::Mat>],
    ) -> (K::Mat, Vec<KeyValue<K::Mat>>) {
        let mut x = self.embed(input);
        let mut fresh = Vec::new();
        for index in 0..self.shape.layers {
            let kept = self.activations(index, x, input, cache.get(index));
            x = self.finish(index, &kept);
            fresh.push(kept.own);
        }
        (self.norm(self.layout.norm, &x), fresh)
    }

    /// The outputs' hidden states. With `recompute`, the tape keeps only each layer's input.
    pub fn forward(&self, input: &Input<K>, recompute: bool) -> (K::Mat, Tape<K::Mat>) {
        let mut x = self.embed(input);
        let mut layers = Vec::new();
        for index in 0..self.shape.layers {
            let kept = self.activations(index, x, input, None);
            x = self.finish(index, &kept);
            layers.push(if recompute {
                Kept::Input(kept.input)
            } else {
                Kept::Everything(Box::new(kept))
            });
        }
        (self.norm(self.layout.norm, &x), Tape { layers, output: x })
    }

    /// Adds to `gradients` what follows from the gradient of the outputs' hidden states.
    pub fn backward(
        &self,
        input: &Input<K>,
        tape: Tape<K::Mat>,
        d_hidden: K::Mat,
        gradients: &mut Trained<K>,
    ) {
        let mut d_x = self.norm_back(self.layout.norm, &tape.output, d_hidden, gradients);
        for (index, kept) in tape.layers.into_iter().enumerate().rev() {
            let kept = match kept {
                Kept::Everything(kept) => *kept,
                Kept::Input(x) => self.activations(index, x, input, None),
            };
            d_x = self.layer_back(index, kept, input, d_x, gradients);
        }
        if let Some(d_table) = &mut gradients[self.layout.embedding] {
            self.kernels.scatter_add(d_table, &input.tokens, &d_x);
        }
    }

    fn embed(&self, input: &Input<K>) -> K::Mat {
        self.kernels.gather(self.weights[self.layout.embedding], &input.tokens)
    }

    fn layer<'i>(&self, index: usize, input: &'i Input<K>) -> (&Layer, &'i Queries<K>) {
        let last = input.last.as_ref().filter(|_| index + 1 == self.shape.layers);
        (&self.layout.layers[index], last.unwrap_or(&input.all))
    }

    /// A layer up to its last projection, which a recomputation can skip.
    fn activations(
        &self,
        index: usize,
        x: K::Mat,
        input: &Input<K>,
        cache: Option<&KeyValue<K::Mat>>,
    ) -> Activations<K::Mat> {
        let (k, (layer, asked)) = (self.kernels, self.layer(index, input));
        let narrow = |x: &K::Mat| asked.rows.as_ref().map(|rows| k.gather(x, rows));
        let place = |x: K::Mat, norm: Option<Id>, angles: &K::Mat| {
            let (mut x, raw) = match norm {
                Some(norm) => (self.norm(norm, &x), Some(x)),
                None => (x, None),
            };
            k.rope(&mut x, angles, 1.0);
            (x, raw)
        };

        let normed = self.norm(layer.attention_norm, &x);
        let queries = self.linear(layer.query, narrow(&normed).as_ref().unwrap_or(&normed));
        let (queries, raw_queries) = place(queries, layer.query_norm, &asked.angles);
        let (keys, raw_keys) =
            place(self.linear(layer.key, &normed), layer.key_norm, &input.all.angles);
        let own = KeyValue { keys, values: self.linear(layer.value, &normed) };
        let mixed = k.attend(&asked.plan, self.shape.heads, &queries, &own, cache);
        let mut middle = self.linear(layer.output, &mixed);
        k.add(&mut middle, narrow(&x).as_ref().unwrap_or(&x));

        let mlp_normed = self.norm(layer.mlp_norm, &middle);
        let (gate, up) = (self.linear(layer.gate, &mlp_normed), self.linear(layer.up, &mlp_normed));
        let hidden = k.swiglu(&gate, &up);
        let raw = [raw_queries, raw_keys];
        Activations {
            input: x,
            normed,
            raw,
            queries,
            own,
            mixed,
            middle,
            mlp_normed,
            gate,
            up,
            hidden,
        }
    }

    fn finish(&self, index: usize, kept: &Activations<K::Mat>) -> K::Mat {
        let mut out = self.linear(self.layout.layers[index].down, &kept.hidden);
        self.kernels.add(&mut out, &kept.middle);
        out
    }

    fn layer_back(
        &self,
        index: usize,
        kept: Activations<K::Mat>,
        input: &Input<K>,
        d_out: K::Mat,
        gradients: &mut Trained<K>,
    ) -> K::Mat {
        let (k, (layer, asked)) = (self.kernels, self.layer(index, input));
        let spread = |out: &mut K::Mat, x: &K::Mat| match &asked.rows {
            Some(rows) => k.scatter_add(out, rows, x),
            None => k.add(out, x),
        };

        let d_hidden = self.linears_back(&kept.hidden, [(layer.down, &d_out)], gradients);
        let [d_gate, d_up] = k.swiglu_back(kept.gate, kept.up, &d_hidden);
        let d_normed = self.linears_back(
            &kept.mlp_normed,
            [(layer.gate, &d_gate), (layer.up, &d_up)],
            gradients,
        );
        let mut d_middle = self.norm_back(layer.mlp_norm, &kept.middle, d_normed, gradients);
        k.add(&mut d_middle, &d_out);

        let d_mixed = self.linears_back(&kept.mixed, [(layer.output, &d_middle)], gradients);
        let (d_queries, d_own) =
            k.attend_back(&asked.plan, self.shape.heads, &kept.queries, &kept.own, &d_mixed);
        let mut place_back =
            |mut d_x: K::Mat, norm: Option<Id>, raw: &Option<K::Mat>, angles: &K::Mat| {
                k.rope(&mut d_x, angles, -1.0);
                match norm.zip(raw.as_ref()) {
                    Some((norm, raw)) => self.norm_back(norm, raw, d_x, gradients),
                    None => d_x,
                }
            };
        let d_queries = place_back(d_queries, layer.query_norm, &kept.raw[0], &asked.angles);
        let d_keys = place_back(d_own.keys, layer.key_norm, &kept.raw[1], &input.all.angles);
        let mut d_normed = self.linears_back(
            &kept.normed,
            [(layer.key, &d_keys), (layer.value, &d_own.values)],
            gradients,
        );
        let narrowed = asked.rows.as_ref().map(|rows| k.gather(&kept.normed, rows));
        let asked_normed = narrowed.as_ref().unwrap_or(&kept.normed);
        spread(
            &mut d_normed,
            &self.linears_back(asked_normed, [(layer.query, &d_queries)], gradients),
        );
        let mut d_x = self.norm_back(layer.attention_norm, &kept.input, d_normed, gradients);
        spread(&mut d_x, &d_middle);
        d_x
    }

    fn norm(&self, weight: Id, x: &K::Mat) -> K::Mat {
        self.kernels.rms_norm(x, self.weights[weight], self.shape.eps)
    }

    fn norm_back(
        &self,
        weight: Id,
        x: &K::Mat,
        d_out: K::Mat,
        gradients: &mut Trained<K>,
    ) -> K::Mat {
        self.kernels.rms_norm_back(
            x,
            self.weights[weight],
            self.shape.eps,
            d_out,
            gradients[weight].as_mut(),
        )
    }

    /// `x · Wᵀ + b + s · (x · Aᵀ) · Bᵀ`. Forming `W + s · B · A` would cost a second copy of W.
    fn linear(&self, linear: Linear, x: &K::Mat) -> K::Mat {
        let k = self.kernels;
        let mut y = k.matmul(Plain(x), Transposed(self.weights[linear.weight]));
        if let Some(bias) = linear.bias {
            k.add(&mut y, self.weights[bias]);
        }
        if let Some([a, b]) = linear.adapter {
            k.matmul_add(&mut y, Plain(&self.low_rank(a, x)), Transposed(self.weights[b]));
        }
        y
    }

    fn low_rank(&self, a: Id, x: &K::Mat) -> K::Mat {
        let mut low = self.kernels.matmul(Plain(x), Transposed(self.weights[a]));
        self.kernels.scale(&mut low, self.adapter_scale);
        low
    }

    /// The gradient of `x`, given those of the projections that read it.
    fn linears_back<const N: usize>(
        &self,
        x: &K::Mat,
        uses: [(Linear, &K::Mat); N],
        gradients: &mut Trained<K>,
    ) -> K::Mat {
        let k = self.kernels;
        let mut d_x = k.zeros(k.shape(x));
        for (linear, d_y) in uses {
            let mut learn = |weight: Id, d_y: &K::Mat, x: &K::Mat| {
                if let Some(d_weight) = &mut gradients[weight] {
                    k.matmul_add(d_weight, Transposed(d_y), Plain(x));
                }
            };
            k.matmul_add(&mut d_x, Plain(d_y), Plain(self.weights[linear.weight]));
            learn(linear.weight, d_y, x);
            if let Some([a, b]) = linear.adapter {
                let mut d_low = k.matmul(Plain(d_y), Plain(self.weights[b]));
                k.scale(&mut d_low, self.adapter_scale);
                k.matmul_add(&mut d_x, Plain(&d_low), Plain(self.weights[a]));
                learn(a, &d_low, x);
                learn(b, d_y, &self.low_rank(a, x));
            }
            if let Some(d_bias) = linear.bias.and_then(|bias| gradients[bias].as_mut()) {
                k.add_column_sums(d_bias, d_y);
            }
        }
        d_x
    }
}
