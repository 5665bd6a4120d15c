//! The decoder's steps, composed from plain operations.

use std::sync::Arc;

use super::attention::{self, PathWalks};
use super::matrix::Matrix;
use super::ops::Cpu;
use super::{head, rows, simd};
use crate::error::Result;
use crate::kernels::Operand::{Plain, Transposed};
use crate::kernels::{AdamStep, PerTensor, ReadTensor, Storage, Trained, TunedWeights};
use crate::kernels::{Allowed, Attended, Head, Kernels, KeyValue, Pick, Qkv, SamplePoint};
use crate::model::Design;
use crate::model::layout::{Layer, Linear};
use crate::model::slice::Slice;
use crate::model::spec::{Id, Spec};
use crate::policy::Sampling;
use crate::settings::{Moments, Precision};

/// The most values of a weight that trains for which a frozen copy is kept between steps.
const LARGEST_SNAPSHOT: usize = 1 << 18;

/// Host memory, with what the kernels read beside the weights.
pub(crate) struct HostStorage {
    design: Arc<Design>,
    /// RoPE's cosines and sines, by position.
    angles: Matrix,
    cpu: Cpu,
}

pub(crate) fn load(design: Arc<Design>, values: ReadTensor<'_>) -> Result<PerTensor<HostStorage>> {
    let positions = design.settings.context;
    let angles = Matrix::new(design.shape.angles(positions), [positions, design.shape.heads.dim]);
    let specs = design.layout.tensors.clone();
    PerTensor::load(HostStorage { design, angles, cpu: Cpu::all() }, specs, values)
}

impl Storage for HostStorage {
    type Tensor = Matrix;

    fn upload(&self, values: Vec<f32>, spec: &Spec) -> Matrix {
        let settings = &self.design.settings;
        let matrix = Matrix::new(values, spec.shape);
        match self.design.bits(spec) {
            _ if (spec.trains && settings.training) || !spec.is_large() => matrix,
            // An adapter trained in int4 belongs with its base as every back end rounds it.
            Some(bits) if settings.precision == Precision::Int4 => matrix.quantise(bits),
            Some(_) => matrix.quantise_rotated(),
            None => matrix.freeze(settings.precision != Precision::F32),
        }
    }

    fn download(&self, x: &Matrix) -> Result<Vec<f32>> {
        Ok(x.widen().data)
    }

    fn zeros(&self, shape: [usize; 2]) -> Matrix {
        Matrix::zeros(shape)
    }

    fn add(&self, total: &mut Matrix, part: &Matrix) {
        total.add(part);
    }

    fn sums_of_squares(&self, all: &[&Matrix]) -> Result<Vec<f32>> {
        Ok(all.iter().map(|x| rows::sum_of_squares(&x.data)).collect())
    }

    fn adamw(
        &self,
        weight: &mut Matrix,
        [mean, square]: [&mut Matrix; 2],
        gradient: &Matrix,
        step: AdamStep,
    ) {
        rows::adamw(weight.values_mut(), &mut mean.data, &mut square.data, &gradient.data, step);
        if self.design.settings.moments == Moments::Bf16 {
            rows::round_moments(&mut mean.data, &mut square.data, step.seed);
        }
    }
}

impl TunedWeights for PerTensor<HostStorage> {
    type Mat = Matrix;
    type Kernels<'a> = CpuKernels<'a>;

    fn kernels(&self) -> CpuKernels<'_> {
        CpuKernels { cpu: self.storage.cpu, design: &self.storage.design, weights: self }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct CpuKernels<'a> {
    cpu: Cpu,
    design: &'a Arc<Design>,
    weights: &'a PerTensor<HostStorage>,
}

pub(crate) struct CpuPlan {
    paths: PathWalks,
    angles: Matrix,
}

impl CpuPlan {
    fn rotate(&self, x: &mut Matrix, direction: f32) {
        rows::rope(&mut x.data, x.columns, &self.angles.data, self.angles.columns, direction);
    }
}

