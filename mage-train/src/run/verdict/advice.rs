//! What to try, where a run has fallen short.

use super::Finding;
use crate::plan::Plan;
use crate::report::{Metrics, Report};

/// Below this share of right notes, the warm start has not done its work.
const RIGHT_NOTES: f64 = 0.9;
/// Below this entropy, in nats, the agent has stopped trying other actions.
const SETTLED: f64 = 0.05;
/// Above this share of prompts or responses, a budget is too small.
const OFTEN: f64 = 0.05;

/// What the agent could not read or write in its test.
pub(super) fn losses(plan: &Plan, test: &Report) -> impl Iterator<Item = String> {
    let words = test.unseen_words.join(", ");
    let cut = |share: f64, what: &str, key: &str| {
        let now = plan.get(key).unwrap_or_default();
        (share > OFTEN).then(|| {
            format!("{:.0}% of {what} were cut short: raise {key} from {now}", 100.0 * share)
        })
    };
    let all = [
        (!words.is_empty()).then(|| format!(
            "the test has words that the tiny model never met, such as {words}: use them in training's tasks too, or use a pretrained model"
        )),
        cut(test.cut_notes, "notes", "policy.note_tokens"),
        cut(test.cut_actions, "actions", "policy.action_tokens"),
        cut(test.trimmed, "prompts", "prompt.max_tokens"),
    ];
    all.into_iter().flatten()
}

/// Says so if a limit cut the start's responses far more often than the trained agent's.
pub(super) fn fewer_cuts(start: &Report, trained: &Report) -> Option<String> {
    let kinds = [
        ("actions", "policy.action_tokens", start.cut_actions, trained.cut_actions),
        ("notes", "policy.note_tokens", start.cut_notes, trained.cut_notes),
    ];
    let (what, key, before, after) =
        kinds.into_iter().find(|(.., before, after)| before - after > OFTEN)?;
    Some(format!(
        "Some or all of the gain may be brevity: {key} cut {:.0}% of the start's {what} short, and \
         {:.0}% of the trained agent's.",
        100.0 * before,
        100.0 * after
    ))
}

/// What training's figures suggest.
pub(super) fn remedies(
    plan: &Plan,
    finding: Finding,
    start: &Report,
    metrics: &[Metrics],
) -> Vec<String> {
    // The first half shows whether there was anything to learn from while there was time to.
    let early = &metrics[..metrics.len().div_ceil(2)];
    let mean = |of: fn(&Metrics) -> f64| early.iter().map(of).sum::<f64>() / early.len() as f64;
    let recipe = &plan.recipe;
    let unread = plan.has_memory() && plan.warm_steps() > 0 && recipe.warm_start.recall == 0.0;
    let all = [
        (
            start.right_notes.is_some_and(|share| share < RIGHT_NOTES)
                && start.cut_notes <= OFTEN
                && start.unseen_words.is_empty(),
            "the warm start's notes are often wrong: raise warm_start.steps, or shorten the summaries",
        ),
        (mean(|line| line.invalid) > 0.2, "many responses were invalid: list the legal actions"),
        (
            mean(|line| line.action_entropy) < SETTLED,
            "it stopped exploring early: raise loss.action.entropy, or lower credit.reward_scale",
        ),
        (
            mean(|line| line.no_signal) > 0.8,
            "in most groups every member fared alike: raise train.group, or start from an easier task",
        ),
        (unread, "teach it to read its memory, with warm_start.recall = 0.5"),
        (
            finding == Finding::IgnoresMemory,
            "check in the transcripts that the memory holds what a later episode needs",
        ),
        (finding != Finding::StillImproving, "give it more play, with a higher train.tasks"),
    ];
    all.into_iter().filter(|(applies, _)| *applies).map(|(_, advice)| advice.into()).collect()
}
