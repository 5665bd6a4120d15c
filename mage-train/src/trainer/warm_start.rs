//! Supervised fine-tuning before RL, on the play of the script or on demonstrations.

use std::sync::Arc;

use mage_env::{Reset, seed};
use mage_policy::{Score, Support};
use rand::RngExt;
use rayon::prelude::*;

use super::Trainer;
use super::environment::Portions;
use super::groups::GroupSource;
use super::loss::Count;
use super::quote_lessons::more_quotes;
use super::step::Optimiser;
use crate::agent::{Learner, Prompter, script};
use crate::data::{Experience, MetaEpisode, Turn};
use crate::error::Result;
use crate::parts::{MemoryStore, Uniform};
use crate::rollout::{Actor, Assignment, Played};

/// Meta-episodes that a new tokenizer takes its words from.
const CORPUS: usize = 256;
/// Meta-episodes that fill the warm start's copy of a memory that outlives tasks.
const STOCK: usize = 48;
/// Tasks tried before an environment that has finished none is taken to be broken.
const REHEARSALS: usize = 3;
/// Meta-episodes in which a teacher that is asked for must speak at least once.
const AUDITIONS: usize = 32;

impl Trainer {
    /// Prompts and answers from scripted play and any demonstrations, for a tokenizer to take its
    /// words from. With `policy.known_words` it is those, and the spare tokens.
    pub fn corpus(&self) -> Result<Vec<String>> {
        self.rehearse(None, true)?;
        if let Some(known) = self.plan.known_words() {
            return Ok(known.vocabulary());
        }
        let mut corpus = Vec::new();
        for (place, env) in
            self.environments.iter().enumerate().filter(|(_, env)| env.plan.weight() > 0.0)
        {
            let played = self.sample("corpus", place, CORPUS)?;
            let episodes = played.iter().flat_map(|played| &played.episodes);
            let seen: Vec<_> = episodes.map(|episode| episode.observation().text.clone()).collect();
            let mut turns: Vec<Turn> = played.into_iter().flat_map(|played| played.turns).collect();
            let prompter = self.prompter(place)?;
            for demonstration in env.demonstrations()?.iter().take(CORPUS) {
                turns.extend(demonstration.turns(&prompter, None)?);
            }
            corpus.extend(turns.into_iter().flat_map(|turn| [turn.prompt, turn.response.text]));
            corpus.extend(seen);
        }
        Ok(corpus)
    }

    /// Takes step `step` of the warm start, counted from 1, and returns its loss. After the last,
    /// call [`Learner::begin_rl`], which for a policy is `freeze_reference`.
    pub fn warm_step(&self, learner: &mut dyn Learner, step: u32) -> Result<f64> {
        let mut turns = self.lesson(learner, step)?;
        self.imitate(learner, step, &mut turns)
    }

    pub(crate) fn imitate(
        &self,
        learner: &mut dyn Learner,
        step: u32,
        turns: &mut [Turn],
    ) -> Result<f64> {
        let settings = &self.plan.recipe.warm_start;
        // Scored over the whole vocabulary, a random action teaches which ones are legal, and so
        // how to read an observation. Scored over the legal ones it would teach nothing.
        // Random quotes are there to even out the choice among passages, so they keep their constraint.
        let unquoted = turns.iter_mut().filter(|turn| !turn.quotes);
        for support in unquoted.flat_map(|turn| &mut turn.response.supports) {
            if let Support::OneOf(_) = support {
                *support = Support::Any;
            }
        }
        self.imitation_step(learner, turns, settings.learning_rate.at(step, settings.steps))
    }

    /// One optimiser step towards the responses of every rank's `turns`. Returns its loss.
    pub(super) fn imitation_step(
        &self,
        learner: &mut dyn Learner,
        turns: &[Turn],
        learning_rate: f64,
    ) -> Result<f64> {
        let counts = self.ranks.gather(turns.iter().map(Count::tokens).collect::<Vec<_>>())?;
        let shares = Count::shares(counts.into_iter().flatten(), false);
        let share = |sample: usize| shares[turns[sample].kind as usize];
        let samples: Vec<_> = turns.iter().map(Turn::sample).collect();
        let loss = |sample, _, _| Score { logprob: -share(sample) as f32, entropy: 0.0 };
        let scores = learner.add_gradient(&samples, 1.0, &loss)?;
        Optimiser::new(&self.plan.recipe, self.ranks, learning_rate).apply(learner)?;
        let total =
            |scores: &Vec<Score>| scores.iter().map(|score| f64::from(score.logprob)).sum::<f64>();
        let loss = scores.iter().enumerate().map(|(sample, scores)| -share(sample) * total(scores));
        Ok(self.ranks.gather(loss.sum::<f64>())?.into_iter().sum())
    }

