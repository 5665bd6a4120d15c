//! What play will cost, measured on scripted meta-episodes before any model runs, and the sizes of
//! groups, updates, validation and test that follow.

use super::Trainer;
use super::groups::Drawing;
use crate::agent::rough_tokens;
use crate::config::Config;
use crate::data::MetaEpisode;
use crate::error::Result;
use crate::rollout::Actor;
use crate::world::World;

const BUDGET: &str = "train.token_budget";
const GROUP: &str = "train.group";
const VALIDATION: &str = "eval.validation_tasks";
const TEST: &str = "eval.tasks";
/// The keys that the probe may set.
pub(crate) const PROBED: [&str; 4] = [BUDGET, GROUP, VALIDATION, TEST];

/// The groups that are played, and that an update should have room for.
const GROUPS: usize = 2;
/// How far past its budget an update may go, since the probe's count is rough.
const SLACK: f64 = 1.5;
const SMALLEST_GROUP: usize = 4;
/// The budget of a run that nobody has sized, where its updates would be larger.
const LARGEST_UPDATE: usize = 100_000;
/// Training plays about this many times the tokens of one pass over the test, which takes up to
/// six passes, and of all validations together.
const TRAINING_PER_TEST: usize = 7;
const FEWEST_TEST_TASKS: usize = 50;
const FEWEST_VALIDATION_TASKS: usize = 16;

impl Config {
    /// Lowers the sizes that nobody set for this task to what its episodes allow.
    pub(super) fn sized(&self, world: &World) -> Result<Self> {
        let train = &self.recipe.train;
        let is_unsized =
            ["train.updates", "train.tasks", GROUP, BUDGET].map(|key| self.is_open(key));
        let has_budget = train.token_budget > 0;
        let can_train = self.require_to_train().is_ok() && train.updates > 0;
        if !can_train || (!has_budget && is_unsized.contains(&false)) {
            return Ok(self.clone());
        }
        // Every seed of a recipe gets the same sizes.
        let trainer = Trainer::new(&self.edit(|recipe| recipe.seed = 0)?, world);
        let groups = trainer.scripted_groups(train.updates, GROUPS)?;
        let cost = |group: usize| {
            let first = |members: &Vec<_>| members.len() * group / train.group;
            tokens_of(groups.iter().flat_map(|members| &members[..first(members)]))
        };

        let unlimited = cost(train.group) * train.tasks / GROUPS;
        if !has_budget && unlimited <= LARGEST_UPDATE {
            return Ok(self.clone());
        }
        let budget = if has_budget { train.token_budget } else { LARGEST_UPDATE };
        let mut group = train.group;
        let may_halve = |group: usize| self.is_open(GROUP) && group / 2 >= SMALLEST_GROUP;
        while may_halve(group) && cost(group) as f64 > SLACK * budget as f64 {
            group /= 2;
        }
        let budget = budget.max(cost(group) / GROUPS);

        let training = train.updates as usize * budget;
        let lone = groups.iter().filter_map(|members| members.first());
        let task = lone.map(|played| tokens_of([played])).sum::<usize>() / GROUPS;
        let affordable = training / TRAINING_PER_TEST / task.max(1);
        let eval = &self.recipe.eval;
        let validations = 1 + train.updates.checked_div(eval.every).unwrap_or(0) as usize;
        let lowered = |now: u32, most: usize, fewest: usize| {
            let round = 10_usize.pow(most.max(1).ilog10());
            (now as usize).min((most / round * round).max(fewest))
        };
        let sizes = [
            budget,
            group,
            lowered(eval.validation_tasks, affordable / validations, FEWEST_VALIDATION_TASKS),
            lowered(eval.tasks, affordable, FEWEST_TEST_TASKS),
        ];
        self.suggesting(PROBED.into_iter().zip(sizes.map(|size| (size as i64).into())))
    }
}

impl Trainer {
    /// How many of `most` groups fit in `tokens` in update `update`. It is at least one.
    pub(super) fn groups_within(&self, update: u32, most: usize, tokens: f64) -> Result<usize> {
        let groups = self.scripted_groups(update, most)?;
        let fits =
            |count: &usize| tokens_of(groups[..*count].iter().flatten()) as f64 <= SLACK * tokens;
        Ok((2..=most).take_while(fits).last().unwrap_or(1))
    }

    /// The sound members of `count` groups like those of `update`, as the warm start's script plays them.
    fn scripted_groups(&self, update: u32, count: usize) -> Result<Vec<Vec<MetaEpisode>>> {
        let drawing = Drawing {
            size: Config::group_size,
            shares_luck: self.config.recipe.advantage.anchor_by_prompt,
            ..self.scripted_drawing("probe", 0, self.portions())?
        };
        let rollout = self.training_rollout(update)?;
        let play = |number: usize| {
            let played =
                rollout.play(&self.members(&drawing, number)?, &mut Actor::Script(None))?;
            Ok(played.all.into_iter().flatten().collect())
        };
        (0..count).map(play).collect()
    }
}

/// About how many tokens a model computes for `played`, where a shared prefix counts once.
fn tokens_of<'a>(played: impl IntoIterator<Item = &'a MetaEpisode>) -> usize {
    let turns = played.into_iter().flat_map(|played| &played.turns);
    let mut texts =
        Vec::from_iter(turns.map(|turn| format!("{}\n{}", turn.prompt, turn.response.text)));
    texts.sort_unstable();
    let fresh = |(before, text): (&str, &String)| {
        let shared = before.bytes().zip(text.bytes()).take_while(|(a, b)| a == b).count();
        let fresh = &text[text.floor_char_boundary(shared)..];
        // A chat template closes each prompt with a few tokens.
        rough_tokens(fresh) + if fresh.contains('\n') { 4 } else { 0 }
    };
    [""].into_iter().chain(texts.iter().map(String::as_str)).zip(&texts).map(fresh).sum()
}
