//! The decoder's steps, composed from plain operations.

use std::sync::Arc;

use super::matrix::Matrix;
use super::{Cpu, attention, head, rows};
use crate::error::Result;
use crate::kernels::Side::{Plain, Transposed};
use crate::kernels::separate::{Role, Separate, Storage, Trained};
use crate::kernels::{AdamStep, Matrices, ReadTensor};
use crate::kernels::{Allowed, Attended, Draw, Head, Kernels, KeyValue, Pick, Qkv};
use crate::model::Design;
use crate::model::layout::{Layer, Linear};
use crate::model::slice::Slice;
use crate::model::spec::Id;
use crate::model::spec::Spec;
use crate::policy::Sampling;
use crate::settings::Precision;

pub(crate) struct Constants {
    design: Arc<Design>,
    angles: Matrix,
}

type Loaded = Separate<Cpu, Constants>;

pub(crate) fn load(cpu: Cpu, design: Arc<Design>, values: ReadTensor<'_>) -> Result<Loaded> {
    let Design { shape, layout, settings, .. } = &*design;
    let role = |spec: &Spec| match design.bits(spec) {
        _ if (spec.trains && settings.training) || !spec.is_large() => Role::General,
        Some(bits) => Role::Quantised(bits),
        None => Role::Frozen { may_narrow: settings.precision != Precision::F32 },
    };
    let angles = cpu.upload(
        shape.angles(settings.context),
        [settings.context, shape.heads.dim],
        Role::General,
    );
    let constants = Constants { design: design.clone(), angles };
    Separate::load(cpu, layout.tensors.clone(), constants, values, role)
}

impl Storage for Cpu {
    type Tensor = Matrix;

    fn hold(&self, values: Vec<f32>, shape: [usize; 2], role: Role) -> Matrix {
        self.upload(values, shape, role)
    }

    fn fetch(&self, x: &Matrix) -> Result<Vec<f32>> {
        self.download(&[x])
    }

    fn blank(&self, shape: [usize; 2]) -> Matrix {
        self.zeros(shape)
    }

    fn accumulate(&self, total: &mut Matrix, part: &Matrix) {
        self.add(total, part);
    }

    fn squares(&self, all: &[&Matrix]) -> Result<Vec<f32>> {
        Ok(all.iter().map(|x| rows::sum_of_squares(&x.data)).collect())
    }

    fn optimise(
        &self,
        weight: &mut Matrix,
        [mean, square]: [&mut Matrix; 2],
        gradient: &Matrix,
        step: &AdamStep<'_>,
    ) {
        rows::adamw(&mut weight.data, &mut mean.data, &mut square.data, &gradient.data, step);
        if step.rounds_moments {
            rows::round_moments(&mut mean.data, &mut square.data, step.salt);
        }
    }
}

pub(crate) struct Plan {
    paths: attention::Plan,
    angles: Matrix,
}

/// `s · x · Aᵀ`. Forming `W + s · B · A` instead would cost a second copy of W.
fn low_rank(cpu: &Cpu, w: &Loaded, a: Id, x: &Matrix) -> Matrix {
    let mut low = cpu.matmul(Plain(x), Transposed(w.get(a)));
    cpu.scale(&mut low, w.beside.design.settings.adapter_scale());
    low
}

impl Kernels for Cpu {
    type Weights = Loaded;
    type Gradient = Trained<Matrix>;
    type Plan = Plan;

    fn plan(&self, w: &Loaded, slice: &Slice<'_>, queries: &[u32], _: bool) -> Plan {
        let depths: Vec<u32> =
            queries.iter().map(|&node| slice.tree.depths[node as usize]).collect();
        Plan {
            paths: attention::Plan::new(slice, queries, self.threads),
            angles: self.gather(&w.beside.angles, &depths),
        }
    }

    fn embed(&self, w: &Loaded, tokens: &[u32]) -> Matrix {
        let mut x = self.gather(w.get(w.beside.design.layout.embedding), tokens);
        self.scale(&mut x, w.beside.design.shape.embedding_scale);
        x
    }