    /// This rank's turns to imitate in step `step`.
    pub(crate) fn lesson(&self, learner: &dyn Learner, step: u32) -> Result<Vec<Turn>> {
        let recipe = &self.plan.recipe;
        let mut turns = Vec::new();
        let settings = &recipe.warm_start;
        let portions = || Portions::of(&self.environments, false);
        for (purpose, tasks, episodes) in
            [("warm start", settings.tasks, None), ("single", settings.single_tasks, Some(1))]
        {
            let source = self.scripted_source(purpose, step, portions())?;
            if settings.hindsight && episodes.is_some() {
                turns.retain(Turn::is_note);
                turns.extend(self.retold(&source, self.ranks.share(tasks), learner)?);
                continue;
            }
            if episodes.is_some()
                && tasks > 0
                && self.plan.replay_updates() > 0
                && !self.plan.has_teaching()
            {
                turns.retain(Turn::is_note);
                turns.extend(self.labelled_lessons(&source, self.ranks.share(tasks), learner)?);
                continue;
            }
            let mut scripted = Vec::new();
            let mut groups = Vec::new();
            for number in self.ranks.share(tasks) {
                let place = source.portions.draw(purpose, [recipe.seed, step.into()], number);
                let demonstrations = self.environments[place].demonstrations()?;
                groups.push((place, demonstrations.is_empty()));
                if demonstrations.is_empty() {
                    scripted.push(number);
                } else if episodes.is_none() {
                    let mut rng =
                        seed::rng("demonstrations", &[recipe.seed, step.into(), number as u64]);
                    let drawn = demonstrations[rng.random_range(0..demonstrations.len())]
                        .turns(&self.prompter(place)?, Some(learner));
                    turns.extend(
                        drawn.map_err(|error| error.within("in warm_start.demonstrations"))?,
                    );
                }
            }
            let assignments = self.assignments(&source, scripted.clone())?;
            let played = self.scripted(&source, scripted, episodes, Some(learner))?;
            let mut lost = played.all.iter().map(Option::is_none);
            let spoiled = |(place, is_scripted)| (place, is_scripted && lost.next() == Some(true));
            self.judge(played.faults, groups.into_iter().map(spoiled).collect())?;
            for (env, played) in assignments.iter().zip(played.all) {
                let Some(played) = played else { continue };
                if !self.plan.has_teaching() {
                    let limit = recipe.policy.note_tokens;
                    turns.extend(more_quotes(
                        &played,
                        limit,
                        &self.prompter(env.environment)?,
                        learner,
                    )?);
                }
                turns.extend(played.turns);
            }
        }
        Ok(turns)
    }

    /// The turns that hindsight finds in the tasks of these `numbers`.
    fn retold(
        &self,
        source: &GroupSource<'_>,
        numbers: impl IntoIterator<Item = usize>,
        learner: &dyn Learner,
    ) -> Result<Vec<Turn>> {
        let turns = |own: Assignment| {
            let mut request = Reset::new(own.split, own.task);
            request.seed = Prompter::reset_seed(own.env_seed);
            let mut rng = seed::rng("hindsight", &[own.seed]);
            let found = self.environments[own.environment].in_hindsight(&request, &mut rng)?;
            let prompter = self.prompter(own.environment)?;
            found.iter().map(|own| own.turns(&prompter, Some(learner))).collect::<Result<Vec<_>>>()
        };
        let all = self.assignments(source, numbers)?.into_par_iter().map(turns);
        Ok(all.collect::<Result<Vec<_>>>()?.into_iter().flatten().flatten().collect())
    }

    /// Plays a scripted meta-episode in each environment, which shows up missing data, one that never
    /// works, or too small a prompt budget. If it `will_imitate`, it reads any demonstrations too.
    pub(crate) fn rehearse(
        &self,
        learner: Option<&dyn Learner>,
        will_imitate: bool,
    ) -> Result<Vec<MetaEpisode>> {
        let rehearse = |place: usize| {
            let env = &self.environments[place];
            if will_imitate {
                env.demonstrations()?;
            }
            let source = self.scripted_source("rehearsal", 0, Portions::only(place))?;
            let mut first_cause = None;
            for task in 0..REHEARSALS {
                let Played { mut all, mut faults, .. } =
                    self.scripted(&source, [task], None, learner)?;
                if let Some(played) = all.remove(0) {
                    return self.check_teacher(place, will_imitate, &played).map(|()| played);
                }
                first_cause = first_cause.or(faults[place].cause.take());
            }
            Err(env.plan.charged(first_cause.expect("a meta-episode is dropped only for a cause")))
        };
        (0..self.environments.len()).map(rehearse).collect()
    }

