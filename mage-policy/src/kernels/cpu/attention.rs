//! Attention over the tree with no mask. A walk keeps the keys and values of the current path in
//! contiguous buffers, so a query costs only its path's length.

use std::ops::Range;

use multiversion::multiversion;
use rayon::prelude::*;

use super::frozen::transpose;
use super::matrix::Matrix;
use super::simd;
use super::tile::{Panels, Strided, Target, WIDE, matmul, prefetch};
use crate::kernels::KeyValue;
use crate::model::architecture::Heads;
use crate::model::slice::{Key, Slice};

/// Queries on one path that are scored together.
const BLOCK: usize = 12;
/// How many keys ahead of their use the cache's rows are fetched.
const AHEAD: usize = 8;

/// One walk for each thread. Together they take the queries in order.
pub(crate) struct PathWalks(Vec<PathWalk>);

#[derive(Default)]
struct PathWalk {
    first_query: usize,
    /// Each query's path length, itself included.
    lengths: Vec<usize>,
    pushes: Vec<Key>,
    blocks: Vec<QueryBlock>,
}

/// Cut the path back to `keep` nodes, extend it by `pushes`, then answer `queries`.
struct QueryBlock {
    keep: usize,
    pushes: Range<usize>,
    queries: Range<usize>,
}

impl PathWalks {
    pub(super) fn new(slice: &Slice<'_>, queries: &[u32], threads: usize) -> Self {
        let share = queries.len().div_ceil(threads);
        let walk = |(i, part)| PathWalk::new(slice, part, i * share);
        Self(queries.chunks(share).enumerate().map(walk).collect())
    }
}

impl PathWalk {
    fn new(slice: &Slice<'_>, queries: &[u32], first_query: usize) -> Self {
        let mut walk = Self { first_query, ..Self::default() };
        let mut path = Vec::new();
        let mut fresh = Vec::new();
        let depth = |node: u32| slice.tree.depths[node as usize] as usize;
        for (i, &query) in queries.iter().enumerate() {
            fresh.extend(
                slice.tree.path(query).take_while(|&node| path.get(depth(node)) != Some(&node)),
            );
            let keep = depth(query) + 1 - fresh.len();
            let extends = keep == path.len();
            let start = walk.pushes.len();
            path.truncate(keep);
            path.extend(fresh.drain(..).rev());
            walk.pushes.extend(path[keep..].iter().map(|&node| slice.key(node)));
            walk.lengths.push(path.len());
            match walk.blocks.last_mut() {
                Some(block) if extends && block.queries.len() < BLOCK => {
                    block.pushes.end = walk.pushes.len();
                    block.queries.end += 1;
                }
                _ => walk.blocks.push(QueryBlock {
                    keep,
                    pushes: start..walk.pushes.len(),
                    queries: i..i + 1,
                }),
            }
        }
        walk
    }
}

/// The sizes of one walk's buffers. Heads that are one tile wide have kernels of their own, in
/// which a copy needs no loop.
#[derive(Clone, Copy)]
struct HeadSizes<const IS_ONE_TILE: bool> {
    /// Query heads for each key-value head.
    group: usize,
    head_dim: usize,
    /// The longest path, padded to an odd number of tiles so that rows fall in different cache
    /// sets.
    span: usize,
}

impl<const IS_ONE_TILE: bool> HeadSizes<IS_ONE_TILE> {
    fn new(walk: &PathWalk, heads: Heads) -> Self {
        let longest = walk.lengths.iter().copied().max().unwrap_or(0);
        Self {
            group: heads.queries / heads.key_values,
            head_dim: heads.dim,
            span: (longest.div_ceil(WIDE) | 1) * WIDE,
        }
    }

    /// A method, because the compiler loses track of a constant that is stored in a field.
    #[inline(always)]
    fn dim(self) -> usize {
        if IS_ONE_TILE { WIDE } else { self.head_dim }
    }

    #[inline(always)]
    fn padded_dim(self) -> usize {
        self.dim().next_multiple_of(WIDE)
    }

    fn path_buffer(self) -> Vec<f32> {
        vec![0.0; self.span * self.padded_dim()]
    }

    fn block_buffer(self, width: usize) -> Vec<f32> {
        vec![0.0; BLOCK * self.group * width]
    }

    #[inline(always)]
    fn head(self, x: &Matrix, row: u32, head: usize) -> &[f32] {
        &x.row(row as usize)[head * self.dim()..][..self.dim()]
    }

    #[inline(always)]
    fn set_row(self, buffer: &mut [f32], depth: usize, vector: &[f32]) {
        buffer[depth * self.padded_dim()..][..self.dim()].copy_from_slice(vector);
    }

