//! What the warm start imitates. It stands in for pretraining, and holds no strategy of its own.

use mage_context::{EpisodeRecord, match_action};
use mage_env::SLOT;
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

/// The action to imitate, and the one to play. They differ on a `noise` share of a teacher's turns,
/// so that the agent also sees the states that mistakes lead to.
pub(crate) fn action(
    episode: &EpisodeRecord,
    advice: Option<String>,
    noise: f64,
    rng: &mut ChaCha8Rng,
) -> (String, String) {
    let random = random_action(episode, rng);
    let advice = match &episode.observation().actions {
        Some(legal) if !legal.is_empty() => advice.and_then(|advice| match_action(&advice, legal)),
        _ => advice,
    };
    match advice {
        Some(advice) if rng.random_bool(noise) => (advice, random),
        Some(advice) => (advice.clone(), advice),
        None => (random.clone(), random),
    }
}

/// A uniformly random legal action. Free text is a word that the agent has just read.
fn random_action(episode: &EpisodeRecord, rng: &mut ChaCha8Rng) -> String {
    let observation = episode.observation();
    let listed = observation.actions.as_deref().and_then(|legal| legal.choose(rng));
    if let Some(action) = listed.filter(|action| !action.contains(SLOT)) {
        return action.clone();
    }
    let read = [&episode.opening.instructions, &observation.text];
    let words: Vec<&str> = read
        .iter()
        .flat_map(|text| text.split(|c: char| !c.is_alphanumeric()))
        .filter(|word| !word.is_empty())
        .collect();
    let word = words.choose(rng).copied().unwrap_or("wait");
    listed.map_or_else(|| word.into(), |action| action.replacen(SLOT, word, 1))
}

/// The episode's facts: the environment's own account, or else `wording` with its reward and
/// actions.
pub(crate) fn note(episode: &EpisodeRecord, wording: &str) -> String {
    episode.summary().map(str::to_owned).unwrap_or_else(|| {
        let actions: Vec<&str> = episode.steps.iter().map(|step| step.action.as_str()).collect();
        wording
            .replace("{reward}", &episode.reward_text())
            .replace("{actions}", &actions.join(", "))
    })
}
