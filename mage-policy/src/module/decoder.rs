//! The module that every built-in family runs as.

use burn::module::{Module, Param};
use burn::tensor::activation::{gelu, sigmoid};
use burn::tensor::backend::Backend;
use burn::tensor::{DType, Int, Tensor};

use super::attention::SelfAttention;
use super::causal_lm::CausalLm;
use super::context::Context;
use super::convolution::GatedConvolution;
use super::delta::DeltaNet;
use super::host::silu;
use super::layers::{Normaliser, Projection, multiply, split};
use super::outliner::{Outline, Outliner};
use crate::model::architecture::{Activation, Architecture, Block, Mixer, Mlp};
use crate::model::spec::Kind;
use crate::settings::Settings;

/// A model of any built-in family, on any of Burn's back ends.
/// [`Blueprint::module`](crate::Blueprint::module) loads one.
#[derive(Module, Debug)]
pub struct Decoder<B: Backend> {
    embedding: Param<Tensor<B, 2>>,
    positions: Option<Param<Tensor<B, 2>>>,
    layers: Vec<DecoderLayer<B>>,
    norm: Normaliser<B>,
    head: Option<Param<Tensor<B, 2>>>,
    embedding_scale: f32,
    residual_scale: f32,
    logit_divisor: f32,
    logit_cap: Option<f32>,
}

#[derive(Module, Debug)]
pub struct DecoderLayer<B: Backend> {
    before_mixer: Option<Normaliser<B>>,
    mixer: TokenMixer<B>,
    after_mixer: Option<Normaliser<B>>,
    before_mlp: Option<Normaliser<B>>,
    mlp: FeedForward<B>,
    after_mlp: Option<Normaliser<B>>,
}

#[derive(Module, Debug)]
#[allow(clippy::large_enum_variant, reason = "a model has few layers")]
pub enum TokenMixer<B: Backend> {
    Attention(SelfAttention<B>),
    Convolution(GatedConvolution<B>),
    Delta(DeltaNet<B>),
}

#[derive(Module, Debug)]
pub struct FeedForward<B: Backend> {
    inputs: Vec<Projection<B>>,
    output: Projection<B>,
    #[module(skip)]
    plan: Mlp,
}

impl<B: Backend> Decoder<B> {
    /// One whose parameters are yet to be given their values. A Llama's tensors come in the tuned
    /// engine's order, on which a checkpoint's checksum depends.
    pub(crate) fn outline(
        model: &Architecture,
        settings: &Settings,
        device: &B::Device,
    ) -> (Self, Outline) {
        let mut outliner = Outliner::new(model, settings, device);
        let table = |outliner: &mut Outliner<'_, B>, name: &str, rows: usize| {
            outliner.tensor(&format!("{name}.weight"), [rows, model.width], Kind::Embedding)
        };
        let embedding = table(&mut outliner, model.names.embedding, model.vocabulary);
        let positions =
            model.names.positions.map(|name| table(&mut outliner, name, model.positions));
        let layer = |(index, block)| {
            outliner.layer = Some(index);
            DecoderLayer::new(&mut outliner, block, model.width)
        };
        let layers = model.layers.iter().enumerate().map(layer).collect();
        outliner.layer = None;
        let decoder = Self {
            embedding,
            positions,
            layers,
            norm: outliner.norm(model.names.norm, model.width),
            head: (!model.tied).then(|| table(&mut outliner, "lm_head", model.vocabulary)),
            embedding_scale: model.embedding_scale,
            residual_scale: model.residual_scale,
            logit_divisor: model.logit_divisor,
            logit_cap: model.logit_cap,
        };
        (decoder, outliner.outline)
    }
}

impl<B: Backend> CausalLm<B> for Decoder<B> {
    fn layers(&self) -> usize {
        self.layers.len()
    }

    fn embed(&self, tokens: Tensor<B, 2, Int>, positions: Tensor<B, 2, Int>) -> Tensor<B, 3> {
        let x = scaled(look_up(&self.embedding, tokens), self.embedding_scale);
        match &self.positions {
            Some(table) => x + look_up(table, positions),
            None => x,
        }
    }