    #[inline(always)]
    fn set_column(self, buffer: &mut [f32], depth: usize, vector: &[f32]) {
        assert!(depth < self.span);
        for (row, &value) in buffer.chunks_exact_mut(self.span).zip(vector) {
            row[depth] = value;
        }
    }

    /// Copies these `depths` of `rows` into the columns of `buffer`.
    #[inline(always)]
    fn set_columns(self, buffer: &mut [f32], mut depths: Range<usize>, rows: &[f32]) {
        while depths.len() >= WIDE {
            let [mut square, mut turned] = [[[0.0; WIDE]; WIDE]; 2];
            for first in (0..self.padded_dim()).step_by(WIDE) {
                for (run, depth) in square.iter_mut().zip(depths.start..) {
                    run.copy_from_slice(&rows[depth * self.padded_dim() + first..][..WIDE]);
                }
                transpose(&square, &mut turned);
                for (run, row) in turned.iter().zip(first..) {
                    buffer[row * self.span + depths.start..][..WIDE].copy_from_slice(run);
                }
            }
            depths.start += WIDE;
        }
        for depth in depths {
            self.set_column(buffer, depth, &rows[depth * self.padded_dim()..][..self.dim()]);
        }
    }

    /// Copies a block's vectors for one key-value head out of `x`, times `factor`.
    #[inline(always)]
    fn load(self, out: &mut [f32], x: &Matrix, rows: Range<usize>, kv: usize, factor: f32) {
        let width = self.group * self.dim();
        let vectors =
            rows.flat_map(|row| x.row(row)[kv * width..][..width].chunks_exact(self.dim()));
        for (out, vector) in out.chunks_exact_mut(self.padded_dim()).zip(vectors) {
            out.iter_mut().zip(vector).for_each(|(out, x)| *out = x * factor);
        }
    }

    /// The reverse of [`HeadSizes::load`], with a factor for each vector. `rows` holds whole rows.
    #[inline(always)]
    fn unload(self, rows: &mut [f32], columns: usize, kv: usize, x: &[f32], factors: &[f32]) {
        let width = self.group * self.dim();
        let vectors = rows
            .chunks_exact_mut(columns)
            .flat_map(|row| row[kv * width..][..width].chunks_exact_mut(self.dim()));
        for ((out, vector), factor) in vectors.zip(x.chunks_exact(self.padded_dim())).zip(factors) {
            out.iter_mut().zip(vector).for_each(|(out, x)| *out = x * factor);
        }
    }

    /// `out[vectors, length] = x · columns`.
    #[inline(always)]
    fn against_path(
        self,
        out: &mut [f32],
        x: &[f32],
        columns: &[f32],
        vectors: usize,
        length: usize,
    ) {
        let target = Target { data: out, stride: self.span, add: false };
        let size = [vectors, length.next_multiple_of(WIDE), self.dim()];
        matmul(target, Strided::rows(x, self.padded_dim()), Panels::rows(columns, self.span), size);
    }

    /// `out[vectors, dim] = weights · rows`.
    #[inline(always)]
    fn along_path(
        self,
        out: &mut [f32],
        weights: &[f32],
        rows: &[f32],
        vectors: usize,
        length: usize,
    ) {
        let target = Target { data: out, stride: self.padded_dim(), add: false };
        let size = [vectors, self.padded_dim(), length];
        let weights = Strided::rows(weights, self.span);
        matmul(target, weights, Panels::rows(rows, self.padded_dim()), size);
    }

    /// `out[length, dim] += weightsᵀ · x`.
    #[inline(always)]
    fn onto_path(self, out: &mut [f32], weights: &[f32], x: &[f32], vectors: usize, length: usize) {
        let target = Target { data: out, stride: self.padded_dim(), add: true };
        let size = [length, self.padded_dim(), vectors];
        let weights = Strided::rows(weights, self.span).transposed();
        matmul(target, weights, Panels::rows(x, self.padded_dim()), size);
    }

    /// Turns scores into unnormalised weights, zero past each query's own length, and gives the
    /// factor that normalises each.
    #[inline(always)]
    fn weigh(self, scores: &mut [f32], lengths: &[usize], factors: &mut [f32]) {
        let runs = lengths[lengths.len() - 1].div_ceil(WIDE);
        let mut rows = scores.chunks_exact_mut(self.span).zip(factors);
        for &length in lengths {
            for (scores, factor) in rows.by_ref().take(self.group) {
                *factor = simd::exp_shifted(&mut scores.as_chunks_mut().0[..runs], length);
            }
        }
    }
}

