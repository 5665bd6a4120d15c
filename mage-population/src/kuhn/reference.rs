//! Exact values of Kuhn poker against a pool, by dynamic programming over beliefs.
//!
//! A belief is a weight on each opponent. Weights are never normalised: they carry the probability
//! of what has been seen, so the values of a decision's outcomes simply add up.

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use mage_env::{Error, Seat, Split};

use super::families::OpponentFamily;
use super::names::{ROSTER, fixed};
use super::strategy::Strategy;
use crate::{Pool, switch};

/// The members of `wide` or `habits` whose best replies are averaged, which leaves an error of about 0.001.
const SAMPLE: u32 = 100_000;
/// The search gives up past this much work. A belief costs its opponents plus [`BELIEF_COST`].
const WORK_LIMIT: usize = 2_000_000;
const BELIEF_COST: usize = 32;
/// Bounds the depth of the recursion.
const MAX_HANDS: u32 = 64;

/// The best possible results against a pool of opponents at Kuhn poker. Values in chips are
/// expectations for one hand and assume a fresh deal for each.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct KuhnReference {
    /// Chips for a player who knows the pool but remembers no earlier hand.
    pub no_memory: f64,
    /// Chips in the last hand for a player who spends the earlier ones finding out whom it faces.
    /// `None` where there are too many hands to search quickly, and against `habits` or an opponent that
    /// changes at random.
    pub best_adaptive: Option<f64>,
    /// Chips for a player who is told whom it faces.
    pub known_opponent: f64,
    /// The highest chance of winning at least one hand when all replay one deal. Against opponents
    /// that never randomise, it is the share of deals that can be won at all. It is NaN against `habits`
    /// or an opponent that changes at random.
    pub winnable: f64,
}

/// The exact values of meta-episodes of `hands` hands against `pool`, averaged over its seats.
/// `family` counts as a 16 × 16 grid of its two traits. For `wide` and `habits`, `known_opponent` is a mean
/// over a fixed sample.
pub fn kuhn_reference(pool: &Pool, hands: u32) -> Result<KuhnReference, Error> {
    let mut sum = KuhnReference {
        no_memory: 0.0,
        best_adaptive: Some(0.0),
        known_opponent: kuhn_best_reply(pool, hands)?,
        winnable: 0.0,
    };
    if is_beyond_search(pool)? {
        (sum.best_adaptive, sum.winnable) = (None, f64::NAN);
    }
    let starts = phase_starts(pool, hands)?;
    let ends = starts.iter().skip(1).map(|next| next - 1).chain([hands]);
    let lengths: Vec<u32> = starts.iter().zip(ends).map(|(start, end)| end - start + 1).collect();
    for &seat in pool.seats().as_slice() {
        let prior = prior(pool)?;
        let phases = starts.iter().map(|&hand| conduct(pool, seat, hand));
        let phases = phases.collect::<Result<Vec<_>, _>>()?;
        for (case, weight) in prior.iter().enumerate() {
            let course = || phases.iter().map(|phase| &phase[case]).zip(lengths.iter().copied());
            sum.winnable += weight * winnable(course);
        }
        sum.no_memory += best_reply(&blend(&phases[phases.len() - 1], &prior), seat);
        let values = HashMap::new();
        let mut search = BeliefSearch { seat, hands, starts: &starts, phases, values, work: 0 };
        sum.best_adaptive =
            sum.best_adaptive.and_then(|total| Some(total + search.value(&prior, &[])?));
    }
    Ok(sum)
}

/// The value of a best response to each opponent of `pool`: [`KuhnReference::known_opponent`]
/// alone, which takes no search.
pub fn kuhn_best_reply(pool: &Pool, hands: u32) -> Result<f64, Error> {
    if hands == 0 {
        return Err(Error::Input("reference values need at least one hand".into()));
    }
    let mut sum = 0.0;
    for &seat in pool.seats().as_slice() {
        let mut each = conduct(pool, seat, hands)?.into_iter().zip(prior(pool)?);
        for member in pool.opponents() {
            let name = member.name.to_ascii_lowercase();
            let family = OpponentFamily::named(switch::playing(&name, hands)?);
            let sampled = family.and_then(|family| sampled_reply(family, seat));
            for (opponent, weight) in each.by_ref().take(cases(&name)?.len()) {
                sum += weight * sampled.unwrap_or_else(|| best_reply(&opponent, seat));
            }
        }
    }
    Ok(sum)
}

/// For each card that an opponent may hold, the chance of each thing that it may do.
#[derive(Clone, Copy, Default)]
struct Conduct {
    bets: [f64; 3],
    checks: [f64; 3],
    /// If the agent bets when it can. From the first seat this includes having checked.
    calls: [f64; 3],
    /// Likewise.
    folds: [f64; 3],
}

