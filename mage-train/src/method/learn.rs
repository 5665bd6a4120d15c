//! The optimiser steps of one update.

use mage_env::seed;
use mage_policy::{AdamW, Policy, Sample, Score, distinct_tokens};
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use super::loss::{Objective, Token};
use super::metrics::Tally;
use super::step_limit::StepLimit;
use crate::error::Result;
use crate::eval::Moments;
use crate::{Batch, Config, Credit, Error, Group, Metrics, Team, Turn};

/// Past this width, Muon's products on the host would take longer than the update.
const MUON_WIDTH: usize = 256;

/// A turn, with what its loss needs.
struct Row<'a> {
    turn: &'a Turn,
    advantage: f64,
    objective: Objective,
    /// Empty where there is no KL term.
    reference: Vec<Score>,
}

impl Row<'_> {
    fn token(&self, index: usize, score: Score) -> Token {
        Token {
            advantage: self.advantage,
            old: self.turn.response.logprobs[index].into(),
            reference: self.reference.get(index).map(|reference| reference.logprob.into()),
            logprob: score.logprob.into(),
            entropy: score.entropy.into(),
        }
    }

    fn teaches(&self) -> bool {
        self.advantage != 0.0 || self.objective.entropy != 0.0 || self.objective.kl != 0.0
    }
}

/// All that a rank must know of another's turn: its kind's index, and how many tokens it drew.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Size(usize, usize);

impl Size {
    pub fn of(turn: &Turn) -> Self {
        Self(turn.kind as usize, turn.response.drawn().count())
    }
}

pub(crate) fn optimiser(config: &Config, learning_rate: f64) -> AdamW {
    let mut optimiser = AdamW::new(learning_rate as f32);
    (optimiser.weight_decay, optimiser.max_norm) =
        (config.recipe.train.weight_decay as f32, config.recipe.train.max_grad_norm as f32);
    let policy = &config.recipe.policy;
    let is_small = policy.model == "tiny" && policy.tiny.width <= MUON_WIDTH;
    optimiser.muon = match policy.lora_rank {
        0 => config.recipe.train.muon && is_small,
        _ => config.recipe.train.muon_adapters,
    };
    optimiser
}

/// What one token of each kind weighs, so that a step's loss is a mean over its tokens.
pub(crate) fn token_shares(turns: impl Iterator<Item = Size>, pooled: bool) -> [f64; 2] {
    let mut counts = [0; 2];
    turns.for_each(|Size(kind, tokens)| counts[kind] += tokens);
    counts.map(|count| 1.0 / if pooled { counts[0] + counts[1] } else { count }.max(1) as f64)
}

/// Learns from `batch`, which is this rank's share of the update. `credits` has a list for each group.
pub(crate) fn learn(
    config: &Config,
    team: &Team,
    policy: &mut dyn Policy,
    update: u32,
    batch: &Batch,
    credits: &[Vec<Credit>],
) -> Result<Metrics> {
    let (train, loss, span) =
        (&config.recipe.train, &config.recipe.loss, config.schedule_updates());
    let objectives = [&loss.action, &loss.note].map(|part| {
        let shares = if part.divide_by_episodes { config.training_episodes().into() } else { 1.0 };
        Objective {
            clip: loss.clip,
            dual_clip: loss.dual_clip,
            entropy: part.entropy.at(update, span) / shares,
            kl: part.kl.at(update, span) / shares,
            soft_kl_cap: loss.soft_kl_cap,
        }
    });
    let unit = if loss.standardise { reward_deviation(config, team, batch)? } else { 1.0 };
    let mut rows: Vec<Vec<Row<'_>>> = Vec::new();
    for (index, group) in batch.groups.iter().enumerate() {
        let turns = group.members.iter().flat_map(|member| &member.turns);
        let credits = credits.get(index).filter(|credits| credits.len() == turns.clone().count());
        let credits =
            credits.ok_or_else(|| Error::Input("every turn of a batch needs one credit".into()))?;
        if turns.clone().any(|turn| {
            turn.prompt_ids.is_empty() || turn.response.logprobs.len() != turn.response.tokens.len()
        }) {
            return Err(Error::Input(
                "only a policy's own play, with its tokens, can be learned from".into(),
            ));
        }
        let turns = turns.zip(credits);
        let row = |(turn, credit): (_, &Credit)| {
            let turn: &Turn = turn;
            Row {
                turn,
                advantage: credit.advantage / unit,
                objective: objectives[turn.kind as usize],
                reference: Vec::new(),
            }
        };
        rows.push(turns.map(row).collect());
    }

    let anchored: Vec<&mut Row<'_>> =
        rows.iter_mut().flatten().filter(|row| row.objective.kl != 0.0).collect();
    if !anchored.is_empty() {
        let samples: Vec<Sample<'_>> = anchored.iter().map(|row| row.turn.sample()).collect();
        let scores = policy
            .reference(&samples, config.recipe.policy.temperature as f32)
            .map_err(Error::caused)?;
        anchored.into_iter().zip(scores).for_each(|(row, scores)| row.reference = scores);
    }

    let sizes = |group: &Vec<Row<'_>>| group.iter().map(|row| Size::of(row.turn)).collect();
    let sizes: Vec<Vec<Size>> = team.collect(rows.iter().map(sizes).collect())?;
    let mut order: Vec<usize> = (0..sizes.len()).collect();
    let (learning_rate, mut tally) = (train.learning_rate.at(update, span), Tally::default());
    for epoch in 0..train.epochs {
        // Whole groups are shuffled, since a group's turns share the most tokens.
        if epoch > 0 {
            let path = [config.recipe.seed, update.into(), epoch.into()];
            order.shuffle(&mut seed::rng("minibatches", &path));
        }
        // All ranks divide the same list of everyone's turns, so that they take the same steps.
        let mut turns: Vec<(usize, usize)> =
            order.iter().flat_map(|&g| (0..sizes[g].len()).map(move |t| (g, t))).collect();
        if train.spread {
            turns.sort_by_key(|&(_, turn)| turn);
        }
        for cut in minibatches(&turns, train.minibatch) {
            let shares = token_shares(cut.iter().map(|&(g, t)| sizes[g][t]), loss.pooled);
            let own: Vec<&Row<'_>> =
                cut.iter().filter_map(|&(g, t)| Some(&rows[team.place(g)?][t])).collect();
            step(config, team, policy, &own, shares, learning_rate, &mut tally)?;
        }
    }

    let samples: Vec<Sample<'_>> = rows.iter().flatten().map(|row| row.turn.sample()).collect();
    tally.distinct_tokens = distinct_tokens(&samples);
    tally.faults = batch.faults;
    for (group, rows) in batch.groups.iter().zip(&rows) {
        tally.add_group(group, rows.iter().all(|row| row.advantage == 0.0));
    }
    let learning_rate = learning_rate * (1.0 - tally.cut.get());
    Ok(Metrics { update, learning_rate, ..Tally::metrics(&team.gather(tally)?) })
}

