//! Loading a model, and saving it so that training can go on. Every tensor is keyed by its name.

use std::path::Path;
use std::sync::Arc;

use rayon::prelude::*;

use crate::api::blueprint::{Blueprint, PolicyRecord, RECORD, WEIGHTS};
use crate::api::model::{Constraints, Model};
use crate::api::references::References;
use crate::device::Backend;
use crate::engine::{Engine, Set};
use crate::error::Result;
use crate::files::documents;
use crate::files::tensors::{self, Archive};
use crate::kernels::{Kept, ReadTensor, Values};
use crate::model::spec::{self, Spec};
use crate::settings::{Precision, Settings};
use crate::text::tokenizer::Tokenizer;

/// The sets that a saved model holds beside its weights.
fn extras(record: &PolicyRecord) -> impl Iterator<Item = (Kept, &'static str)> {
    let reference = record.has_reference.then_some((Kept::Reference, "reference.safetensors"));
    let moments =
        [(Kept::Moment(0), "adam_mean.safetensors"), (Kept::Moment(1), "adam_square.safetensors")];
    reference.into_iter().chain(record.has_moments.then_some(moments).into_iter().flatten())
}

/// Adds `values` to a checksum of weights.
pub(super) fn checksum(sum: &mut crc32fast::Hasher, values: &[f32]) {
    let of_part = |part: &[f32]| {
        let mut sum = crc32fast::Hasher::new();
        sum.update(bytemuck::cast_slice(part));
        sum
    };
    let parts: Vec<_> = values.par_chunks(1 << 18).map(of_part).collect();
    parts.iter().for_each(|part| sum.combine(part));
}

impl Model {
    /// Loads `blueprint`'s weights onto the device that `settings` name. A GPU that could not even
    /// sample with them is refused first.
    pub fn load(blueprint: Blueprint, settings: &Settings) -> Result<Self> {
        let (choice, memory) = blueprint.choose(settings)?;
        if settings.device.backend != Backend::Cpu {
            memory.check_sampling()?;
        }
        let specs = choice.specs();
        let first = blueprint.first_values(specs.clone(), settings)?;
        let open = |values: ReadTensor<'_>| choice.open(values);
        let model = Self::assemble(&blueprint, choice.settings(), specs, &first, open)?;
        drop(first);
        Ok(Self { unrounded: (memory.precision == Precision::Int8).then_some(blueprint), ..model })
    }

    /// Has `open` load each tensor: as it was saved if it was, and otherwise as it is at `first`.
    pub(super) fn assemble(
        blueprint: &Blueprint,
        settings: &Settings,
        specs: Arc<[Spec]>,
        first: Values<'_>,
        open: impl FnOnce(ReadTensor<'_>) -> Result<Box<dyn Engine>>,
    ) -> Result<Self> {
        let Blueprint { documents, origin, saved, .. } = blueprint;
        let tokenizer = Tokenizer::new(documents, blueprint.vocabulary(), settings)?;
        let trained = blueprint.trained()?;

        let mut checksums = [(); 2].map(|()| crc32fast::Hasher::new());
        let mut values = |id: usize| {
            let spec = &specs[id];
            let values = match &trained {
                Some(trained) if spec.trains => trained.read(spec)?,
                _ => first(id)?,
            };
            checksum(&mut checksums[usize::from(spec.trains)], &values);
            Ok(values)
        };
        let engine = open(&mut values)?;
        let constraints =
            Constraints { tokenizer, memo: Default::default(), grammars: Default::default() };
        let [base_checksum, trained_checksum] = checksums.map(crc32fast::Hasher::finalize);
        let mut model = Self {
            engine,
            settings: settings.clone(),
            specs: specs.clone(),
            vocabulary: blueprint.vocabulary(),
            module: None,
            constraints,
            documents: documents.clone(),
            origin: origin.clone(),
            began_as_adapter: blueprint.began_as_adapter(),
            unrounded: None,
            base_checksum,
            trained_checksum,
            steps: 0,
            references: References::default(),
            has_left_peers: false,
        };

        blueprint.check_base(base_checksum)?;
        let Some(saved) = saved else { return Ok(model) };
        if !saved.weights_only {
            model.steps = saved.record.steps;
            let wanted = |&(kept, _): &(Kept, _)| {
                settings.training && (settings.reference || kept != Kept::Reference)
            };
            for (kept, name) in extras(&saved.record).filter(wanted) {
                let archive = Archive::file(&saved.dir.join(name))?;
                model.engine.write(Set::Kept(kept), &|id| archive.read(&specs[id]))?;
            }
        }
        Ok(model)
    }

    /// Unless it is `whole`, the reference and the optimiser are left out.
    pub(crate) fn save_state(&self, dir: &Path, whole: bool) -> Result<()> {
        self.check_training()?;
        let settings = &self.settings;
        let record = PolicyRecord {
            origin: self.origin.clone(),
            module: self.module.clone(),
            lora_rank: settings.lora_rank,
            lora_alpha: settings.lora_alpha,
            lora_layers: settings.lora_layers,
            base_checksum: self.base_checksum,
            steps: self.steps,
            has_reference: whole && self.engine.has(Kept::Reference),
            has_moments: whole && self.engine.has(Kept::Moment(0)),
        };
        let extras = extras(&record).map(|(kept, name)| (Set::Kept(kept), name));
        self.with_all_shards(|read| {
            extras.chain([(Set::Weights, WEIGHTS)]).try_for_each(|(set, name)| {
                let named =
                    spec::trained(&self.specs).map(|(id, spec)| (spec.name.clone(), id, spec));
                tensors::write(&dir.join(name), named, &|id| read(set, id))
            })
        })?;
        self.documents.write(dir)?;
        // An adapter finds them again with its base.
        if whole && settings.lora_rank == 0 {
            self.documents.write_carried(dir)?;
        }
        documents::write(&dir.join(RECORD), &format!("{:#}\n", serde_json::json!(record)))
    }
}
