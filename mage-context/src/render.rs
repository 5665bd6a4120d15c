//! The wording of prompts.

use std::fmt::Write;

use crate::text::{push_words, words};
use crate::{EpisodeRecord, Layout, Style};

// The wording is the same for every kind of memory, so that runs can share a warm start.
const READING: &str = "Below is your memory, if any, then this episode; > marks your actions.";
const ANSWER_BARE: &str =
    "Reply with only your action or, when asked, a short note to help you next episode.";
const ANSWER_TAGGED: &str = "Put your action in <action></action> or, when asked, a short note to \
    help you next episode in <remark></remark>.";

/// What the last line asks for.
#[derive(Clone, Copy)]
pub(crate) enum Request {
    Action,
    Note,
}

/// All that one prompt could show.
pub(crate) struct Draft<'a> {
    pub layout: &'a Layout,
    pub memory: &'a [EpisodeRecord],
    pub episode: &'a EpisodeRecord,
    pub request: Request,
}

impl Draft<'_> {
    /// How many pieces may be trimmed. A piece is a history, a note or a step.
    pub fn possible_cuts(&self) -> usize {
        self.histories() + self.notes() + self.steps()
    }

    /// Replaces `out` with the prompt, less its first `cuts` pieces in the order of trimming.
    pub fn write(&self, out: &mut String, cuts: usize) {
        let cut_notes = cuts.saturating_sub(self.histories());
        let cut_steps = cut_notes.saturating_sub(self.notes());
        let histories = cuts..self.histories();
        let notes = cut_notes..self.notes();

        out.clear();
        let answer = match self.layout.style {
            Style::Bare => ANSWER_BARE,
            Style::Tagged => ANSWER_TAGGED,
        };
        out.extend([self.episode.opening.instructions.trim_end(), "\n", READING, " ", answer]);
        out.push_str("\n\n");

        for (index, earlier) in self.memory.iter().enumerate() {
            if histories.contains(&index) {
                // Writing to a string cannot fail.
                let _ = writeln!(out, "Episode {}:", index + 1);
                self.write_episode(out, earlier, earlier.steps.len());
            }
            let note = earlier.note.as_deref().unwrap_or_default();
            if notes.contains(&index) && words(note).next().is_some() {
                let _ = write!(out, "Note {}:", index + 1);
                push_words(out, note);
                out.push('\n');
            }
        }
        // A note ends with its line, but a history would run on into this episode.
        if !histories.is_empty() {
            out.push_str("Now:\n");
        }
        self.write_episode(out, self.episode, self.steps() - cut_steps);
        self.write_request(out);
    }

    fn histories(&self) -> usize {
        if self.layout.memory.has_history() { self.memory.len() } else { 0 }
    }

    fn notes(&self) -> usize {
        if self.layout.memory.has_notes() { self.memory.len() } else { 0 }
    }

    fn steps(&self) -> usize {
        match (self.request, self.layout.recent_steps) {
            (Request::Action, Some(recent)) => self.episode.steps.len().min(recent),
            _ => self.episode.steps.len(),
        }
    }

    /// Writes the last `steps` steps of `episode`, and its latest observation.
    fn write_episode(&self, out: &mut String, episode: &EpisodeRecord, steps: usize) {
        for (index, step) in episode.steps.iter().enumerate().skip(episode.steps.len() - steps) {
            if self.layout.earlier_observations {
                out.extend([episode.observation_after(index).text.trim_end(), "\n"]);
            }
            out.push('>');
            push_words(out, &step.action);
            out.push('\n');
        }
        out.extend([episode.observation().text.trim_end(), "\n"]);
        if self.layout.show_reward && episode.done() {
            // Rounding hides the error in sums such as 0.1 + 0.2, and adding 0 turns −0 into 0.
            let _ = writeln!(out, "Reward: {}", (episode.reward() * 1e3).round() / 1e3 + 0.0);
        }
    }

    fn write_request(&self, out: &mut String) {
        let actions = self.episode.observation().actions.as_deref().unwrap_or_default();
        match self.request {
            Request::Note => out.push_str("Write your note."),
            Request::Action if self.layout.list_actions && !actions.is_empty() => {
                let commas = actions.iter().any(|action| action.contains(','));
                out.push_str("Options:");
                for (index, action) in actions.iter().enumerate() {
                    if index > 0 {
                        out.push(if commas { ';' } else { ',' });
                    }
                    push_words(out, action);
                }
            }
            Request::Action => out.push_str("Your action?"),
        }
    }
}
