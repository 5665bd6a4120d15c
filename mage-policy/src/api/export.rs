//! Writing a model as `transformers` and `peft` read it, one tensor at a time.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::json;

use crate::api::base::Origin;
use crate::api::blueprint::Blueprint;
use crate::api::checkpoint::checksum;
use crate::api::model::Model;
use crate::engine::Set;
use crate::error::{Error, Result};
use crate::files::documents::{self, Documents};
use crate::files::{adapter, tensors};
use crate::kernels::Operand::{Plain, Transposed};
use crate::kernels::Values;
use crate::kernels::cpu::{Cpu, Matrix};
use crate::model::families::ADAPTED_LAYERS;
use crate::model::spec::{self, Id, Spec};
use crate::settings::{Precision, Settings};

impl Model {
    /// Writes a Hugging Face model into the existing folder `dir`, with any adapter merged in.
    /// The weights are f32: in bf16, most of an adapter's change would be rounded away. A base that
    /// is held in 8 bits is read again from its files, and one in 4 bits is written as it is rounded.
    pub fn export(&self, dir: &Path) -> Result<()> {
        self.with_export(|export| export.merged(dir))
    }

    /// Writes the LoRA adapter alone, as PEFT reads it, into the existing folder `dir`.
    pub fn export_adapter(&self, dir: &Path) -> Result<()> {
        self.with_export(|export| export.adapter(dir))
    }

    fn with_export(&self, write: impl FnOnce(Export<'_>) -> Result<()>) -> Result<()> {
        let Self { specs, settings, documents, origin, began_as_adapter, .. } = self;
        let unrounded =
            self.unrounded.as_ref().map(|base| base.first_values(specs.clone(), settings));
        let unrounded = unrounded.transpose()?;
        let read = &|id: Id| match &unrounded {
            Some(first) if !specs[id].trains => first(id),
            _ => self.read(Set::Weights, id),
        };
        let (is_module, began_as_adapter) = (self.module.is_some(), *began_as_adapter);
        write(Export { specs, settings, documents, origin, is_module, began_as_adapter, read })
    }
}

impl Blueprint {
    /// Writes what [`Model::export`] would under `settings`, without loading the model.
    pub fn export(&self, settings: &Settings, dir: &Path) -> Result<()> {
        self.with_export(settings, |export| export.merged(dir))
    }

    /// Writes what [`Model::export_adapter`] would under `settings`, without loading the model.
    pub fn export_adapter(&self, settings: &Settings, dir: &Path) -> Result<()> {
        self.with_export(settings, |export| export.adapter(dir))
    }

    fn with_export(
        &self,
        settings: &Settings,
        write: impl FnOnce(Export<'_>) -> Result<()>,
    ) -> Result<()> {
        let plan = self.choose(settings)?.0;
        let specs = &plan.specs();
        let first = self.first_values(specs.clone(), settings)?;
        let mut base = crc32fast::Hasher::new();
        for id in (0..specs.len()).filter(|&id| !specs[id].trains) {
            checksum(&mut base, &first(id)?);
        }
        self.check_base(base.finalize())?;
        let trained = self.trained()?;
        let read = &|id: Id| match (&specs[id], &trained) {
            (spec, Some(trained)) if spec.trains => trained.read(spec),
            (spec, _) if settings.precision == Precision::Int4 => {
                Ok(plan.rounded(spec, first(id)?))
            }
            _ => first(id),
        };
        let Self { documents, origin, .. } = self;
        let began_as_adapter = self.began_as_adapter();
        write(Export {
            specs,
            settings,
            documents,
            origin,
            is_module: false,
            began_as_adapter,
            read,
        })
    }
}

/// All that an export is made from.
struct Export<'a> {
    specs: &'a [Spec],
    settings: &'a Settings,
    documents: &'a Documents,
    origin: &'a Origin,
    /// Whether it is a program's own module, which no `config.json` describes.
    is_module: bool,
    began_as_adapter: bool,
    read: Values<'a>,
}

impl Export<'_> {
    fn merged(&self, dir: &Path) -> Result<()> {
        let specs = self.specs.iter().enumerate().filter(|(_, spec)| !spec.is_adapter());
        let named = specs.map(|(id, spec)| (spec.name.clone(), id, spec));
        tensors::write(&dir.join(tensors::SINGLE), named, &|id| self.merged_tensor(id))?;
        let mut documents = self.documents.clone();
        let mut config = self.documents.json(documents::CONFIG)?;
        for key in ["dtype", "torch_dtype"] {
            config[key] = "float32".into();
        }
        // These spoke of the model that this one was trained from.
        config.as_object_mut().into_iter().for_each(|keys| {
            keys.retain(|key, _| {
                !["base_model", "_name_or_path", ADAPTED_LAYERS].contains(&key.as_str())
            })
        });
        if let Origin::Pretrained { model, revision: Some(revision) } = self.origin {
            config["base_model"] = format!("{model}@{revision}").into();
        }
        documents.set(documents::CONFIG, &config);
        if self.is_module {
            documents.remove(documents::CONFIG);
        }
        documents.write_carried(dir)?;
        documents.write(dir)
    }

