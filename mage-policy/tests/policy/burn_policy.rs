//! A module of Burn's own layers as a policy.

use mage_policy::burn::backend::{Autodiff, Flex};
use mage_policy::burn::module::{Module, ModuleMapper, Param};
use mage_policy::burn::nn::{
    Dropout, DropoutConfig, Embedding, EmbeddingConfig, Linear, LinearConfig,
};
use mage_policy::burn::tensor::activation::gelu;
use mage_policy::burn::tensor::backend::Backend;
use mage_policy::burn::tensor::{Int, Tensor, TensorData};
use mage_policy::{AdamW, Blueprint, BurnPolicy, CausalLm, Context, Policy, Settings, Tiny, burn};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::common::*;

type Cpu = Autodiff<Flex>;

#[derive(Module, Debug)]
struct Net<B: Backend> {
    words: Embedding<B>,
    layers: Vec<Linear<B>>,
    dropout: Dropout,
    head: Linear<B>,
    /// Whether each token also reads the mean of all that it is run with.
    peeks: bool,
}

impl<B: Backend> CausalLm<B> for Net<B> {
    fn layers(&self) -> usize {
        self.layers.len()
    }

    fn embed(&self, tokens: Tensor<B, 2, Int>, _: Tensor<B, 2, Int>) -> Tensor<B, 3> {
        self.dropout.forward(self.words.forward(tokens))
    }

    fn layer(&self, index: usize, x: Tensor<B, 3>, context: &mut Context<B>) -> Tensor<B, 3> {
        let [rows, length, _] = x.dims();
        let heads = self.layers[index].forward(x.clone()).reshape([rows, length, 6, 4]).chunk(3, 2);
        let [queries, keys] = [0, 1].map(|i| context.rotate(heads[i].clone(), &[0.3]));
        let y = x.clone() + gelu(context.attend(queries, keys, heads[2].clone()));
        if self.peeks { y + x.mean_dim(1) * 5.0 } else { y }
    }

    fn logits(&self, x: Tensor<B, 2>) -> Tensor<B, 2> {
        self.head.forward(x)
    }
}

/// Burn's own generator is shared with the tests that run beside this one.
struct Seeded(ChaCha8Rng);

impl<B: Backend> ModuleMapper<B> for Seeded {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<B, D>>) -> Param<Tensor<B, D>> {
        param.map(|x| {
            let values: Vec<f32> =
                (0..x.shape().num_elements()).map(|_| self.0.random_range(-0.6..0.6)).collect();
            Tensor::from_data(TensorData::new(values, x.shape()), &x.device()).require_grad()
        })
    }
}

fn fresh() -> Blueprint {
    Blueprint::tiny(&Tiny::default(), ["You hold one card. Bet or pass."], 0).unwrap()
}

fn net(seed: u64) -> Net<Cpu> {
    let device = &Default::default();
    let net = Net {
        words: EmbeddingConfig::new(fresh().vocabulary(), 8).init(device),
        layers: (0..3).map(|_| LinearConfig::new(8, 24).init(device)).collect(),
        dropout: DropoutConfig::new(0.0).init(),
        head: LinearConfig::new(8, fresh().vocabulary()).init(device),
        peeks: false,
    };
    net.map(&mut Seeded(ChaCha8Rng::seed_from_u64(seed)))
}

fn policy(settings: &Settings) -> BurnPolicy<Cpu, Net<Cpu>> {
    BurnPolicy::new(net(0), fresh(), settings).unwrap()
}

