//! An evaluation's figures, by episode, opponent and seat.

use std::collections::BTreeMap;

use mage_population::statistics::{Bounds, Interval};
use serde::{Deserialize, Deserializer, Serialize};

use crate::names::public_name;

/// What `mage eval --json` prints. Rewards are in the environment's own units.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// Over all tasks. In a mix it has no episodes, since each environment pays in its own units.
    #[serde(flatten)]
    pub all: Figures,
    /// In a game, by `opponent/seat`, with the opponent's [public name](public_name).
    #[serde(deserialize_with = "read_publicly")]
    pub by_opponent: BTreeMap<String, Figures>,
    /// In a mix, each environment's own report. One that is held out has it only in a test.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub by_environment: BTreeMap<String, Report>,
    /// Whether it is of an environment that a mix holds out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub held_out: bool,
    /// Whether a win ends play, so that the [`score`](Self::score) is the share of tasks ever won.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stop_on_win: bool,
    /// The share that the score takes of the room from `no_memory` to `best_adaptive`, if
    /// both are known. In a mix it is the mean of those that are trained on, if each has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub room: Option<f64>,
    /// The share of responses that were invalid.
    pub invalid: f64,
    /// The values in `exact` that are called `no_memory`, `best_adaptive`, `known_opponent` or
    /// `winnable`.
    pub reference: Option<Benchmarks>,
    /// Known values of the last episode to compare with, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub exact: BTreeMap<String, f64>,
    /// The mean of each of the environment's own metrics, in each episode.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub metrics: BTreeMap<String, Vec<Option<f64>>>,
    /// The share of episodes that a limit cut short.
    #[serde(default)]
    pub truncated: f64,
    /// The share of prompts that lost histories or steps to `prompt.max_tokens`.
    #[serde(default)]
    pub trimmed: f64,
    /// The share of notes that reached their limit of tokens.
    #[serde(default)]
    pub cut_notes: f64,
    /// The share of actions that reached their limit of tokens.
    #[serde(default)]
    pub cut_actions: f64,
    /// In a game, the share of episodes that the agent ended with an invalid action.
    #[serde(default)]
    pub forfeits: f64,
    /// In a game, the share of episodes that the opponent ended with an invalid action.
    #[serde(default)]
    pub opponent_forfeits: f64,
    /// Some words of these tasks that the tiny model never met, and so reads as bytes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unseen_words: Vec<String>,
    /// How often a meta-episode failed, whether or not playing it again mended that.
    #[serde(default)]
    pub faults: u32,
    /// Tasks that no figure counts. An evaluation drops none, but a stored report may have.
    #[serde(default)]
    pub dropped: u32,
    /// How many different tasks the split has, if it has an end. None is played twice.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub available_tasks: Option<u32>,
    /// The requests, retries and tokens that a served model used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// After a scripted warm start, the share of notes that are the script's account of their
    /// episode, or quote a sentence of it. RL may find better ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub right_notes: Option<f64>,
    /// With `eval.exploitability`, and no control, what a best reply wins in the first episode.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exploitability: Option<Exploitability>,
    /// What each task adds to [`score`](Self::score), in order.
    #[serde(skip)]
    pub(crate) scores: Vec<f64>,
    /// In a game, the opponent's reward in the episodes that each task's score counts.
    #[serde(skip)]
    pub(crate) opponent_rewards: Vec<f64>,
}

/// `by_opponent` under public names. Those that would be the same are numbered.
pub(crate) fn publicly(
    by_opponent: impl IntoIterator<Item = (String, Figures)>,
) -> BTreeMap<String, Figures> {
    let mut all = BTreeMap::new();
    for (matchup, figures) in by_opponent {
        let (name, seat) = matchup.rsplit_once('/').unwrap_or((&matchup, ""));
        let name = public_name(name);
        let numbered = (2..).map(|number| format!("{name} ({number})/{seat}"));
        let mut keys = [format!("{name}/{seat}")].into_iter().chain(numbered);
        all.insert(keys.find(|key| !all.contains_key(key)).expect("some number is free"), figures);
    }
    all
}

fn read_publicly<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<BTreeMap<String, Figures>, D::Error> {
    BTreeMap::deserialize(from).map(publicly)
}

fn nan_if_null<'de, D: Deserializer<'de>>(from: D) -> Result<f64, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or(f64::NAN))
}

impl Report {
    /// What a run is judged by: the reward of the last episode, or of a long match's last [`Span`].
    /// Where a win ends play, it is the share of tasks ever won.
    pub fn score(&self) -> Interval {
        self.score_under(self.stop_on_win)
    }

    /// The range that the [`score`](Self::score) can lie in.
    pub fn score_bounds(&self) -> Bounds {
        if self.stop_on_win { Bounds::SHARE } else { self.all.bounds }
    }

    /// The score of a stored report, which may not say whether a win ended play.
    pub(crate) fn score_under(&self, stop_on_win: bool) -> Interval {
        let (mean, ci95) = self.all.episodes.last().map_or((0.0, 0.0), |last| {
            if stop_on_win { (last.pass, last.pass_ci95) } else { (last.reward, last.reward_ci95) }
        });
        self.all.spans.last().map_or(Interval { mean, ci95 }, |last| last.reward)
    }

