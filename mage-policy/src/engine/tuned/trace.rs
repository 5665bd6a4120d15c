//! The forward passes of a rollout, kept for the backward pass that follows at the same weights.

use std::rc::Rc;

use super::decoder::{MatmulOutputs, PassActivations, SavedForward, SavedLayer};
use crate::kernels::{Kernels, KeyValue, Qkv};
use crate::model::slice::Slice;
use crate::model::tree::Tree;

pub(super) struct Trace<M> {
    tree: Tree,
    /// Each node's pass, and its row in that.
    places: Vec<Option<(usize, u32)>>,
    passes: Vec<PassActivations<M>>,
    /// The rows that may yet be kept.
    pub rows_left: usize,
}

impl<M> Trace<M> {
    pub fn new(rows_left: usize) -> Self {
        Self { tree: Tree::default(), places: Vec::new(), passes: Vec::new(), rows_left }
    }

    /// Keeps a pass over these `nodes` of `tree`.
    pub fn add(&mut self, tree: &Tree, nodes: &[u32], activations: PassActivations<M>) {
        let child = |parent, token| Some(self.tree.descend(parent, &[token]));
        let traced = tree.follow(nodes.iter().copied(), child).expect("each child is added");
        self.places.resize(self.tree.len() as usize, None);
        for (row, node) in (0..).zip(traced) {
            self.places[node as usize].get_or_insert((self.passes.len(), row));
        }
        self.passes.push(activations);
        self.rows_left = self.rows_left.saturating_sub(nodes.len());
    }

    /// What a pass over `slice` would leave, if every row of it is kept.
    pub fn recall<'t>(
        &'t self,
        kernels: impl Kernels<Mat = M> + 't,
        slice: &Slice<'_>,
    ) -> Option<SavedForward<'t, M>> {
        let find = |parent, token| self.tree.find(parent, token);
        let nodes = slice.tree.follow(slice.nodes.iter().copied(), find)?;
        let row =
            |node: u32| self.places[node as usize].map(|(pass, row)| (&self.passes[pass], row));
        let rows: Rc<[_]> = nodes.into_iter().map(row).collect::<Option<_>>()?;
        let output = stack(kernels, &rows, |activations| activations.last_input.as_ref())?;
        let fetch = |index: usize| {
            let rows = rows.clone();
            SavedLayer::Traced(Box::new(move || layer(kernels, &rows, index)))
        };
        Some(SavedForward { layers: (0..self.passes[0].layers.len()).map(fetch).collect(), output })
    }
}

/// Some rows of a few passes.
type TracedRows<'t, M> = [(&'t PassActivations<M>, u32)];

/// These `rows` of one `part` of their passes, if the passes have it.
fn stack<K: Kernels>(
    kernels: K,
    rows: &TracedRows<'_, K::Mat>,
    part: impl Fn(&PassActivations<K::Mat>) -> Option<&K::Mat>,
) -> Option<K::Mat> {
    let rows = rows.iter().map(|&(activations, row)| Some((part(activations)?, row)));
    Some(kernels.stack(&rows.collect::<Option<Vec<_>>>()?))
}

fn layer<K: Kernels>(
    kernels: K,
    rows: &TracedRows<'_, K::Mat>,
    index: usize,
) -> MatmulOutputs<K::Mat> {
    let part = |part: fn(&MatmulOutputs<K::Mat>) -> &K::Mat| {
        stack(kernels, rows, |activations| Some(part(&activations.layers[index])))
            .expect("every layer has it")
    };
    let raw = |i: usize| {
        stack(kernels, rows, |activations| activations.layers[index].qkv.raw[i].as_ref())
    };
    MatmulOutputs {
        input: part(|layer| &layer.input),
        qkv: Qkv {
            queries: part(|layer| &layer.qkv.queries),
            current: KeyValue {
                keys: part(|layer| &layer.qkv.current.keys),
                values: part(|layer| &layer.qkv.current.values),
            },
            raw: [0, 1].map(raw),
        },
        mixed: part(|layer| &layer.mixed),
        middle: part(|layer| &layer.middle),
        gate: part(|layer| &layer.gate),
        up: part(|layer| &layer.up),
    }
}
