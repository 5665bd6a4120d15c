//! A-MEM (arXiv 2502.12110): notes with keywords and tags, each linked to its nearest, which the
//! model may revise.
//!
//! A note is linked to its five nearest, and recall gives the nearest notes and as many of their
//! links. Unlike in the paper, the model does not choose among the links, and revises only the
//! nearest note's tags. A note that is already there is not added. The tiny model is taught to
//! revise nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use mage_context::{EpisodeRecord, Memory, MemoryKind, Piece};
use serde::{Deserialize, Serialize};

use super::bank::{Bank, Meanings, RetrievalKeys, task_text};
use crate::data::Experience;
use crate::error::Result;
use crate::methods::builtin::BuiltinMethod;
use crate::methods::method::Parts;
use crate::parts::{Cue, Frozen, MemoryStore, Moment, Query, Reflexion, Scaffold};
use crate::recipe::{MethodKeys, Recipe, Section};

const PRESET: &str = "\
# A-MEM: a frozen model recalls its own linked notes on other tasks.
preset = 'helpdesk'
train.method = 'a-mem'
# It takes every note to be true.
env.flukes = 0.0
[recipes.tiny]
train.group = 2
# Room for the linked notes too.
prompt.max_tokens = 1024";

pub(super) const METHOD: BuiltinMethod = BuiltinMethod {
    keys: RetrievalKeys::keys,
    uses: &["method.ablated"],
    preset: Some(PRESET),
    ..BuiltinMethod::new("a-mem", parts)
};

fn parts(recipe: &Recipe) -> Parts {
    let asides = ASIDES.len() - usize::from(recipe.method.ablated);
    Parts {
        scaffold: Some(Arc::new(Annotate { asides })),
        memory: Some(Arc::new(Slipbox::new(&recipe.method))),
        learning: Some(Arc::new(Frozen)),
        ..Parts::default()
    }
}

const LINKS: usize = 5;
/// The temperature of what it writes. Nothing learns from variety there, and every slip would be kept.
const WRITING: f32 = 0.1;
const KEEP: &str = "keep";
/// What follows a note in training, each with the warm start's answer.
const ASIDES: [(&str, &str); 3] = [
    ("Give a few keywords for your note.", "{actions}"),
    ("Give a few tags for your note.", "reward {reward}"),
    ("Give better tags for the nearest note, or say keep.", KEEP),
];

/// Has the model write a note and, in training, annotate it.
struct Annotate {
    asides: usize,
}

impl Scaffold for Annotate {
    fn next(&self, moment: &Moment<'_>) -> Option<Cue> {
        let mut cue = Reflexion.next(moment).or_else(|| {
            let note = moment.episode.note.as_ref().filter(|_| moment.is_training)?;
            let (request, example) = ASIDES[..self.asides].get(moment.episode.asides.len())?;
            let mut cue = Cue::aside(*request, *example);
            cue.remarks.push(format!("Your note: {note}"));
            Some(cue)
        })?;
        cue.temperature = moment.episode.done().then_some(WRITING);
        Some(cue)
    }

