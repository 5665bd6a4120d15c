//! The sizes of groups, updates, validation and test that a task's cost allows.

use crate::error::Result;
use crate::plan::Plan;
use crate::trainer::{SLACK, Trainer, tokens_of};
use crate::world::World;

const BUDGET: &str = "train.token_budget";
const GROUP: &str = "train.group";
const VALIDATION: &str = "eval.validation_tasks";
const TEST: &str = "eval.tasks";
/// The keys that [`sizes`] may set.
pub(super) const SIZES: [&str; 4] = [BUDGET, GROUP, VALIDATION, TEST];

/// The groups that are played, and that an update should have room for.
const GROUPS: usize = 2;
const SMALLEST_GROUP: usize = 4;
/// The budget of a run that nobody has sized, where its updates would be larger.
const LARGEST_UPDATE: usize = 100_000;
/// Training plays about this many times the tokens of one pass over the test, which takes up to
/// six passes, and of all validations together.
const TRAINING_PER_TEST: usize = 7;
const FEWEST_TEST_TASKS: usize = 50;
const FEWEST_VALIDATION_TASKS: usize = 16;

/// The values for those keys, or none where the plan's own will do.
pub(super) fn sizes(plan: &Plan, world: &World) -> Result<Vec<(&'static str, usize)>> {
    let train = &plan.recipe.train;
    let is_unsized =
        ["train.updates", "train.tasks", GROUP, BUDGET].map(|key| plan.origin(key).is_general());
    let has_budget = train.token_budget > 0;
    let can_train = plan.require_to_train().is_ok() && train.updates > 0;
    if !can_train || (!has_budget && is_unsized.contains(&false)) {
        return Ok(Vec::new());
    }
    // Every seed of a recipe gets the same sizes.
    let trainer = Trainer::new(&plan.edited(|recipe| recipe.seed = 0)?, world);
    let groups = trainer.scripted_groups(train.updates, GROUPS)?;
    let cost = |group: usize| {
        let first = |members: &Vec<_>| members.len() * group / train.group;
        tokens_of(groups.iter().flat_map(|members| &members[..first(members)]))
    };

    let unlimited = cost(train.group) * train.tasks / GROUPS;
    if !has_budget && unlimited <= LARGEST_UPDATE {
        return Ok(Vec::new());
    }
    let budget = if has_budget { train.token_budget } else { LARGEST_UPDATE };
    let mut group = train.group;
    let may_halve = |group: usize| plan.origin(GROUP).is_general() && group / 2 >= SMALLEST_GROUP;
    while may_halve(group) && cost(group) as f64 > SLACK * budget as f64 {
        group /= 2;
    }
    let budget = budget.max(cost(group) / GROUPS);

    let training = train.updates as usize * budget;
    let lone = groups.iter().filter_map(|members| members.first());
    let task = lone.map(|played| tokens_of([played])).sum::<usize>() / GROUPS;
    let affordable = training / TRAINING_PER_TEST / task.max(1);
    let eval = &plan.recipe.eval;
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
    Ok(SIZES.into_iter().zip(sizes).collect())
}
