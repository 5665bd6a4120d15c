//! The limits on tokens that a task's prompts, notes and tool calls need.

use mage_context::{Ask, EpisodeRecord, least_tokens, rough_tokens};
use mage_env::{Reset, Split};
use toml::Value;

use crate::agent::{Prompter, script};
use crate::data::MetaEpisode;
use crate::error::Result;
use crate::plan::{LIMITS, Plan};
use crate::recipe::{Answering, ModelKind};
use crate::trainer::Trainer;
use crate::world::World;

pub(super) const LISTS: &str = "prompt.list_actions";
/// Scripted meta-episodes that are measured in each environment.
pub(super) const SAMPLES: usize = 16;
/// The most that each limit is raised to unasked.
const LONGEST_PROMPT: usize = 16_384;
const LONGEST_NOTE: usize = 512;
/// A note's room for words of its own, beside what it copies.
const OWN_WORDS: usize = 8;
/// The tokens that may be sampled in a tool call.
const CALL: usize = 64;
/// Room for a chat template.
const FRAME: usize = 128;

/// `plan` with the longest prompts that fitting allows, so that no measurement is cut short.
pub(super) fn roomy(plan: &Plan) -> Result<Plan> {
    let least = if plan.origin(LIMITS[0]).is_chosen() { 0 } else { LONGEST_PROMPT };
    plan.edited(|recipe| recipe.prompt.max_tokens = recipe.prompt.max_tokens.max(least))
}

/// The values that must change for `world`'s tasks to fit.
pub(super) fn limits(plan: &Plan, world: &World) -> Result<Vec<(&'static str, Value)>> {
    if plan.model() == ModelKind::Served || LIMITS.iter().all(|key| plan.origin(key).is_chosen()) {
        return Ok(Vec::new());
    }
    let trainer = Trainer::new(&roomy(plan)?, world);
    let samples =
        (0..plan.environments().len()).map(|index| trainer.sample("sample", index, SAMPLES));
    let samples = samples.collect::<Result<Vec<_>>>()?;
    let all = || plan.environments().iter().zip(&samples);
    let (prompt, policy) = (&plan.recipe.prompt, &plan.recipe.policy);

    // Training would write other notes for an environment that is held out, so it has no say.
    let notes = all()
        .filter(|(env, _)| !env.is_held_out())
        .flat_map(|(env, played)| episodes(played).map(|episode| note_needs(env, episode)));
    let most = if plan.origin(LIMITS[1]).is_chosen() { 0 } else { LONGEST_NOTE };
    let note = notes.max().unwrap_or(0).min(most).max(policy.note_tokens);

    let has_tools = samples.iter().flatten().any(MetaEpisode::has_tools);
    // A template spends as much again on saying how to call them.
    let frame = if has_tools { 2 * FRAME } else { FRAME };
    let mut needed = 0;
    for (env, played) in all() {
        let prompter = Prompter::of(env)?;
        let longest = played.iter().map(|played| longest(&prompter, played, counter(env))).max();
        let notes = match env.writes_notes() {
            true if env.rewrites() => env.recipe.meta.memory_tokens * 3 / 2,
            true => (env.recipe.meta.episodes as usize - 1) * note,
            false => 0,
        };
        // Half as much again, for longer play and for words of several tokens.
        needed = needed.max(longest.unwrap_or(0) * 3 / 2 + notes + frame);
        if env.builtin().has_longest_first {
            needed = needed.max(2 * longest_first(&prompter, env, world)? + notes + frame);
        }
    }
    let needed = if needed > prompt.max_tokens {
        needed.next_multiple_of(256).min(LONGEST_PROMPT)
    } else {
        0
    };

    let wanted = [needed, note, if has_tools { CALL } else { 0 }];
    let now = [prompt.max_tokens, policy.note_tokens, policy.action_tokens];
    let raised = (0..3)
        .filter(|&at| wanted[at] > now[at])
        .map(|at| (LIMITS[at], (wanted[at] as i64).into()));
    Ok(raised
        .chain(is_better_without_lists(plan, &samples[0]).then(|| (LISTS, false.into())))
        .collect())
}

pub(super) fn episodes(played: &[MetaEpisode]) -> impl Iterator<Item = &EpisodeRecord> {
    played.iter().flat_map(|played| &played.episodes)
}

/// Whether a new tiny model would be shown lists of calls in JSON. They would be most of its
/// prompt, and constrained decoding holds it to them anyway.
fn is_better_without_lists(plan: &Plan, played: &[MetaEpisode]) -> bool {
    let mut listed =
        episodes(played).flat_map(|episode| episode.opening.observation.actions.iter().flatten());
    plan.has_task_vocabulary()
        && plan.recipe.train.init_from.is_empty()
        && !plan.is_mix()
        && plan.recipe.policy.decoding == Answering::Constrained
        && listed.any(|action| script::as_json(action).is_some())
}

/// How to count a text's tokens before there is a tokenizer. The tiny model reads the words of a
/// task that it never met as bytes.
fn counter(env: &Plan) -> fn(&str) -> usize {
    let is_new = env.is_held_out() || !env.recipe.train.init_from.is_empty();
    if is_new && env.has_task_vocabulary() { str::len } else { least_tokens }
}

/// The tokens that a note on `episode` needs, or 0 if the present limit will do.
fn note_needs(env: &Plan, episode: &EpisodeRecord) -> usize {
    if !env.writes_notes() || env.quotes_at(0) {
        return 0;
    }
    let needed = match env.recipe.warm_start.steps {
        0 => least_tokens(&episode.observation().text) + OWN_WORDS,
        _ => {
            let note = script::note(episode, &env.recipe.warm_start.note);
            least_tokens(&script::kept(env.rewrites(), note))
        }
    };
    if needed > env.recipe.policy.note_tokens { needed * 3 / 2 } else { 0 }
}

/// About how many tokens the longest of the three splits' first tasks opens with.
fn longest_first(prompter: &Prompter, env: &Plan, world: &World) -> Result<usize> {
    let mut layout = prompter.layout.clone();
    layout.max_tokens = usize::MAX;
    let mut instance = world.part(env).seated(env)?;
    [Split::Train, Split::Validation, Split::Test].into_iter().try_fold(0, |most, split| {
        let episode = EpisodeRecord::new(instance.reset(&Reset::new(split, 0))?);
        Ok(layout.prompt(&[], &episode, &[], Ask::Action, rough_tokens)?.tokens.max(most))
    })
}

/// The tokens of the longest prompt of `played`, by `count`.
fn longest(prompter: &Prompter, played: &MetaEpisode, count: fn(&str) -> usize) -> usize {
    let mut layout = prompter.layout.clone();
    layout.max_tokens = usize::MAX;
    let last = played.episodes.split_last().and_then(|(episode, earlier)| {
        let ask = if prompter.memory.takes_notes() { Ask::Note } else { Ask::Action };
        layout.prompt(&prompter.recall(earlier, episode), episode, &[], ask, count).ok()
    });
    let asked = played.turns.iter().map(|turn| count(&turn.prompt));
    asked.chain(last.map(|prompt| prompt.tokens)).max().unwrap_or(0)
}