    fn has_last_word(&self) -> bool {
        true
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Note {
    task: String,
    text: String,
    keywords: String,
    tags: String,
    links: Vec<u64>,
}

impl Note {
    /// `None` until it has its keywords and tags.
    fn of(episode: &EpisodeRecord) -> Option<Self> {
        Some(Self {
            task: task_text(episode, &episode.opening.observation.text),
            text: episode.note.clone()?,
            keywords: episode.asides.first()?.clone(),
            tags: episode.asides.get(1)?.clone(),
            links: Vec::new(),
        })
    }

    fn found_by(&self) -> String {
        [&self.task, &self.text, &self.keywords, &self.tags].map(String::as_str).join(" ")
    }

    fn line(&self, heading: &str) -> Piece {
        Piece::line(&format!("{heading} ({}): {}", self.tags, self.text))
    }
}

#[derive(Clone)]
struct Slipbox {
    keys: RetrievalKeys,
    is_ablated: bool,
    meanings: Meanings,
    notes: Bank<Note>,
}

persists_by!(Slipbox, notes);

impl Slipbox {
    fn new(method: &MethodKeys) -> Self {
        let keys: RetrievalKeys = method.own.get();
        let meanings = Meanings(keys.embedder.clone());
        Self { keys, is_ablated: method.ablated, meanings, notes: Bank::default() }
    }

    fn nearest(&self, query: &str, count: usize) -> Vec<u64> {
        self.notes.nearest(&self.meanings, query, count).iter().map(|&(id, _)| id).collect()
    }
}

impl MemoryStore for Slipbox {
    fn recall(&self, Query { earlier, episode, layout, .. }: &Query<'_>) -> Vec<Piece> {
        if let Some(new) = Note::of(episode) {
            let ids = self.nearest(&new.found_by(), LINKS);
            let related = ids.iter().filter_map(|&id| self.notes.get(id)).enumerate();
            let heading = |place| if place == 0 { "Nearest" } else { "Related" };
            return related.map(|(place, note)| note.line(heading(place))).collect();
        }
        // A finished episode is written up with what its last action saw.
        let before = episode.after(episode.steps.len().saturating_sub(episode.done().into()));
        let mut ids =
            self.nearest(&task_text(episode, &before.observation().text), self.keys.recalled);
        let linked = ids.iter().filter_map(|&id| self.notes.get(id)).flat_map(|note| &note.links);
        for id in Vec::from_iter(linked.copied()) {
            if ids.len() < 2 * self.keys.recalled && !ids.contains(&id) {
                ids.push(id);
            }
        }
        // The nearest comes last, since a prompt that is too long loses its first lines.
        let stored = ids.iter().rev().filter_map(|&id| Some(self.notes.get(id)?.line("Recalled")));
        stored.chain(Memory::Reflection.recall(earlier, layout)).collect()
    }

    fn takes_notes(&self) -> bool {
        true
    }

    fn outlives_tasks(&self) -> bool {
        true
    }

    fn prepare(&self) -> Result<()> {
        self.meanings.prepare()
    }

    fn commit(&mut self, groups: &[Vec<Experience>]) {
        // Each is linked to the notes that its writer was shown.
        let links = if self.is_ablated { 0 } else { LINKS };
        let linked = |episode: &EpisodeRecord| {
            let note = Note::of(episode)?;
            let note = Note { links: self.nearest(&note.found_by(), links), ..note };
            Some((note, episode.asides.get(2).cloned()))
        };
        let episodes = groups.iter().flatten().flat_map(|member| &member.episodes);
        let mut known = BTreeSet::from_iter(self.notes.iter().map(|(.., note)| note.text.clone()));
        for (note, revision) in Vec::from_iter(episodes.filter_map(linked)) {
            let is_new = |tags: &String| !tags.is_empty() && !tags.to_lowercase().starts_with(KEEP);
            if let Some((&nearest, tags)) = note.links.first().zip(revision.filter(is_new)) {
                self.notes.revise(nearest, |old| {
                    old.tags = tags;
                    old.found_by()
                });
            }
            // Copies of one note would crowd all others out of a prompt.
            if known.insert(note.text.clone()) {
                self.notes.push(note.found_by(), note, self.keys.capacity);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::{episode, keys, member, opening, recalled};
    use super::*;

    fn filled(ablated: bool) -> Slipbox {
        let mut memory = Slipbox::new(&MethodKeys { ablated, ..keys() });
        for (animal, revision) in [("dog", "keep"), ("wolf", "Keep."), ("cat", "wild")] {
            let mut played = episode(animal, "fish", 1.0);
            played.note = Some(format!("A {animal}."));
            played.asides = ["fish", "tame", revision].map(String::from).into();
            memory.commit(&[vec![member([played])]]);
        }
        memory
    }

    #[test]
    fn a_note_brings_its_nearest_link_whose_tags_its_writer_has_revised() {
        // To a cat, a wolf is 0.6 and a dog 0.
        let memory = filled(false);
        assert_eq!(memory.notes.get(2).unwrap().links, [1, 0]);
        let lines = recalled(&memory, &opening("cat"));
        assert_eq!(lines, ["Recalled (wild): A wolf.", "Recalled (tame): A cat."]);
        assert_eq!(recalled(&memory, &opening("dog")), ["Recalled (tame): A dog."]);
        assert_eq!(recalled(&filled(true), &opening("cat")), ["Recalled (tame): A cat."]);
    }
}
