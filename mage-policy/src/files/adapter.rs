//! A PEFT folder: a LoRA adapter, which is merged into its base as that is read.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::documents::read_json;
use super::tensors::{Archive, HEAD};
use crate::error::{Error, Result};
use crate::model::spec::{Kind, Spec};

pub(crate) const CONFIG: &str = "adapter_config.json";
pub(crate) const WEIGHTS: &str = "adapter_model.safetensors";
/// What PEFT puts before a tensor's name.
pub(crate) const PREFIX: &str = "base_model.model.";

/// Settings that change what an adapter computes without adding a tensor.
const UNSUPPORTED: [&str; 7] = [
    "alora_invocation_tokens",
    "alpha_pattern",
    "layer_replication",
    "modules_to_save",
    "rank_pattern",
    "use_dora",
    "use_qalora",
];

#[derive(Deserialize)]
struct PeftConfig {
    peft_type: String,
    base_model_name_or_path: String,
    revision: Option<String>,
    r: usize,
    lora_alpha: f32,
    use_rslora: Option<bool>,
    #[serde(flatten)]
    others: serde_json::Map<String, Value>,
}

pub(crate) struct PeftAdapter {
    /// A folder or a hub id.
    pub base: String,
    pub revision: Option<String>,
    rank: usize,
    scale: f32,
    archive: Archive,
}

impl PeftAdapter {
    /// The adapter in `dir`, if there is one.
    pub fn find(dir: &Path) -> Result<Option<Self>> {
        let path = dir.join(CONFIG);
        if !path.exists() {
            return Ok(None);
        }
        let settings: PeftConfig = read_json(&path)?;
        let refuse =
            |what: &str| Error::file(&path, format!("an adapter with {what} is not supported"));
        if settings.peft_type != "LORA" || !(1..=4096).contains(&settings.r) {
            return Err(refuse(&format!(
                "`peft_type` {} and `r` {}",
                settings.peft_type, settings.r
            )));
        }
        let is_set =
            |value: &Value| !["null", "false", "{}", "[]"].contains(&value.to_string().as_str());
        if let Some(key) =
            UNSUPPORTED.iter().find(|&&key| settings.others.get(key).is_some_and(is_set))
        {
            return Err(refuse(&format!("`{key}`")));
        }
        // These starts change the base too, and an adapter that is not converted needs that base.
        let start = settings.others.get("init_lora_weights").and_then(Value::as_str);
        if let Some(start) =
            start.filter(|start| !["gaussian", "eva", "orthogonal"].contains(start))
        {
            return Err(refuse(&format!("`init_lora_weights` {start}")));
        }
        let rank = settings.r as f32;
        Ok(Some(Self {
            base: settings.base_model_name_or_path,
            revision: settings.revision,
            rank: settings.r,
            scale: settings.lora_alpha
                / if settings.use_rslora == Some(true) { rank.sqrt() } else { rank },
            archive: Archive::file(&dir.join(WEIGHTS))?,
        }))
    }

    /// Renames its tensors as `rename` does those of its base.
    pub fn renamed(self, rename: fn(&str) -> Option<String>) -> Self {
        let own = |name: &str| match name.strip_prefix(PREFIX) {
            Some(inner) => Some([PREFIX, &rename(inner)?].concat()),
            None => Some(name.into()),
        };
        Self { archive: self.archive.renamed(own), ..self }
    }

    /// A and B of `weight`, if it is one that an adapter can change.
    fn parts(&self, weight: &Spec) -> Option<[Spec; 2]> {
        let parts = (weight.kind == Kind::Matrix || weight.name == HEAD)
            .then(|| weight.adapter(self.rank))?;
        Some(parts.map(|part| part.named([PREFIX, &part.name].concat())))
    }

    /// Whether it changes the head, which is then no longer the embedding.
    pub fn has_head(&self) -> bool {
        self.archive.has(&format!("{PREFIX}lm_head.lora_A.weight"))
    }

    pub fn check_all_used(&self, weights: &[Spec]) -> Result<()> {
        let parts = weights.iter().filter_map(|weight| self.parts(weight)).flatten();
        let used = parts.chain(weights.iter().flat_map(copies)).map(|part| part.name);
        let refusal = "only LoRA on the projections and the head is supported, and not the tensor";
        self.archive.check_names(&used.collect::<BTreeSet<_>>(), refusal)
    }

    /// Adds `scale · B · A` to the `values` of `weight`.
    pub fn merge(&self, weight: &Spec, values: &mut [f32]) -> Result<()> {
        if let Some(copy) = copies(weight).find(|copy| self.archive.has(&copy.name)) {
            values.copy_from_slice(&self.archive.read(&copy)?);
        }
        let held = |parts: &[Spec; 2]| parts.iter().any(|part| self.archive.has(&part.name));
        let Some([a, b]) = self.parts(weight).filter(held) else { return Ok(()) };
        let a = self.archive.read(&a)?;
        let b = self.archive.read(&b)?;
        if weight.transposed {
            let inputs = weight.shape[0];
            for (input, row) in values.chunks_mut(weight.shape[1]).enumerate() {
                for (value, b) in row.iter_mut().zip(b.chunks(self.rank)) {
                    *value += self.scale
                        * a.chunks(inputs).zip(b).map(|(a, b)| a[input] * b).sum::<f32>();
                }
            }
            return Ok(());
        }
        let inputs = weight.shape[1];
        for (row, b) in values.chunks_mut(inputs).zip(b.chunks(self.rank)) {
            for (a, b) in a.chunks(inputs).zip(b) {
                row.iter_mut().zip(a).for_each(|(value, a)| *value += self.scale * b * a);
            }
        }
        Ok(())
    }
}

/// The names that PEFT may save the embedding or the head under, in place of the base's.
fn copies(weight: &Spec) -> impl Iterator<Item = Spec> {
    let module = weight.name.strip_suffix(".weight").filter(|_| weight.kind == Kind::Embedding);
    let names = module.into_iter().flat_map(|module| {
        ["base_layer.weight", "weight"].map(|end| format!("{PREFIX}{module}.{end}"))
    });
    names.map(|name| weight.named(name))
}