    /// The report of a mix. Its shares of turns and episodes are means over the environments.
    pub(crate) fn of_mix(by_environment: BTreeMap<String, Self>) -> Self {
        let all = || by_environment.values();
        let mean = |of: fn(&Self) -> f64| all().map(of).sum::<f64>() / all().len() as f64;
        let rooms: Option<Vec<f64>> =
            all().filter(|report| !report.held_out).map(|report| report.room).collect();
        let rights: Vec<f64> = all().filter_map(|report| report.right_notes).collect();
        let mean_of = |values: Vec<f64>| Some(Interval::of(values.into_iter())?.mean);
        Self {
            all: Figures {
                tasks: all().map(|report| report.all.tasks).sum(),
                ..Figures::default()
            },
            room: rooms.and_then(mean_of),
            invalid: mean(|report| report.invalid),
            truncated: mean(|report| report.truncated),
            trimmed: mean(|report| report.trimmed),
            cut_notes: mean(|report| report.cut_notes),
            cut_actions: mean(|report| report.cut_actions),
            forfeits: mean(|report| report.forfeits),
            opponent_forfeits: mean(|report| report.opponent_forfeits),
            faults: all().map(|report| report.faults).sum(),
            usage: all()
                .filter_map(|report| report.usage)
                .reduce(|a, b| a.zip(b, u64::saturating_add)),
            right_notes: mean_of(rights),
            by_environment,
            ..Self::default()
        }
    }
}

/// The figures of one set of tasks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Figures {
    /// How many tasks.
    pub tasks: u32,
    /// One entry for each episode.
    pub episodes: Vec<EpisodeFigures>,
    /// In a long match, one entry for every ten episodes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub spans: Vec<Span>,
    /// A task's reward in all its episodes together. A stored report may lack it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub total: Option<Interval>,
    /// The lowest and the highest reward of an episode, at which intervals are cut off.
    #[serde(default)]
    pub bounds: Bounds,
}

/// Several episodes in a row. A match of at least 20 that no win ends is reported in spans of ten.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Span {
    /// Its first episode, counted from 1.
    pub first: u32,
    /// Its last episode.
    pub last: u32,
    /// A task's mean reward in an episode of it.
    pub reward: Interval,
}

impl Span {
    /// The episodes in a span, unless the match ends sooner.
    pub(crate) const LENGTH: usize = 10;

    /// Whether a match of this many `episodes` is reported in spans.
    pub(crate) fn suits(episodes: u32, stop_on_win: bool) -> bool {
        episodes as usize >= 2 * Self::LENGTH && !stop_on_win
    }

    /// The first episode that a score counts, in a match that no win ends.
    pub fn first_scored(episodes: u32) -> u32 {
        match Self::suits(episodes, false) {
            true => episodes - (episodes - 1) % Self::LENGTH as u32,
            false => episodes,
        }
    }
}

/// `pass` is over all tasks. The rest are over those that played this episode, and 0 if none did.
///
/// The shares are NaN, and null in JSON, where an episode names no outcome and pays other than 1, 0 or −1.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EpisodeFigures {
    /// Counted from 1.
    pub episode: u32,
    /// How many tasks played it.
    pub played: u32,
    /// The mean reward.
    pub reward: f64,
    /// Half the width of its 95% interval.
    pub reward_ci95: f64,
    /// The share won.
    #[serde(deserialize_with = "nan_if_null")]
    pub win: f64,
    /// The share that ended in a draw.
    #[serde(deserialize_with = "nan_if_null")]
    pub draw: f64,
    /// Pass@k: the share of tasks won at least once so far.
    #[serde(deserialize_with = "nan_if_null")]
    pub pass: f64,
    /// The distance from `pass` to the farther end of its 95% Wilson interval.
    #[serde(deserialize_with = "nan_if_null")]
    pub pass_ci95: f64,
}

/// The exact values that have a standard name, against the pool that was played.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Benchmarks {
    /// The best expected reward in an episode without memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_memory: Option<f64>,
    /// The best expected reward in the last episode with a perfect memory, unless that is too long to compute.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub best_adaptive: Option<f64>,
    /// The best expected reward in an episode if the opponent's name were known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub known_opponent: Option<f64>,
    /// The share of tasks that can be won at all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub winnable: Option<f64>,
}

/// An agent's first episode against a best reply, at evaluation's temperature.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Exploitability {
    /// What the best reply wins, as a mean over both seats. It is 0 at an equilibrium.
    pub value: f64,
    /// By the anchor of each decision, the probability of each action.
    pub policy: BTreeMap<String, BTreeMap<String, f64>>,
    /// `None` where those are the model's own probabilities, and so `value` is exact. Otherwise
    /// they are the shares of this many responses, less the invalid ones.
    pub draws: Option<u32>,
}

/// What a served model has used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// Requests that were answered.
    pub requests: u64,
    /// Requests that failed and were made again.
    pub retries: u64,
    /// Tokens read, by the server's count.
    pub prompt_tokens: u64,
    /// Tokens written, by the server's count.
    pub completion_tokens: u64,
}

impl Usage {
    /// Each count of this one's, combined with `other`'s.
    pub(crate) fn zip(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            requests: combine(self.requests, other.requests),
            retries: combine(self.retries, other.retries),
            prompt_tokens: combine(self.prompt_tokens, other.prompt_tokens),
            completion_tokens: combine(self.completion_tokens, other.completion_tokens),
        }
    }
}
