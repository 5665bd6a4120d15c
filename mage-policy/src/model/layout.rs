//! Where each of the tuned engine's tensors has its place in the decoder.

use std::sync::Arc;

use super::families::llama;
use super::shape::Shape;
use super::spec::{self, Id, Kind, Spec};

#[derive(Clone, Copy)]
pub(crate) struct Linear {
    pub weight: Id,
    pub bias: Option<Id>,
    /// A, then B.
    pub adapter: Option<[Id; 2]>,
}

pub(crate) struct Layer {
    pub attention_norm: Id,
    pub query: Linear,
    pub key: Linear,
    pub value: Linear,
    pub query_norm: Option<Id>,
    pub key_norm: Option<Id>,
    pub output: Linear,
    pub mlp_norm: Id,
    pub gate_up: GateUp,
    pub down: Linear,
    /// Whether its queries and keys are rotated by their positions.
    pub rotates: bool,
}

/// The projections that open the feed-forward block.
#[derive(Clone, Copy)]
pub(crate) enum GateUp {
    Apart([Linear; 2]),
    /// The gate's rows, and then the others. They share an adapter, as they do in PEFT.
    Fused(Linear),
}

impl Layer {
    /// The projections, with those that read the same input together.
    pub fn groups(&self) -> [Vec<Linear>; 4] {
        let attention = vec![self.query, self.key, self.value];
        let gate_up = match self.gate_up {
            GateUp::Apart(both) => both.into(),
            GateUp::Fused(one) => vec![one],
        };
        [attention, vec![self.output], gate_up, vec![self.down]]
    }

    /// The norms of each head's queries and keys, where the model has those.
    pub fn head_norms(&self) -> [Option<Id>; 2] {
        [self.query_norm, self.key_norm]
    }
}

pub(crate) struct Tensors {
    pub tensors: Arc<[Spec]>,
    pub embedding: Id,
    pub layers: Vec<Layer>,
    /// How many of the first layers have nothing that trains, in or below them.
    pub frozen_layers: usize,
    pub norm: Id,
    /// The embedding itself, where the two are tied.
    pub head: Id,
    parameters: usize,
}

struct Builder {
    tensors: Vec<Spec>,
    rank: usize,
    /// Whether the layer being added gets adapters.
    adapts: bool,
}

impl Builder {
    fn add(&mut self, name: String, dims: &[usize], kind: Kind) -> Id {
        self.push(Spec { trains: self.rank == 0, ..Spec::new(name, dims, kind) })
    }

    fn push(&mut self, spec: Spec) -> Id {
        self.tensors.push(spec);
        self.tensors.len() - 1
    }

    fn gain(&mut self, module: &str, width: usize) -> Id {
        self.add(format!("{module}.weight"), &[width], Kind::Gain)
    }

    fn linear(&mut self, module: &str, inputs: usize, outputs: usize, bias: bool) -> Linear {
        let weight = self.add(format!("{module}.weight"), &[outputs, inputs], Kind::Matrix);
        let adapter = self.adapts.then(|| self.tensors[weight].adapter(self.rank));
        Linear {
            weight,
            bias: bias.then(|| self.add(format!("{module}.bias"), &[outputs], Kind::Bias)),
            adapter: adapter.map(|parts| parts.map(|part| self.push(part))),
        }
    }

