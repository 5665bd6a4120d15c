//! A model's weights, reference and optimiser on the device, in slabs.

use std::sync::Arc;

use cubecl::prelude::*;

use super::device::Gpu;
use super::memory::{Mat, Number};
#[cfg(feature = "cuda")]
use super::nccl::{Collective, Nccl};
use super::packing::{Class, Packing, PerSlab, Place};
use super::quantised;
use super::reference::Reference;
use crate::device::DeviceFault;
use crate::error::Result;
use crate::kernels::{AdamStep, Kept, ReadTensor, StrategyCheck, Values, Weights};
use crate::model::Design;
use crate::model::layout::{Layer, Linear};
use crate::model::spec::{Id, Kind};

pub(crate) struct Gradient {
    packing: Arc<Packing>,
    slabs: PerSlab<Mat>,
    /// Undoes the scale of the backward pass under way, which keeps it within f16's range.
    pub(super) unscale: f32,
}

impl Gradient {
    /// A tensor's gradient, if it trains.
    pub(super) fn get(&self, id: Id) -> Option<Mat> {
        let place = self.packing.places[id];
        self.slabs[place.slab].as_ref().map(|slab| place.within(slab))
    }
}

pub(crate) struct Slabs<R: Runtime> {
    /// What the kernels read.
    working: Vec<Mat>,
    /// The f32 weights, where those that the kernels read are 16-bit copies that this rank steps.
    masters: PerSlab<Mat>,
    /// For tensor cores, each adapter in 16 bits with its rank padded. Indexed by [`Id`].
    rounded: Vec<Option<Mat>>,
    reference: Option<Reference>,
    moments: Option<PerSlab<[Mat; 2]>>,
    uses_reference: bool,
    angles: Mat,
    /// The angles of a layer that does not rotate.
    no_angles: Mat,
    packing: Arc<Packing>,
    #[cfg(feature = "cuda")]
    nccl: Option<Nccl>,
    /// Last, so that its pool outlives the buffers and returns them to the driver.
    pub(super) gpu: Gpu<R>,
}

impl<R: Runtime> Slabs<R> {
    pub fn load(
        client: ComputeClient<R>,
        design: Arc<Design>,
        fault: DeviceFault,
        values: ReadTensor<'_>,
    ) -> Result<Self> {
        let gpu = Gpu::new(client, design, fault);
        let design = &gpu.design;
        let packing = Arc::new(Packing::new(&gpu.design));
        let mut working = Vec::new();
        let mut masters = Vec::new();
        for &(class, length) in &packing.slabs {
            let number = match class {
                Class { is_quantised: true, .. } => Number::U32,
                Class { large: true, .. } => gpu.number,
                _ => Number::F32,
            };
            working.push(gpu.zero_slab(number, length));
            let has_master = class.trains && class.is_owned && number != Number::F32;
            masters.push(has_master.then(|| gpu.zero_slab(Number::F32, length)));
        }
        // A device that is too small says so before the weights are read.
        gpu.wait()?;
        for (id, &place) in packing.places.iter().enumerate() {
            let slab = masters[place.slab].as_ref().unwrap_or(&working[place.slab]);
            let values = values(id)?;
            match place.bits {
                Some(bits) => {
                    let words = quantised::pack(&values, place.shape, bits);
                    gpu.write_words(&slab.part(place.offset, [1, words.len()]), &words);
                }
                None => gpu.write(&place.within(slab), &values),
            }
        }
        for (copy, master) in working.iter().zip(&masters) {
            master.iter().for_each(|master| gpu.copy(copy, master));
        }
        let positions = design.settings.context;
        let angles = gpu.pool.exact(Number::F32, [positions, design.shape.heads.dim]);
        gpu.write(&angles, &design.shape.angles(positions));
        let no_angles = gpu.pool.exact(Number::F32, [1, design.shape.heads.dim]);
        gpu.write(&no_angles, &design.shape.angles(1));
        let slabs = Self {
            working,
            masters,
            rounded: room_for_rounded(&gpu),
            reference: None,
            moments: None,
            uses_reference: false,
            angles,
            no_angles: no_angles.repeated(positions),
            packing,
            #[cfg(feature = "cuda")]
            nccl: None,
            gpu,
        };
        slabs.copy_adapters();
        slabs.gpu.wait().map(|()| slabs)
    }

    /// A tensor as the kernels read it.
    pub(super) fn get(&self, id: Id) -> Mat {
        let place = self.packing.places[id];
        let reference = self.reference.as_ref().filter(|_| self.uses_reference);
        let frozen = reference.and_then(|reference| reference.slabs[place.slab].as_ref());
        place.within(frozen.unwrap_or(&self.working[place.slab]))
    }

    /// An adapter's A or B as tensor cores read it.
    pub(super) fn rounded(&self, id: Id) -> Mat {
        self.rounded[id].clone().expect("a device with tensor cores has it")
    }