    fn adapter(&self, dir: &Path) -> Result<()> {
        let settings = self.settings;
        let (Origin::Pretrained { model, revision }, 1..) = (self.origin, settings.lora_rank)
        else {
            return Err(Error::Input(
                "only a pretrained model trained with lora_rank above 0 has an adapter to export"
                    .into(),
            ));
        };
        if self.began_as_adapter {
            let cause = "this model began as an adapter, which PEFT cannot take as a base: export it merged";
            return Err(Error::Input(cause.into()));
        }
        if settings.precision == Precision::Int4 {
            let cause = "this adapter belongs with its base as int4 rounds it, and PEFT would put it on \
                the unrounded one: export it merged";
            return Err(Error::Input(cause.into()));
        }
        let own = self.documents.json(documents::CONFIG)?;
        let within = own[ADAPTED_LAYERS].as_str().unwrap_or("model.");
        let name =
            |spec: &Spec| [adapter::PREFIX, &spec.name.replacen("model.", within, 1)].concat();
        let adapters = || spec::trained(self.specs);
        let named = adapters().map(|(id, spec)| (name(spec), id, spec));
        tensors::write(&dir.join(adapter::WEIGHTS), named, self.read)?;
        let layers: BTreeSet<usize> = adapters().filter_map(|(_, spec)| spec.layer()).collect();
        let modules: BTreeSet<&str> =
            adapters().filter_map(|(_, spec)| spec.name.rsplit('.').nth(2)).collect();
        let config = json!({
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "base_model_name_or_path": model,
            "revision": revision,
            "r": settings.lora_rank,
            "lora_alpha": settings.lora_alpha,
            "lora_dropout": 0.0,
            "bias": "none",
            "fan_in_fan_out": self.specs.iter().any(|spec| spec.transposed),
            "layers_to_transform": layers,
            "target_modules": modules,
        });
        // The adapter was trained under this template, which may not be its base's.
        if let Some(template) = self.documents.text(documents::TEMPLATE) {
            documents::write(&dir.join(documents::TEMPLATE), template)?;
        }
        documents::write(&dir.join(adapter::CONFIG), &format!("{config:#}\n"))
    }

    /// A tensor's values, plus `scale · B · A` where it has an adapter.
    fn merged_tensor(&self, id: Id) -> Result<Vec<f32>> {
        let spec = &self.specs[id];
        let find = |part: Spec| self.specs.iter().position(|spec| spec.name == part.name);
        let [Some(a), Some(b)] = spec.adapter(self.settings.lora_rank).map(find) else {
            return (self.read)(id);
        };
        let host = Cpu::all();
        let read = |id: Id| (self.read)(id).map(|x| Matrix::new(x, self.specs[id].shape));
        let mut weight = read(id)?;
        let up = read(b)?.scaled(self.settings.adapter_scale());
        let down = read(a)?;
        match spec.transposed {
            true => host.matmul_add(&mut weight, Transposed(&down), Transposed(&up)),
            false => host.matmul_add(&mut weight, Plain(&up), Plain(&down)),
        }
        Ok(weight.data)
    }
}