impl<'a> CpuKernels<'a> {
    /// `s · x · Aᵀ`. Forming `W + s · B · A` instead would cost a second copy of W.
    fn low_rank(self, a: Id, x: &Matrix) -> Matrix {
        let low = self.cpu.matmul(Plain(x), Transposed(self.for_forward(a)));
        low.scaled(self.design.settings.adapter_scale())
    }

    /// A weight as `x · Wᵀ` reads it fastest. A large one that trains is not worth a second copy.
    fn for_forward(self, id: Id) -> &'a Matrix {
        let weight = self.weights.get(id);
        if weight.data.len() <= LARGEST_SNAPSHOT { weight.snapshot() } else { weight }
    }

    fn norm(self, x: &Matrix, gain: Id) -> Matrix {
        self.cpu.rms_norm(x, self.weights.get(gain), self.design.shape.eps)
    }
}

impl Kernels for CpuKernels<'_> {
    type Mat = Matrix;
    type Gradient = Trained<Matrix>;
    type Plan = CpuPlan;

    const DOWNLOADS_WAIT: bool = false;

    fn design(&self) -> &Arc<Design> {
        self.design
    }

    fn lanes(self, most: usize) -> (usize, Self) {
        let lanes = self.cpu.threads.min(most);
        (lanes, Self { cpu: Cpu { threads: self.cpu.threads.div_ceil(lanes) }, ..self })
    }

    fn upload(self, values: Vec<f32>, shape: [usize; 2]) -> Matrix {
        Matrix::new(values, shape)
    }

    fn download(self, mats: &[&Matrix]) -> Result<Vec<f32>> {
        Ok(Vec::from_iter(mats.iter().map(|x| &x.data[..])).concat())
    }

    fn zeros(self, shape: [usize; 2]) -> Matrix {
        Matrix::zeros(shape)
    }

    fn shape(self, x: &Matrix) -> [usize; 2] {
        x.shape()
    }

    fn reserve(self, [rows, columns]: [usize; 2]) -> Matrix {
        Matrix::new(Vec::with_capacity(rows * columns), [0, columns])
    }

    fn gather(self, x: &Matrix, rows: &[u32]) -> Matrix {
        x.gather(rows)
    }

    fn stack(self, rows: &[(&Matrix, u32)]) -> Matrix {
        let columns = rows[0].0.columns;
        let mut out = Vec::with_capacity(rows.len() * columns);
        rows.iter().for_each(|&(x, row)| x.append_row(row as usize, &mut out));
        Matrix::new(out, [rows.len(), columns])
    }

    fn keep(self, x: Matrix) -> Matrix {
        if self.design.is_integer_cpu() { x.narrow() } else { x }
    }

    fn restore(self, kept: Matrix) -> Matrix {
        kept.widen()
    }

    fn scatter_add(self, out: &mut Matrix, rows: &[u32], x: &Matrix) {
        out.scatter_add(rows, x);
    }

    fn halves(self, x: Matrix) -> [Matrix; 2] {
        let half = x.columns / 2;
        [0, half].map(|first| {
            let mut out = Vec::with_capacity(x.rows * half);
            (0..x.rows).for_each(|i| out.extend_from_slice(&x.row(i)[first..first + half]));
            Matrix::new(out, [x.rows, half])
        })
    }

    fn join_halves(self, [left, right]: [Matrix; 2]) -> Matrix {
        let rows: Vec<&[f32]> = (0..left.rows).flat_map(|i| [left.row(i), right.row(i)]).collect();
        Matrix::new(rows.concat(), [left.rows, 2 * left.columns])
    }

    fn plan(self, slice: &Slice<'_>, queries: &[u32], _: bool) -> CpuPlan {
        let depths = Vec::from_iter(queries.iter().map(|&node| slice.tree.depths[node as usize]));
        let paths = PathWalks::new(slice, queries, self.cpu.threads);
        CpuPlan { paths, angles: self.weights.storage.angles.gather(&depths) }
    }

    fn embed(self, tokens: &[u32]) -> Matrix {
        let table = self.weights.get(self.design.layout.embedding);
        table.gather(tokens).scaled(self.design.shape.embedding_scale)
    }

    fn embed_back(self, tokens: &[u32], d_x: &Matrix, gradient: &mut Self::Gradient) {
        if let Some(d_table) = &mut gradient[self.design.layout.embedding] {
            d_table.scatter_add(tokens, &d_x.clone().scaled(self.design.shape.embedding_scale));
        }
    }

    fn add_norm(self, x: Matrix, delta: Option<Matrix>, gain: Id) -> [Matrix; 2] {
        let sum = delta.into_iter().fold(x, |x, mut sum| {
            sum.add(&x);
            sum
        });
        let normed = self.norm(&sum, gain);
        [sum, normed]
    }

    fn norm_back(
        self,
        (x, gain): (&Matrix, Id),
        d_out: Matrix,
        skip: Option<&Matrix>,
        gradient: &mut Self::Gradient,
    ) -> Matrix {
        let eps = self.design.shape.eps;
        let d_gain = gradient[gain].as_mut();
        let mut d_x = self.cpu.rms_norm_back(x, self.weights.get(gain), eps, d_out, d_gain);
        skip.into_iter().for_each(|skip| d_x.add(skip));
        d_x
    }

    fn project<const N: usize>(self, x: &Matrix, linears: [Linear; N]) -> [Matrix; N] {
        let Self { cpu, weights, .. } = self;
        linears.map(|linear| {
            let mut y = cpu.matmul(Plain(x), Transposed(self.for_forward(linear.weight)));
            if let Some(bias) = linear.bias {
                y.add(weights.get(bias));
            }
            // B starts at zero, and stays there in the reference of a run with no warm start.
            let has_moved = |[_, b]: &[Id; 2]| !weights.get(*b).is_zero();
            if let Some([a, b]) = linear.adapter.filter(has_moved) {
                cpu.matmul_add(
                    &mut y,
                    Plain(&self.low_rank(a, x)),
                    Transposed(self.for_forward(b)),
                );
            }
            y
        })
    }

    fn project_back<const N: usize>(
        self,
        x: &Matrix,
        uses: [(Linear, &Matrix); N],
        gradient: &mut Self::Gradient,
    ) -> Matrix {
        let Self { cpu, weights, design } = self;
        let mut d_x = Matrix::zeros(x.shape());
        for (linear, d_y) in uses {
            let mut learn = |weight: Id, d_y: &Matrix, x: &Matrix| {
                if let Some(d_weight) = &mut gradient[weight] {
                    cpu.matmul_add(d_weight, Transposed(d_y), Plain(x));
                }
            };
            cpu.matmul_add(&mut d_x, Plain(d_y), Plain(weights.get(linear.weight)));
            learn(linear.weight, d_y, x);
            if let Some([a, b]) = linear.adapter {
                let d_low = cpu.matmul(Plain(d_y), Plain(weights.get(b)));
                let d_low = d_low.scaled(design.settings.adapter_scale());
                cpu.matmul_add(&mut d_x, Plain(&d_low), Plain(weights.get(a)));
                learn(a, &d_low, x);
                learn(b, d_y, &self.low_rank(a, x));
            }
            if let Some(d_bias) = linear.bias.and_then(|bias| gradient[bias].as_mut()) {
                (0..d_y.rows).for_each(|i| simd::add(&mut d_bias.data, d_y.row(i)));
            }
        }
        d_x
    }

    fn swiglu(self, gate: &Matrix, up: &Matrix) -> Matrix {
        self.cpu.swiglu(gate, up)
    }

    fn swiglu_back(self, gate: Matrix, up: Matrix, d_out: &Matrix) -> [Matrix; 2] {
        self.cpu.swiglu_back(gate, up, d_out)
    }

    fn rope(
        self,
        layer: &Layer,
        [queries, keys, values]: [Matrix; 3],
        plans: [&CpuPlan; 2],
        _: Option<&KeyValue<Matrix>>,
    ) -> Qkv<Matrix> {
        let rotate = |(i, x): (usize, Matrix)| {
            let (mut x, raw) = match layer.head_norms()[i] {
                Some(gain) => (self.norm(&x, gain), Some(x)),
                None => (x, None),
            };
            if layer.rotates {
                plans[i].rotate(&mut x, 1.0);
            }
            (x, raw)
        };
        let [(queries, raw_queries), (keys, raw_keys)] = [(0, queries), (1, keys)].map(rotate);
        Qkv { queries, current: KeyValue { keys, values }, raw: [raw_queries, raw_keys] }
    }

    fn rope_back(
        self,
        layer: &Layer,
        raw: &[Option<Matrix>; 2],
        [d_queries, d_keys, d_values]: [Matrix; 3],
        plans: [&CpuPlan; 2],
        gradient: &mut Self::Gradient,
    ) -> [Matrix; 3] {
        let [d_queries, d_keys] = [(0, d_queries), (1, d_keys)].map(|(i, mut d_x)| {
            if layer.rotates {
                plans[i].rotate(&mut d_x, -1.0);
            }
            match raw[i].as_ref().zip(layer.head_norms()[i]) {
                Some(norm) => self.norm_back(norm, d_x, None, gradient),
                None => d_x,
            }
        });
        [d_queries, d_keys, d_values]
    }

    fn attend(
        self,
        plan: &CpuPlan,
        Qkv { queries, current, .. }: &Qkv<Matrix>,
        cache: Option<&KeyValue<Matrix>>,
    ) -> Attended<Matrix> {
        let mixed =
            attention::forward(&plan.paths, self.design.shape.heads, queries, current, cache);
        Attended { mixed, lse: None }
    }

    fn attend_back(
        self,
        plan: &CpuPlan,
        qkv: &Qkv<Matrix>,
        _: &Attended<Matrix>,
        d_out: &Matrix,
    ) -> [Matrix; 3] {
        attention::backward(&plan.paths, self.design.shape.heads, &qkv.queries, &qkv.current, d_out)
    }

    fn store(self, cache: &mut Matrix, slots: &[u32], new: &Matrix) {
        cache.rows = slots.iter().fold(cache.rows, |end, &slot| end.max(slot as usize + 1));
        cache.data.resize(cache.rows * cache.columns, 0.0);
        for (i, &slot) in (new.rows - slots.len()..).zip(slots) {
            cache.row_mut(slot as usize).copy_from_slice(new.row(i));
        }
    }

    fn head(self, hidden: Matrix, allowed: Option<Allowed>, temperature: f32) -> Head<Matrix> {
        let table = self.weights.get(self.design.layout.head);
        let gather = |Allowed { tokens, mask }| {
            let rows = table.gather(&tokens);
            (mask, (tokens, rows))
        };
        let (mask, allowed) = allowed.map(gather).unzip();
        let weights = allowed.as_ref().map_or(table, |(_, rows)| rows);
        let logits = self.cpu.matmul(Plain(&hidden), Transposed(weights));
        let values = self.cpu.log_softmax(logits, temperature, mask.as_deref());
        Head { hidden, values, allowed, temperature }
    }

    fn sample(self, head: &Head<Matrix>, points: &[SamplePoint], how: &Sampling) -> Matrix {
        self.cpu.sample(&head.values, head.allowed.is_some(), points, how)
    }

    fn pick(self, head: &Head<Matrix>, picks: &[Pick]) -> Matrix {
        head::pick(&head.values, picks)
    }

    fn head_back(
        self,
        Head { hidden, values: mut d_logits, allowed, temperature }: Head<Matrix>,
        picks: &[Pick],
        d_picks: &[[f32; 2]],
        gradient: &mut Self::Gradient,
    ) -> Matrix {
        let id = self.design.layout.head;
        head::pick_back(&mut d_logits, temperature, picks, d_picks);
        let by_token = Transposed(&d_logits);
        match (&mut gradient[id], &allowed) {
            (None, _) => {}
            (Some(d_table), None) => self.cpu.matmul_add(d_table, by_token, Plain(&hidden)),
            (Some(d_table), Some((tokens, _))) => {
                d_table.scatter_add(tokens, &self.cpu.matmul(by_token, Plain(&hidden)));
            }
        }
        let weights = allowed.as_ref().map_or(self.weights.get(id), |(_, rows)| rows);
        self.cpu.matmul(Plain(&d_logits), Plain(weights))
    }
}
