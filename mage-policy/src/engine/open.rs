//! Choosing a model's engine, and putting it on the device that its settings name.

use std::sync::Arc;

use burn::backend::{Autodiff, Flex};
use burn::tensor::backend::Backend as BurnBackend;

use super::footprint::Footprint;
use super::interface::Engine;
use super::module::{ModuleDesign, ModuleState, Skeleton};
use super::state::{Dispatch, Runner};
use super::tuned;
use crate::device::{Backend, DeviceFault};
use crate::error::{Error, Result};
use crate::kernels::{ReadTensor, cpu};
use crate::model::Design;
use crate::model::architecture::Architecture;
use crate::model::shape::Shape;
use crate::model::spec::Spec;
use crate::module::Decoder;
use crate::settings::Settings;

/// How a model of a built-in family is to run.
pub(crate) enum EnginePlan {
    Tuned(Arc<Design>),
    Module(Arc<ModuleDesign>, Architecture),
}

impl EnginePlan {
    /// The tuned engine, unless it lacks something or the settings ask for the module.
    pub fn make(
        model: &Architecture,
        settings: &Settings,
        has_bf16_base: bool,
    ) -> Result<(Self, Footprint)> {
        let tuned_lacks = match Shape::of(model, settings.context) {
            Ok(shape) if !settings.portable => {
                let (design, memory) = tuned::plan(&shape, settings, has_bf16_base)?;
                return Ok((Self::Tuned(Arc::new(design)), memory));
            }
            shape => shape.err(),
        };
        let (design, memory) = ModuleDesign::plan(model, settings)?;
        Ok((Self::Module(Arc::new(design), model.clone()), Footprint { tuned_lacks, ..memory }))
    }

    /// With every size decided.
    pub fn settings(&self) -> &Settings {
        match self {
            Self::Tuned(design) => &design.settings,
            Self::Module(design, _) => &design.settings,
        }
    }

    pub fn specs(&self) -> Arc<[Spec]> {
        match self {
            Self::Tuned(design) => design.layout.tensors.clone(),
            Self::Module(design, _) => design.specs.clone(),
        }
    }

    /// A tensor's `values` as quantising them with no rotation leaves them, where the plan quantises it.
    pub fn rounded(&self, spec: &Spec, values: Vec<f32>) -> Vec<f32> {
        match self {
            Self::Tuned(design)
                if let Some(bits) = design.bits(spec).filter(|_| spec.is_large()) =>
            {
                cpu::Matrix::new(values, spec.shape).quantise(bits).widen().data
            }
            _ => values,
        }
    }

    pub fn open(&self, values: ReadTensor<'_>) -> Result<Box<dyn Engine>> {
        let device = &self.settings().device;
        match (device.backend, self) {
            (Backend::Cpu, Self::Tuned(design)) => {
                // On a thread outside the pool, each matmul would put it to sleep and wake it again.
                let runner: Runner = Box::new(|work| rayon::scope(|_| work()));
                let dispatch = Dispatch { fault: None, runner: Some(runner) };
                Ok(tuned::engine(cpu::load(design.clone(), values)?, dispatch))
            }
            (Backend::Cpu, Self::Module(design, model)) => {
                on_burn::<Flex>(design.clone(), model, Default::default(), None, values)
            }
            _ => {
                let fault = DeviceFault::new(device);
                fault.guard(|| self.on_gpu(&fault, values))
            }
        }
    }

    #[allow(unused_variables, reason = "used only where a feature is on")]
    fn on_gpu(&self, fault: &DeviceFault, values: ReadTensor<'_>) -> Result<Box<dyn Engine>> {
        let index = self.settings().device.index;
        match self.settings().device.backend {
            #[cfg(feature = "wgpu")]
            Backend::Wgpu => {
                let device = crate::device::wgpu::open(index).map_err(Error::Backend)?;
                self.on_runtime::<burn::backend::wgpu::WgpuRuntime, u32>(device, fault, values)
            }
            #[cfg(feature = "cuda")]
            Backend::Cuda => {
                let device = burn::backend::cuda::CudaDevice::new(index);
                self.on_runtime::<cubecl::cuda::CudaRuntime, u8>(device, fault, values)
            }
            backend => Err(Error::Backend(format!("{backend} is not compiled in"))),
        }
    }

