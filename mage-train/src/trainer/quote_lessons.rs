//! The warm start of notes that quote: random quotes, which even out the choice among passages, and
//! [labels](super::replays) under random quotes, which teach the agent to read them.

use mage_env::seed;
use mage_policy::Decoding;
use rayon::prelude::*;

use super::Trainer;
use super::environment::Portions;
use super::groups::GroupSource;
use super::replays::Label;
use crate::agent::{Learner, Prompter, reader, script};
use crate::data::{MetaEpisode, Turn};
use crate::error::Result;
use crate::parts::Cue;

/// The random quotes of an episode that are imitated beside the one that was played.
const MORE_QUOTES: usize = 5;
/// The quotes that a label is taught under have this many times a note's limit, so that more of
/// them hold what the label depends on.
const LONGER: usize = 3;

impl Trainer {
    /// The labelled turns of the tasks of these `numbers`, as the script plays them.
    pub(super) fn labelled_lessons(
        &self,
        source: &GroupSource<'_>,
        numbers: impl IntoIterator<Item = usize>,
        learner: &dyn Learner,
    ) -> Result<Vec<Turn>> {
        let limit = LONGER * self.plan.recipe.policy.note_tokens;
        let lessons = |(place, mut played, labels): (usize, MetaEpisode, Vec<Label>)| {
            let prompter = self.prompter(place)?;
            let mut rng = seed::rng("longer quotes", &[played.seed]);
            for number in (0..played.episodes.len()).filter(|_| prompter.quotes) {
                let (earlier, later) = played.episodes.split_at_mut(number);
                let note = script::quotes(&prompter, (earlier, &later[0]), limit, &mut rng);
                prompter.keep_note(earlier, &mut later[0], Some(note));
            }
            let tokenise =
                |answer: &str, decoding: &Decoding<'_>| learner.tokenise(answer, decoding);
            // A prompt that such long notes would overflow gives no lesson.
            let turn = |label: &Label| {
                label.turn(&played, &prompter, (&reader(learner), &tokenise)).ok()?
            };
            Ok(Vec::from_iter(labels.iter().filter_map(turn)))
        };
        let all = self.labelled(source, numbers)?.into_par_iter().map(lessons);
        Ok(all.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    /// The share of `count` scripted meta-episodes, in the environment at `place`, that get a label.
    pub(crate) fn labelled_share(&self, place: usize, count: usize) -> Result<f64> {
        let all =
            self.labelled(&self.scripted_source("sample", 0, Portions::only(place))?, 0..count)?;
        Ok(all.iter().filter(|(.., labels)| !labels.is_empty()).count() as f64 / count as f64)
    }

    /// Each scripted meta-episode that comes to its end, with its environment's place and its labels.
    fn labelled(
        &self,
        source: &GroupSource<'_>,
        numbers: impl IntoIterator<Item = usize>,
    ) -> Result<Vec<(usize, MetaEpisode, Vec<Label>)>> {
        let assignments = self.assignments(source, numbers)?;
        let played = self.follow_script(&assignments, &self.method.memory, None, None)?.all;
        let sound =
            assignments.par_iter().zip(played).filter_map(|(own, played)| Some((own, played?)));
        sound
            .map(|(own, played)| {
                let labels = self.environments[own.environment].labels(&played, own.env_seed)?;
                Ok((own.environment, played, labels))
            })
            .collect()
    }
}

/// Further random quotes of up to `limit` tokens for each note of `played`, if its notes quote. They
/// share its prompt, and so cost little.
pub(super) fn more_quotes(
    played: &MetaEpisode,
    limit: usize,
    prompter: &Prompter,
    learner: &dyn Learner,
) -> Result<Vec<Turn>> {
    let mut turns = Vec::new();
    let mut rng = seed::rng("more quotes", &[played.seed]);
    for number in played.turns.iter().filter(|turn| turn.quotes).map(|turn| turn.episode as usize) {
        let (earlier, episode) = (&played.episodes[..number - 1], &played.episodes[number - 1]);
        let open =
            prompter.open(&Cue::reflect(), earlier, (number, episode), Some(&reader(learner)))?;
        for mut turn in vec![open; MORE_QUOTES] {
            let note = script::quotes(prompter, (earlier, episode), limit, &mut rng);
            prompter.dictate(&mut turn, episode.observation(), &note, Some(learner))?;
            turns.push(turn);
        }
    }
    Ok(turns)
}
