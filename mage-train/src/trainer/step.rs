//! Dividing an update into optimiser steps, and taking one.

use mage_env::seed;
use mage_policy::{AdamW, Score, Scores};
use rand::seq::SliceRandom;

use super::loss::{Count, Example, TotalLoss};
use super::step_limit::StepLimit;
use crate::agent::Learner;
use crate::data::Turn;
use crate::error::{Error, Result};
use crate::parts::Term;
use crate::ranks::Ranks;
use crate::recipe::{ModelKind, Recipe, TrainKeys};
use crate::report::UpdateTally;

/// Past this width, Muon's matmuls on the host would take longer than the update.
const MUON_WIDTH: usize = 256;

/// This rank's part of one step.
pub(super) struct Minibatch<'a> {
    examples: Vec<&'a Example<'a>>,
    /// [`Count::shares`], over all ranks.
    shares: [f64; 2],
}

/// The steps of one update, whose seed and number are `path`. `examples` has a list for each group.
pub(super) fn minibatches<'a>(
    examples: &'a [Vec<Example<'a>>],
    loss: &TotalLoss<'_>,
    keys: &TrainKeys,
    ranks: Ranks,
    path: [u64; 2],
) -> Result<Vec<Minibatch<'a>>> {
    let count =
        |group: &Vec<Example<'_>>| group.iter().map(|example| loss.count(example.turn)).collect();
    let counts: Vec<Vec<Count>> = ranks.collect(examples.iter().map(count).collect())?;
    let mut order: Vec<usize> = (0..counts.len()).collect();
    let mut all = Vec::new();
    for epoch in 0..keys.epochs {
        // Whole groups are shuffled, since a group's turns share the most tokens.
        if epoch > 0 {
            order.shuffle(&mut seed::rng("minibatches", &[path[0], path[1], epoch.into()]));
        }
        // All ranks divide the same list of everyone's turns, so that they take the same steps.
        let mut turns: Vec<(usize, usize)> =
            order.iter().flat_map(|&g| (0..counts[g].len()).map(move |t| (g, t))).collect();
        if keys.spread {
            turns.sort_by_key(|&(_, turn)| turn);
        }
        all.extend(even_parts(&turns, keys.minibatch).map(|part| Minibatch {
            examples:
                part.iter().filter_map(|&(g, t)| Some(&examples[ranks.place(g)?][t])).collect(),
            shares: Count::shares(part.iter().map(|&(g, t)| counts[g][t]), loss.pooled),
        }));
    }
    Ok(all)
}

/// As few parts as hold at most `most` each, and as equal as can be. 0 is no limit.
fn even_parts<T>(turns: &[T], most: usize) -> impl Iterator<Item = &[T]> {
    let total = turns.len();
    let count = total.div_ceil(if most == 0 { usize::MAX } else { most });
    (0..count).map(move |part| &turns[part * total / count..(part + 1) * total / count])
}

/// An example that has something to teach in this step.
struct Lesson<'a> {
    example: &'a Example<'a>,
    weight: f64,
    /// For each token of its response. Empty where the objective is asked token by token.
    terms: Vec<Term>,
}

impl Lesson<'_> {
    /// A term that is missing is not finite, and so stops the step.
    fn term(&self, loss: &TotalLoss<'_>, index: usize, score: Score) -> Term {
        let alone = || loss.terms(self.example, &[index], &[score.logprob.into()]).pop();
        let missing = Term { slope: f64::NAN, ..Term::default() };
        self.terms.get(index).copied().or_else(alone).unwrap_or(missing)
    }
}

pub(super) struct Optimiser {
    settings: AdamW,
    ranks: Ranks,
    max_step_kl: f64,
}

impl Optimiser {
    pub fn new(recipe: &Recipe, ranks: Ranks, learning_rate: f64) -> Self {
        let Recipe { train, policy, .. } = recipe;
        let suits_muon = match policy.kind() {
            ModelKind::Tiny => policy.lora_rank == 0 && policy.tiny.width <= MUON_WIDTH,
            _ => policy.lora_rank > 0,
        };
        let mut settings = AdamW::new(learning_rate as f32);
        settings.weight_decay = train.weight_decay as f32;
        settings.max_norm = train.max_grad_norm as f32;
        settings.muon = train.muon && suits_muon;
        Self { settings, ranks, max_step_kl: train.max_step_kl }
    }

    /// Adds up the ranks' gradients, and applies that. Returns its norm.
    pub fn apply(&self, learner: &mut dyn Learner) -> Result<f32> {
        if self.ranks.size() > 1 {
            let weights = learner.weights_for("training on several ranks")?;
            if !weights.is_sharded() {
                weights.edit_gradient(&mut |gradient| self.ranks.sum(gradient))?;
            }
        }
        learner.take_step(&self.settings)
    }

    pub fn step(
        &self,
        learner: &mut dyn Learner,
        loss: &TotalLoss<'_>,
        minibatch: &Minibatch<'_>,
        tally: &mut UpdateTally,
    ) -> Result<()> {
        let lessons = lessons(learner, loss, minibatch, tally)?;
        let turns: Vec<&Turn> = lessons.iter().map(|lesson| lesson.example.turn).collect();
        let scores = loss.pass(&turns, |places, samples, temperature| {
            learner.add_gradient(samples, temperature, &|sample, index, score| {
                let lesson = &lessons[places[sample]];
                let token =
                    loss.token(lesson.example, index, score, lesson.term(loss, index, score));
                Score {
                    logprob: (lesson.weight * token.d_logprob) as f32,
                    entropy: (lesson.weight * token.d_entropy) as f32,
                }
            })
        })?;

        if self.conclude(learner, loss, (&turns, &scores), tally)? {
            record(loss, &lessons, &scores, tally);
        }
        Ok(())
    }