    fn layer(&self, index: usize, x: Tensor<B, 3>, context: &mut Context<B>) -> Tensor<B, 3> {
        let layer = &self.layers[index];
        let input = normalised(x.clone(), &layer.before_mixer);
        let mixed = match &layer.mixer {
            TokenMixer::Attention(mixer) => mixer.forward(input, context),
            TokenMixer::Convolution(mixer) => mixer.forward(input, context),
            TokenMixer::Delta(mixer) => mixer.forward(input, context),
        };
        let x = x + scaled(normalised(mixed, &layer.after_mixer), self.residual_scale);
        let fed = layer.mlp.forward(normalised(x.clone(), &layer.before_mlp));
        x + scaled(normalised(fed, &layer.after_mlp), self.residual_scale)
    }

    fn logits(&self, x: Tensor<B, 2>) -> Tensor<B, 2> {
        let head = self.head.as_ref().unwrap_or(&self.embedding).val();
        let logits = multiply(self.norm.forward(x) / self.logit_divisor, head.transpose());
        match self.logit_cap {
            Some(cap) => (logits / cap).tanh() * cap,
            None => logits,
        }
    }
}

fn look_up<B: Backend>(table: &Param<Tensor<B, 2>>, ids: Tensor<B, 2, Int>) -> Tensor<B, 3> {
    let [rows, length] = ids.dims();
    let found = table.val().select(0, ids.reshape([rows * length]));
    let width = found.dims()[1];
    let found = if found.dtype() == DType::BF16 { found.cast(DType::F32) } else { found };
    found.reshape([rows, length, width])
}

fn scaled<B: Backend>(x: Tensor<B, 3>, scale: f32) -> Tensor<B, 3> {
    if scale == 1.0 { x } else { x * scale }
}

fn normalised<B: Backend>(x: Tensor<B, 3>, norm: &Option<Normaliser<B>>) -> Tensor<B, 3> {
    match norm {
        Some(norm) => norm.forward(x),
        None => x,
    }
}

impl<B: Backend> DecoderLayer<B> {
    fn new(outliner: &mut Outliner<'_, B>, block: &Block, width: usize) -> Self {
        Self {
            before_mixer: block.mixer_norms.before.map(|name| outliner.norm(name, width)),
            mixer: match block.mixer {
                Mixer::Attention(ref plan) => {
                    TokenMixer::Attention(SelfAttention::new(outliner, plan, width))
                }
                Mixer::Convolution { taps, bias } => {
                    TokenMixer::Convolution(GatedConvolution::new(outliner, width, taps, bias))
                }
                Mixer::Delta(plan) => TokenMixer::Delta(DeltaNet::new(outliner, plan, width)),
            },
            after_mixer: block.mixer_norms.after.map(|name| outliner.norm(name, width)),
            before_mlp: block.mlp_norms.before.map(|name| outliner.norm(name, width)),
            mlp: FeedForward::new(outliner, block.mlp, width),
            after_mlp: block.mlp_norms.after.map(|name| outliner.norm(name, width)),
        }
    }
}

impl<B: Backend> FeedForward<B> {
    fn new(outliner: &mut Outliner<'_, B>, plan: Mlp, width: usize) -> Self {
        let outputs = plan.width * if plan.gated { 2 } else { 1 } / plan.inputs.len();
        let input = |name: &&str| outliner.projection(name, width, outputs, plan.bias);
        let inputs = plan.inputs.iter().map(input).collect();
        Self {
            inputs,
            output: outliner.projection(plan.output, plan.width, width, plan.bias),
            plan,
        }
    }

    fn forward(&self, x: Tensor<B, 3>) -> Tensor<B, 3> {
        let hidden = match &self.inputs[..] {
            [only] if !self.plan.gated => self.activate(only.forward(x)),
            [fused] => {
                let [gate, up] = split(fused.forward(x), [self.plan.width; 2]);
                self.activate(gate) * up
            }
            apart => self.activate(apart[0].forward(x.clone())) * apart[1].forward(x),
        };
        self.output.forward(hidden)
    }

    fn activate(&self, x: Tensor<B, 3>) -> Tensor<B, 3> {
        match self.plan.activation {
            Activation::Silu => silu(x),
            Activation::Gelu => gelu(x),
            // (1 + tanh z) / 2 is σ(2z), which is far quicker than Burn's `gelu_approximate`.
            Activation::GeluTanh => {
                let twice = 2.0 * std::f32::consts::FRAC_2_PI.sqrt();
                let factor = x.clone() * x.clone() * (0.044_715 * twice) + twice;
                x.clone() * sigmoid(x * factor)
            }
        }
    }
}