    /// `Flag` is what Burn's back end for this runtime keeps a boolean in.
    #[cfg(feature = "cubecl")]
    fn on_runtime<R: burn_cubecl::CubeRuntime, Flag: burn_cubecl::BoolElement>(
        &self,
        device: R::Device,
        fault: &DeviceFault,
        values: ReadTensor<'_>,
    ) -> Result<Box<dyn Engine>> {
        use crate::kernels::gpu::{Slabs, connect};

        let client = connect::<R>(&device, &self.settings().device, fault)?;
        let design = match self {
            Self::Tuned(design) => design.clone(),
            Self::Module(design, model) => {
                type Burn<R, Flag> = burn_cubecl::CubeBackend<R, f32, i32, Flag>;
                return on_burn::<Burn<R, Flag>>(
                    design.clone(),
                    model,
                    device,
                    Some(fault),
                    values,
                );
            }
        };
        let weights = Slabs::load(client.clone(), design, fault.clone(), values)?;
        // On the device's own thread a launch is a call. From any other it is a message, which both
        // threads spin for.
        let runner: Runner = Box::new(move |work| drop(client.exclusive(work)));
        Ok(tuned::engine(weights, Dispatch { fault: Some(fault.clone()), runner: Some(runner) }))
    }
}

fn on_burn<B: BurnBackend>(
    design: Arc<ModuleDesign>,
    model: &Architecture,
    device: B::Device,
    fault: Option<&DeviceFault>,
    values: ReadTensor<'_>,
) -> Result<Box<dyn Engine>> {
    let (module, outline) = Decoder::<Autodiff<B>>::outline(model, &design.settings, &device);
    let skeleton = Skeleton::outlined(module, &outline);
    let mut state = ModuleState::<Autodiff<B>, _>::load(design, skeleton, device, values)?;
    state.dispatch.fault = fault.cloned();
    Ok(Box::new(state))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::Set;
    use crate::model::families;
    use crate::{AdamW, Blueprint, Decoding, Model, Policy, Request, Sample, Sampling, Score};
    use crate::{Settings, Tiny};

    /// The settings allow bf16 on CUDA alone, so the engine is swapped by hand.
    #[test]
    fn a_bf16_base_is_rounded_and_stays_close_to_f32() -> Result<()> {
        let settings =
            Settings { lora_rank: 2, context: 64, cache_tokens: 64, ..Settings::default() };
        let mut tiny = Tiny { induction: false, rope_theta: 1e4, ..Tiny::default() };
        [tiny.layers, tiny.width, tiny.kv_heads, tiny.head_dim, tiny.ffn] = [2, 64, 2, 16, 128];
        let load = || Model::load(Blueprint::tiny(&tiny, ["Bet or pass?"], 0)?, &settings);
        let mut exact = load()?;
        let mut halved = load()?;
        let prompt = exact.encode("Bet or pass?")?;
        let choices = ["bet", "pass"].map(String::from);
        let requests = [Decoding::free(6), Decoding::one_of(&choices)]
            .map(|form| Request::new(&prompt, form, 1));
        let loss = |_, _, _| Score { logprob: -1.0, entropy: 0.1 };
        // One step makes the adapters' B nonzero.
        let response = exact.spell("fold", &Decoding::free(6))?;
        exact.backward(&[Sample { prompt: &prompt, response: &response }], 1.0, &loss)?;
        exact.step(&AdamW::new(0.003))?;

        let model = families::read(&exact.documents.json("config.json")?).map_err(Error::Input)?;
        let design = ModuleDesign { narrows: true, ..ModuleDesign::plan(&model, &settings)?.0 };
        let values = &mut |id| exact.engine.read(Set::Weights, id);
        halved.engine =
            on_burn::<Flex>(Arc::new(design), &model, Default::default(), None, values)?;
        for (id, spec) in exact.specs.iter().enumerate() {
            let mut expected = exact.engine.read(Set::Weights, id)?;
            if !spec.trains && spec.is_large() {
                expected
                    .iter_mut()
                    .for_each(|value| *value = half::bf16::from_f32(*value).to_f32());
            }
            assert!(halved.engine.read(Set::Weights, id)? == expected, "{}", spec.name);
        }

        let responses = halved.sample(&requests, &Sampling::new(1.0))?;
        let samples: Vec<_> =
            responses.iter().map(|response| Sample { prompt: &prompt, response }).collect();
        let expected = exact.backward(&samples, 1.0, &loss)?.concat();
        let scored = halved.backward(&samples, 1.0, &loss)?.concat();
        assert_ne!(scored, expected);
        let sampled = responses.iter().flat_map(|response| &response.logprobs);
        for ((expected, scored), sampled) in expected.iter().zip(scored).zip(sampled) {
            assert!((scored.logprob - expected.logprob).abs() < 0.05, "{scored:?}, {expected:?}");
            assert!((sampled - expected.logprob).abs() < 0.05, "{sampled}, {expected:?}");
        }
        for ((name, expected), found) in exact.gradient()?.iter().zip(halved.gradient()?.values()) {
            let error: f32 = expected.iter().zip(found).map(|(a, b)| (a - b).abs()).sum();
            assert!(error < 0.05 * expected.iter().map(|a| a.abs()).sum::<f32>(), "{name}");
        }
        Ok(())
    }
}