    /// Fails if the warm start `will_imitate` a teacher that speaks neither in `played` nor in more play.
    fn check_teacher(&self, place: usize, will_imitate: bool, played: &MetaEpisode) -> Result<()> {
        let plan = &self.environments[place].plan;
        let is_asked = will_imitate && plan.recipe.warm_start.teacher && plan.warm_steps() > 0;
        let speaks = |played: &MetaEpisode| played.turns.iter().any(|turn| turn.is_advised);
        if !is_asked
            || plan.is_held_out()
            || speaks(played)
            || self.sample("sample", place, AUDITIONS)?.iter().any(speaks)
        {
            return Ok(());
        }
        let cause =
            format!("in {AUDITIONS} tasks the environment's teacher never gave a legal action");
        Err(plan.charged(plan.error("warm_start.teacher", cause)))
    }

    /// Plays `count` scripted meta-episodes in the environment at `place`, and leaves out any that fail.
    pub(crate) fn sample(
        &self,
        purpose: &str,
        place: usize,
        count: usize,
    ) -> Result<Vec<MetaEpisode>> {
        let source = self.scripted_source(purpose, 0, Portions::only(place))?;
        Ok(self.scripted(&source, 0..count, None, None)?.all.into_iter().flatten().collect())
    }

    pub(super) fn scripted_source<'a>(
        &self,
        purpose: &'a str,
        step: u32,
        portions: Portions,
    ) -> Result<GroupSource<'a>> {
        let pools = self.environments.iter().map(|env| env.plan.pool()).collect::<Result<_>>()?;
        Ok(GroupSource {
            purpose,
            step,
            tasks: &Uniform,
            portions,
            pools,
            size: |_| 1,
            shares_env_seed: false,
        })
    }

    /// A meta-episode for each of `numbers`.
    fn scripted(
        &self,
        source: &GroupSource<'_>,
        numbers: impl IntoIterator<Item = usize>,
        episodes: Option<u32>,
        learner: Option<&dyn Learner>,
    ) -> Result<Played> {
        let mut memory = self.method.memory.clone();
        let assignments = self.assignments(source, numbers)?;
        if memory.outlives_tasks() && !assignments.is_empty() {
            let portions = Portions(source.portions.0.clone());
            let stock = self.scripted_source("stock", source.step, portions)?;
            let stock =
                self.follow_script(&self.assignments(&stock, 0..STOCK)?, &memory, Some(1), None)?;
            let shift = seed::derive("stock", &[self.plan.recipe.seed, source.step.into()]);
            let groups = stock.all.iter().flatten().map(|played| {
                let mut member = Experience::from(played);
                member.episodes.iter_mut().for_each(|episode| script::falsify(episode, shift));
                vec![member]
            });
            dyn_clone::arc_make_mut(&mut memory).commit(&Vec::from_iter(groups));
        }
        self.follow_script(&assignments, &memory, episodes, learner)
    }

    pub(super) fn follow_script(
        &self,
        assignments: &[Assignment],
        memory: &Arc<dyn MemoryStore>,
        episodes: Option<u32>,
        learner: Option<&dyn Learner>,
    ) -> Result<Played> {
        let mut rollout = self.rollout()?;
        for rules in &mut rollout.rules {
            // By default every episode is played, so that notes are taught even where a teacher always
            // wins. What sizes the budgets or gives the tokenizer its words always plays them all.
            rules.stop_on_win = learner.is_some() && self.plan.recipe.warm_start.stop_on_win;
            rules.episodes = episodes.unwrap_or(rules.episodes);
            rules.prompter.memory = memory.clone();
            rules.prompter.is_training = true;
        }
        rollout.play(assignments, &mut Actor::Script(learner))
    }

    pub(super) fn assignments(
        &self,
        source: &GroupSource<'_>,
        numbers: impl IntoIterator<Item = usize>,
    ) -> Result<Vec<Assignment>> {
        let groups = numbers.into_iter().map(|number| self.members(source, number));
        Ok(groups.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }
}