    fn layer(&mut self, index: usize, shape: &Shape) -> Layer {
        let Shape { width, heads, ffn, .. } = *shape;
        let queries = heads.queries * heads.dim;
        let keys = heads.key_values * heads.dim;
        let at = |module: &str| format!("model.layers.{index}.{module}");
        let down = if shape.fused_mlp { "shared_mlp.output_linear" } else { "mlp.down_proj" };
        Layer {
            attention_norm: self.gain(&at("input_layernorm"), width),
            query: self.linear(&at("self_attn.q_proj"), width, queries, shape.qkv_bias),
            key: self.linear(&at("self_attn.k_proj"), width, keys, shape.qkv_bias),
            value: self.linear(&at("self_attn.v_proj"), width, keys, shape.qkv_bias),
            query_norm: shape.qk_norm.then(|| self.gain(&at("self_attn.q_norm"), heads.dim)),
            key_norm: shape.qk_norm.then(|| self.gain(&at("self_attn.k_norm"), heads.dim)),
            output: self.linear(&at("self_attn.o_proj"), queries, width, shape.output_bias),
            mlp_norm: self.gain(&at("post_attention_layernorm"), width),
            gate_up: match shape.fused_mlp {
                true => {
                    GateUp::Fused(self.linear(&at(llama::FUSED_GATE_UP[0]), width, 2 * ffn, false))
                }
                false => GateUp::Apart(
                    [0, 1].map(|i| self.linear(&at(llama::GATE_UP[i]), width, ffn, shape.mlp_bias)),
                ),
            },
            down: self.linear(&at(down), ffn, width, shape.mlp_bias),
            rotates: shape.rotates[index],
        }
    }
}

impl Tensors {
    /// With a LoRA `rank` above 0, only the adapters train, which all but the `frozen_layers` have.
    pub fn new(shape: &Shape, rank: usize, frozen_layers: usize) -> Self {
        let mut builder = Builder { tensors: Vec::new(), rank, adapts: false };
        let table = [shape.vocabulary, shape.width];
        let embedding = builder.add("model.embed_tokens.weight".into(), &table, Kind::Embedding);
        let layer = |index| {
            builder.adapts = rank > 0 && index >= frozen_layers;
            builder.layer(index, shape)
        };
        let layers = (0..shape.layers).map(layer).collect();
        let norm = builder.gain("model.norm", shape.width);
        let head = if shape.tied {
            embedding
        } else {
            builder.add("lm_head.weight".into(), &table, Kind::Embedding)
        };
        let parameters = spec::count(&builder.tensors).0;
        Self {
            tensors: builder.tensors.into(),
            embedding,
            layers,
            frozen_layers,
            norm,
            head,
            parameters,
        }
    }

    /// The tensors that a GPU keeps side by side: the weights of projections that read one input, or
    /// their adapters. Any other is by itself.
    pub fn bundles(&self) -> Vec<Vec<Id>> {
        let mut all: Vec<Vec<Id>> = Vec::new();
        for linears in self.layers.iter().flat_map(Layer::groups) {
            all.push(linears.iter().map(|linear| linear.weight).collect());
            all.push(linears.iter().filter_map(|linear| linear.adapter).flatten().collect());
        }
        all.retain(|ids| !ids.is_empty());
        let is_alone =
            |&id: &Id| matches!(self.tensors[id].kind, Kind::Embedding | Kind::Gain | Kind::Bias);
        all.extend((0..self.tensors.len()).filter(is_alone).map(|id| vec![id]));
        all
    }

    /// Deals the bundles that train among `size` ranks, of which this is `rank`: the largest first,
    /// each to whichever has least.
    pub fn shard(&mut self, rank: usize, size: usize) {
        let mut tensors = self.tensors.to_vec();
        let length = |ids: &[Id]| ids.iter().map(|&id| self.tensors[id].len()).sum::<usize>();
        let mut bundles = self.bundles();
        bundles.retain(|ids| tensors[ids[0]].trains);
        bundles.sort_by_key(|ids| std::cmp::Reverse(length(ids)));
        let mut held = vec![0; size];
        for ids in bundles {
            let owner = (0..size).min_by_key(|&owner| held[owner]).unwrap_or(0);
            held[owner] += length(&ids);
            for id in ids {
                tensors[id].owner = owner;
                tensors[id].is_owned = owner == rank;
            }
        }
        self.tensors = tensors.into();
    }

    pub fn parameters(&self) -> usize {
        self.parameters
    }

    pub fn trained_parameters(&self) -> usize {
        spec::count(&self.tensors).1
    }
}
