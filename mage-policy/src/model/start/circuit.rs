//! What the circuits are built from.
//!
//! The residual stream is cut in equal parts. An embedding fills the first two. Its first entry is a
//! constant, and its second part is the token's *code*. A head whose queries and keys read the
//! constant attends by distance alone, through the rotary encoding. One that reads two parts, into
//! the rotary pairs that turn too slowly to mind distance, attends to where they match.

use std::ops::Range;

use crate::model::layout::Layer;
use crate::model::shape::Shape;
use crate::model::spec::Id;

/// The first entry of every embedding.
pub(super) const CONSTANT: f32 = 0.5;
/// The length of a code.
pub(super) const CODE: f32 = 0.7;
/// The part that holds a token's own code.
pub(super) const OWN: usize = 1;

/// A key-value head of a layer, with the first of its query heads.
#[derive(Clone, Copy)]
pub(super) struct CircuitHead {
    pub layer: usize,
    pub index: usize,
}

/// Writes a circuit into one tensor's initial values, and skips what belongs to other tensors.
pub(super) struct Circuit<'a> {
    pub shape: &'a Shape,
    pub layers: &'a [Layer],
    /// The width of a part of the residual stream.
    pub part: usize,
    pub id: Id,
    pub values: &'a mut [f32],
    pub columns: usize,
}

impl Circuit<'_> {
    pub fn set(&mut self, row: usize, column: usize, value: f32) {
        self.values[row * self.columns + column] = value;
    }

    /// Gives each row of the embedding its constant and its code.
    pub fn embed(&mut self) {
        for row in self.values.chunks_mut(self.columns) {
            row[2 * self.part..].fill(0.0);
            for part in row[..2 * self.part].chunks_mut(self.part) {
                let length = part.iter().map(|value| value * value).sum::<f32>().sqrt();
                part.iter_mut().for_each(|value| *value *= CODE / length);
            }
            row[0] = CONSTANT;
        }
    }

    /// If the tensor holds `head`'s queries or keys, scales their random weights by `kept`. Returns
    /// their rows, and whether they are the queries.
    pub fn scoring_rows(&mut self, head: CircuitHead, kept: f32) -> Option<(Range<usize>, bool)> {
        let layer = &self.layers[head.layer];
        let is_query = self.id == layer.query.weight;
        let rows =
            (is_query || self.id == layer.key.weight).then(|| self.entries(head, is_query))?;
        self.scale_rows(rows.clone(), kept);
        Some((rows, is_query))
    }

    /// Makes a rotary `pair` of the head in `rows` read the constant, times `size`, as if it stood
    /// `back` tokens earlier.
    pub fn set_distance(&mut self, rows: &Range<usize>, pair: usize, back: f32, size: f32) {
        let (sin, cos) = (-back * self.shape.frequencies[pair]).sin_cos();
        self.set(rows.start + pair, 0, size * cos);
        self.set(rows.start + self.shape.heads.dim / 2 + pair, 0, size * sin);
    }

    /// Makes `head` add part `from` of the tokens that it attends to, times `factor`, to part `to`.
    pub fn carry(&mut self, head: CircuitHead, from: usize, to: usize, factor: f32) {
        let layer = &self.layers[head.layer];
        if self.id == layer.value.weight {
            let values = self.entries(head, false);
            self.scale_rows(values.clone(), 0.0);
            for (row, index) in values.zip(0..self.part) {
                self.set(row, from * self.part + index, factor.sqrt());
            }
        } else if self.id == layer.output.weight {
            let outputs = self.entries(head, true);
            self.values.chunks_mut(self.columns).for_each(|row| row[outputs.clone()].fill(0.0));
            for (column, index) in outputs.zip(0..self.part) {
                self.set(to * self.part + index, column, factor.sqrt());
            }
        }
    }

    /// What a norm multiplies the residual stream by, once this many `parts` of it are filled.
    pub fn gain(&self, parts: usize) -> f32 {
        (self.shape.width as f32 / (CONSTANT * CONSTANT + parts as f32 * CODE * CODE)).sqrt()
    }

    fn scale_rows(&mut self, rows: Range<usize>, by: f32) {
        let values = &mut self.values[rows.start * self.columns..rows.end * self.columns];
        values.iter_mut().for_each(|value| *value *= by);
    }

    /// Where `head` lies among all heads' queries, or else among their keys or values.
    fn entries(&self, head: CircuitHead, of_queries: bool) -> Range<usize> {
        let heads = self.shape.heads;
        let group = if of_queries { heads.queries / heads.key_values } else { 1 };
        let first = head.index * group * heads.dim;
        first..first + heads.dim
    }
}