    /// Both, for each of `linears` that has them.
    pub(super) fn rounded_adapters(&self, linears: &[Linear]) -> Vec<[Mat; 2]> {
        let adapters = linears.iter().filter_map(|linear| linear.adapter);
        adapters.map(|pair| pair.map(|id| self.rounded(id))).collect()
    }

    /// `[positions, head_dim]`: the cosines and sines that `layer` rotates by.
    pub(super) fn angles(&self, layer: &Layer) -> &Mat {
        if layer.rotates { &self.angles } else { &self.no_angles }
    }

    /// Neighbouring projections' weights as one matrix, with the rows kept for their adapters.
    pub(super) fn joined(&self, linears: &[Linear]) -> Mat {
        let rows = |linear: &Linear| self.packing.places[linear.weight].shape[0];
        let spare = linears.len() * self.gpu.design.adapter_rows();
        let first = self.get(linears[0].weight);
        first.part(0, [linears.iter().map(rows).sum::<usize>() + spare, first.columns])
    }

    /// Writes each adapter's A below its weight, and its rounded copies.
    fn copy_adapters(&self) {
        let layers = self.gpu.design.layout.layers.iter();
        for linear in layers.flat_map(|layer| layer.groups().concat()) {
            let Some(pair) = linear.adapter else { continue };
            let weight = self.get(linear.weight);
            if weight.bits().is_none() {
                let down = self.get(pair[0]);
                self.gpu.copy(&weight.part(weight.len(), down.shape()), &down);
            }
            for id in pair {
                if let Some(rounded) = &self.rounded[id] {
                    let exact = self.get(id);
                    self.gpu.copy(&rounded.corner(exact.shape()), &exact);
                }
            }
        }
    }

    fn per_slab<T>(
        &self,
        wanted: fn(&Class) -> bool,
        mut make: impl FnMut(&Mat) -> T,
    ) -> PerSlab<T> {
        let slabs = self.packing.slabs.iter().zip(&self.working);
        slabs.map(|((class, _), working)| wanted(class).then(|| make(working))).collect()
    }

    fn per_trained<T>(&self, make: impl FnMut(&Mat) -> T) -> PerSlab<T> {
        self.per_slab(|class| class.trains, make)
    }

    /// Writes each tensor that has a place in `slabs`.
    fn fill<T>(
        &self,
        slabs: &PerSlab<T>,
        values: Values<'_>,
        write: impl Fn(&T, Place, &[f32]),
    ) -> Result<()> {
        for (id, &place) in self.packing.places.iter().enumerate() {
            if let Some(slab) = &slabs[place.slab] {
                write(slab, place, &values(id)?);
            }
        }
        self.gpu.wait()
    }

    fn write_slabs(&self, slabs: &PerSlab<Mat>, values: Values<'_>) -> Result<()> {
        self.fill(slabs, values, |slab, place, values| self.gpu.write(&place.within(slab), values))
    }

    fn new_moments(&self) -> PerSlab<[Mat; 2]> {
        let is_stepped = |class: &Class| class.trains && class.is_owned;
        self.per_slab(is_stepped, |working| self.gpu.new_moments(working.len()))
    }

    /// Runs a collective on each of `slabs`, with the rank that owns it as the root.
    #[cfg(feature = "cuda")]
    fn exchange(&self, what: Collective, slabs: &PerSlab<Mat>) -> Result<()> {
        let all = slabs.iter().zip(&self.packing.slabs);
        let owned = all.filter_map(|(slab, (class, _))| Some((slab.as_ref()?, class.owner)));
        self.nccl.as_ref().expect("it is linked").run(&self.gpu, what, &Vec::from_iter(owned))
    }
}

/// Zeros, with one buffer for the adapters of projections that read one input.
fn room_for_rounded<R: Runtime>(gpu: &Gpu<R>) -> Vec<Option<Mat>> {
    let specs = &gpu.design.layout.tensors;
    let rank = gpu.design.adapter_rows();
    let shape = |id: Id| match (specs[id].kind, specs[id].shape) {
        (Kind::Down, [_, inputs]) => [rank, inputs],
        (_, [outputs, _]) => [outputs, rank],
    };
    let length = |id: Id| shape(id)[0] * shape(id)[1];
    let mut all = vec![None; specs.len()];
    for ids in gpu.design.layout.bundles() {
        if gpu.cores.is_some() && specs[ids[0]].is_adapter() {
            let whole = gpu.zero_slab(gpu.number, ids.iter().copied().map(length).sum());
            let mut next = 0;
            for id in ids {
                all[id] = Some(whole.part(next, shape(id)));
                next += length(id);
            }
        }
    }
    all
}

impl<R: Runtime> Weights for Slabs<R> {
    type Gradient = Gradient;

    fn select(&mut self, reference: bool) {
        let wanted = reference && self.reference.is_some();
        if std::mem::replace(&mut self.uses_reference, wanted) != wanted {
            self.reference.iter_mut().for_each(|reference| reference.stage(&self.gpu, wanted));
            self.copy_adapters();
        }
    }

