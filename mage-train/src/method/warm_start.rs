//! Imitation before RL, of the script or of demonstrations.

use mage_env::seed;
use mage_policy::{Policy, Score, Support};
use rand::RngExt;

use super::learn::{Size, optimiser, token_shares};
use crate::agent::Prompter;
use crate::agent::demonstrations::{self, Demonstration};
use crate::error::Result;
use crate::rollout::{Actor, Played, Rollout};
use crate::{Error, MetaEpisode, Trainer, Turn};

/// Meta-episodes that a new tokenizer takes its words from.
const CORPUS: usize = 256;
/// Tasks tried before an environment that has finished none is taken to be broken.
const REHEARSALS: usize = 3;

impl Trainer<'_> {
    /// Prompts and answers from scripted play and any demonstrations, for a tokenizer to take its
    /// words from.
    pub fn corpus(&self) -> Result<Vec<String>> {
        self.gather_corpus().map_err(Error::flat)
    }

    /// Takes step `step` of the warm start, counted from 1, and returns its loss. After the last,
    /// call [`Policy::freeze_reference`].
    pub fn warm_step(&self, policy: &mut dyn Policy, step: u32) -> Result<f64> {
        self.lesson(policy, step)
            .and_then(|turns| self.imitate(policy, step, turns))
            .map_err(Error::flat)
    }

    fn gather_corpus(&self) -> Result<Vec<String>> {
        self.rehearse(None, true)?;
        let played: Vec<_> =
            self.scripted("corpus", 0, 0..CORPUS, None, None)?.all.into_iter().flatten().collect();
        let episodes = played.iter().flat_map(|played| &played.episodes);
        let seen: Vec<_> = episodes.map(|episode| episode.observation().text.clone()).collect();
        let mut turns: Vec<Turn> = played.into_iter().flat_map(|played| played.turns).collect();
        let prompter = Prompter::new(self.config)?;
        for demonstration in self.demonstrations()?.iter().take(CORPUS) {
            turns.extend(demonstration.turns(&prompter, None)?);
        }
        Ok(turns
            .into_iter()
            .flat_map(|turn| [turn.prompt, turn.response.text])
            .chain(seen)
            .collect())
    }

    pub(crate) fn imitate(
        &self,
        policy: &mut dyn Policy,
        step: u32,
        mut turns: Vec<Turn>,
    ) -> Result<f64> {
        let settings = &self.config.recipe.warm_start;
        // Scored over the whole vocabulary, a random action teaches which ones are legal, and so
        // how to read an observation. Scored over the legal ones it would teach nothing.
        for support in turns.iter_mut().flat_map(|turn| &mut turn.response.supports) {
            if let Support::OneOf(_) = support {
                *support = Support::Any;
            }
        }
        let sizes = self.team.gather(turns.iter().map(Size::of).collect::<Vec<_>>())?;
        let shares = token_shares(sizes.into_iter().flatten(), false);
        let share = |sample: usize| shares[turns[sample].kind as usize];
        let samples: Vec<_> = turns.iter().map(Turn::sample).collect();
        let loss = |sample, _, _| Score { logprob: -share(sample) as f32, entropy: 0.0 };
        let scores = policy.backward(&samples, 1.0, &loss).map_err(Error::caused)?;
        self.team.sum_gradients(policy)?;
        let learning_rate = settings.learning_rate.at(step, settings.steps);
        policy.step(&optimiser(self.config, learning_rate)).map_err(Error::caused)?;
        let total =
            |scores: &Vec<Score>| scores.iter().map(|score| f64::from(score.logprob)).sum::<f64>();
        let loss = scores.iter().enumerate().map(|(sample, scores)| -share(sample) * total(scores));
        Ok(self.team.gather(loss.sum::<f64>())?.into_iter().sum())
    }

    /// This rank's turns to imitate in step `step`.
    pub(crate) fn lesson(&self, policy: &dyn Policy, step: u32) -> Result<Vec<Turn>> {
        let (recipe, mut turns) = (&self.config.recipe, Vec::new());
        let (settings, demonstrations) = (&recipe.warm_start, self.demonstrations()?);
        if !demonstrations.is_empty() {
            let prompter = Prompter::new(self.config)?;
            for number in self.team.share(settings.tasks) {
                let mut rng =
                    seed::rng("demonstrations", &[recipe.seed, step.into(), number as u64]);
                let drawn = demonstrations[rng.random_range(0..demonstrations.len())]
                    .turns(&prompter, Some(policy));
                turns.extend(drawn.map_err(|error| error.within("in warm_start.demonstrations"))?);
            }
            return Ok(turns);
        }
        for (purpose, tasks, episodes) in
            [("warm start", settings.tasks, None), ("single", settings.single_tasks, Some(1))]
        {
            let played =
                self.scripted(purpose, step, self.team.share(tasks), episodes, Some(policy))?;
            self.judge(played.cause, played.all.iter().map(Option::is_none).collect())?;
            turns.extend(played.all.into_iter().flatten().flat_map(|played| played.turns));
        }
        Ok(turns)
    }

    /// Plays one scripted meta-episode, which shows up missing data, an environment that never
    /// works, or too small a prompt budget. If it `will_imitate`, it reads any demonstrations too.
    pub(crate) fn rehearse(
        &self,
        policy: Option<&dyn Policy>,
        will_imitate: bool,
    ) -> Result<MetaEpisode> {
        if will_imitate {
            self.demonstrations()?;
        }
        let mut first_cause = None;
        for task in 0..REHEARSALS {
            let Played { mut all, cause, .. } =
                self.scripted("rehearsal", 0, task..task + 1, None, policy)?;
            if let Some(played) = all.remove(0) {
                return Ok(played);
            }
            first_cause = first_cause.or(cause);
        }
        Err(first_cause.expect("a meta-episode is dropped only for a cause"))
    }

    /// Those of `count` scripted meta-episodes that come to their end.
    pub(crate) fn sample(&self, count: usize) -> Result<Vec<MetaEpisode>> {
        Ok(self.scripted("sample", 0, 0..count, None, None)?.all.into_iter().flatten().collect())
    }

    fn demonstrations(&self) -> Result<&[Demonstration]> {
        let wanted = self.config.warm_steps() > 0;
        let read =
            || if wanted { demonstrations::read(self.config, self.world) } else { Ok(Vec::new()) };
        self.demonstrations.get_or_init(read).as_deref().map_err(Clone::clone)
    }

    /// A training meta-episode for each of `numbers`.
    fn scripted(
        &self,
        purpose: &str,
        step: u32,
        numbers: impl Iterator<Item = usize>,
        episodes: Option<u32>,
        policy: Option<&dyn Policy>,
    ) -> Result<Played> {
        let assignments = self.groups(purpose, step, numbers, 1, self.config.pool()?.as_ref());
        let mut rollout = Rollout::new(self.config, self.world);
        rollout.episodes = episodes.unwrap_or(rollout.episodes);
        // Every episode is played, so that notes are taught even where a teacher always wins.
        rollout.stop_on_win = false;
        rollout.play(&assignments, &mut Actor::Script(policy))
    }
}