    fn embed_back(&self, w: &Loaded, tokens: &[u32], d_x: &Matrix, gradient: &mut Self::Gradient) {
        if let Some(d_table) = &mut gradient[w.beside.design.layout.embedding] {
            let mut d_rows = d_x.clone();
            self.scale(&mut d_rows, w.beside.design.shape.embedding_scale);
            self.scatter_add(d_table, tokens, &d_rows);
        }
    }

    fn add_norm(&self, w: &Loaded, x: Matrix, delta: Option<Matrix>, gain: Id) -> [Matrix; 2] {
        let sum = delta.into_iter().fold(x, |x, mut sum| {
            self.add(&mut sum, &x);
            sum
        });
        let normed = self.rms_norm(&sum, w.get(gain), w.beside.design.shape.eps);
        [sum, normed]
    }

    fn norm_back(
        &self,
        w: &Loaded,
        (x, gain): (&Matrix, Id),
        d_out: Matrix,
        skip: Option<&Matrix>,
        gradient: &mut Self::Gradient,
    ) -> Matrix {
        let eps = w.beside.design.shape.eps;
        let d_gain = gradient[gain].as_mut();
        let mut d_x = self.rms_norm_back(x, w.get(gain), eps, d_out, d_gain);
        skip.into_iter().for_each(|skip| self.add(&mut d_x, skip));
        d_x
    }

    fn project<const N: usize>(&self, w: &Loaded, x: &Matrix, linears: [Linear; N]) -> [Matrix; N] {
        linears.map(|linear| {
            let mut y = self.matmul(Plain(x), Transposed(w.get(linear.weight)));
            if let Some(bias) = linear.bias {
                self.add(&mut y, w.get(bias));
            }
            if let Some([a, b]) = linear.adapter {
                self.matmul_add(&mut y, Plain(&low_rank(self, w, a, x)), Transposed(w.get(b)));
            }
            y
        })
    }

    fn project_back<const N: usize>(
        &self,
        w: &Loaded,
        x: &Matrix,
        uses: [(Linear, &Matrix); N],
        gradient: &mut Self::Gradient,
    ) -> Matrix {
        let mut d_x = self.zeros(self.shape(x));
        for (linear, d_y) in uses {
            let mut learn = |weight: Id, d_y: &Matrix, x: &Matrix| {
                if let Some(d_weight) = &mut gradient[weight] {
                    self.matmul_add(d_weight, Transposed(d_y), Plain(x));
                }
            };
            self.matmul_add(&mut d_x, Plain(d_y), Plain(w.get(linear.weight)));
            learn(linear.weight, d_y, x);
            if let Some([a, b]) = linear.adapter {
                let mut d_low = self.matmul(Plain(d_y), Plain(w.get(b)));
                self.scale(&mut d_low, w.beside.design.settings.adapter_scale());
                self.matmul_add(&mut d_x, Plain(&d_low), Plain(w.get(a)));
                learn(a, &d_low, x);
                learn(b, d_y, &low_rank(self, w, a, x));
            }
            if let Some(d_bias) = linear.bias.and_then(|bias| gradient[bias].as_mut()) {
                self.add_column_sums(d_bias, d_y);
            }
        }
        d_x
    }

    fn place(
        &self,
        w: &Loaded,
        layer: &Layer,
        [queries, keys, values]: [Matrix; 3],
        plans: [&Plan; 2],
        _: Option<&KeyValue<Matrix>>,
    ) -> Qkv<Matrix> {
        let place = |(i, x): (usize, Matrix)| {
            let (mut x, raw) = match layer.head_norms()[i] {
                Some(norm) => (self.rms_norm(&x, w.get(norm), w.beside.design.shape.eps), Some(x)),
                None => (x, None),
            };
            if layer.rotates {
                self.rope(&mut x, &plans[i].angles, 1.0);
            }
            (x, raw)
        };
        let [(queries, raw_queries), (keys, raw_keys)] = [(0, queries), (1, keys)].map(place);
        Qkv { queries, own: KeyValue { keys, values }, raw: [raw_queries, raw_keys] }
    }

