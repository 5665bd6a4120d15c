//! The forward passes of a rollout, kept for the backward pass that follows at the same weights.

use super::decoder::{Costly, Trail};
use crate::kernels::{Kernels, KeyValue, Placed};
use crate::model::slice::Slice;
use crate::model::tree::Tree;

pub(super) struct Trace<M> {
    tree: Tree,
    /// Each node's pass, and its row in that.
    places: Vec<Option<(usize, u32)>>,
    passes: Vec<Trail<M>>,
    /// The rows that may yet be kept.
    pub room: usize,
}

impl<M> Trace<M> {
    pub fn new(room: usize) -> Self {
        Self { tree: Tree::default(), places: Vec::new(), passes: Vec::new(), room }
    }

    /// Keeps a pass over these `nodes` of `tree`.
    pub fn add(&mut self, tree: &Tree, nodes: &[u32], trail: Trail<M>) {
        let child = |parent, token| Some(self.tree.descend(parent, &[token]));
        let own = tree.follow(nodes.iter().copied(), child).expect("each child is added");
        self.places.resize(self.tree.len() as usize, None);
        for (row, node) in (0..).zip(own) {
            self.places[node as usize].get_or_insert((self.passes.len(), row));
        }
        self.passes.push(trail);
        self.room = self.room.saturating_sub(nodes.len());
    }

    /// What a pass over `slice` would leave, if every row of it is kept.
    pub fn recall<K: Kernels<Mat = M>>(&self, kernels: &K, slice: &Slice<'_>) -> Option<Trail<M>> {
        let find = |parent, token| self.tree.find(parent, token);
        let nodes = slice.tree.follow(slice.nodes.iter().copied(), find)?;
        let places = nodes.into_iter().map(|node| self.places[node as usize]);
        let places = places.collect::<Option<Vec<_>>>()?;
        let stack = |part: &dyn Fn(&Trail<M>) -> Option<&M>| {
            let row = |&(pass, row): &(usize, u32)| Some((part(&self.passes[pass])?, row));
            Some(kernels.stack(&places.iter().map(row).collect::<Option<Vec<_>>>()?))
        };
        let layer = |index: usize| {
            let part =
                |part: fn(&Costly<M>) -> &M| stack(&|trail| Some(part(&trail.layers[index])));
            Some(Costly {
                input: part(|layer| &layer.input)?,
                placed: Placed {
                    queries: part(|layer| &layer.placed.queries)?,
                    own: KeyValue {
                        keys: part(|layer| &layer.placed.own.keys)?,
                        values: part(|layer| &layer.placed.own.values)?,
                    },
                    raw: [0, 1].map(|i| stack(&|trail| trail.layers[index].placed.raw[i].as_ref())),
                },
                mixed: part(|layer| &layer.mixed)?,
                middle: part(|layer| &layer.middle)?,
                gate: part(|layer| &layer.gate)?,
                up: part(|layer| &layer.up)?,
            })
        };
        Some(Trail {
            layers: (0..self.passes[0].layers.len()).map(layer).collect::<Option<_>>()?,
            last_input: stack(&|trail| trail.last_input.as_ref()),
        })
    }
}
