//! The whole loss of a step: the objective and the regularisers, averaged over its tokens.

use mage_policy::{Sample, Score, Scores};
use serde::{Deserialize, Serialize};

use super::exploration::Exploration;
use crate::agent::Learner;
use crate::data::{Batch, Kind, MetaEpisode, Turn};
use crate::error::{Error, Result};
use crate::methods::Method;
use crate::parts::{Aggregation, Credit, Objective, Scored, Term};
use crate::plan::Plan;
use crate::recipe::Answering;

const MAX_KL: f64 = 10.0;
/// Under a soft cap, the steepest that the KL term gets.
const MAX_KL_GRADIENT: f64 = 50.0;
/// Keeps the unlikelihood of a certain token finite. Log-probs in f32 cannot tell much less.
const LEAST_DOUBT: f64 = 1e-6;

/// A turn, with what its loss needs.
pub(super) struct Example<'a> {
    pub turn: &'a Turn,
    pub advantage: f64,
    /// For an action, how many its episode has. For any other turn, 1.
    actions: usize,
    exploration: Exploration,
    /// Each token's score under the reference. Empty where nothing reads it.
    reference: Vec<Score>,
}

impl<'a> Example<'a> {
    /// The examples of each group, with their advantages divided by that group's entry in `units`.
    pub fn of(
        batch: &'a Batch,
        credits: &[Vec<Credit>],
        units: &[f64],
        explorations: &[Exploration],
    ) -> Result<Vec<Vec<Self>>> {
        let example = |member: &MetaEpisode, turn: &'a Turn, advantage: f64, exploration| {
            let response = &turn.response;
            let lengths = [response.logprobs.len(), response.supports.len()];
            if turn.prompt_ids.is_empty() || lengths != [response.tokens.len(); 2] {
                let cause = "only a learner's own play, with its tokens, can be learned from";
                return Err(Error::Input(cause.into()));
            }
            let episode = member.episodes.get((turn.episode as usize).wrapping_sub(1));
            let steps = episode.filter(|_| turn.kind == Kind::Act).map_or(0, |own| own.steps.len());
            Ok(Self { turn, advantage, actions: steps.max(1), exploration, reference: Vec::new() })
        };
        let groups = batch.groups.iter().enumerate().map(|(index, group)| {
            let own = credits.get(index).filter(|own| own.len() == group.turns().count());
            let own =
                own.ok_or_else(|| Error::Input("every turn of a batch needs one credit".into()))?;
            let turns = group.turns_with_members();
            let each = |((member, turn), own): (_, &Credit)| {
                example(member, turn, own.advantage / units[index], explorations[index])
            };
            turns.zip(own).map(each).collect()
        });
        groups.collect()
    }
}

/// What a turn adds to the divisor of a step's loss: all that a rank must know of another's.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Count {
    /// 0 for an action, and 1 for any other.
    kind: usize,
    amount: usize,
}

impl Count {
    pub fn tokens(turn: &Turn) -> Self {
        Self { kind: turn.kind as usize, amount: turn.response.drawn().count() }
    }

    /// What one of each kind weighs in the mean of `all`. If they are `pooled`, there is one mean.
    pub fn shares(all: impl Iterator<Item = Self>, pooled: bool) -> [f64; 2] {
        let mut sums = [0; 2];
        all.for_each(|count| sums[count.kind] += count.amount);
        sums.map(|sum| 1.0 / if pooled { sums[0] + sums[1] } else { sum }.max(1) as f64)
    }
}

/// The coefficients for one kind of token at one update.
#[derive(Clone, Copy)]
struct Coefficients {
    weight: f64,
    entropy: f64,
    kl: f64,
    /// The most tokens that a turn may sample. A listed action counts as one.
    budget: usize,
}

pub(super) struct TotalLoss<'a> {
    pub objective: &'a dyn Objective,
    /// For actions, and for notes.
    kinds: [Coefficients; 2],
    pub pooled: bool,
    soft_kl_cap: bool,
    divides_by_actions: bool,
    unlikelihood: f64,
    /// The temperature of a turn that has none of its own.
    temperature: f32,
}

/// One token's part of the whole loss, before it is weighted.
pub(super) struct TokenLoss {
    pub loss: f64,
    pub d_logprob: f64,
    pub d_entropy: f64,
    /// Where it has a KL term.
    pub kl: Option<f64>,
}