    fn place_back(
        &self,
        w: &Loaded,
        layer: &Layer,
        raw: &[Option<Matrix>; 2],
        [d_queries, d_keys, d_values]: [Matrix; 3],
        plans: [&Plan; 2],
        gradient: &mut Self::Gradient,
    ) -> [Matrix; 3] {
        let [d_queries, d_keys] = [(0, d_queries), (1, d_keys)].map(|(i, mut d_x)| {
            if layer.rotates {
                self.rope(&mut d_x, &plans[i].angles, -1.0);
            }
            match raw[i].as_ref().zip(layer.head_norms()[i]) {
                Some(norm) => self.norm_back(w, norm, d_x, None, gradient),
                None => d_x,
            }
        });
        [d_queries, d_keys, d_values]
    }

    fn attend(
        &self,
        w: &Loaded,
        plan: &Plan,
        Qkv { queries, own, .. }: &Qkv<Matrix>,
        cache: Option<&KeyValue<Matrix>>,
    ) -> Attended<Matrix> {
        let mixed =
            attention::forward(&plan.paths, w.beside.design.shape.heads, queries, own, cache);
        Attended { mixed, log_totals: None }
    }

    fn attend_back(
        &self,
        w: &Loaded,
        plan: &Plan,
        Qkv { queries, own, .. }: &Qkv<Matrix>,
        _: &Attended<Matrix>,
        d_out: &Matrix,
    ) -> [Matrix; 3] {
        let (d_queries, d_own) =
            attention::backward(&plan.paths, w.beside.design.shape.heads, queries, own, d_out);
        [d_queries, d_own.keys, d_own.values]
    }

    fn store(
        &self,
        cache: &mut KeyValue<Matrix>,
        slots: &[u32],
        own: &KeyValue<Matrix>,
        skip: usize,
    ) {
        self.write_rows(&mut cache.keys, slots, &own.keys, skip);
        self.write_rows(&mut cache.values, slots, &own.values, skip);
    }

    fn head(
        &self,
        w: &Loaded,
        hidden: Matrix,
        allowed: Option<Allowed>,
        temperature: f32,
    ) -> Head<Matrix> {
        let table = w.get(w.beside.design.layout.head);
        let (mask, allowed) = allowed
            .map(|Allowed { tokens, mask }| {
                let shape = [self.shape(&hidden)[0], tokens.len()];
                let rows = self.gather(table, &tokens);
                (self.upload(mask, shape, Role::General), (tokens, rows))
            })
            .unzip();
        let weights = allowed.as_ref().map_or(table, |(_, rows)| rows);
        let logits = self.matmul(Plain(&hidden), Transposed(weights));
        let values = self.log_softmax(logits, temperature, mask.as_ref());
        Head { hidden, values, allowed, temperature }
    }

    fn draw(&self, head: &Head<Matrix>, draws: &[Draw], sampling: &Sampling) -> Matrix {
        self.drawn(&head.values, draws, sampling)
    }

    fn pick(&self, head: &Head<Matrix>, picks: &[Pick]) -> Matrix {
        head::pick(&head.values, picks)
    }

    fn head_back(
        &self,
        w: &Loaded,
        head: Head<Matrix>,
        picks: &[Pick],
        slopes: &[[f32; 2]],
        gradient: &mut Self::Gradient,
    ) -> Matrix {
        let id = w.beside.design.layout.head;
        let d_logits = self.picked_back(head.values, head.temperature, picks, slopes);
        let by_token = Transposed(&d_logits);
        let hidden = Plain(&head.hidden);
        match (&mut gradient[id], &head.allowed) {
            (None, _) => {}
            (Some(d_table), None) => self.matmul_add(d_table, by_token, hidden),
            (Some(d_table), Some((tokens, _))) => {
                self.scatter_add(d_table, tokens, &self.matmul(by_token, hidden));
            }
        }
        let weights = head.allowed.as_ref().map_or(w.get(id), |(_, rows)| rows);
        self.matmul(Plain(&d_logits), Plain(weights))
    }
}