impl Conduct {
    fn new(strategy: Strategy, agent: Seat) -> Self {
        let checks = strategy.bet.map(|bet| 1.0 - bet);
        let asked = if agent == Seat::First { [1.0; 3] } else { checks };
        Self {
            bets: strategy.bet,
            checks,
            calls: [0, 1, 2].map(|card| asked[card] * strategy.call[card]),
            folds: [0, 1, 2].map(|card| asked[card] * (1.0 - strategy.call[card])),
        }
    }
}

/// Hand 1, and each later one of `hands` at which some opponent switches strategy.
fn phase_starts(pool: &Pool, hands: u32) -> Result<Vec<u32>, Error> {
    let mut starts = BTreeSet::new();
    for member in pool.opponents() {
        let name = member.name.to_ascii_lowercase();
        starts.extend(switch::phases(&name)?.into_iter().map(|(_, start)| start));
    }
    Ok(starts.range(..=hands).copied().collect())
}

/// Whether an opponent of `pool` changes at random, or has no cases to search over.
fn is_beyond_search(pool: &Pool) -> Result<bool, Error> {
    for member in pool.opponents() {
        for (name, _) in switch::phases(&member.name.to_ascii_lowercase())? {
            let is_habits = OpponentFamily::named(name) == Some(OpponentFamily::Habits);
            if is_habits || switch::redrawn(name)?.1.is_some() {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// The family that the opponent `name` plays from, in any of its phases.
fn family(name: &str) -> Result<Option<OpponentFamily>, Error> {
    let name = name.to_ascii_lowercase();
    let mut all =
        switch::phases(&name)?.into_iter().filter_map(|(name, _)| OpponentFamily::named(name));
    let first = all.next();
    if all.any(|other| Some(other) != first) {
        return Err(Error::Input(format!("opponent `{name}` may play from only one family")));
    }
    Ok(first)
}

/// The cases that the opponent `name` stands for, with their probabilities: one, or its family's.
fn cases(name: &str) -> Result<Vec<(Strategy, f64)>, Error> {
    Ok(family(name)?.map_or(vec![(Strategy::default(), 1.0)], OpponentFamily::cases))
}

/// The probability of meeting each case from any one seat.
fn prior(pool: &Pool) -> Result<Vec<f64>, Error> {
    let mut prior = Vec::new();
    let seats = pool.seats().as_slice().len();
    for member in pool.opponents() {
        let weight = member.weight / pool.total_weight() / seats as f64;
        prior.extend(cases(&member.name)?.into_iter().map(|(_, share)| weight * share));
    }
    Ok(prior)
}

/// How each case plays `hand`, with the agent in `seat`.
fn conduct(pool: &Pool, seat: Seat, hand: u32) -> Result<Vec<Conduct>, Error> {
    let mut all = Vec::new();
    for member in pool.opponents() {
        let name = member.name.to_ascii_lowercase();
        let (playing, _) = switch::redrawn(switch::playing(&name, hand)?)?;
        let same = fixed(playing, seat.other())?;
        if same.is_none() && OpponentFamily::named(playing).is_none() {
            return Err(Error::unknown("opponent", playing, ROSTER.names));
        }
        let each = cases(&name)?.into_iter();
        all.extend(each.map(|(generated, _)| Conduct::new(same.unwrap_or(generated), seat)));
    }
    Ok(all)
}

/// The most that `seat` can win from `opponent`.
pub(super) fn reply_to(opponent: Strategy, seat: Seat) -> f64 {
    best_reply(&Conduct::new(opponent, seat), seat)
}

/// The mean of [`reply_to`] over `wide` or `habits`. A best reply is no polynomial, so their cases will not do.
fn sampled_reply(family: OpponentFamily, seat: Seat) -> Option<f64> {
    fn means(family: OpponentFamily) -> [f64; 2] {
        let members = || (0..SAMPLE).map(|task| family.member(Split::Train, task));
        [Seat::First, Seat::Second].map(|seat| {
            members().map(|member| reply_to(member, seat)).sum::<f64>() / f64::from(SAMPLE)
        })
    }
    static WIDE: LazyLock<[f64; 2]> = LazyLock::new(|| means(OpponentFamily::Wide));
    static HABITS: LazyLock<[f64; 2]> = LazyLock::new(|| means(OpponentFamily::Habits));
    match family {
        OpponentFamily::Traits => None,
        OpponentFamily::Wide => Some(WIDE[seat as usize]),
        OpponentFamily::Habits => Some(HABITS[seat as usize]),
    }
}

/// Within one hand, a belief is as good as one opponent with the weighted sum of their conduct.
fn blend(opponents: &[Conduct], belief: &[f64]) -> Conduct {
    let mut sum = Conduct::default();
    for (opponent, weight) in opponents.iter().zip(belief) {
        for card in 0..3 {
            sum.bets[card] += weight * opponent.bets[card];
            sum.checks[card] += weight * opponent.checks[card];
            sum.calls[card] += weight * opponent.calls[card];
            sum.folds[card] += weight * opponent.folds[card];
        }
    }
    sum
}

fn other_cards(card: usize) -> [usize; 2] {
    [(card + 1) % 3, (card + 2) % 3]
}

/// The best of the agent's plans with one card, given the worth of each way that the hand can go:
/// it bets, both check, or it answers a bet.
fn best_plan(seat: Seat, bet: f64, both_check: f64, answer: f64) -> f64 {
    match seat {
        Seat::First => bet.max(both_check + answer),
        Seat::Second => bet.max(both_check) + answer,
    }
}

fn best_reply(opponent: &Conduct, seat: Seat) -> f64 {
    let with_card = |mine: usize| {
        let mut bet = 0.0;
        let mut both_check = 0.0;
        let mut call = 0.0;
        let mut fold = 0.0;
        for theirs in other_cards(mine) {
            let showdown = if mine > theirs { 1.0 } else { -1.0 };
            bet += opponent.calls[theirs] * 2.0 * showdown + opponent.folds[theirs];
            both_check += opponent.checks[theirs] * showdown;
            call += opponent.bets[theirs] * 2.0 * showdown;
            fold -= opponent.bets[theirs];
        }
        best_plan(seat, bet, both_check, f64::max(call, fold))
    };
    (0..3).map(with_card).sum::<f64>() / 6.0
}

/// The higher card always wins, and the lower only by a bet that draws a fold.
/// `course` gives the opponent's conduct in each phase, and that phase's number of hands.
fn winnable<'a, C: Iterator<Item = (&'a Conduct, u32)>>(course: impl Fn() -> C) -> f64 {
    let folds_once = |card: usize| {
        let holds = course().map(|(phase, hands)| (1.0 - phase.folds[card]).powf(hands.into()));
        1.0 - holds.product::<f64>()
    };
    // A queen is above one card, and a king above two.
    (3.0 + folds_once(1) + 2.0 * folds_once(2)) / 6.0
}

/// What one hand reveals.
#[derive(Clone, Copy)]
enum Showing {
    Bet { theirs: usize },
    Check { theirs: usize },
    Call { theirs: usize },
    Fold { mine: usize },
}

/// A phase, and the index of a [`Showing`] seen in it. Clues are kept sorted, since their order does
/// not change the belief.
type Clue = (u8, u8);

impl Showing {
    fn index(self) -> usize {
        match self {
            Self::Bet { theirs } => theirs,
            Self::Check { theirs } => 3 + theirs,
            Self::Call { theirs } => 6 + theirs,
            Self::Fold { mine } => 9 + mine,
        }
    }

    /// The probability of this sight together with any one card of the agent's that allows it.
    fn chance(self, opponent: &Conduct) -> f64 {
        let deals = match self {
            Self::Bet { theirs } => opponent.bets[theirs],
            Self::Check { theirs } => opponent.checks[theirs],
            Self::Call { theirs } => opponent.calls[theirs],
            Self::Fold { mine } => other_cards(mine).iter().map(|&card| opponent.folds[card]).sum(),
        };
        deals / 6.0
    }
}

struct BeliefSearch<'a> {
    seat: Seat,
    hands: u32,
    /// The first hand of each phase.
    starts: &'a [u32],
    /// By phase, then by case.
    phases: Vec<Vec<Conduct>>,
    values: HashMap<Vec<Clue>, f64>,
    work: usize,
}

impl BeliefSearch<'_> {
    /// The value of the last hand, after one hand for each of `clues`; or `None` past the limits.
    fn value(&mut self, belief: &[f64], clues: &[Clue]) -> Option<f64> {
        let in_doubt = belief.iter().filter(|&&weight| weight > 0.0).count() > 1;
        if clues.len() as u32 + 1 == self.hands || !in_doubt {
            return Some(best_reply(&blend(self.phases.last()?, belief), self.seat));
        }
        if self.hands > MAX_HANDS {
            return None;
        }
        let mut total = 0.0;
        for mine in 0..3 {
            let mut after = |sight| self.after(sight, belief, clues);
            let mut bet = after(Showing::Fold { mine })?;
            let mut both_check = 0.0;
            let mut call = 0.0;
            for theirs in other_cards(mine) {
                bet += after(Showing::Call { theirs })?;
                both_check += after(Showing::Check { theirs })?;
                // Only the last hand's chips count, and a call reveals more than a fold.
                call += after(Showing::Bet { theirs })?;
            }
            total += best_plan(self.seat, bet, both_check, call);
        }
        Some(total)
    }

    fn after(&mut self, sight: Showing, belief: &[f64], clues: &[Clue]) -> Option<f64> {
        let phase = self.starts.iter().rposition(|&start| start as usize <= clues.len() + 1)?;
        let mut clues = [clues, &[(phase as u8, sight.index() as u8)]].concat();
        clues.sort_unstable();
        if let Some(&value) = self.values.get(&clues) {
            return Some(value);
        }
        self.work += belief.len() + BELIEF_COST;
        if self.work > WORK_LIMIT {
            return None;
        }
        let updated =
            belief.iter().zip(&self.phases[phase]).map(|(w, them)| w * sight.chance(them));
        let value = self.value(&updated.collect::<Vec<_>>(), &clues)?;
        self.values.insert(clues, value);
        Some(value)
    }
}
