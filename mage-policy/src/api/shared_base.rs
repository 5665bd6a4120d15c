//! Answering with another model's adapters, so that one base serves both.

use std::path::Path;

use super::blueprint::{PolicyRecord, RECORD, WEIGHTS};
use super::model::Model;
use crate::engine::Set;
use crate::error::{Error, Result};
use crate::files::documents::{self, Documents};
use crate::files::tensors::Archive;
use crate::model::spec::per_trained;
use crate::policy::{Adapters, Policy, Request, Response, Sampling};

impl Model {
    /// Whether what is saved in `dir` differs from this model only in its adapters' values.
    fn shares_base(&self, dir: &Path) -> Result<bool> {
        let settings = &self.settings;
        if settings.lora_rank == 0 {
            return Ok(false);
        }
        let theirs: PolicyRecord = documents::read_json(&dir.join(RECORD))?;
        Ok(theirs.base_checksum == self.base_checksum
            && (theirs.lora_rank, theirs.lora_layers) == (settings.lora_rank, settings.lora_layers)
            && theirs.lora_alpha == settings.lora_alpha
            && Documents::read(dir)?.has_texts_of(&self.documents))
    }
}

impl Adapters for Model {
    fn shares_base_with(&self, dir: &Path) -> bool {
        self.shares_base(dir).unwrap_or(false)
    }

    fn sample_as(
        &mut self,
        dir: &Path,
        requests: &[Request<'_>],
        sampling: &Sampling,
    ) -> Result<Vec<Response>> {
        if !self.shares_base(dir)? {
            return Err(Error::file(
                dir,
                "it is not an adapter like this model's, on the same base",
            ));
        }
        let archive = Archive::file(&dir.join(WEIGHTS))?;
        let specs = self.specs.clone();
        let own = per_trained(&specs, |id, _| self.engine.read(Set::Weights, id));
        let own = own.into_iter().map(Option::transpose).collect::<Result<Vec<_>>>()?;
        let responses = self
            .engine
            .write(Set::Weights, &|id| archive.read(&specs[id]))
            .and_then(|()| self.sample(requests, &Sampling { precedes_step: false, ..*sampling }));
        self.engine.write(Set::Weights, &|id| Ok(own[id].clone().unwrap_or_default()))?;
        responses
    }
}