impl<'a> TotalLoss<'a> {
    pub fn new(plan: &Plan, method: &'a Method, update: u32) -> Self {
        let keys = &plan.recipe.loss;
        let policy = &plan.recipe.policy;
        let span = plan.schedule_updates();
        let episodes = if keys.action.divide_by_episodes { plan.mean_episodes() } else { 1.0 };
        let answer = if policy.decoding == Answering::Free { policy.action_tokens } else { 1 };
        let actions = Coefficients {
            weight: keys.action.weight,
            entropy: keys.action.entropy.at(update, span) / episodes,
            kl: keys.action.kl.at(update, span) / episodes,
            budget: policy.thinking_budget + answer,
        };
        // The bonus that kept every passage in use would turn free text to noise.
        let is_freed = plan.quotes_at(0) && !plan.quotes_at(update);
        let notes = Coefficients {
            weight: keys.note.weight,
            entropy: if is_freed { 0.0 } else { keys.note.entropy.at(update, span) },
            kl: keys.note.kl.at(update, span),
            budget: policy.thinking_budget + policy.note_tokens,
        };
        // A bonus on free text, which has the whole vocabulary to spread over, would make it noise.
        let plans = Coefficients { weight: actions.weight, kl: actions.kl, ..notes };
        let notes = if method.scaffold.plans() { plans } else { notes };
        Self {
            objective: &*method.objective,
            kinds: [actions, notes],
            pooled: keys.pooled,
            soft_kl_cap: keys.soft_kl_cap,
            divides_by_actions: keys.action.divide_by_actions,
            unlikelihood: keys.action.unlikelihood.at(update, span),
            temperature: policy.temperature as f32,
        }
    }

    /// Gives the reference's scores to those of `examples` that need them.
    pub fn score_reference(
        &self,
        learner: &mut dyn Learner,
        mut examples: Vec<&mut Example<'_>>,
    ) -> Result<()> {
        examples
            .retain(|example| self.of(example.turn).kl != 0.0 || self.objective.reads_reference());
        if examples.is_empty() {
            return Ok(());
        }
        let turns: Vec<&Turn> = examples.iter().map(|example| example.turn).collect();
        let scores = self.pass(&turns, |_, samples, temperature| {
            learner.reference_scores(samples, temperature)
        })?;
        examples.into_iter().zip(scores).for_each(|(example, scores)| example.reference = scores);
        Ok(())
    }

