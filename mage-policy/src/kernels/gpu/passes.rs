//! The steps of a pass, each as a few launches.

use std::sync::Arc;

use cubecl::prelude::*;

use super::attention::AttentionPlan;
use super::memory::{Mat, Number};
use super::operands::Matmul;
use super::rotary::Raw;
use super::weights::{Gradient, Slabs};
use crate::device::Half;
use crate::error::Result;
use crate::kernels::Operand::{Plain, Transposed};
use crate::kernels::TunedWeights;
use crate::kernels::{Allowed, Attended, Head, Kernels, KeyValue, Pick, Qkv, SamplePoint};
use crate::model::Design;
use crate::model::layout::{GateUp, Layer, Linear};
use crate::model::slice::Slice;
use crate::model::spec::Id;
use crate::policy::Sampling;

/// In f16, a backward pass is scaled so that its largest first gradient is from half of this to
/// this. That leaves room for gradients a thousand times larger, and a hundred million times
/// smaller.
const F16_PEAK: f32 = 32.0;

impl<R: Runtime> TunedWeights for Slabs<R> {
    type Mat = Mat;
    type Kernels<'a> = &'a Self;

    fn kernels(&self) -> &Self {
        self
    }
}

impl<R: Runtime> Kernels for &Slabs<R> {
    type Mat = Mat;
    type Gradient = Gradient;
    type Plan = AttentionPlan;

    const DOWNLOADS_WAIT: bool = true;

    fn design(&self) -> &Arc<Design> {
        &self.gpu.design
    }

    fn download(self, mats: &[&Mat]) -> Result<Vec<f32>> {
        if mats.iter().all(|x| x.number == Number::F32) {
            return self.gpu.read_dense(mats);
        }
        Ok(mats.iter().map(|x| self.gpu.read(x)).collect::<Result<Vec<_>>>()?.concat())
    }

    fn upload(self, values: Vec<f32>, shape: [usize; 2]) -> Mat {
        self.gpu.pool.upload(Number::F32, &values).part(0, shape)
    }

    fn zeros(self, shape: [usize; 2]) -> Mat {
        self.gpu.zeroed(self.gpu.pool.scratch(Number::F32, shape))
    }

    fn shape(self, x: &Mat) -> [usize; 2] {
        x.shape()
    }

    fn reserve(self, shape: [usize; 2]) -> Mat {
        self.gpu.pool.exact(self.gpu.number, shape)
    }

    fn gather(self, x: &Mat, rows: &[u32]) -> Mat {
        let number = if x.bits().is_some() { self.gpu.number } else { x.number };
        self.gpu.gather_as(number, x, rows, 1.0)
    }

    fn scatter_add(self, out: &mut Mat, rows: &[u32], x: &Mat) {
        self.gpu.scatter_scaled(out, rows, x, 1.0);
    }

    fn halves(self, x: Mat) -> [Mat; 2] {
        let half = x.columns / 2;
        [0, half].map(|first| x.columns(first, half))
    }

    fn join_halves(self, halves: [Mat; 2]) -> Mat {
        let [rows, half] = halves[0].shape();
        let [joined] = self.gpu.side_by_side(rows, [2 * half]);
        let parts = self.halves(joined.clone());
        parts.iter().zip(&halves).for_each(|(to, from)| self.gpu.copy(to, from));
        joined
    }

    fn swiglu(self, gate: &Mat, up: &Mat) -> Mat {
        self.gpu.gated(gate, up)
    }

    fn swiglu_back(self, gate: Mat, up: Mat, d_out: &Mat) -> [Mat; 2] {
        self.gpu.gated_back(&gate, &up, d_out)
    }

    fn plan(self, slice: &Slice<'_>, queries: &[u32], learns: bool) -> AttentionPlan {
        AttentionPlan::new(&self.gpu, slice, queries, learns)
    }

