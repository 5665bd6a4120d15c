//! The weights of a model that starts from nothing: random, but for an optional induction circuit.
//!
//! To quote a fact, a model must find where its latest tokens came before, and copy what followed.
//! A pretrained model has heads that do so. A tiny one does not find them in thousands of steps, so
//! it may start with them. They know no word and no task, and they train like any other weights.
//!
//! The residual stream is cut in four parts. An embedding fills the first two. Its first entry is a
//! constant, and its second part is the token's *code*.
//!
//! 1. In the first layer, two heads attend one and two tokens back: their queries and keys read the
//!    constant, so that their scores depend on the rotary encoding alone. They write those tokens'
//!    codes to the third and fourth parts.
//! 2. In the second, two heads match each part against the next, in the rotary pairs that turn too
//!    slowly to mind distance, and copy the code that they find.

use std::ops::Range;

use crate::model::layout::{Id, Layer, Tensors};
use crate::model::shape::Shape;

/// The first entry of every embedding.
const CONSTANT: f32 = 0.5;
/// The length of a code.
const CODE: f32 = 0.7;
/// The score that each fast rotary pair gives to the right distance.
const DISTANCE_SCORE: f32 = 8.0;
/// The score of a matching code.
const MATCH_SCORE: f32 = 6.0;
/// The share of a code that is copied.
const COPIED: f32 = 0.5;
/// A rotary pair is slow below this many radians a token.
const SLOW: f32 = 0.05;
/// What is left of the random weights within the circuit's queries and keys.
const WITHIN: f32 = 0.3;
/// The same for those that write to the residual stream, which would drown the codes.
const BESIDE: f32 = 0.2;

fn has_room(shape: &Shape) -> bool {
    let has_slow_pair = shape.frequencies.iter().any(|&frequency| frequency < SLOW);
    has_slow_pair && shape.layers >= 2 && shape.heads.key_values >= 2 && shape.width >= 8
}

/// The starting values of tensor `id`.
pub(crate) fn random(
    shape: &Shape,
    layout: &Tensors,
    id: Id,
    seed: u64,
    induction: bool,
) -> Vec<f32> {
    let spec = &layout.tensors[id];
    let mut matrix = Matrix { values: spec.initial(seed), columns: spec.shape[1] };
    if !(induction && has_room(shape)) {
        return matrix.values;
    }
    let circuit = Circuit { shape, part: shape.width / 4 };
    if id == layout.embedding {
        matrix.values.chunks_mut(shape.width).for_each(|row| circuit.embed(row));
    }
    if layout.layers.iter().any(|layer| id == layer.output.weight || id == layer.down.weight) {
        matrix.values.iter_mut().for_each(|value| *value *= BESIDE);
    }
    for head in 0..2 {
        circuit.look_back(&mut matrix, id, &layout.layers[0], head);
        circuit.match_and_copy(&mut matrix, id, &layout.layers[1], head);
    }
    matrix.values
}

struct Matrix {
    values: Vec<f32>,
    columns: usize,
}

impl Matrix {
    fn set(&mut self, row: usize, column: usize, value: f32) {
        self.values[row * self.columns + column] = value;
    }

    fn scale_rows(&mut self, rows: Range<usize>, by: f32) {
        let values = &mut self.values[rows.start * self.columns..rows.end * self.columns];
        values.iter_mut().for_each(|value| *value *= by);
    }
}

/// Each of its two heads is the first query head of a key-value head.
struct Circuit<'a> {
    shape: &'a Shape,
    /// The width of a part of the residual stream.
    part: usize,
}

