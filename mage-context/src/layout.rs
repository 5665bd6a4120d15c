//! The options for what a prompt shows, and writing an episode under them.

use serde::{Deserialize, Serialize};

use crate::text::push_words;
use crate::{EpisodeRecord, Style, Wording};

/// The options for building prompts: what they show, and how many tokens they may have.
///
/// A prompt runs from its most shared part to its least: the instructions, how to answer, the
/// memory, this episode, and one line that asks for an action or a note. A *note* is the
/// reflection that an agent writes after an episode, for its later episodes on the same task.
///
/// A prompt over [`max_tokens`](Self::max_tokens) loses, oldest first and only as far as it must,
/// the earlier episodes' histories, then this episode's earlier steps, and last their notes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Layout {
    /// How the agent is told to answer. Bare by default.
    pub style: Style,
    /// The most tokens that a prompt may have, as the caller counts them. 4,096 by default.
    pub max_tokens: usize,
    /// The size of a memory that is [rewritten](crate::Memory::Rewrite) or a
    /// [window](crate::Memory::Window), in [rough tokens](crate::rough_tokens). 128 by default.
    pub memory_tokens: usize,
    /// How many earlier steps of this episode an action prompt shows. By default all, as a
    /// reflection prompt and history always do.
    pub recent_steps: Option<usize>,
    /// Whether an earlier step shows its observation as well as its action; the latest observation
    /// always shows. On by default. Turn it off where an observation holds the whole state.
    pub earlier_observations: bool,
    /// Whether the last line of an action prompt lists the legal actions. On by default.
    pub list_actions: bool,
    /// Whether a finished episode ends with its total reward. On by default. Turn it off where the
    /// last observation already tells how it went.
    pub show_reward: bool,
    /// The fixed sentences of a prompt, such as its headings and its last line.
    pub wording: Wording,
}

impl Default for Layout {
    fn default() -> Self {
        Self {
            style: Style::default(),
            max_tokens: 4096,
            memory_tokens: 128,
            recent_steps: None,
            earlier_observations: true,
            list_actions: true,
            show_reward: true,
            wording: Wording::default(),
        }
    }
}

/// Writes the last `steps` steps of `episode`, and its latest observation.
pub(crate) fn write_episode(
    out: &mut String,
    layout: &Layout,
    episode: &EpisodeRecord,
    steps: usize,
) {
    for (index, step) in episode.steps.iter().enumerate().skip(episode.steps.len() - steps) {
        if layout.earlier_observations {
            out.extend([episode.observation_after(index).text.trim_end(), "\n"]);
        }
        out.push_str(&layout.wording.action);
        push_words(out, &step.action);
        out.push('\n');
    }
    out.extend([episode.observation().text.trim_end(), "\n"]);
    write_reward(out, layout, episode);
}

pub(crate) fn write_reward(out: &mut String, layout: &Layout, episode: &EpisodeRecord) {
    if layout.show_reward && episode.done() {
        out.extend([&layout.wording.reward.replace("{reward}", &episode.reward_text()), "\n"]);
    }
}