pub(super) fn forward(
    plan: &PathWalks,
    heads: Heads,
    queries: &Matrix,
    current: &KeyValue<Matrix>,
    cache: Option<&KeyValue<Matrix>>,
) -> Matrix {
    let mut out = Matrix::zeros(queries.shape());
    let cache = cache.unwrap_or(current);
    let attend = if heads.dim == WIDE { attend::<true> } else { attend::<false> };
    match &plan.0[..] {
        [walk] => attend(walk, heads, queries, current, cache, &mut out.data),
        walks => out
            .data
            .par_chunks_mut(walks[0].lengths.len() * queries.columns)
            .zip(walks)
            .for_each(|(out, walk)| attend(walk, heads, queries, current, cache, out)),
    }
    out
}

#[multiversion(targets("x86_64+avx512f+avx2+fma", "x86_64+avx2+fma"))]
fn attend<const IS_ONE_TILE: bool>(
    walk: &PathWalk,
    heads: Heads,
    queries: &Matrix,
    current: &KeyValue<Matrix>,
    cache: &KeyValue<Matrix>,
    out: &mut [f32],
) {
    let s = HeadSizes::<IS_ONE_TILE>::new(walk, heads);
    // Narrow heads walk together, so that a row of the cache is read in one piece.
    let together = if IS_ONE_TILE { heads.key_values } else { 1 };
    let mut paths = vec![[(); 3].map(|()| s.path_buffer()); together];
    let [mut q, mut mixed, mut weights, mut factors] =
        [s.padded_dim(), s.padded_dim(), s.span, 1].map(|width| s.block_buffer(width));
    for first in (0..heads.key_values).step_by(together) {
        let columns = first * s.dim()..(first + together) * s.dim();
        let find = |key: Key| {
            let (source, row) = match key {
                Key::Cached(row) => (cache, row as usize),
                Key::Row(row) => (current, row as usize),
            };
            [&source.keys.row(row)[columns.clone()], &source.values.row(row)[columns.clone()]]
        };
        for block in &walk.blocks {
            for (depth, at) in (block.keep..).zip(block.pushes.clone()) {
                if let Some(&later) = walk.pushes.get(at + AHEAD) {
                    for vector in find(later) {
                        vector.chunks(WIDE).for_each(|line| prefetch(line.as_ptr()));
                    }
                }
                let [key, value] = find(walk.pushes[at]);
                let vectors = key.chunks_exact(s.dim()).zip(value.chunks_exact(s.dim()));
                for ([keys, _, values], (key, value)) in paths.iter_mut().zip(vectors) {
                    s.set_row(keys, depth, key);
                    s.set_row(values, depth, value);
                }
            }
            let Range { start, end } = block.queries;
            let vectors = (end - start) * s.group;
            let length = walk.lengths[end - 1];
            for (kv, [keys, key_columns, values]) in (first..).zip(&mut paths) {
                // Apart from the loop above, whose reads miss the processor's caches and should overlap.
                s.set_columns(key_columns, block.keep..block.keep + block.pushes.len(), keys);
                let rows = walk.first_query + start..walk.first_query + end;
                s.load(&mut q, queries, rows, kv, heads.scale);
                s.against_path(&mut weights, &q, key_columns, vectors, length);
                s.weigh(&mut weights, &walk.lengths[start..end], &mut factors);
                s.along_path(&mut mixed, &weights, values, vectors, length);
                let rows = &mut out[start * queries.columns..end * queries.columns];
                s.unload(rows, queries.columns, kv, &mixed, &factors);
            }
        }
    }
}

/// The gradients of the queries, keys and values.
pub(super) fn backward(
    plan: &PathWalks,
    heads: Heads,
    queries: &Matrix,
    current: &KeyValue<Matrix>,
    d_out: &Matrix,
) -> [Matrix; 3] {
    let mut d_queries = Matrix::zeros(queries.shape());
    let zeros = || Matrix::zeros(current.keys.shape());
    let shares = d_queries.data.par_chunks_mut(plan.0[0].lengths.len() * queries.columns);
    let attend_back = if heads.dim == WIDE { attend_back::<true> } else { attend_back::<false> };
    let walk = |(d_queries, walk): (&mut [f32], &PathWalk)| {
        let mut d_current = KeyValue { keys: zeros(), values: zeros() };
        attend_back(walk, heads, queries, current, d_out, d_queries, &mut d_current);
        d_current
    };
    let parts: Vec<_> = shares.zip(&plan.0).map(walk).collect();
    // Walks meet in the trunk. They are added in their order, so that a run repeats bit for bit.
    let d_current = parts.into_iter().reduce(|mut total, part| {
        simd::add(&mut total.keys.data, &part.keys.data);
        simd::add(&mut total.values.data, &part.values.data);
        total
    });
    let KeyValue { keys, values } = d_current.expect("a plan has a walk");
    [d_queries, keys, values]
}