impl Circuit<'_> {
    fn embed(&self, row: &mut [f32]) {
        row[2 * self.part..].fill(0.0);
        for part in row[..2 * self.part].chunks_mut(self.part) {
            let length = part.iter().map(|value| value * value).sum::<f32>().sqrt();
            part.iter_mut().for_each(|value| *value *= CODE / length);
        }
        row[0] = CONSTANT;
    }

    fn look_back(&self, matrix: &mut Matrix, id: Id, layer: &Layer, head: usize) {
        let (gain, dim) = (self.gain(2), self.shape.heads.dim);
        let size = (DISTANCE_SCORE / self.shape.heads.scale).sqrt() / (CONSTANT * gain);
        if let Some((rows, is_query)) = self.scoring_rows(matrix, id, layer, head) {
            let back = if is_query { head as f32 + 1.0 } else { 0.0 };
            for (pair, frequency) in self.shape.frequencies.iter().enumerate() {
                let (sin, cos) = (-back * frequency).sin_cos();
                let size = if *frequency < SLOW / 2.0 { 0.0 } else { size };
                matrix.set(rows.start + pair, 0, size * cos);
                matrix.set(rows.start + dim / 2 + pair, 0, size * sin);
            }
        }
        self.carry(matrix, id, layer, head, (2 + head, 1.0 / gain));
    }

    fn match_and_copy(&self, matrix: &mut Matrix, id: Id, layer: &Layer, head: usize) {
        let (gain, dim) = (self.gain(4), self.shape.heads.dim);
        let is_slow = |entry: &usize| self.shape.frequencies[entry % (dim / 2)] < SLOW;
        let slow: Vec<usize> = (0..dim).filter(is_slow).take(self.part).collect();
        let overlap = CODE * CODE * slow.len() as f32 / self.part as f32;
        let size = (MATCH_SCORE / (self.shape.heads.scale * overlap)).sqrt() / gain;
        if let Some((rows, is_query)) = self.scoring_rows(matrix, id, layer, head) {
            let read = (head + if is_query { 1 } else { 2 }) * self.part;
            for (index, entry) in slow.into_iter().enumerate() {
                matrix.set(rows.start + entry, read + index, size);
            }
        }
        self.carry(matrix, id, layer, head, (1, COPIED / gain));
    }

    /// If `id` holds `head`'s queries or keys, quietens them, and says where they are and which.
    fn scoring_rows(
        &self,
        matrix: &mut Matrix,
        id: Id,
        layer: &Layer,
        head: usize,
    ) -> Option<(Range<usize>, bool)> {
        let is_query = id == layer.query.weight;
        let rows = (is_query || id == layer.key.weight).then(|| self.entries(head, is_query))?;
        matrix.scale_rows(rows.clone(), WITHIN);
        Some((rows, is_query))
    }

    /// Makes `head` add the codes that it attends to, times `factor`, to part `to`.
    fn carry(
        &self,
        matrix: &mut Matrix,
        id: Id,
        layer: &Layer,
        head: usize,
        (to, factor): (usize, f32),
    ) {
        let (values, outputs) = (self.entries(head, false), self.entries(head, true));
        if id == layer.value.weight {
            matrix.scale_rows(values.clone(), 0.0);
            for (row, index) in values.zip(0..self.part) {
                matrix.set(row, self.part + index, factor.sqrt());
            }
        } else if id == layer.output.weight {
            matrix.values.chunks_mut(matrix.columns).for_each(|row| row[outputs.clone()].fill(0.0));
            for (column, index) in outputs.zip(0..self.part) {
                matrix.set(to * self.part + index, column, factor.sqrt());
            }
        }
    }

    /// Where `head` lies among all heads' queries, or else among their keys or values.
    fn entries(&self, head: usize, of_queries: bool) -> Range<usize> {
        let heads = self.shape.heads;
        let index = if of_queries { head * heads.queries / heads.key_values } else { head };
        index * heads.dim..(index + 1) * heads.dim
    }

    /// What a norm multiplies the residual stream by, once this many `parts` of it are filled.
    fn gain(&self, parts: usize) -> f32 {
        (self.shape.width as f32 / (CONSTANT * CONSTANT + parts as f32 * CODE * CODE)).sqrt()
    }
}