/// Over the episodes of every rank, in scaled rewards. Equal rewards give 1, as do those that overflow.
fn reward_deviation(config: &Config, team: &Team, batch: &Batch) -> Result<f64> {
    let rewards = |group: &Group| -> Vec<f64> {
        let episodes = group.members.iter().flat_map(|member| &member.episodes);
        episodes.map(|episode| episode.reward()).collect()
    };
    let mut all = Moments::default();
    team.collect(batch.groups.iter().map(rewards).collect())?
        .into_iter()
        .flatten()
        .for_each(|reward| all.add(reward));
    let deviation = config.recipe.credit.reward_scale * all.deviation();
    Ok(if (1e-9..f64::INFINITY).contains(&deviation) { deviation } else { 1.0 })
}

/// As few parts as hold at most `most` each, and as equal as can be. 0 is no limit.
fn minibatches<T>(turns: &[T], most: usize) -> impl Iterator<Item = &[T]> {
    let (total, most) = (turns.len(), if most == 0 { usize::MAX } else { most });
    let count = total.div_ceil(most);
    (0..count).map(move |part| &turns[part * total / count..(part + 1) * total / count])
}

fn step(
    config: &Config,
    team: &Team,
    policy: &mut dyn Policy,
    rows: &[&Row<'_>],
    shares: [f64; 2],
    learning_rate: f64,
    tally: &mut Tally,
) -> Result<()> {
    let settings = &config.recipe.loss;
    let weights = [settings.action.weight * shares[0], settings.note.weight * shares[1]];
    let weight = |row: &Row<'_>| weights[row.turn.kind as usize];

    // A turn with nothing to learn counts in `shares`, but costs no pass.
    let (rows, idle): (Vec<&Row<'_>>, Vec<_>) =
        rows.iter().copied().partition(|row| row.teaches() && weight(row) != 0.0);
    for Row { turn, .. } in idle {
        // A drawn token's surprise is an unbiased estimate of the entropy that it was drawn with.
        let surprises = turn.response.drawn().map(|index| -turn.response.logprobs[index]);
        surprises.for_each(|surprise| tally.entropy[turn.kind as usize].add(surprise));
    }
    let samples: Vec<Sample<'_>> = rows.iter().map(|row| row.turn.sample()).collect();
    let scores = policy
        .backward(&samples, config.recipe.policy.temperature as f32, &|sample, index, score| {
            let row = rows[sample];
            let terms = row.objective.terms(row.token(index, score));
            Score {
                logprob: (weight(row) * terms.d_logprob) as f32,
                entropy: (weight(row) * terms.d_entropy) as f32,
            }
        })
        .map_err(Error::caused)?;
    team.sum_gradients(policy)?;
    let limit = StepLimit::before_step(config, policy)?;
    let norm = policy.step(&optimiser(config, learning_rate)).map_err(Error::caused)?;
    if !norm.is_finite() {
        tally.skipped += 1;
        return Ok(());
    }

    if let Some(limit) = limit {
        let turns = rows.iter().zip(&scores).map(|(row, scores)| (row.turn, &scores[..]));
        tally.cut.add(1.0 - limit.enforce(config, team, policy, &turns.collect::<Vec<_>>())?);
    }

    let (mut loss, mut gap) = (0.0, 0.0_f64);
    for (row, scores) in rows.iter().zip(&scores) {
        for token in row.turn.response.drawn().map(|index| row.token(index, scores[index])) {
            let terms = row.objective.terms(token);
            loss += weight(row) * terms.loss;
            gap = gap.max((token.logprob - token.old).abs());
            tally.entropy[row.turn.kind as usize].add(token.entropy);
            tally.clipped.add(terms.clipped);
            if token.reference.is_some() {
                tally.kl.add(terms.kl);
            }
        }
    }
    tally.loss.add(loss);
    tally.norm.add(norm);
    tally.first_gap.get_or_insert(gap);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::minibatches;

    #[test]
    fn no_minibatch_is_a_runt() {
        let sizes =
            |turns, most| Vec::from_iter(minibatches(&vec![(); turns], most).map(<[_]>::len));
        assert_eq!(sizes(129, 64), [43, 43, 43]);
        assert_eq!(sizes(128, 64), [64, 64]);
        assert_eq!(sizes(5, 0), [5]);
        assert!(sizes(0, 0).is_empty());
    }
}