    fn embed(self, tokens: &[u32]) -> Mat {
        let table = self.get(self.gpu.design.layout.embedding);
        self.gpu.gather_as(Number::F32, &table, tokens, self.gpu.design.shape.embedding_scale)
    }

    fn embed_back(self, tokens: &[u32], d_x: &Mat, gradient: &mut Gradient) {
        if let Some(d_table) = gradient.get(self.gpu.design.layout.embedding) {
            let factor = gradient.unscale * self.gpu.design.shape.embedding_scale;
            self.gpu.scatter_scaled(&d_table, tokens, d_x, factor);
        }
    }

    fn add_norm(self, x: Mat, delta: Option<Mat>, gain: Id) -> [Mat; 2] {
        self.gpu.residual_norm(x, delta, &self.get(gain))
    }

    fn norm_back(
        self,
        (x, gain): (&Mat, Id),
        d_out: Mat,
        skip: Option<&Mat>,
        gradient: &mut Gradient,
    ) -> Mat {
        let d_gain = gradient.get(gain);
        let terms = self.gpu.residual_norm_back(x, &self.get(gain), &d_out, skip, d_gain.is_some());
        if let (Some(d_gain), Some(terms)) = (d_gain, terms) {
            self.gpu.add_column_sums(&d_gain, &terms, gradient.unscale);
        }
        d_out
    }

    fn project<const N: usize>(self, x: &Mat, linears: [Linear; N]) -> [Mat; N] {
        self.gpu.linear(self, x, linears)
    }

    fn project_gated(self, x: &Mat, gate_up: GateUp) -> Option<Mat> {
        self.gpu.gated_linear(self, x, gate_up)
    }

    fn project_back<const N: usize>(
        self,
        x: &Mat,
        uses: [(Linear, &Mat); N],
        gradient: &mut Gradient,
    ) -> Mat {
        self.gpu.linear_back(self, x, uses, gradient)
    }

    fn rope(
        self,
        layer: &Layer,
        [queries, keys, values]: [Mat; 3],
        plans: [&AttentionPlan; 2],
        cache: Option<&KeyValue<Mat>>,
    ) -> Qkv<Mat> {
        let room = || self.gpu.pool.scratch(self.gpu.number, keys.shape());
        let current = cache.cloned().unwrap_or_else(|| KeyValue { keys: room(), values: room() });
        let raw = [queries, keys];
        let gain = |i: usize| layer.head_norms()[i].map(|id| self.get(id));
        let sources = [0, 1].map(|i| Raw { x: &raw[i], gain: gain(i), plan: plans[i] });
        let queries = self.gpu.rotate(sources, &values, self.angles(layer), &current);
        Qkv { queries, current, raw: raw.map(|x| self.gpu.design.shape.qk_norm.then_some(x)) }
    }

    fn rope_back(
        self,
        layer: &Layer,
        raw: &[Option<Mat>; 2],
        d_qkv: [Mat; 3],
        plans: [&AttentionPlan; 2],
        gradient: &mut Gradient,
    ) -> [Mat; 3] {
        let [queries, keys, _] = d_qkv.each_ref().map(Mat::shape);
        let d_raw = if queries[0] == keys[0] {
            self.gpu.side_by_side(keys[0], [queries[1], keys[1], keys[1]])
        } else {
            let [d_queries] = self.gpu.side_by_side(queries[0], [queries[1]]);
            let [d_keys, d_values] = self.gpu.side_by_side(keys[0], [keys[1]; 2]);
            [d_queries, d_keys, d_values]
        };
        for (i, norm) in layer.head_norms().into_iter().enumerate() {
            // Without a norm, the kernel takes only the shape from `x`.
            let x = raw[i].as_ref().unwrap_or(&d_qkv[i]);
            let source = Raw { x, gain: norm.map(|id| self.get(id)), plan: plans[i] };
            let d_gain = norm.and_then(|id| gradient.get(id));
            let d_both = [&d_qkv[i], &d_raw[i]];
            let terms = self.gpu.rotate_back(&source, self.angles(layer), d_both, d_gain.is_some());
            if let (Some(d_gain), Some(terms)) = (d_gain, terms) {
                self.gpu.add_column_sums(&d_gain, &terms, gradient.unscale);
            }
        }
        self.gpu.copy(&d_raw[2], &d_qkv[2]);
        d_raw
    }

