//! An evaluation's figures, by episode, opponent and seat.

use std::collections::BTreeMap;

use mage_env::Outcome;
use serde::{Deserialize, Serialize};

use super::Exploitability;
use super::statistics::{Interval, Moments, share_margin};
use crate::agent::script;
use crate::method::metrics::{Mean, Named};
use crate::{Config, MetaEpisode, Usage, data};

/// What `mage eval --json` prints. Rewards are in the environment's own units.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// Over all tasks.
    #[serde(flatten)]
    pub all: Figures,
    /// In a game, by `opponent/seat`.
    pub by_opponent: BTreeMap<String, Figures>,
    /// The share of responses that were invalid.
    pub invalid: f64,
    /// Those of `exact` that have a standard name.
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
    /// How often a meta-episode failed, whether or not playing it again mended that.
    #[serde(default)]
    pub faults: u32,
    /// Tasks that failed twice. No figure counts them.
    #[serde(default)]
    pub dropped: u32,
    /// How many different tasks the split has, if it has an end. None is played twice.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub available_tasks: Option<u32>,
    /// What a served model used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// After a scripted warm start, the share of notes that are the script's account of their
    /// episode, or quote a sentence of it. RL may find better ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub right_notes: Option<f64>,
    /// With `eval.exploitability`, and no control, what a best reply wins in the first episode.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exploitability: Option<Exploitability>,
    /// What each task adds to [`score`](Self::score), unless it was dropped. No file keeps them.
    #[serde(skip)]
    pub(crate) scores: Vec<Option<f64>>,
}

impl Report {
    /// What a run is judged by: the last episode's reward or, where a win ends play, the share of
    /// tasks ever won.
    pub(crate) fn score(&self, stop_on_win: bool) -> Interval {
        let (mean, ci95) = self.all.episodes.last().map_or((0.0, 0.0), |last| {
            if stop_on_win { (last.pass, last.pass_ci95) } else { (last.reward, last.reward_ci95) }
        });
        Interval { mean, ci95 }
    }
}

/// The figures of one set of tasks.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Figures {
    /// How many tasks.
    pub tasks: u32,
    /// One entry for each episode.
    pub episodes: Vec<EpisodeFigures>,
    /// A task's reward in all its episodes together. Files of the first release lack it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub total: Option<Interval>,
}

/// `pass` is over all tasks. The rest are over those that played this episode, and 0 if none did.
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
    pub win: f64,
    /// The share drawn.
    pub draw: f64,
    /// The share of tasks won at least once so far.
    pub pass: f64,
    /// The distance from `pass` to the farther end of its 95% Wilson interval.
    pub pass_ci95: f64,
}

/// The earlier name of [`Benchmarks`].
pub type Reference = Benchmarks;

/// The exact values that have a standard name, against the pool that was played.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Benchmarks {
    /// The most in an episode without memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_memory: Option<f64>,
    /// The most in the last episode with a perfect memory, unless that is too long to compute.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub best_adaptive: Option<f64>,
    /// The most in an episode if the opponent's name were known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub known_opponent: Option<f64>,
    /// The share of tasks that can be won at all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub winnable: Option<f64>,
}

/// All that the figures need of one meta-episode.
#[derive(Serialize, Deserialize)]
pub(crate) struct Scorecard {
    /// `opponent/seat`.
    matchup: Option<String>,
    /// Each one's reward and outcome.
    episodes: Vec<(f64, Outcome)>,
    /// Each one's own metrics.
    metrics: Vec<BTreeMap<String, f64>>,
    invalid: Mean,
    truncated: Mean,
    right_notes: Mean,
}

impl Scorecard {
    pub fn of(config: &Config, played: &MetaEpisode) -> Self {
        let (warm_start, mut right_notes) = (&config.recipe.warm_start, Mean::default());
        if warm_start.steps > 0 && warm_start.demonstrations.as_os_str().is_empty() {
            for turn in played.turns.iter().filter(|turn| turn.kind == crate::Kind::Reflect) {
                let episode = &played.episodes[turn.episode as usize - 1];
                right_notes.add(script::is_right(turn, episode, &warm_start.note));
            }
        }
        let (matchup, mut invalid) = (played.opponent.as_ref().zip(played.seat), Mean::default());
        played.turns.iter().for_each(|turn| invalid.add(!turn.valid));
        let mut truncated = Mean::default();
        played.episodes.iter().for_each(|episode| truncated.add(data::is_truncated(episode)));
        Self {
            matchup: matchup.map(|(opponent, seat)| format!("{opponent}/{seat}")),
            episodes: played.episodes.iter().map(|e| (e.reward(), data::outcome(e))).collect(),
            metrics: played.episodes.iter().map(data::metrics).collect(),
            invalid,
            truncated,
            right_notes,
        }
    }
}

#[derive(Clone, Default)]
struct Sums {
    rewards: Moments,
    wins: u32,
    draws: u32,
    passed: u32,
}

#[derive(Clone)]
struct Tally {
    totals: Moments,
    episodes: Vec<Sums>,
}

