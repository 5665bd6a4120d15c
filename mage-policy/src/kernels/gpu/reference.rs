//! The weights that train, as they were when they became the reference.
//!
//! It is a copy of what the kernels read, so that it starts by giving exactly the same. A device
//! without room for it beside a gradient leaves it on the host, but for the passes that read it.

use cubecl::prelude::*;

use super::device::Gpu;
use super::memory::{Mat, Number};
use super::packing::{PerSlab, Place};
use crate::device::Half;
use crate::error::Result;

pub(super) struct Reference {
    /// Empty while it is parked.
    pub slabs: PerSlab<Mat>,
    /// The bits of each slab, if it is one that parks.
    parked: Option<PerSlab<(Number, Vec<u32>)>>,
}

impl Reference {
    /// One that holds the bits of `slabs`.
    pub fn copy<R: Runtime>(gpu: &Gpu<R>, slabs: PerSlab<Mat>) -> Result<Self> {
        if gpu.design.parks_reference {
            return Self::of(gpu, slabs);
        }
        let duplicate = |slab: Mat| {
            let copy = gpu.pool.exact(slab.number, slab.shape());
            gpu.copy(&copy, &slab);
            copy
        };
        Self::of(gpu, slabs.into_iter().map(|slab| slab.map(duplicate)).collect())
    }

    /// One that takes over `slabs`, which nothing else may write.
    pub fn of<R: Runtime>(gpu: &Gpu<R>, slabs: PerSlab<Mat>) -> Result<Self> {
        if !gpu.design.parks_reference {
            return Ok(Self { slabs, parked: None });
        }
        let park = |slab: Mat| Ok((slab.number, gpu.read_words(&slab.words())?));
        let parked = slabs.into_iter().map(|slab| slab.map(park).transpose());
        Ok(Self { slabs: Vec::new(), parked: Some(parked.collect::<Result<_>>()?) })
    }

    /// Brings it to the device if it `is_needed`, and otherwise lets it leave.
    pub fn stage<R: Runtime>(&mut self, gpu: &Gpu<R>, is_needed: bool) {
        let fetch = |(number, words): &(Number, Vec<u32>)| {
            let slab = gpu.pool.exact(*number, [1, 4 * words.len() / number.bytes()]);
            gpu.write_words(&slab.words(), words);
            slab
        };
        if let Some(parked) = &self.parked {
            let wanted = parked.iter().filter(|_| is_needed);
            self.slabs = wanted.map(|slab| slab.as_ref().map(fetch)).collect();
        }
    }

    pub fn read<R: Runtime>(&self, gpu: &Gpu<R>, place: Place) -> Result<Vec<f32>> {
        const HELD: &str = "only what trains is read";
        let Some(parked) = &self.parked else {
            return gpu.read(&place.within(self.slabs[place.slab].as_ref().expect(HELD)));
        };
        let (number, words) = parked[place.slab].as_ref().expect(HELD);
        let short = |at: usize| (words[at / 2] >> (at % 2 * 16)) as u16;
        let value = |at: usize| match number {
            Number::Half(Half::Bf16) => half::bf16::from_bits(short(at)).to_f32(),
            Number::Half(Half::F16) => half::f16::from_bits(short(at)).to_f32(),
            _ => f32::from_bits(words[at]),
        };
        Ok((place.offset..).take(place.shape[0] * place.shape[1]).map(value).collect())
    }
}
