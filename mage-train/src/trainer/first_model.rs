//! The model that training starts from.

use mage_env::seed;
use mage_policy::Blueprint;

use super::Trainer;
use crate::error::Result;
use crate::folder::RunFolder;
use crate::session::{Event, Observer};
use crate::text::read_text;

impl Trainer {
    /// The weights that the configuration starts from.
    pub fn blueprint(&self, observer: &mut dyn Observer) -> Result<Blueprint> {
        let config = &self.config;
        let policy = &self.config.recipe.policy;
        config.refuse_served()?;
        if let Some(run) = RunFolder::source_of(config)? {
            config.inherit(&run.config)?;
            let from = run.blueprint(config.init_checkpoint()?, observer);
            let from = from.map_err(|error| config.error("train.init_from", error))?;
            let dir = run.dir.display();
            let base = if config.has_rounded_base() { " Its base is rounded to int4." } else { "" };
            observer.observe(Event::Note(format!(
                "Starting from the model in {dir}, whose tokenizer is kept.{base}"
            )));
            return Ok(from);
        }
        let blueprint = if policy.model == "tiny" {
            let corpus = self.corpus()?;
            let seed = seed::derive("weights", &[config.recipe.seed]);
            let wording =
                corpus.iter().chain([&config.recipe.prompt.system]).filter(|text| !text.is_empty());
            Blueprint::tiny(&policy.tiny, wording.map(String::as_str), seed)?
        } else {
            Blueprint::pretrained(&policy.model, &observer.on_download())?
        };
        if policy.chat_template.as_os_str().is_empty() {
            return Ok(blueprint);
        }
        let template = read_text(&policy.chat_template, 1)
            .map_err(|e| config.error("policy.chat_template", e))?;
        Ok(blueprint.with_template(&template))
    }
}
