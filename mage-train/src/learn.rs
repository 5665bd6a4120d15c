//! The optimiser steps of one update.

use mage_env::seed;
use mage_policy::{AdamW, Policy, Sample, Score, distinct_tokens};
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::loss::{Objective, Token};
use crate::metrics::Tally;
use crate::{Config, Group, Metrics, Team, Turn, credit};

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
        (config.values.train.weight_decay, config.values.train.max_grad_norm);
    optimiser
}

/// What one token of each kind weighs, so that a step's loss is a mean over its tokens.
pub(crate) fn token_shares(turns: impl Iterator<Item = Size>, pooled: bool) -> [f64; 2] {
    let mut counts = [0; 2];
    turns.for_each(|Size(kind, tokens)| counts[kind] += tokens);
    counts.map(|count| 1.0 / if pooled { counts[0] + counts[1] } else { count }.max(1) as f64)
}

/// Learns from `groups`, which are this rank's share of the update's.
pub(crate) fn learn(
    config: &Config,
    team: &Team,
    policy: &mut dyn Policy,
    update: u32,
    groups: &[Group],
) -> Result<Metrics> {
    let (train, loss, span) =
        (&config.values.train, &config.values.loss, config.schedule_updates());
    let objectives = [&loss.action, &loss.note].map(|part| Objective {
        clip: loss.clip,
        dual_clip: loss.dual_clip,
        entropy: part.entropy.at(update, span),
        kl: part.kl.at(update, span),
    });
    let mut rows: Vec<Vec<Row<'_>>> = Vec::new();
    for group in groups {
        let turns =
            group.members.iter().flat_map(|member| &member.turns).zip(credit(config, group)?);
        let row = |(turn, credit): (_, crate::Credit)| {
            let turn: &Turn = turn;
            Row {
                turn,
                advantage: credit.advantage,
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
        let scores = policy.reference(&samples, config.values.policy.temperature)?;
        anchored.into_iter().zip(scores).for_each(|(row, scores)| row.reference = scores);
    }

    let sizes = |group: &Vec<Row<'_>>| group.iter().map(|row| Size::of(row.turn)).collect();
    let sizes: Vec<Vec<Size>> = team.collect(rows.iter().map(sizes).collect())?;
    let mut order: Vec<usize> = (0..sizes.len()).collect();
    let (learning_rate, mut tally) = (train.learning_rate.at(update, span), Tally::default());
    for epoch in 0..train.epochs {
        // Whole groups are shuffled, since a group's turns share the most tokens.
        if epoch > 0 {
            let path = [config.values.seed, update.into(), epoch.into()];
            order.shuffle(&mut seed::rng("minibatches", &path));
        }
        // Steps are cut over every rank's turns, so that each rank joins each step.
        let mut turns: Vec<(usize, usize)> =
            order.iter().flat_map(|&g| (0..sizes[g].len()).map(move |t| (g, t))).collect();
        if train.spread {
            turns.sort_by_key(|&(_, turn)| turn);
        }
        for cut in turns.chunks(if train.minibatch == 0 { usize::MAX } else { train.minibatch }) {
            let shares = token_shares(cut.iter().map(|&(g, t)| sizes[g][t]), loss.pooled);
            let own: Vec<&Row<'_>> =
                cut.iter().filter_map(|&(g, t)| Some(&rows[team.place(g)?][t])).collect();
            step(config, team, policy, &own, shares, learning_rate, &mut tally)?;
        }
    }

    let samples: Vec<Sample<'_>> = rows.iter().flatten().map(|row| row.turn.sample()).collect();
    tally.distinct_tokens = distinct_tokens(&samples);
    for (group, rows) in groups.iter().zip(&rows) {
        tally.add_group(group, rows.iter().all(|row| row.advantage == 0.0));
    }
    Ok(Metrics { update, learning_rate, ..Tally::metrics(&team.gather(tally)?) })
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
    let settings = &config.values.loss;
    let weights = [settings.action.weight * shares[0], settings.note.weight * shares[1]];
    let weight = |row: &Row<'_>| weights[row.turn.kind as usize];

    // A turn with nothing to learn counts in `shares`, but costs no pass.
    let rows: Vec<&Row<'_>> =
        rows.iter().copied().filter(|row| row.teaches() && weight(row) != 0.0).collect();
    let samples: Vec<Sample<'_>> = rows.iter().map(|row| row.turn.sample()).collect();
    let scores =
        policy.backward(&samples, config.values.policy.temperature, &|sample, index, score| {
            let row = rows[sample];
            let terms = row.objective.terms(row.token(index, score));
            Score {
                logprob: (weight(row) * terms.d_logprob) as f32,
                entropy: (weight(row) * terms.d_entropy) as f32,
            }
        })?;
    team.sum_gradients(policy)?;
    let norm = policy.step(&optimiser(config, learning_rate))?;
    if !norm.is_finite() {
        tally.skipped += 1;
        return Ok(());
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
