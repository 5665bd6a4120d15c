//! From a configuration's sources to its [`Plan`]. Each change to a configuration runs every pass
//! again, so a value never depends on the order of calls.
//!
//! | | Pass | Sets |
//! |---|---|---|
//! | 1 | The defaults, and the presets' tasks | Every key |
//! | 2 | The recipe for the kind of model | Any key |
//! | 3 | The user's file, settings and edits | Any key. No later pass changes these |
//! | 4 | A mix | Each entry's keys, from what it uses |
//! | 5 | The device | The sizes of a pretrained model's recipe |
//! | 6 | The run whose weights it has | The keys that describe the model |
//! | 7 | Fitting to the task | The form of notes, limits and sizes |
//! | 8 | The start of a run | The span of the schedules, and a test against fixed opponents |

use super::stack::Stack;
use super::{mix, presets};
use crate::error::Result;
use crate::layers::{Entry, KEYS, Layer, Origin};
use crate::plan::{Plan, Program};
use crate::recipe::{Key, ModelKind, Scope};

/// All that a plan is made from.
#[derive(Clone)]
pub(super) struct Sources {
    pub stack: Stack,
    pub program: Program,
    pub on_gpu: bool,
    /// The plan of the run whose weights it has.
    pub weights: Option<Plan>,
    /// What scripted play of its task has suggested.
    pub fitted: Layer,
    /// Whether it is to be trained, and recorded in a run's folder.
    pub is_run: bool,
}

impl Sources {
    pub fn new(stack: Stack, program: Program) -> Self {
        Self {
            stack,
            program,
            on_gpu: false,
            weights: None,
            fitted: Layer::default(),
            is_run: false,
        }
    }
}

pub(super) fn resolve(sources: &Sources) -> Result<Plan> {
    let model = sources.weights.as_ref().map(|run| run.recipe.policy.model.as_str());
    let mut values = mix::written_out(sources.stack.values(model)?)?;
    mix::leave_to_entries(&mut values)?;
    if sources.on_gpu {
        suit_gpu(&mut values)?;
    }
    let weights = sources.weights.as_ref().filter(|_| values.model() != ModelKind::Served);
    if let Some(run) = weights {
        values.offer(inherited(run, &values, sources.is_run));
    }
    suit_rewrites(&mut values);
    values.offer(sources.fitted.clone());
    pin_schedules(&mut values, sources.is_run);

    let plan = Plan::new(values, sources.program.clone())?;
    weights.map(|run| plan.check_model_of(run)).transpose()?;
    if !sources.is_run {
        return Ok(plan);
    }
    weights.map(|run| plan.check_base_of(run)).transpose()?;
    plan.with_fixed_test()
}

fn suit_gpu(values: &mut Layer) -> Result<()> {
    let mut sizes = presets::layer(&["pretrained-gpu".into()])?;
    sizes.entries.retain(|name, _| matches!(values[name].origin, Origin::ModelRecipe(_)));
    values.offer(sizes);
    Ok(())
}

/// Lets a free note be as long as the memory that it rewrites.
fn suit_rewrites(values: &mut Layer) {
    const LIMIT: &str = "policy.note_tokens";
    let size = values["meta.memory_tokens"].value.clone();
    if values["meta.memory"].text() == "rewrite"
        && values["policy.notes"].text() == "free"
        && values[LIMIT].origin.is_general()
        && values[LIMIT].value.as_integer() < size.as_integer()
    {
        values.entries.insert(LIMIT, Entry::new(size, Origin::Fitted("the size of the memory")));
    }
}

/// The values that go with `run`'s weights. An adapter that `will_train` keeps its quantised base.
fn inherited(run: &Plan, values: &Layer, will_train: bool) -> Layer {
    // A mix's own prompt keys are of no one environment, but of how its agent reads.
    let is_wording = |key: &&Key| {
        let is_unset = values[&key.name].origin.is_default();
        run.is_mix() && key.name.starts_with("prompt.") && key.scope() == Scope::Either && is_unset
    };
    let keys = run.model_keys().chain(KEYS.iter().filter(is_wording)).map(|key| key.name.as_str());
    let base = (will_train && run.has_rounded_base()).then_some("policy.precision");
    let names = keys.chain(["policy.notes"]).chain(base);
    names
        .map(|name| (name, Entry::new(run.values[name].value.clone(), Origin::StartingRun)))
        .collect()
}

/// Fixes the span of the schedules, so that a run that is later extended keeps them.
fn pin_schedules(values: &mut Layer, is_run: bool) {
    let (span, updates) = (&values["train.schedule_updates"], &values["train.updates"]);
    let is_refitted =
        matches!((&span.origin, &updates.origin), (Origin::Pinned, Origin::Fitted(_)));
    if is_refitted || (is_run && span.value == 0.into()) {
        let pinned = Entry::new(updates.value.clone(), Origin::Pinned);
        values.entries.insert("train.schedule_updates", pinned);
    }
}
