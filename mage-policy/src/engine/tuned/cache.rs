//! Keys and values that are kept, so that no prefix is computed twice.

use std::ops::Range;

use foldhash::HashMap;

use super::decoder::TunedDecoder;
use crate::kernels::{Kernels, KeyValue};
use crate::model::paged::{PAGE, PagedTree};
use crate::model::slice::Slice;
use crate::model::tree::{self, Tree};

/// A paged KV cache of some layers.
pub(super) struct KvCache<M> {
    pub paged: PagedTree,
    pub layers: Vec<KeyValue<M>>,
}

impl<M> KvCache<M> {
    fn new(kernels: impl Kernels<Mat = M>, layers: usize, rows: usize, page: u32) -> Self {
        let heads = kernels.design().shape.heads;
        let reserve = || kernels.reserve([rows, heads.key_values * heads.dim]);
        let layers = (0..layers).map(|_| KeyValue { keys: reserve(), values: reserve() });
        Self { paged: PagedTree::new(rows, page), layers: layers.collect() }
    }

    /// The cache of the layers that are not frozen.
    pub fn for_sampling(kernels: impl Kernels<Mat = M>) -> Self {
        let design = kernels.design();
        let layers = design.shape.layers - design.layout.frozen_layers;
        Self::new(kernels, layers, design.cache_rows(), PAGE)
    }

    /// Takes in each layer's `new` keys and values, whose last rows are those of the next `nodes`.
    pub fn store(
        &mut self,
        kernels: impl Kernels<Mat = M>,
        nodes: Range<u32>,
        new: &[KeyValue<M>],
    ) {
        let slots = &self.paged.slots[nodes.start as usize..nodes.end as usize];
        for (stored, new) in self.layers.iter_mut().zip(new) {
            kernels.store(&mut stored.keys, slots, &new.keys);
            kernels.store(&mut stored.values, slots, &new.values);
        }
        self.paged.computed = nodes.end;
    }
}

/// What the frozen layers give for a prefix. It never changes, so it is kept across updates.
pub(super) struct FrozenCache<M> {
    cache: KvCache<M>,
    /// The node here of each that has been covered, in the tree that it was last given.
    known: HashMap<u32, u32>,
    /// The last frozen layer's output, and zeros in the rows that are free.
    outputs: M,
}

impl<M> FrozenCache<M> {
    /// `None` if no layer is frozen.
    pub fn new(kernels: impl Kernels<Mat = M>) -> Option<Self> {
        let design = kernels.design();
        let layers = design.layout.frozen_layers;
        (layers > 0).then(|| Self {
            cache: KvCache::new(kernels, layers, design.kept_rows(), design.kept_page()),
            known: HashMap::default(),
            outputs: kernels.zeros([design.kept_rows(), design.shape.width]),
        })
    }

    /// Must come before it covers another tree, or one whose nodes have been numbered anew.
    pub fn change_tree(&mut self) {
        self.known.clear();
    }

    /// Computes what it lacks of `nodes` and their ancestors, which would fit a cache of half its rows.
    pub fn cover(&mut self, k: impl Kernels<Mat = M>, tree: &Tree, nodes: Range<u32>) {
        let design = k.design();
        let add = |this: &mut Self| {
            let child = |parent, token| this.cache.paged.descend(parent, &[token], 0);
            tree.follow_on(&mut this.known, nodes.clone(), child)
        };
        if add(self).is_none() {
            self.change_tree();
            self.cache.paged = PagedTree::new(design.kept_rows(), design.kept_page());
            // The old ones go first, so that both are never held.
            let shape = k.shape(&std::mem::replace(&mut self.outputs, k.zeros([1, 1])));
            self.outputs = k.zeros(shape);
            add(self).expect("they fit once it is empty");
        }
        let fresh = self.cache.paged.computed..self.cache.paged.tree.len();
        let passes = fresh.len().div_ceil(design.settings.micro_batch).max(1);
        for nodes in tree::split(fresh, passes) {
            let slice = Slice::cached(&self.cache.paged, nodes.clone());
            let decoder = TunedDecoder::new(k, &slice, slice.nodes.clone(), None, false);
            let (outputs, layers) = decoder.infer_frozen(&self.cache.layers);
            let slots = &self.cache.paged.slots[nodes.start as usize..nodes.end as usize];
            k.scatter_add(&mut self.outputs, slots, &outputs);
            self.cache.store(k, nodes, &layers);
        }
    }

    /// The frozen layers' output for each row of a `slice` that is covered.
    pub fn outputs(&self, kernels: impl Kernels<Mat = M>, slice: &Slice<'_>) -> M {
        let row = |node: &u32| self.cache.paged.slots[self.known[node] as usize];
        kernels.gather(&self.outputs, &Vec::from_iter(slice.nodes.iter().map(row)))
    }
}