impl Tally {
    fn add(&mut self, played: &Scorecard) {
        self.totals.add(played.episodes.iter().map(|(reward, _)| reward).sum());
        let mut won = false;
        for (index, sums) in self.episodes.iter_mut().enumerate() {
            if let Some(&(reward, outcome)) = played.episodes.get(index) {
                sums.rewards.add(reward);
                sums.wins += u32::from(outcome == Outcome::Win);
                sums.draws += u32::from(outcome == Outcome::Draw);
                won |= outcome == Outcome::Win;
            }
            sums.passed += u32::from(won);
        }
    }

    /// `span` is how far apart rewards can be, for all that is known.
    fn figures(&self, span: f64) -> Figures {
        let tasks = self.totals.count;
        let episode = |(episode, sums): (u32, &Sums)| {
            let (played, reward) = (sums.rewards.count, sums.rewards.interval(span));
            let (n, pass) = (f64::from(played.max(1)), f64::from(sums.passed) / f64::from(tasks));
            EpisodeFigures {
                episode,
                played,
                reward: reward.mean,
                reward_ci95: reward.ci95,
                win: f64::from(sums.wins) / n,
                draw: f64::from(sums.draws) / n,
                pass,
                pass_ci95: share_margin(tasks, pass),
            }
        };
        Figures {
            tasks,
            episodes: (1..).zip(&self.episodes).map(episode).collect(),
            total: Some(self.totals.interval(span)),
        }
    }
}

pub(crate) struct Tallies {
    empty: Tally,
    all: Tally,
    by_opponent: BTreeMap<String, Tally>,
    /// By episode.
    metrics: Vec<Named>,
    invalid: Mean,
    truncated: Mean,
    /// The lowest and the highest reward of any episode.
    extremes: (f64, f64),
    right_notes: Mean,
    stop_on_win: bool,
    scores: Vec<Option<f64>>,
}

impl Tallies {
    pub fn new(config: &Config) -> Self {
        let (episodes, stop_on_win) = (config.recipe.meta.episodes, config.recipe.meta.stop_on_win);
        let empty = Tally {
            totals: Moments::default(),
            episodes: vec![Sums::default(); episodes as usize],
        };
        Self {
            all: empty.clone(),
            empty,
            by_opponent: BTreeMap::new(),
            metrics: vec![Named::default(); episodes as usize],
            invalid: Mean::default(),
            truncated: Mean::default(),
            extremes: (f64::MAX, f64::MIN),
            right_notes: Mean::default(),
            stop_on_win,
            scores: Vec::new(),
        }
    }

    /// Takes the next task, or `None` for one that was dropped.
    pub fn add(&mut self, played: Option<Scorecard>) {
        let score = |&(reward, outcome): &(f64, Outcome)| {
            if self.stop_on_win { (outcome == Outcome::Win).into() } else { reward }
        };
        self.scores.push(played.as_ref().and_then(|played| played.episodes.last().map(score)));
        let Some(played) = played else { return };
        self.right_notes = [self.right_notes, played.right_notes].into_iter().sum();
        self.all.add(&played);
        if let Some(matchup) = played.matchup.clone() {
            self.by_opponent.entry(matchup).or_insert_with(|| self.empty.clone()).add(&played);
        }
        for &(reward, _) in &played.episodes {
            self.extremes = (self.extremes.0.min(reward), self.extremes.1.max(reward));
        }
        self.metrics.iter_mut().zip(played.metrics).for_each(|(means, values)| means.add(values));
        self.invalid = [self.invalid, played.invalid].into_iter().sum();
        self.truncated = [self.truncated, played.truncated].into_iter().sum();
    }

    /// With no faults or usage yet.
    pub fn report(self, exact: BTreeMap<String, f64>) -> Report {
        let (lowest, highest) = self.extremes;
        let span = if highest > lowest { highest - lowest } else { highest.abs().max(1.0) };
        let by_episode: Vec<_> = self.metrics.iter().map(|named| Named::means([named])).collect();
        let over_episodes = |name: String| {
            let means = by_episode.iter().map(|means| means.get(&name).copied()).collect();
            (name, means)
        };
        let standard = ["no_memory", "best_adaptive", "known_opponent", "winnable"]
            .map(|name| exact.get(name).copied());
        let [no_memory, best_adaptive, known_opponent, winnable] = standard;
        let reference = Benchmarks { no_memory, best_adaptive, known_opponent, winnable };
        Report {
            all: self.all.figures(span),
            by_opponent: self
                .by_opponent
                .into_iter()
                .map(|(name, tally)| (name, tally.figures(span)))
                .collect(),
            invalid: self.invalid.get(),
            reference: standard.iter().any(Option::is_some).then_some(reference),
            exact,
            metrics: Named::means(&self.metrics).into_keys().map(over_episodes).collect(),
            truncated: self.truncated.get(),
            faults: 0,
            dropped: 0,
            available_tasks: None,
            usage: None,
            exploitability: None,
            right_notes: self.right_notes.known(),
            scores: self.scores,
        }
    }
}
