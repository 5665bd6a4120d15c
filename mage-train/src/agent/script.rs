//! What the warm start imitates. It stands in for pretraining, and holds no strategy of its own.

use mage_context::{EpisodeRecord, KEEP, Piece, brief_action, match_action, rough_tokens};
use mage_env::SLOT;
use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};
use rand_chacha::ChaCha8Rng;
use serde_json::Value;

use super::Prompter;
use crate::data::{Turn, observations};
use crate::recipe::WarmStartKeys;

/// Stands for the next action, in an aside's example.
pub(crate) const ACTION: &str = "{action}";

/// The share of random quotes that replace a rewritten memory, so that RL can find when that pays.
const REPLACING: f64 = 0.03;

/// The action to imitate, and the one to play. They differ on a `noise` share of a teacher's turns,
/// so that the agent also sees the states that mistakes lead to.
pub(crate) fn action(
    episode: &EpisodeRecord,
    advice: Option<String>,
    memory: impl FnOnce() -> Vec<Piece>,
    settings: &WarmStartKeys,
    rng: &mut ChaCha8Rng,
) -> (String, String) {
    let noise = settings.noise;
    let mut random = random_action(episode, rng);
    if settings.recall > 0.0 && rng.random_bool(settings.recall) {
        random = mentioned_action(episode, &memory(), rng).unwrap_or(random);
    }
    match advice {
        Some(advice) if rng.random_bool(noise) => (advice, random),
        Some(advice) => (advice.clone(), advice),
        None => (random.clone(), random),
    }
}

/// A teacher's `advice` as the legal action that it names, if it names one.
pub(crate) fn advised(episode: &EpisodeRecord, advice: String) -> Option<String> {
    match &episode.observation().actions {
        Some(legal) if !legal.is_empty() => match_action(&advice, legal),
        _ => Some(advice),
    }
}

/// The longest legal action that the last of `remarks` names.
pub(crate) fn planned(episode: &EpisodeRecord, remarks: &[String]) -> Option<String> {
    let read: Vec<&str> = words(remarks.last()?).collect();
    let legal = episode.observation().actions.iter().flatten();
    let named = legal.filter(|action| !action.contains(SLOT) && occurrences(action, &read) > 0);
    named.max_by_key(|action| action.len()).cloned()
}

/// Retells `episode` with each action as the one `shift` places on in its list. A memory of true
/// ones would let the warm start teach the task itself, where it should teach only to read.
pub(crate) fn falsify(episode: &mut EpisodeRecord, shift: u64) {
    let mut listed = episode.opening.observation.actions.clone().unwrap_or_default();
    for step in &mut episode.steps {
        if let Some(place) = listed.iter().position(|action| *action == step.action) {
            let other = &listed[(place + (shift % listed.len() as u64) as usize) % listed.len()];
            for text in episode.note.iter_mut().chain(&mut episode.asides) {
                *text = text.replace(&step.action, other);
            }
            step.action.clone_from(other);
        }
        listed = step.result.observation.actions.clone().unwrap_or_default();
    }
}

/// An aside's `example`, filled in.
pub(crate) fn aside(episode: &EpisodeRecord, example: &str, action: &str) -> String {
    Vec::from_iter(example.split(ACTION).map(|part| filled(part, episode))).join(action)
}

/// A uniformly random legal action or call. Free text is a word that the agent has just read.
pub(crate) fn random_action(episode: &EpisodeRecord, rng: &mut ChaCha8Rng) -> String {
    let observation = episode.observation();
    let listed = observation.actions.as_deref().and_then(|legal| legal.choose(rng));
    if let Some(action) = listed.filter(|action| !action.contains(SLOT)) {
        return action.clone();
    }
    let read = [&episode.opening.instructions, &observation.text];
    let words: Vec<&str> = read.into_iter().flat_map(|text| words(text)).collect();
    if let Some(tool) = episode.opening.tools.choose(rng) {
        return tool.random_call(&words, rng).to_string();
    }
    let word = words.choose(rng).copied().unwrap_or("wait");
    listed.map_or_else(|| word.into(), |action| action.replacen(SLOT, word, 1))
}

/// A legal action, drawn from those that `memory` mentions in the sentences that share the most
/// words with the observation.
fn mentioned_action(
    episode: &EpisodeRecord,
    memory: &[Piece],
    rng: &mut ChaCha8Rng,
) -> Option<String> {
    let observation = episode.observation();
    let sentences = memory.iter().flat_map(|piece| sentences(piece.text()));
    let sentences: Vec<Vec<&str>> = sentences.map(|sentence| words(sentence).collect()).collect();
    let mut mentions: Vec<(usize, &String)> = Vec::new();
    for action in observation.actions.iter().flatten().filter(|action| !action.contains(SLOT)) {
        for read in &sentences {
            let shared = || words(&observation.text).filter(|word| read.contains(word)).count();
            mentions.extend((0..occurrences(action, read)).map(|_| (shared(), action)));
        }
    }
    let most = mentions.iter().map(|(shared, _)| *shared).max()?;
    mentions.retain(|(shared, _)| *shared == most);
    mentions.choose(rng).map(|(_, action)| (*action).clone())
}

/// How often the words of `phrase` stand together in `read`, in any case.
fn occurrences(phrase: &str, read: &[&str]) -> usize {
    let phrase: Vec<&str> = words(phrase).collect();
    let same = |run: &&[&str]| run.iter().zip(&phrase).all(|(a, b)| a.eq_ignore_ascii_case(b));
    if phrase.is_empty() { 0 } else { read.windows(phrase.len()).filter(same).count() }
}

