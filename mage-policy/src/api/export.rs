//! Writing a model as `transformers` and `peft` read it.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::json;

use crate::api::base::Origin;
use crate::api::model::Model;
use crate::engine::Set;
use crate::error::{Error, Result};
use crate::files::{adapter, documents, tensors};
use crate::kernels::Operand::{Plain, Transposed};
use crate::kernels::cpu::{Cpu, Matrix};
use crate::model::families::ADAPTED_LAYERS;
use crate::model::spec::{self, Id, Spec};
use crate::settings::Precision;

impl Model {
    /// Writes a Hugging Face model into the existing folder `dir`, with any adapter merged in.
    /// The weights are f32: in bf16, most of an adapter's change would be rounded away.
    pub fn export(&self, dir: &Path) -> Result<()> {
        let specs = self.specs.iter().enumerate().filter(|(_, spec)| !spec.is_adapter());
        let named = specs.map(|(id, spec)| (spec.name.clone(), id, spec));
        tensors::write(&dir.join(tensors::SINGLE), named, &|id| self.merged(id))?;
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
        if let Origin::Pretrained { model, revision: Some(revision) } = &self.origin {
            config["base_model"] = format!("{model}@{revision}").into();
        }
        documents.set(documents::CONFIG, &config);
        if self.module.is_some() {
            documents.remove(documents::CONFIG);
        }
        documents.write_carried(dir)?;
        documents.write(dir)
    }

    /// Writes the LoRA adapter alone, as PEFT reads it, into the existing folder `dir`.
    pub fn export_adapter(&self, dir: &Path) -> Result<()> {
        let settings = &self.settings;
        let (Origin::Pretrained { model, revision }, 1..) = (&self.origin, settings.lora_rank)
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
        let adapters = || spec::trained(&self.specs);
        let named = adapters().map(|(id, spec)| (name(spec), id, spec));
        tensors::write(&dir.join(adapter::WEIGHTS), named, &|id| self.read(Set::Weights, id))?;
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
    fn merged(&self, id: Id) -> Result<Vec<f32>> {
        let spec = &self.specs[id];
        let find = |part: Spec| self.specs.iter().position(|spec| spec.name == part.name);
        let [Some(a), Some(b)] = spec.adapter(self.settings.lora_rank).map(find) else {
            return self.read(Set::Weights, id);
        };
        let host = Cpu::all();
        let read =
            |id: Id| self.read(Set::Weights, id).map(|x| Matrix::new(x, self.specs[id].shape));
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
