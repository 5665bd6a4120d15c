//! The model that training starts from.

use mage_env::seed;
use mage_policy::Blueprint;

use super::Trainer;
use crate::error::Result;
use crate::folder::RunFolder;
use crate::recipe::ModelKind;
use crate::session::{Event, Observer};
use crate::text::read_text;

impl Trainer {
    /// The weights that the configuration starts from.
    pub fn blueprint(&self, observer: &mut dyn Observer) -> Result<Blueprint> {
        let plan = &self.plan;
        let policy = &self.plan.recipe.policy;
        plan.refuse_served()?;
        if let Some(run) = RunFolder::source_of(plan)? {
            plan.check_model_of(&run.plan)?;
            let from = run.blueprint(plan.init_checkpoint()?, observer);
            let from = from.map_err(|error| plan.error("train.init_from", error))?;
            let dir = run.dir.display();
            let base = if plan.has_rounded_base() { " Its base is rounded to int4." } else { "" };
            observer.observe(Event::Note(format!(
                "Starting from the model in {dir}, whose tokenizer is kept.{base}"
            )));
            return Ok(from);
        }
        let blueprint = if plan.model() == ModelKind::Tiny {
            let corpus = self.corpus()?;
            let seed = seed::derive("weights", &[plan.recipe.seed]);
            let wording =
                corpus.iter().chain([&plan.recipe.prompt.system]).filter(|text| !text.is_empty());
            Blueprint::tiny(&policy.tiny, wording.map(String::as_str), seed)?
        } else {
            Blueprint::pretrained(&policy.model, &observer.on_download())?
        };
        if policy.chat_template.as_os_str().is_empty() {
            return Ok(blueprint);
        }
        let template = read_text(&policy.chat_template, 1)
            .map_err(|e| plan.error("policy.chat_template", e))?;
        Ok(blueprint.with_template(&template))
    }
}
