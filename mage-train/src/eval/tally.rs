//! Adding meta-episodes up to a [`Report`].

use std::collections::BTreeMap;

use mage_context::EpisodeRecord;
use mage_env::Outcome;
use mage_population::statistics::{Bounds, Spread, share_margin};
use serde::{Deserialize, Serialize};

use crate::agent::script;
use crate::data::{self, Kind, MetaEpisode};
use crate::recipe::{MetaKeys, NoteForm, Recipe};
use crate::report::{Benchmarks, EpisodeFigures, Figures, Mean, Named, Report, Span, publicly};

/// Shares of turns and of episodes, as [`Report`] names them.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Shares {
    invalid: Mean,
    trimmed: Mean,
    cut_notes: Mean,
    cut_actions: Mean,
    right_notes: Mean,
    truncated: Mean,
    forfeits: Mean,
    opponent_forfeits: Mean,
}

impl Shares {
    fn of(recipe: &Recipe, played: &MetaEpisode) -> Self {
        let warm_start = &recipe.warm_start;
        let mut shares = Self::default();
        let has_script = warm_start.steps > 0 && warm_start.demonstrations.as_os_str().is_empty();
        for turn in &played.turns {
            shares.invalid.add(!turn.valid);
            shares.trimmed.add(turn.trimmed);
            match turn.kind {
                Kind::Act => shares.cut_actions.add(turn.response.truncated),
                Kind::Reflect => shares.cut_notes.add(turn.response.truncated),
            }
            if turn.is_note() && has_script && recipe.policy.notes == NoteForm::Free {
                let episode = &played.episodes[turn.episode as usize - 1];
                shares.right_notes.add(script::is_right(turn, episode, &warm_start.note));
            }
        }
        for episode in &played.episodes {
            shares.truncated.add(data::is_truncated(episode));
            shares.forfeits.add(played.opponent.is_some() && data::is_forfeit(episode));
        }
        for index in 0..played.episodes.len() {
            shares
                .opponent_forfeits
                .add(played.opponent_episodes.get(index).is_some_and(data::is_forfeit));
        }
        shares
    }

    fn and(self, other: Self) -> Self {
        let both = |of: fn(Self) -> Mean| [of(self), of(other)].into_iter().sum();
        Self {
            invalid: both(|shares| shares.invalid),
            trimmed: both(|shares| shares.trimmed),
            cut_notes: both(|shares| shares.cut_notes),
            cut_actions: both(|shares| shares.cut_actions),
            right_notes: both(|shares| shares.right_notes),
            truncated: both(|shares| shares.truncated),
            forfeits: both(|shares| shares.forfeits),
            opponent_forfeits: both(|shares| shares.opponent_forfeits),
        }
    }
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
    /// Whether every outcome is known, and not guessed from a reward.
    has_outcomes: bool,
    /// Its mean in the episodes that the score counts.
    opponent_reward: f64,
    shares: Shares,
}

impl Scorecard {
    pub fn of(recipe: &Recipe, played: &MetaEpisode) -> Self {
        let matchup = played.opponent.as_ref().zip(played.seat);
        let is_decided =
            |episode: &EpisodeRecord| episode.outcome().is_some() || data::is_win_or_loss(episode);
        let first = Span::first_scored(played.episodes.len() as u32).saturating_sub(1);
        let scored = &played.episodes[first as usize..];
        let steps = scored.iter().flat_map(|episode| &episode.steps);
        let theirs: f64 = steps.map(|step| step.result.joint_reward - step.result.reward).sum();
        Self {
            matchup: matchup.map(|(opponent, seat)| format!("{opponent}/{seat}")),
            episodes: played.episodes.iter().map(|e| (e.reward(), data::outcome(e))).collect(),
            metrics: played.episodes.iter().map(data::metrics).collect(),
            // Where a win ends play, the rollout has refused any episode that leaves it in doubt.
            has_outcomes: recipe.meta.stop_on_win || played.episodes.iter().all(is_decided),
            opponent_reward: theirs / scored.len().max(1) as f64,
            shares: Shares::of(recipe, played),
        }
    }
}

#[derive(Clone, Default)]
struct EpisodeSums {
    rewards: Spread,
    wins: u32,
    draws: u32,
    passed: u32,
}

#[derive(Clone)]
struct Tally {
    totals: Spread,
    episodes: Vec<EpisodeSums>,
    /// Empty unless the match is long.
    spans: Vec<Spread>,
}

/// The mean reward of each span of `played`.
fn span_means(played: &Scorecard) -> impl Iterator<Item = f64> {
    let mean = |span: &[(f64, Outcome)]| {
        span.iter().map(|(reward, _)| reward).sum::<f64>() / span.len() as f64
    };
    played.episodes.chunks(Span::LENGTH).map(mean)
}