fn sentences(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive(". ").flat_map(str::lines)
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
}

/// The episode's facts: the environment's own account, or else `wording` with its reward,
/// actions and last observation.
pub(crate) fn note(episode: &EpisodeRecord, wording: &str) -> String {
    episode.summary().map_or_else(|| filled(wording, episode), str::to_owned)
}

/// `note` as it adds to the memory, where notes rewrite that.
pub(crate) fn kept(rewrites: bool, note: String) -> String {
    if rewrites { format!("{KEEP} {note}") } else { note }
}

/// A note on `episode` of passages drawn at random, until the next would pass `limit` tokens. One that
/// rewrites the memory mostly keeps it, and is then of any length, since long ones push the rest out.
pub(crate) fn quotes(
    prompter: &Prompter,
    (earlier, episode): (&[EpisodeRecord], &EpisodeRecord),
    mut limit: usize,
    rng: &mut ChaCha8Rng,
) -> String {
    let keeps = prompter.rewrites && !rng.random_bool(REPLACING);
    let quotable = prompter.quotable(if keeps { &[] } else { earlier }, episode);
    let mut shuffled = Vec::from_iter(quotable.iter().map(String::as_str));
    shuffled.retain(|passage| !prompter.rewrites || passage.trim() != KEEP);
    shuffled.shuffle(rng);
    if keeps {
        shuffled.insert(0, KEEP);
        limit = rng.random_range(1..=limit);
    }
    let mut tokens = 0;
    let fits = |passage: &&str| {
        let is_first = tokens == 0;
        tokens += rough_tokens(passage);
        is_first || tokens < limit
    };
    String::from_iter(shuffled.into_iter().take_while(fits)).trim().into()
}

/// The object that `action` is, if it is one.
pub(crate) fn as_json(action: &str) -> Option<Value> {
    action.starts_with('{').then(|| serde_json::from_str(action).ok())?
}

fn filled(wording: &str, episode: &EpisodeRecord) -> String {
    let actions = Vec::from_iter(episode.steps.iter().map(|step| brief_action(&step.action)));
    let fill = |part: &str| {
        part.replace("{reward}", &episode.reward_text()).replace("{actions}", &actions.join(", "))
    };
    let parts: Vec<String> = wording.split("{observation}").map(fill).collect();
    parts.join(episode.observation().text.trim())
}

/// Whether the note that `turn` wrote has the words of the script's, or of a sentence that the
/// episode showed.
pub(crate) fn is_right(turn: &Turn, episode: &EpisodeRecord, wording: &str) -> bool {
    let sentences = observations(episode).flat_map(|seen| seen.text.split_inclusive(['.', '\n']));
    // A model that was taught elsewhere knows nothing of this environment's summary.
    let own = filled(wording, episode);
    let written = turn.content.trim_start_matches(KEEP).split_whitespace();
    // Spare tokens keep no letter case.
    let written = written.collect::<String>().to_lowercase();
    let agrees = |fact: &str| fact.split_whitespace().collect::<String>().to_lowercase() == written;
    !written.is_empty() && sentences.chain(episode.summary()).chain([own.as_str()]).any(agrees)
}

#[cfg(test)]
mod tests {
    use mage_env::{Observation, Opening, Outcome, Step, seed};

    use super::*;

    fn episode(seen: &str) -> EpisodeRecord {
        let seen = Observation::new(seen).with_actions(["fish", "red meat", "cake"]);
        EpisodeRecord::new(Opening::new("Feed them.", seen))
    }

    #[test]
    fn recall_draws_from_the_memory_that_is_most_like_the_present() {
        let memory =
            ["The cat hates Fish, not fishing.", "The dog likes red meat."].map(Piece::line);
        let drawn = |seen: &str, memory: &[Piece]| {
            let mut rng = seed::rng("test", &[]);
            let draws = (0..30).filter_map(|_| mentioned_action(&episode(seen), memory, &mut rng));
            Vec::from_iter(std::collections::BTreeSet::from_iter(draws))
        };
        assert_eq!(drawn("The cat comes.", &memory), ["fish"]);
        assert_eq!(drawn("The hen comes.", &memory), ["fish", "red meat"]);
        assert!(drawn("The cat comes.", &[]).is_empty());
        let one_note = [Piece::line("The cat comes late. The cat likes cake. The dog likes fish.")];
        assert_eq!(drawn("The cat comes.", &one_note), ["cake"]);
    }

    #[test]
    fn a_note_gives_a_call_by_its_values() {
        let mut played = episode("Go.");
        for action in [r#"{"name": "refund", "arguments": {"order": 3}}"#, "{no call}"] {
            played.push(action, Step::new(Observation::new("Done."), 0.0));
        }
        assert_eq!(note(&played, "{actions}"), "refund 3, {no call}");
    }

    #[test]
    fn a_falsified_episode_names_another_action_throughout() {
        let mut played = episode("Go.");
        played.push("cake", Step::new(Observation::new("Yum."), 1.0));
        played.note = Some("Give cake.".into());
        falsify(&mut played, 5);
        assert_eq!([played.actions_text(), played.note.unwrap()], ["red meat", "Give red meat."]);
    }

    #[test]
    fn what_fills_a_note_stays_text() {
        let mut played = episode("Go.");
        played.push(
            "{observation}",
            Step::new(Observation::new("{reward}"), 2.0).finish(Outcome::Win),
        );
        assert_eq!(note(&played, "{reward} {actions} {observation}"), "2 {observation} {reward}");
    }
}