#[test]
fn the_gradient_is_the_slope_of_the_loss_with_or_without_checkpointing() {
    for (rank, recompute) in [(0, false), (0, true), (2, false), (2, true)] {
        let mut settings = settings(false, rank);
        settings.recompute = recompute;
        settings.lora_layers = 2;
        let mut policy = policy(&settings);
        let batch = Batch::drawn(&mut policy, 1.0);
        batch.train(&mut policy, 2);
        policy
            .backward(&batch.samples(), 1.0, &|_, _, _| mage_policy::Score {
                logprob: 1.0,
                entropy: 0.0,
            })
            .unwrap();
        let names = Vec::from_iter(policy.gradient().unwrap().into_keys());
        assert_eq!(names[0], if rank == 0 { "head.bias" } else { "layers.1.lora_A.weight" });
        assert_eq!(names.len(), if rank == 0 { 9 } else { 4 });

        let mut gradient = Vec::new();
        policy
            .trained_weights()
            .unwrap()
            .edit_gradient(&mut |all| gradient = all.to_vec())
            .unwrap();
        let norm = gradient.iter().map(|x| x * x).sum::<f32>().sqrt();
        let [ahead, behind] = [0.005, -0.01].map(|step| {
            let mut shift = |all: &mut [f32]| {
                all.iter_mut().zip(&gradient).for_each(|(w, g)| *w += step * g / norm)
            };
            policy.trained_weights().unwrap().edit_weights(&mut shift).unwrap();
            batch.logprobs(&mut policy).into_iter().map(f64::from).sum::<f64>()
        });
        assert_close(&[(ahead - behind) as f32 / 0.01 / norm], &[1.0], 0.01, (rank, recompute));
    }
}

#[test]
fn it_resumes_exactly_with_its_reference_and_optimiser() {
    for rank in [0, 2] {
        let settings = settings(false, rank);
        let mut unbroken = policy(&settings);
        let batch = Batch::drawn(&mut unbroken, 1.0);
        unbroken.freeze_reference();
        batch.train(&mut unbroken, 2);
        let dir = save(&unbroken);
        let saved = || Blueprint::saved(dir.path(), None, &quiet()).unwrap();
        // Where every weight trains, those that it is handed do not matter.
        let resumed = BurnPolicy::new(net(u64::from(rank == 0)), saved(), &settings).unwrap();
        let [a, b] = [unbroken, resumed].map(|mut policy| {
            let mut muon = AdamW::new(0.01);
            muon.muon = true;
            policy.backward(&batch.samples(), 1.0, &slopes).unwrap();
            policy.step(&muon).unwrap();
            let reference = logprobs(&policy.reference(&batch.samples(), 1.0).unwrap());
            assert_close(&reference, &batch.drawn_logprobs(), 1e-4, rank);
            (trained(&policy), Batch::drawn(&mut policy, 1.0).responses)
        });
        assert!(a == b, "{rank}");
        assert_refused(resume(dir.path(), &settings), &["burn_policy::Net", "its own program"]);
        if rank > 0 {
            assert_refused(BurnPolicy::new(net(1), saved(), &settings), &["not the weights"]);
        }
    }
}

#[test]
fn the_module_and_its_export_have_the_adapters_merged_in() {
    let mut policy = policy(&settings(false, 2));
    Batch::drawn(&mut policy, 1.0).train(&mut policy, 2);
    let dir = scratch();
    policy.export(dir.path()).unwrap();
    let exported = &read_tensors(&dir.path().join("model.safetensors"))["layers.2.weight"];
    let held: Vec<f32> = policy.module().layers[2].weight.val().into_data().into_vec().unwrap();
    let first: Vec<f32> = net(0).layers[2].weight.val().into_data().into_vec().unwrap();
    assert_close(exported, &held, 1e-6, ());
    assert!(gap(exported, &first) > 1e-3);
    assert!(dir.path().join("tokenizer.json").exists() && !dir.path().join("config.json").exists());
}

#[test]
fn a_module_that_cannot_learn_on_policy_is_refused() {
    let refused = |net, rank, words| {
        assert_refused(BurnPolicy::new(net, fresh(), &settings(false, rank)), &[words])
    };
    refused(Net { peeks: true, ..net(0) }, 0, "only through the `Context`");
    refused(Net { dropout: DropoutConfig::new(0.5).init(), ..net(0) }, 0, "dropout");
    refused(
        Net { head: LinearConfig::new(8, 5).init(&Default::default()), ..net(0) },
        0,
        "5 logits",
    );
    refused(net(0).no_grad(), 0, "requires a gradient");
    refused(Net { layers: Vec::new(), ..net(0) }, 2, "LoRA");
}