/// The gradients of the nodes on the current path. A node's is complete when the walk leaves it.
struct PathGradients {
    rows: Vec<u32>,
    keys: Vec<f32>,
    values: Vec<f32>,
}

impl PathGradients {
    #[inline(always)]
    fn leave<const IS_ONE_TILE: bool>(
        &mut self,
        keep: usize,
        s: HeadSizes<IS_ONE_TILE>,
        kv: usize,
        d_current: &mut KeyValue<Matrix>,
    ) {
        for (depth, row) in (keep..).zip(self.rows.drain(keep..)) {
            for (path, total) in
                [(&mut self.keys, &mut d_current.keys), (&mut self.values, &mut d_current.values)]
            {
                let gradient = &mut path[depth * s.padded_dim()..][..s.dim()];
                simd::add(&mut total.row_mut(row as usize)[kv * s.dim()..], gradient);
                gradient.fill(0.0);
            }
        }
    }
}

#[multiversion(targets("x86_64+avx512f+avx2+fma", "x86_64+avx2+fma"))]
fn attend_back<const IS_ONE_TILE: bool>(
    walk: &PathWalk,
    heads: Heads,
    queries: &Matrix,
    current: &KeyValue<Matrix>,
    d_out: &Matrix,
    d_queries: &mut [f32],
    d_current: &mut KeyValue<Matrix>,
) {
    let s = HeadSizes::<IS_ONE_TILE>::new(walk, heads);
    let [mut keys, mut values, mut key_columns, mut value_columns] =
        [(); 4].map(|()| s.path_buffer());
    let mut d_path =
        PathGradients { rows: Vec::new(), keys: s.path_buffer(), values: s.path_buffer() };
    let [mut q, mut d_q, mut d_mixed, mut weights, mut d_scores, mut factors] =
        [s.padded_dim(), s.padded_dim(), s.padded_dim(), s.span, s.span, 1]
            .map(|width| s.block_buffer(width));
    let scales = vec![heads.scale; factors.len()];
    for kv in 0..heads.key_values {
        for block in &walk.blocks {
            d_path.leave(block.keep, s, kv, d_current);
            for (depth, &key) in (block.keep..).zip(&walk.pushes[block.pushes.clone()]) {
                let Key::Row(row) = key else { unreachable!("training reads no cache") };
                d_path.rows.push(row);
                s.set_row(&mut keys, depth, s.head(&current.keys, row, kv));
                s.set_row(&mut values, depth, s.head(&current.values, row, kv));
            }
            let pushed = block.keep..block.keep + block.pushes.len();
            s.set_columns(&mut key_columns, pushed.clone(), &keys);
            s.set_columns(&mut value_columns, pushed, &values);
            let rows = walk.first_query + block.queries.start..walk.first_query + block.queries.end;
            let vectors = rows.len() * s.group;
            let length = walk.lengths[block.queries.end - 1];
            s.load(&mut q, queries, rows.clone(), kv, heads.scale);
            s.load(&mut d_mixed, d_out, rows.clone(), kv, 1.0);
            s.against_path(&mut weights, &q, &key_columns, vectors, length);
            s.weigh(&mut weights, &walk.lengths[block.queries.clone()], &mut factors);
            s.against_path(&mut d_scores, &d_mixed, &value_columns, vectors, length);
            let padded = length.next_multiple_of(WIDE);
            for (i, &factor) in factors[..vectors].iter().enumerate() {
                let weights = &mut weights[i * s.span..][..padded];
                let d_scores = &mut d_scores[i * s.span..][..padded];
                let mean = simd::dot(weights, d_scores) * factor;
                for (weight, d_score) in weights.iter_mut().zip(d_scores) {
                    *weight *= factor;
                    *d_score = *weight * (*d_score - mean);
                }
            }
            s.onto_path(&mut d_path.values, &weights, &d_mixed, vectors, length);
            s.onto_path(&mut d_path.keys, &d_scores, &q, vectors, length);
            s.along_path(&mut d_q, &d_scores, &keys, vectors, length);
            let Range { start, end } = block.queries;
            let out = &mut d_queries[start * queries.columns..end * queries.columns];
            s.unload(out, queries.columns, kv, &d_q, &scales);
        }
        d_path.leave(0, s, kv, d_current);
    }
}