    fn zero_gradient(&self) -> Gradient {
        let zeros = |like: &Mat| self.gpu.zero_slab(Number::F32, like.len());
        Gradient { packing: self.packing.clone(), slabs: self.per_trained(zeros), unscale: 1.0 }
    }

    fn add_gradient(&self, total: &mut Gradient, part: &Gradient) {
        for (total, part) in total.slabs.iter().flatten().zip(part.slabs.iter().flatten()) {
            self.gpu.add_scaled(total, part, 1.0);
        }
    }

    fn read_gradient(&self, gradient: &Gradient, id: Id) -> Result<Vec<f32>> {
        self.gpu.read(&gradient.get(id).expect("only what trains is read"))
    }

    fn write_gradient(&self, gradient: &mut Gradient, values: Values<'_>) -> Result<()> {
        self.write_slabs(&gradient.slabs, values)
    }

    fn squared_norm(&self, gradient: &Gradient) -> Result<f64> {
        self.gpu.squared_norm(gradient.slabs.iter().flatten())
    }

    fn step(&mut self, gradient: &Gradient, step: AdamStep) {
        self.select(false);
        let moments = self.moments.take().unwrap_or_else(|| self.new_moments());
        for (slab, working) in self.working.iter().enumerate() {
            if let (Some(gradient), Some(moments)) = (&gradient.slabs[slab], &moments[slab]) {
                let master = self.masters[slab].as_ref();
                let rounded = master.map(|_| working);
                self.gpu.step_slab(master.unwrap_or(working), rounded, moments, gradient, step);
            }
        }
        self.moments = Some(moments);
        self.copy_adapters();
    }

    fn restart(&mut self, keep_reference: bool) {
        self.select(false);
        self.moments = None;
        self.reference = None;
        // A failure is the device's, and its next call gives it.
        let copy = || Reference::copy(&self.gpu, self.per_trained(Mat::clone)).ok();
        self.reference = keep_reference.then(copy).flatten();
    }

    fn has(&self, kept: Kept) -> bool {
        match kept {
            Kept::Reference => self.reference.is_some(),
            Kept::Moment(_) => self.moments.is_some(),
        }
    }

    fn read(&self, kept: Option<Kept>, id: Id) -> Result<Vec<f32>> {
        const HELD: &str = "only what is held is read";
        let place = self.packing.places[id];
        let slab = match kept {
            None => self.masters[place.slab].as_ref().unwrap_or(&self.working[place.slab]),
            Some(Kept::Reference) => {
                return self.reference.as_ref().expect(HELD).read(&self.gpu, place);
            }
            Some(Kept::Moment(which)) => {
                let pair = self.moments.as_ref().and_then(|slabs| slabs[place.slab].as_ref());
                return self.gpu.read_moment(which, &place.within(&pair.expect(HELD)[which]));
            }
        };
        self.gpu.read(&place.within(slab))
    }

    fn replace(&mut self, values: Values<'_>) -> Result<()> {
        self.select(false);
        self.fill(&self.per_trained(Mat::clone), values, |working, place, values| {
            for slab in self.masters[place.slab].iter().chain([working]) {
                self.gpu.write(&place.within(slab), values);
            }
        })?;
        self.copy_adapters();
        self.gpu.wait()
    }

    fn restore(&mut self, kept: Kept, values: Values<'_>) -> Result<()> {
        let gpu = &self.gpu;
        if let Kept::Moment(which) = kept {
            let moments = self.moments.take().unwrap_or_else(|| self.new_moments());
            self.fill(&moments, values, |pair, place, values| {
                gpu.write_moment(which, &place.within(&pair[which]), values);
            })?;
            self.moments = Some(moments);
        } else {
            let slabs = self.per_trained(|like| gpu.zero_slab(like.number, like.len()));
            self.write_slabs(&slabs, values)?;
            self.reference = Some(Reference::of(gpu, slabs)?);
        }
        Ok(())
    }

    fn strategies(&self) -> Result<Vec<StrategyCheck>> {
        self.gpu.try_strategies()
    }

    #[cfg(feature = "cuda")]
    fn offer(&self) -> Option<crate::kernels::LinkOffer> {
        Nccl::offer(&self.gpu)
    }

    #[cfg(feature = "cuda")]
    fn link(&mut self, peers: &dyn crate::peers::Peers) -> std::result::Result<(), String> {
        self.nccl = Some(Nccl::join(&self.gpu, peers)?);
        Ok(())
    }

    #[cfg(feature = "cuda")]
    fn reduce(&self, gradient: &mut Gradient) -> Result<()> {
        self.exchange(Collective::Reduce, &gradient.slabs)?;
        for (slab, (class, _)) in gradient.slabs.iter_mut().zip(&self.packing.slabs) {
            slab.take_if(|_| !class.is_owned);
        }
        Ok(())
    }

    #[cfg(feature = "cuda")]
    fn broadcast(&mut self) -> Result<()> {
        self.exchange(Collective::Broadcast, &self.per_trained(Mat::clone))?;
        self.copy_adapters();
        Ok(())
    }
}
