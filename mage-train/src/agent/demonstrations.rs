//! Transcripts to imitate. Their prompts are written afresh, so the demonstrator may have had
//! other wording, another memory or another kind of decoding.

use std::path::PathBuf;

use mage_context::{EpisodeRecord, match_action};
use mage_env::{Observation, Opening, Reset, Split, Step};

use super::{Learner, Prompter, Tokens, reader, script};
use crate::data::{Kind, Transcript, TranscriptEpisode, Turn};
use crate::error::Result;
use crate::plan::Plan;
use crate::world::World;

/// How many transcripts that name no split are held against the environment's tasks.
const PROBES: usize = 8;

/// A demonstrated meta-episode. A step is valid if its action is to be imitated.
pub(crate) struct Demonstration(pub Vec<EpisodeRecord>);

/// The demonstrations in the file that `key` names, if it names one.
pub(crate) fn read(plan: &Plan, world: &World, key: &str) -> Result<Vec<Demonstration>> {
    let path = &PathBuf::from(plan.get(key).unwrap_or_default());
    if path.as_os_str().is_empty() {
        return Ok(Vec::new());
    }
    let transcripts = Transcript::read(path).map_err(|error| plan.error(key, error))?;
    let unnamed = split_of(&transcripts, plan, world);
    let mut all = Vec::new();
    for (number, transcript) in (1..).zip(transcripts) {
        let held_out = match transcript.split.or(unnamed) {
            Some(Split::Test) => Some("test"),
            Some(Split::Validation) if plan.recipe.eval.every > 0 => Some("validation"),
            _ => None,
        };
        if let Some(split) = held_out {
            return Err(plan.error(key, format!(
                "transcript {number} is of a {split} task, which the run will be judged on. Record \
                 others with `mage eval --training`"
            )));
        }
        let episodes =
            (1..).zip(&transcript.episodes).map(|(n, seen)| episode(&transcript, n, seen));
        let episodes = episodes.collect::<std::result::Result<Vec<_>, _>>();
        let episodes =
            episodes.map_err(|cause| plan.error(key, format!("transcript {number}: {cause}")))?;
        if episodes.iter().flat_map(|episode| &episode.steps).any(|step| step.result.valid) {
            all.push(Demonstration(episodes));
        }
    }
    if all.is_empty() {
        return Err(plan.error(key, format!("{} holds no valid action", path.display())));
    }
    Ok(all)
}

/// The split of transcripts that name none, if the tasks of only one open as they all do.
fn split_of(transcripts: &[Transcript], plan: &Plan, world: &World) -> Option<Split> {
    let unnamed = || transcripts.iter().filter(|one| one.split.is_none()).take(PROBES);
    let opens_as = |transcript: &Transcript, split: Split| {
        let mut request = Reset::new(split, transcript.task);
        request.opponent = transcript.opponent.clone();
        request.seat = transcript.seat;
        let opening = world.seated(plan).ok().and_then(|mut env| env.reset(&request).ok());
        opening.zip(transcript.episodes.first()).is_some_and(|(opening, first)| {
            first.instructions == Some(opening.instructions)
                && first.observations.first() == Some(&opening.observation.text)
        })
    };
    let splits = [Split::Train, Split::Validation, Split::Test].into_iter();
    let alike: Vec<Split> =
        splits.filter(|&split| unnamed().all(|one| opens_as(one, split))).collect();
    if let [only] = alike[..] { Some(only) } else { None }
}

fn episode(
    transcript: &Transcript,
    number: u32,
    seen: &TranscriptEpisode,
) -> std::result::Result<EpisodeRecord, &'static str> {
    let observation = |index: usize| {
        let text = seen.observations.get(index).ok_or("an action has no observation after it")?;
        let mut observation = Observation::new(text);
        observation.actions = seen.actions.get(index).cloned().flatten();
        Ok::<_, &str>(observation)
    };
    let rules = seen.instructions.as_ref().ok_or("an episode has no `instructions`")?;
    let mut opening = Opening::new(rules, observation(0)?).with_tools(seen.tools.clone());
    opening.messages = seen.messages.clone();
    let mut episode = EpisodeRecord::new(opening);
    for turn in transcript.turns.iter().filter(|turn| turn.episode == number) {
        if turn.kind == Kind::Reflect && !turn.aside {
            episode.note = turn.note.clone().filter(|_| turn.valid);
        }
        if turn.kind != Kind::Act {
            continue;
        }
        let action = turn.action.as_ref().ok_or("a turn has no `action`")?;
        let legal = match &episode.observation().actions {
            Some(legal) if !legal.is_empty() => match_action(action, legal),
            _ => Some(action.clone()),
        };
        let mut step = Step::new(observation(episode.steps.len() + 1)?, turn.reward.unwrap_or(0.0));
        step.valid = turn.valid && legal.is_some();
        step.done = episode.steps.len() + 2 == seen.observations.len();
        episode.push(legal.unwrap_or_else(|| action.clone()), step);
    }
    // The opponent ended it before the agent's first turn.
    if episode.steps.is_empty() && seen.observations.len() == 2 {
        let mut ending = Step::new(observation(1)?, seen.reward).invalid();
        ending.done = true;
        episode.push("", ending);
    }
    Ok(episode)
}

impl Demonstration {
    /// Its valid actions and notes, with any asides' examples, in `learner`'s tokens if there is one yet.
    pub fn turns(&self, prompter: &Prompter, learner: Option<&dyn Learner>) -> Result<Vec<Turn>> {
        let count = learner.map(reader);
        let count = count.as_ref().map(|count| count as &Tokens<'_>);
        let mut turns = Vec::new();
        let mut episodes = self.0.clone();
        prompter.replay_notes(&mut episodes);
        for (index, whole) in episodes.iter().enumerate() {
            // The turns at one observation, of which the action or the note says `content`.
            let mut add = |episode: &EpisodeRecord, content: &str| -> Result<()> {
                let first = turns.len();
                while let Some(cue) = prompter.cue(episode, &turns[first..], true)? {
                    let mut turn =
                        prompter.open(&cue, &episodes[..index], (index + 1, episode), count)?;
                    let aside = cue.is_aside.then(|| script::aside(episode, &cue.example, content));
                    let content = aside.as_deref().unwrap_or(content);
                    prompter.dictate(&mut turn, episode.observation(), content, learner)?;
                    turns.push(turn);
                    if cue.kind == Kind::Act {
                        break;
                    }
                }
                Ok(())
            };
            let mut so_far = EpisodeRecord::new(whole.opening.clone());
            for step in &whole.steps {
                if step.result.valid {
                    add(&so_far, &step.action)?;
                }
                so_far.steps.push(step.clone());
            }
            if let Some(note) = whole.note.as_ref().filter(|_| so_far.done()) {
                add(&so_far, note)?;
            }
        }
        Ok(turns)
    }
}
