//! A module apart from its weights. The engine keeps those by name, and lends them to each pass.

use std::collections::HashMap;

use burn::module::{Module, ModuleMapper, Param, ParamId};
use burn::tensor::backend::{AutodiffBackend, Backend};
use burn::tensor::{DType, Tensor};

use crate::error::{Error, Result};
use crate::model::spec::{Id, Kind, Spec};
use crate::module::{Outline, Trainable};
use crate::settings::Settings;

/// Where a parameter's value comes from.
pub(crate) struct Binding {
    tensor: Id,
    dims: Vec<usize>,
    /// LoRA's A and B and their scale, for a layer that has no place for them of its own.
    merged: Option<([Id; 2], f32)>,
}

pub(crate) type Bindings = HashMap<ParamId, Binding>;

/// A tensor of a program's own module, and its value. An adapter has none yet.
pub(crate) type InitialTensor<B> = (Spec, Option<Tensor<<B as AutodiffBackend>::InnerBackend, 2>>);

pub(crate) struct Skeleton<M> {
    pub module: M,
    pub bindings: Bindings,
}

impl<M> Skeleton<M> {
    pub fn outlined(module: M, outline: &Outline) -> Self {
        let binding = |(tensor, spec): (Id, &Spec)| {
            (outline.params[tensor], Binding { tensor, dims: spec.dims.clone(), merged: None })
        };
        Self { module, bindings: outline.specs.iter().enumerate().map(binding).collect() }
    }

    /// The module with these `tensors`, each of which requires a gradient, as a new module's do.
    pub fn into_module<B: Backend>(self, tensors: &[Tensor<B, 2>]) -> M
    where
        M: Module<B>,
    {
        struct Track;

        impl<B: Backend> ModuleMapper<B> for Track {
            fn map_float<const D: usize>(
                &mut self,
                param: Param<Tensor<B, D>>,
            ) -> Param<Tensor<B, D>> {
                param.map(|value| value.detach().require_grad())
            }
        }

        bind(self.module, &self.bindings, tensors).map(&mut Track)
    }

    /// Takes a program's own module apart. Its tensors are named by their fields, and each has its
    /// first value but for the adapters that this adds.
    pub fn strip<B: AutodiffBackend>(
        module: M,
        settings: &Settings,
    ) -> Result<(Self, Vec<InitialTensor<B>>)>
    where
        M: Trainable<B>,
    {
        let mut stripper = Stripper {
            settings,
            frozen_layers: settings.frozen_layers(module.layers()),
            path: Vec::new(),
            bindings: Bindings::new(),
            tensors: Vec::new(),
        };
        let module = module.map(&mut stripper);
        let Stripper { bindings, tensors, .. } = stripper;
        let narrow =
            tensors.iter().find(|(_, x)| x.as_ref().is_some_and(|x| x.dtype() != DType::F32));
        if let Some((spec, _)) = narrow {
            return Err(Error::Input(format!("the module's `{}` is not in f32", spec.name)));
        }
        if !tensors.iter().any(|(spec, _)| spec.trains) {
            return Err(Error::Input(match settings.lora_rank {
                0 => "the module has no parameter that requires a gradient".into(),
                _ => "LoRA adapts each `burn::nn::Linear` of a list of layers, and the module has none".into(),
            }));
        }
        Ok((Self { module, bindings }, tensors))
    }
}

struct Stripper<'a, B: AutodiffBackend> {
    settings: &'a Settings,
    frozen_layers: usize,
    /// Each field on the way to a parameter, and the type that it is a field of.
    path: Vec<(String, String)>,
    bindings: Bindings,
    tensors: Vec<InitialTensor<B>>,
}

impl<B: AutodiffBackend> Stripper<'_, B> {
    fn spec(&self, dims: &[usize], requires_gradient: bool) -> Spec {
        let fields: Vec<&str> = self.path.iter().map(|(field, _)| field.as_str()).collect();
        let kind = match (self.path.last().map(|(_, owner)| owner.as_str()), dims) {
            (Some("Struct:Linear"), [_, _]) => Kind::Matrix,
            _ => Kind::Other,
        };
        let spec = Spec::new(fields.join("."), dims, kind);
        // A Linear outside the layers is a head, which neither Muon nor LoRA suits.
        let kind = if spec.layer().is_some() { kind } else { Kind::Other };
        let trains = requires_gradient && self.settings.lora_rank == 0;
        Spec { kind, transposed: kind == Kind::Matrix, trains, ..spec }
    }

    fn add(&mut self, param: ParamId, spec: Spec, value: Tensor<B::InnerBackend, 2>) {
        let tensor = self.tensors.len();
        let rank = self.settings.lora_rank;
        let adapts =
            rank > 0 && spec.kind == Kind::Matrix && spec.layer() >= Some(self.frozen_layers);
        let merged = adapts.then(|| ([tensor + 1, tensor + 2], self.settings.adapter_scale()));
        self.bindings.insert(param, Binding { tensor, dims: spec.dims.clone(), merged });
        let adapter = adapts.then(|| spec.adapter(rank));
        self.tensors.push((spec, Some(value)));
        self.tensors.extend(adapter.into_iter().flatten().map(|part| (part, None)));
    }
}

impl<B: AutodiffBackend> ModuleMapper<B> for Stripper<'_, B> {
    fn enter_module(&mut self, name: &str, container: &str) {
        self.path.push((name.into(), container.into()));
    }

    fn exit_module(&mut self, _: &str, _: &str) {
        self.path.pop();
    }

    fn map_float<const D: usize>(&mut self, param: Param<Tensor<B, D>>) -> Param<Tensor<B, D>> {
        let id = param.id;
        param.map(|value| {
            // A parameter that two fields share is one tensor.
            if !self.bindings.contains_key(&id) {
                let spec = self.spec(&value.dims(), value.is_require_grad());
                let flat = value.clone().inner().reshape(spec.shape);
                self.add(id, spec, flat);
            }
            Tensor::zeros([1; D], &value.device())
        })
    }
}

/// `module`, with `tensors` as its parameters.
pub(super) fn bind<B: Backend, M: Module<B>>(
    module: M,
    bindings: &Bindings,
    tensors: &[Tensor<B, 2>],
) -> M {
    struct Binder<'a, B: Backend>(&'a Bindings, &'a [Tensor<B, 2>]);

    impl<B: Backend> ModuleMapper<B> for Binder<'_, B> {
        fn map_float<const D: usize>(&mut self, param: Param<Tensor<B, D>>) -> Param<Tensor<B, D>> {
            let Binding { tensor, dims, merged } = &self.0[&param.id];
            let mut value = self.1[*tensor].clone();
            if let Some((parts, scale)) = merged {
                let [down, up] = parts.map(|id| self.1[id].clone().transpose());
                value = value + (down * *scale).matmul(up);
            }
            param.map(|_| value.reshape(std::array::from_fn::<usize, D, _>(|i| dims[i])))
        }
    }

    module.map(&mut Binder(bindings, tensors))
}
