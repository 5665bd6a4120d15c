//! When notes quote their episode, and the defaults that follow from that.

use super::Config;
use super::layer::Layer;
use crate::error::Result;
use crate::recipe::{Answering, NoteForm};

pub(crate) const NOTE_FORM: &str = "policy.notes";
pub(super) const ANY_MODEL: &str = "quotes";
pub(super) const PRETRAINED: &str = "pretrained-quotes";

impl Config {
    /// Whether the notes of `update`, and of the policy that it leaves, are quotes.
    pub(crate) fn quotes_at(&self, update: u32) -> bool {
        let is_freed = (1..=update).contains(&self.recipe.train.free_notes_from);
        self.recipe.policy.notes == NoteForm::Quotes && self.can_quote() && !is_freed
    }

    /// Quoting needs constrained decoding of a local model's own words.
    pub(crate) fn can_quote(&self) -> bool {
        let policy = &self.recipe.policy;
        policy.decoding == Answering::Constrained
            && policy.url.is_empty()
            && policy.known_words.is_empty()
    }

    /// Whether `update` prepares for free notes, by imitating quotes over the whole vocabulary.
    pub(crate) fn imitates_quotes_at(&self, update: u32) -> bool {
        self.recipe.train.free_notes_from > 0
            && self.quotes_at(update)
            && update > self.replay_updates()
    }

    /// The configuration for playing the policy that `update` left.
    pub(crate) fn after_update(&self, update: u32) -> Result<Self> {
        match self.quotes_at(0) && !self.quotes_at(update) {
            true => self.edit(|recipe| recipe.policy.notes = NoteForm::Free),
            false => Ok(self.clone()),
        }
    }

    /// Has notes quote, with the defaults that suit that, unless the user chose their form. Replays
    /// are among those defaults if they `find_labels`. A warm start that has a teacher is left as it is.
    pub(crate) fn quoting(&self, find_labels: bool) -> Result<Self> {
        let config = self.defaulting(NOTE_FORM, "quotes".into())?;
        if !config.quotes_at(0) {
            return Ok(config);
        }
        let mut defaults = Layer::default();
        let name = if self.layer.has_tiny_model() { ANY_MODEL } else { PRETRAINED };
        super::apply(&mut defaults, Layer::preset(name)?)?;
        if self.has_teaching() {
            defaults.entries.retain(|key, _| !key.starts_with("warm_start."));
        }
        if !find_labels
            || (self.recipe.meta.history_share > 0.0 && !self.is_open("meta.history_share"))
        {
            defaults
                .entries
                .retain(|key, _| !["meta.replay_share", "warm_start.single_tasks"].contains(key));
        }
        config.with_recipe(defaults)
    }
}
