//! Where each tensor lies in the slabs: a few large buffers, each of one kind of tensor.

use super::memory::Mat;
use crate::model::spec::{Id, Kind};
use crate::model::{Bits, Design};

/// The most elements in a slab, unless one tensor has more.
const SLAB: usize = 1 << 30;
/// Whatever is multiplied starts on a multiple of this many elements.
const ALIGNED: usize = 128;

/// Something for each slab that has it.
pub(super) type PerSlab<T> = Vec<Option<T>>;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Class {
    /// Matrices and embeddings, which matmuls read in 16 bits if they can. The rest stay f32.
    pub large: bool,
    pub trains: bool,
    pub is_quantised: bool,
    /// The rank that takes its steps, and whether that is this one.
    pub owner: usize,
    pub is_owned: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    pub slab: usize,
    pub offset: usize,
    pub shape: [usize; 2],
    pub bits: Option<Bits>,
}

impl Place {
    /// Its tensor in `slab`, or in one laid out alike.
    pub fn within(self, slab: &Mat) -> Mat {
        match self.bits {
            None => slab.part(self.offset, self.shape),
            Some(bits) => {
                slab.part(self.offset, [1, bits.words(self.shape)]).codes(bits, self.shape)
            }
        }
    }
}

pub(super) struct Packing {
    /// Each slab's class and length.
    pub slabs: Vec<(Class, usize)>,
    /// Indexed by [`Id`].
    pub places: Vec<Place>,
}

impl Packing {
    pub fn new(design: &Design) -> Self {
        let layout = &design.layout;
        let mut packing =
            Self { slabs: Vec::new(), places: vec![Place::default(); layout.tensors.len()] };
        layout.bundles().iter().for_each(|ids| packing.add(design, ids));
        packing
    }

    /// Puts `ids` one after another in one slab. A weight is followed by rows for its adapter's A,
    /// unless it is quantised, when its slab counts words.
    fn add(&mut self, design: &Design, ids: &[Id]) {
        let specs = &design.layout.tensors;
        let first = &specs[ids[0]];
        let bits = design.bits(first).filter(|_| first.is_large());
        let class = Class {
            large: first.is_large(),
            trains: first.trains && design.settings.training,
            is_quantised: bits.is_some(),
            owner: first.owner,
            is_owned: first.is_owned,
        };
        let spare = if first.kind == Kind::Matrix { design.adapter_rows() } else { 0 };
        let room = |id: Id| {
            let [rows, columns] = specs[id].shape;
            bits.map_or((rows + spare) * columns, |bits| bits.words([rows, columns]))
        };
        let length = ids.iter().map(|&id| room(id)).sum::<usize>().next_multiple_of(ALIGNED);
        let most = SLAB.min(design.settings.device.largest_buffer as usize / 4);
        let open = |&(kind, used): &(Class, usize)| kind == class && used + length <= most;
        let slab = self.slabs.iter().position(open).unwrap_or_else(|| {
            self.slabs.push((class, 0));
            self.slabs.len() - 1
        });
        let mut offset = self.slabs[slab].1;
        for &id in ids {
            self.places[id] = Place { slab, offset, shape: specs[id].shape, bits };
            offset += room(id);
        }
        self.slabs[slab].1 += length;
    }
}