    /// [`Kernels::rope`] has written the new keys and values where the old ones are.
    fn attend(
        self,
        plan: &AttentionPlan,
        qkv: &Qkv<Mat>,
        _: Option<&KeyValue<Mat>>,
    ) -> Attended<Mat> {
        self.gpu.attention(plan, &qkv.queries, &qkv.current)
    }

    fn attend_back(
        self,
        plan: &AttentionPlan,
        qkv: &Qkv<Mat>,
        attended: &Attended<Mat>,
        d_out: &Mat,
    ) -> [Mat; 3] {
        self.gpu.attention_back(plan, qkv, attended, d_out)
    }

    /// [`Kernels::rope`] has done it.
    fn store(self, _: &mut Mat, _: &[u32], _: &Mat) {}

    fn head(self, hidden: Mat, allowed: Option<Allowed>, temperature: f32) -> Head<Mat> {
        let table = self.get(self.gpu.design.layout.head);
        let Some(Allowed { tokens, mask }) = allowed else {
            let values = self.gpu.matmul(Plain(&hidden), Transposed(&table));
            return Head { hidden, values, allowed: None, temperature };
        };
        let rows = self.gather(&table, &tokens);
        let values = self.gpu.pool.upload(Number::F32, &mask).part(0, [hidden.rows, tokens.len()]);
        let onto_mask = Matmul { out: &values, a: Plain(&hidden), b: Transposed(&rows) };
        self.gpu.matmuls(&[onto_mask], 1.0, true);
        Head { hidden, values, allowed: Some((tokens, rows)), temperature }
    }

    fn sample(self, head: &Head<Mat>, points: &[SamplePoint], how: &Sampling) -> Mat {
        self.gpu.sample(head, points, how)
    }

    fn pick(self, head: &Head<Mat>, picks: &[Pick]) -> Mat {
        self.gpu.pick(head, picks)
    }

    fn scale_loss(self, d_outputs: &mut [f32], temperature: f32, gradient: &mut Gradient) {
        let largest = d_outputs.iter().fold(0.0_f32, |most, d| most.max(d.abs())) / temperature;
        let scaled = self.gpu.design.half == Some(Half::F16) && largest.is_normal();
        // A power of two, so that scaling rounds nothing.
        let scale = if scaled { (F16_PEAK / largest).log2().floor().min(96.0).exp2() } else { 1.0 };
        d_outputs.iter_mut().for_each(|d| *d *= scale);
        gradient.unscale = scale.recip();
    }

    fn head_back(
        self,
        head: Head<Mat>,
        picks: &[Pick],
        d_picks: &[[f32; 2]],
        gradient: &mut Gradient,
    ) -> Mat {
        let id = self.gpu.design.layout.head;
        let d_logits = self.gpu.pick_back(&head, picks, d_picks);
        let by_token = Transposed(&d_logits);
        let hidden = Plain(&head.hidden);
        match (gradient.get(id), &head.allowed) {
            (None, _) => {}
            (Some(d_table), None) => {
                self.gpu.matmul_add(&d_table, by_token, hidden, gradient.unscale)
            }
            (Some(d_table), Some((tokens, _))) => {
                let d_rows = self.gpu.matmul(by_token, hidden);
                self.gpu.scatter_scaled(&d_table, tokens, &d_rows, gradient.unscale);
            }
        }
        let table = head.allowed.map_or_else(|| self.get(id), |(_, rows)| rows);
        self.gpu.matmul(Plain(&d_logits), Plain(&table))
    }
}