    /// Has `score` score `turns`, each at its own temperature. It is given some of their places, and
    /// those samples. It is called even for none, so that every rank has a gradient.
    pub fn pass(
        &self,
        turns: &[&Turn],
        mut score: impl FnMut(&[usize], &[Sample<'_>], f32) -> Result<Scores>,
    ) -> Result<Scores> {
        let temperature_of = |turn: &Turn| turn.temperature.unwrap_or(self.temperature);
        let mut temperatures: Vec<f32> = turns.iter().filter_map(|turn| turn.temperature).collect();
        temperatures.push(self.temperature);
        temperatures.sort_by(f32::total_cmp);
        temperatures.dedup();
        let mut all = vec![Vec::new(); turns.len()];
        for temperature in temperatures {
            let places: Vec<usize> =
                (0..turns.len()).filter(|&at| temperature_of(turns[at]) == temperature).collect();
            let samples: Vec<Sample<'_>> = places.iter().map(|&at| turns[at].sample()).collect();
            let scores = score(&places, &samples, temperature)?;
            places.into_iter().zip(scores).for_each(|(at, scores)| all[at] = scores);
        }
        match all.iter().zip(turns).all(|(own, turn)| own.len() == turn.response.tokens.len()) {
            true => Ok(all),
            false => {
                Err(Error::Failed("a learner must score every token of every response".into()))
            }
        }
    }

    pub fn count(&self, turn: &Turn) -> Count {
        let tokens = Count::tokens(turn);
        let amount = match self.objective.aggregation() {
            Aggregation::Tokens => tokens.amount,
            Aggregation::Turns => tokens.amount.min(1),
            Aggregation::Budget => self.of(turn).budget,
        };
        Count { amount, ..tokens }
    }

    /// What each token of `turn` weighs, in a step whose [`Count::shares`] are these.
    pub fn weight(&self, turn: &Turn, shares: [f64; 2]) -> f64 {
        let weight = self.of(turn).weight * shares[turn.kind as usize];
        match self.objective.aggregation() {
            Aggregation::Turns => weight / Count::tokens(turn).amount.max(1) as f64,
            _ => weight,
        }
    }

    /// Whether `example` has a gradient whatever the objective says.
    pub fn regularises(&self, example: &Example<'_>) -> bool {
        let Coefficients { entropy, kl, .. } = self.of(example.turn);
        let is_explored = |index| example.exploration.falls_on(example.turn, index);
        let explores = entropy != 0.0 || self.push(example) != 0.0;
        kl != 0.0 || (explores && example.turn.response.drawn().any(is_explored))
    }

    /// The weight of `example`'s unlikelihood.
    fn push(&self, example: &Example<'_>) -> f64 {
        if example.turn.kind == Kind::Act && example.advantage == 0.0 {
            self.unlikelihood * example.exploration.shortfall
        } else {
            0.0
        }
    }

    /// The objective's terms for the tokens of `example` at `indices`, whose log-probs are now `logprobs`.
    pub fn terms(&self, example: &Example<'_>, indices: &[usize], logprobs: &[f64]) -> Vec<Term> {
        let old = indices.iter().map(|&at| example.turn.response.logprobs[at]);
        let reference = indices.iter().filter_map(|&at| Some(example.reference.get(at)?.logprob));
        let values: Vec<f64> = old.chain(reference).map(f64::from).collect();
        let (old, reference) = values.split_at(indices.len());
        self.objective.terms(&Scored {
            turn: example.turn,
            advantage: example.advantage,
            logprobs,
            old,
            reference,
        })
    }

    /// The objective's `term` for token `index` of `example`, with the entropy bonus, the KL term
    /// and the unlikelihood.
    pub fn token(
        &self,
        example: &Example<'_>,
        index: usize,
        score: Score,
        term: Term,
    ) -> TokenLoss {
        let Coefficients { entropy, kl, .. } = self.of(example.turn);
        let actions = if self.divides_by_actions { example.actions as f64 } else { 1.0 };
        let [entropy, kl] = [entropy, kl].map(|weight| weight / actions);
        let explores = example.exploration.falls_on(example.turn, index);
        let [entropy, push] = if explores { [entropy, self.push(example)] } else { [0.0; 2] };
        let (unlikely, away) = unlikelihood(score.logprob.into());
        let reference = example.reference.get(index).filter(|_| kl != 0.0);
        let gap = reference.map_or(0.0, |old| f64::from(old.logprob) - f64::from(score.logprob));
        let (divergence, slope) = divergence(gap, self.soft_kl_cap);
        TokenLoss {
            loss: term.loss + kl * divergence + push * unlikely
                - entropy * f64::from(score.entropy),
            d_logprob: term.slope - kl * slope + push * away,
            d_entropy: -entropy,
            kl: reference.map(|_| divergence),
        }
    }

    fn of(&self, turn: &Turn) -> Coefficients {
        self.kinds[turn.kind as usize]
    }
}

/// The KL term, and its gradient in `gap`, which is the reference's log-prob less the policy's.
fn divergence(gap: f64, has_soft_cap: bool) -> (f64, f64) {
    if has_soft_cap {
        let curved = gap.min(MAX_KL_GRADIENT.ln_1p());
        let slope = curved.exp_m1();
        return (slope - curved + slope * (gap - curved), slope);
    }
    let kl = gap.exp_m1() - gap;
    if kl < MAX_KL { (kl, gap.exp_m1()) } else { (MAX_KL, 0.0) }
}

/// −ln(1 − p), and its gradient in the log-prob. Its push on the logits does not fade as p nears 1.
fn unlikelihood(logprob: f64) -> (f64, f64) {
    let doubt = LEAST_DOUBT - logprob.min(0.0).exp_m1();
    (-doubt.ln(), logprob.exp() / doubt)
}

#[cfg(test)]
mod tests {
    use super::{divergence, unlikelihood};

    #[test]
    fn unlikelihood_moves_the_logit_of_a_nearly_certain_token_as_much_as_any() {
        for p in [0.5, 0.99, 0.9999_f64] {
            let (value, slope) = unlikelihood(p.ln());
            assert!((value + (1.0 - p).ln()).abs() < 0.02 && (slope * (1.0 - p) - p).abs() < 0.02);
        }
        assert!(unlikelihood(0.0).0.is_finite() && unlikelihood(0.0).1.is_finite());
    }

    #[test]
    fn the_papers_cap_bounds_the_value_and_leaves_no_slope() {
        assert!((divergence(1.0, false).0 - (1.0_f64.exp() - 2.0)).abs() < 1e-12);
        assert_eq!(divergence(1.0, false), divergence(1.0, true));
        assert_eq!([3.0, 800.0, -30.0].map(|gap| divergence(gap, false)), [(10.0, 0.0); 3]);
    }

    #[test]
    fn a_soft_cap_still_pulls_a_rare_token_back_and_pushes_a_wrong_one_away() {
        for (gap, pull) in [(3.0, 3.0_f64.exp_m1()), (5.0, 50.0), (800.0, 50.0), (-30.0, -1.0)] {
            let (value, slope) = divergence(gap, true);
            assert!((slope - pull).abs() < 1e-9, "{gap}: {slope}");
            assert!(((divergence(gap + 1e-6, true).0 - value) / 1e-6 - pull).abs() < 1e-3, "{gap}");
        }
    }
}