impl Tally {
    fn add(&mut self, played: &Scorecard) {
        self.totals.add(played.episodes.iter().map(|(reward, _)| reward).sum());
        self.spans.iter_mut().zip(span_means(played)).for_each(|(span, mean)| span.add(mean));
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
    fn figures(&self, span: f64, bounds: Bounds, has_outcomes: bool) -> Figures {
        let share = |part: u32, whole: u32| {
            if has_outcomes { f64::from(part) / f64::from(whole.max(1)) } else { f64::NAN }
        };
        let tasks = self.totals.count;
        let episode = |(episode, sums): (u32, &EpisodeSums)| {
            let played = sums.rewards.count;
            let reward = sums.rewards.interval(span);
            let pass = share(sums.passed, tasks);
            EpisodeFigures {
                episode,
                played,
                reward: reward.mean,
                reward_ci95: reward.ci95,
                win: share(sums.wins, played),
                draw: share(sums.draws, played),
                pass,
                pass_ci95: share_margin(tasks, pass),
            }
        };
        let of_span = |(index, rewards): (usize, &Spread)| Span {
            first: (index * Span::LENGTH + 1) as u32,
            last: ((index + 1) * Span::LENGTH).min(self.episodes.len()) as u32,
            reward: rewards.interval(span),
        };
        Figures {
            tasks,
            spans: self.spans.iter().enumerate().map(of_span).collect(),
            episodes: (1..).zip(&self.episodes).map(episode).collect(),
            total: Some(self.totals.interval(span)),
            bounds,
        }
    }
}

pub(crate) struct Tallies {
    empty: Tally,
    all: Tally,
    by_opponent: BTreeMap<String, Tally>,
    /// By episode.
    metrics: Vec<Named>,
    shares: Shares,
    has_outcomes: bool,
    /// The lowest and the highest reward of any episode.
    extremes: (f64, f64),
    stop_on_win: bool,
    scores: Vec<f64>,
    opponent_rewards: Vec<f64>,
}

impl Tallies {
    pub fn new(meta: &MetaKeys) -> Self {
        let episodes = meta.episodes;
        let stop_on_win = meta.stop_on_win;
        let is_long = Span::suits(episodes, stop_on_win);
        let spans = if is_long { (episodes as usize).div_ceil(Span::LENGTH) } else { 0 };
        let empty = Tally {
            spans: vec![Spread::default(); spans],
            totals: Spread::default(),
            episodes: vec![EpisodeSums::default(); episodes as usize],
        };
        Self {
            all: empty.clone(),
            empty,
            by_opponent: BTreeMap::new(),
            metrics: vec![Named::default(); episodes as usize],
            shares: Shares::default(),
            has_outcomes: true,
            extremes: (f64::MAX, f64::MIN),
            stop_on_win,
            scores: Vec::new(),
            opponent_rewards: Vec::new(),
        }
    }

    /// Takes the next task.
    pub fn add(&mut self, played: Scorecard) {
        let score = |&(reward, outcome): &(f64, Outcome)| {
            if self.stop_on_win { (outcome == Outcome::Win).into() } else { reward }
        };
        self.scores.extend(match self.empty.spans.is_empty() {
            true => played.episodes.last().map(score),
            false => span_means(&played).last(),
        });
        self.opponent_rewards.push(played.opponent_reward);
        self.shares = self.shares.and(played.shares);
        self.has_outcomes &= played.has_outcomes;
        self.all.add(&played);
        if let Some(matchup) = played.matchup.clone() {
            self.by_opponent.entry(matchup).or_insert_with(|| self.empty.clone()).add(&played);
        }
        for &(reward, _) in &played.episodes {
            self.extremes = (self.extremes.0.min(reward), self.extremes.1.max(reward));
        }
        self.metrics.iter_mut().zip(played.metrics).for_each(|(means, values)| means.add(values));
    }

    /// With no faults or usage yet.
    pub fn report(self, exact: BTreeMap<String, f64>) -> Report {
        let (lowest, highest) = self.extremes;
        let span = if highest - lowest > 1e-9 { highest - lowest } else { highest.abs().max(1.0) };
        let by_episode: Vec<_> = self.metrics.iter().map(|named| Named::means([named])).collect();
        let over_episodes = |name: String| {
            let means = by_episode.iter().map(|means| means.get(&name).copied()).collect();
            (name, means)
        };
        let standard = ["no_memory", "best_adaptive", "known_opponent", "winnable"]
            .map(|name| exact.get(name).copied());
        let [no_memory, best_adaptive, known_opponent, winnable] = standard;
        let reference = Benchmarks { no_memory, best_adaptive, known_opponent, winnable };
        let bounds = Bounds::of_rewards(lowest, highest);
        let figures = |tally: &Tally| tally.figures(span, bounds, self.has_outcomes);
        let shares = self.shares;
        let all = figures(&self.all);
        let room =
            no_memory.zip(best_adaptive).filter(|(floor, best)| best > floor && !self.stop_on_win);
        let last_span = all.spans.last().map(|span| span.reward.mean);
        let room = room.zip(last_span.or(all.episodes.last().map(|last| last.reward)));
        Report {
            room: room.map(|((floor, best), last)| (last - floor) / (best - floor)),
            stop_on_win: self.stop_on_win,
            all,
            by_opponent: publicly(
                self.by_opponent.iter().map(|(name, tally)| (name.clone(), figures(tally))),
            ),
            invalid: shares.invalid.get(),
            reference: standard.iter().any(Option::is_some).then_some(reference),
            exact,
            metrics: Named::means(&self.metrics).into_keys().map(over_episodes).collect(),
            truncated: shares.truncated.get(),
            trimmed: shares.trimmed.get(),
            cut_notes: shares.cut_notes.get(),
            cut_actions: shares.cut_actions.get(),
            forfeits: shares.forfeits.get(),
            opponent_forfeits: shares.opponent_forfeits.get(),
            right_notes: shares.right_notes.known(),
            opponent_rewards: self.opponent_rewards,
            scores: self.scores,
            ..Report::default()
        }
    }
}