    /// Applies the gradient of `turns`, within the limit on a step. Returns whether it was finite.
    pub fn conclude(
        &self,
        learner: &mut dyn Learner,
        loss: &TotalLoss<'_>,
        (turns, scores): (&[&Turn], &Scores),
        tally: &mut UpdateTally,
    ) -> Result<bool> {
        let limit = StepLimit::before_step(self.max_step_kl, learner)?;
        let norm = self.apply(learner)?;
        if !norm.is_finite() {
            tally.skipped += 1;
            return Ok(false);
        }
        if let Some(limit) = limit {
            tally.cut.add(1.0 - limit.enforce(learner, loss, self.ranks, turns, scores)?);
        }
        tally.norm.add(norm);
        Ok(true)
    }
}

/// A turn with nothing to teach counts in the step's mean, but costs no backward pass.
fn lessons<'a>(
    learner: &mut dyn Learner,
    loss: &TotalLoss<'_>,
    minibatch: &Minibatch<'a>,
    tally: &mut UpdateTally,
) -> Result<Vec<Lesson<'a>>> {
    let is_tokenwise = loss.objective.is_tokenwise();
    // Until the weights have moved, a token's log-prob is the one that it was sampled with.
    let mut present = None;
    if !is_tokenwise && tally.norm.count > 0 {
        let turns: Vec<&Turn> = minibatch.examples.iter().map(|example| example.turn).collect();
        present = Some(
            loss.pass(&turns, |_, samples, temperature| learner.scores(samples, temperature))?,
        );
    }

    let mut lessons = Vec::new();
    for (place, &example) in minibatch.examples.iter().enumerate() {
        let response = &example.turn.response;
        let mut terms = Vec::new();
        let mut has_gradient = example.advantage != 0.0;
        if !is_tokenwise {
            terms = turn_terms(loss, example, present.as_ref().map(|all| &all[place][..]))?;
            has_gradient = terms.iter().any(|term| *term != Term::default());
        }
        let weight = loss.weight(example.turn, minibatch.shares);
        if weight != 0.0 && (has_gradient || loss.regularises(example)) {
            lessons.push(Lesson { example, weight, terms });
            continue;
        }
        // A sampled token's surprise is an unbiased estimate of the entropy that it was sampled with.
        let entropy = &mut tally.entropy[example.turn.kind as usize];
        response.drawn().for_each(|index| entropy.add(-response.logprobs[index]));
    }
    Ok(lessons)
}

/// The objective's term for each token of `example`'s response. A forced token's is 0.
fn turn_terms(
    loss: &TotalLoss<'_>,
    example: &Example<'_>,
    present: Option<&[Score]>,
) -> Result<Vec<Term>> {
    let response = &example.turn.response;
    let drawn: Vec<usize> = response.drawn().collect();
    let mut all = vec![Term::default(); response.tokens.len()];
    if drawn.is_empty() {
        return Ok(all);
    }
    let logprob = |&at: &usize| present.map_or(response.logprobs[at], |scores| scores[at].logprob);
    let terms =
        loss.terms(example, &drawn, &Vec::from_iter(drawn.iter().map(logprob).map(f64::from)));
    if terms.len() != drawn.len() {
        return Err(Error::Failed("the objective must give a term for each sampled token".into()));
    }
    drawn.into_iter().zip(terms).for_each(|(at, term)| all[at] = term);
    Ok(all)
}

fn record(loss: &TotalLoss<'_>, lessons: &[Lesson<'_>], scores: &Scores, tally: &mut UpdateTally) {
    let mut total = 0.0;
    let mut gap = 0.0_f64;
    for (lesson, scores) in lessons.iter().zip(scores) {
        let Turn { response, kind, .. } = lesson.example.turn;
        for index in response.drawn() {
            let score = scores[index];
            let term = lesson.term(loss, index, score);
            let token = loss.token(lesson.example, index, score, term);
            total += lesson.weight * token.loss;
            gap = gap.max((f64::from(score.logprob) - f64::from(response.logprobs[index])).abs());
            tally.entropy[*kind as usize].add(score.entropy);
            tally.clipped.add(term.clipped);
            token.kl.into_iter().for_each(|kl| tally.kl.add(kl));
        }
    }
    tally.loss.add(total);
    tally.first_gap.get_or_insert(gap);
}

#[cfg(test)]
mod tests {
    use super::even_parts;

    #[test]
    fn no_minibatch_is_a_runt() {
        let sizes =
            |turns, most| Vec::from_iter(even_parts(&vec![(); turns], most).map(<[_]>::len));
        assert_eq!(sizes(129, 64), [43, 43, 43]);
        assert_eq!(sizes(128, 64), [64, 64]);
        assert_eq!(sizes(5, 0), [5]);
        assert!(sizes(0, 0).is_empty());
    }
}
