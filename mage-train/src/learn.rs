//! The optimiser steps of one update.

use mage_env::seed;
use mage_policy::{AdamW, Policy, Sample, Score, distinct_tokens};
use rand::seq::SliceRandom;

use crate::error::Result;
use crate::loss::{Objective, Token};
use crate::metrics::Mean;
use crate::{Config, Group, Kind, Metrics, Turn, credit};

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

#[derive(Default)]
struct Tally {
    loss: Mean,
    norm: Mean,
    /// By [`Kind`].
    entropy: [Mean; 2],
    kl: Mean,
    clipped: Mean,
    first_gap: Option<f64>,
    skipped: u32,
}

pub(crate) fn optimiser(config: &Config, learning_rate: f64) -> AdamW {
    let mut optimiser = AdamW::new(learning_rate as f32);
    (optimiser.weight_decay, optimiser.max_norm) =
        (config.values.train.weight_decay, config.values.train.max_grad_norm);
    optimiser
}

/// What one token of each [`Kind`] weighs, so that a step's loss is a mean over its tokens.
pub(crate) fn token_shares<'a>(turns: impl Iterator<Item = &'a Turn>, pooled: bool) -> [f64; 2] {
    let mut counts = [0; 2];
    turns.for_each(|turn| counts[turn.kind as usize] += turn.response.drawn().count());
    counts.map(|count| 1.0 / if pooled { counts[0] + counts[1] } else { count }.max(1) as f64)
}

pub(crate) fn learn(
    config: &Config,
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

    let (learning_rate, mut tally) = (train.learning_rate.at(update, span), Tally::default());
    for epoch in 0..train.epochs {
        // Whole groups are shuffled, since a group's turns share the most tokens.
        if epoch > 0 {
            rows.shuffle(&mut seed::rng(
                "minibatches",
                &[config.values.seed, update.into(), epoch.into()],
            ));
        }
        let order: Vec<&Row<'_>> = rows.iter().flatten().collect();
        for minibatch in
            order.chunks(if train.minibatch == 0 { usize::MAX } else { train.minibatch })
        {
            step(config, policy, minibatch, learning_rate, &mut tally)?;
        }
    }

    let turns = || rows.iter().flatten().map(|row| row.turn);
    let samples: Vec<Sample<'_>> = turns().map(Turn::sample).collect();
    let members = || groups.iter().flat_map(|group| &group.members);
    let played = members().map(|member| member.episodes.len()).max().unwrap_or(0);
    Ok(Metrics {
        update,
        loss: tally.loss.get(),
        logprob_gap: tally.first_gap.unwrap_or(0.0),
        tokens: samples
            .iter()
            .map(|sample| sample.prompt.len() + sample.response.tokens.len())
            .sum(),
        distinct_tokens: distinct_tokens(&samples),
        rewards: (0..played)
            .map(|n| Mean::of(members().filter_map(|m| Some(m.episodes.get(n)?.reward()))))
            .collect(),
        action_entropy: tally.entropy[Kind::Act as usize].get(),
        note_entropy: tally.entropy[Kind::Reflect as usize].get(),
        kl: tally.kl.get(),
        clipped: tally.clipped.get(),
        invalid: Mean::of(turns().map(|turn| !turn.valid)),
        trimmed: Mean::of(turns().map(|turn| turn.trimmed)),
        no_signal: Mean::of(rows.iter().map(|group| group.iter().all(|row| row.advantage == 0.0))),
        grad_norm: tally.norm.get(),
        learning_rate,
        skipped_steps: tally.skipped,
        ..Metrics::default()
    })
}

fn step(
    config: &Config,
    policy: &mut dyn Policy,
    rows: &[&Row<'_>],
    learning_rate: f64,
    tally: &mut Tally,
) -> Result<()> {
    let settings = &config.values.loss;
    let shares = token_shares(rows.iter().map(|row| row.turn), settings.pooled);
    let weights = [settings.action.weight * shares[0], settings.note.weight * shares[1]];
    let weight = |row: &Row<'_>| weights[row.turn.kind as usize];

    // A turn with nothing to learn counts in the mean above, but costs no pass.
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
