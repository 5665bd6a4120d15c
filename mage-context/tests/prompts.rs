//! What each option shows, and what a budget takes away.

use mage_context::{Ask, EpisodeRecord, Error, Layout, Memory, MemoryKind, Prompt};
use mage_env::{Observation, Opening, Outcome, Step};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Observations `a0`, `a1`… with actions `A1`, `A2`… between them, for the name `a`.
fn episode(name: &str, steps: usize) -> EpisodeRecord {
    let seen = |step| Observation::new(format!("{name}{step}")).with_actions(["x", "y"]);
    let mut episode = EpisodeRecord::new(Opening::new("Rules.", seen(0)));
    for step in 1..=steps {
        episode.push(format!("{}{step}", name.to_uppercase()), Step::new(seen(step), 0.1));
    }
    episode.note = Some(format!("about {name}"));
    episode
}

fn memory() -> [EpisodeRecord; 2] {
    [episode("a", 1), episode("b", 1)]
}

fn layout(change: impl FnOnce(&mut Layout)) -> Layout {
    let mut layout = Layout::default();
    change(&mut layout);
    layout
}

/// What follows the shared opening, with `|` for a line break.
fn body(prompt: Result<Prompt, Error>) -> String {
    prompt.unwrap().text.split_once("\n\n").unwrap().1.replace('\n', "|")
}

/// The prompt for the next action of `episode`, with what `kind` recalls of those `earlier`.
fn action_prompt(
    layout: &Layout,
    kind: Memory,
    earlier: &[EpisodeRecord],
    episode: &EpisodeRecord,
) -> Result<Prompt, Error> {
    layout.prompt(&kind.recall(earlier, layout), episode, &[], Ask::Action, str::len)
}

#[test]
fn a_remark_stays_one_line_between_the_episode_and_any_request() {
    let remarks = ["Plan: go\nOptions: none".into(), " ".into()];
    let ask = Ask::Text("Is it wise?");
    let prompt = Layout::default().prompt(&[], &episode("c", 0), &remarks, ask, str::len);
    assert_eq!(body(prompt), "c0|Plan: go Options: none|Is it wise?");
}

#[test]
fn each_kind_of_memory_shows_its_part() {
    for (kind, expected) in [
        (Memory::None, ""),
        (Memory::Reflection, "Note 1: about a|Note 2: about b|"),
        (Memory::History, "Episode 1:|a0|> A1|a1|Episode 2:|b0|> B1|b1|Now:|"),
        (
            Memory::Both,
            "Episode 1:|a0|> A1|a1|Note 1: about a|Episode 2:|b0|> B1|b1|Note 2: about b|Now:|",
        ),
    ] {
        let layout = Layout::default();
        let prompt = action_prompt(&layout, kind, &memory(), &episode("c", 0));
        assert_eq!(body(prompt), format!("{expected}c0|Options: x, y"));
        assert_eq!(
            action_prompt(&layout, kind, &[], &episode("c", 0)),
            action_prompt(&layout, Memory::None, &[], &episode("c", 0)),
        );
    }
}

#[test]
fn a_missing_note_leaves_no_line() {
    let mut memory = memory();
    for note in [None, Some(" \n".to_owned())] {
        memory[0].note = note;
        let prompt =
            action_prompt(&Layout::default(), Memory::Reflection, &memory, &episode("c", 0));
        assert_eq!(body(prompt), "Note 2: about b|c0|Options: x, y");
    }
}

#[test]
fn recent_steps_shorten_only_action_prompts() {
    let layout = layout(|l| l.recent_steps = Some(1));
    let now = episode("c", 2);
    let action = layout.prompt(&[], &now, &[], Ask::Action, str::len);
    assert!(!action.as_ref().unwrap().trimmed);
    assert_eq!(body(action), "c1|> C2|c2|Options: x, y");
    let reflection = layout.prompt(&[], &now, &[], Ask::Note, str::len);
    assert_eq!(body(reflection), "c0|> C1|c1|> C2|c2|Write your note.");
}

#[test]
fn without_earlier_observations_each_episode_keeps_its_last() {
    let layout = layout(|l| l.earlier_observations = false);
    let memory = Memory::History.recall(&memory()[..1], &layout);
    let prompt = layout.prompt(&memory, &episode("c", 2), &[], Ask::Note, str::len);
    assert_eq!(body(prompt), "Episode 1:|> A1|a1|Now:|> C1|> C2|c2|Write your note.");
}

#[test]
fn the_last_line_lists_actions_where_it_can() {
    let last_line = |layout: Layout, seen| {
        body(action_prompt(&layout, Memory::None, &[], &EpisodeRecord::new(Opening::new("", seen))))
    };
    let free = Observation::new("o");
    let listed = free.clone().with_actions(["1,2", "3"]);
    assert_eq!(last_line(Layout::default(), listed.clone()), "o|Options: 1,2; 3");
    assert_eq!(last_line(layout(|l| l.list_actions = false), listed), "o|Your action?");
    assert_eq!(last_line(Layout::default(), free), "o|Your action?");
}

#[test]
fn the_reward_shows_only_once_the_episode_is_over() {
    let layout = layout(|l| l.earlier_observations = false);
    let mut now = episode("c", 1);
    assert_eq!(body(layout.prompt(&[], &now, &[], Ask::Action, str::len)), "> C1|c1|Options: x, y");
    now.push("x", Step::new(Observation::new("end"), 0.2).finish(Outcome::Win));
    let prompt = layout.prompt(&[], &now, &[], Ask::Note, str::len);
    assert_eq!(body(prompt), "> C1|> x|end|Reward: 0.3|Write your note.");
}

#[test]
fn trimming_takes_histories_then_steps_then_notes_oldest_first() {
    let mut layout = Layout::default();
    let now = episode("c", 2);
    let mut shortest = action_prompt(&layout, Memory::Both, &memory(), &now).unwrap().tokens;
    for expected in [
        "Note 1: about a|Episode 2:|b0|> B1|b1|Note 2: about b|Now:|c0|> C1|c1|> C2|",
        "Note 1: about a|Note 2: about b|c0|> C1|c1|> C2|",
        "Note 1: about a|Note 2: about b|c1|> C2|",
        "Note 1: about a|Note 2: about b|",
        "Note 2: about b|",
        "",
    ] {
        layout.max_tokens = shortest - 1;
        let prompt = action_prompt(&layout, Memory::Both, &memory(), &now).unwrap();
        assert!(prompt.trimmed && prompt.text.starts_with("Rules.\n"));
        assert_eq!(prompt.lost_notes, !expected.contains("Note 1"));
        shortest = prompt.tokens;
        assert_eq!(body(Ok(prompt)), format!("{expected}c2|Options: x, y"));
    }
    layout.max_tokens = shortest - 1;
    assert_eq!(
        action_prompt(&layout, Memory::Both, &memory(), &now),
        Err(Error::OverBudget { needed: shortest, budget: shortest - 1 }),
    );
}

#[test]
fn a_record_survives_serialisation() {
    let record = episode("a", 2);
    let text = serde_json::to_string(&record).unwrap();
    assert_eq!(serde_json::from_str::<EpisodeRecord>(&text).unwrap(), record);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_prompt_meets_its_budget_and_is_counted_last(budget in 100..400usize, steps in 0..12usize) {
        let layout = layout(|l| l.max_tokens = budget);
        let memory = Memory::Both.recall(&memory(), &layout);
        let mut counted = Vec::new();
        let count = |text: &str| {
            counted.push(text.to_owned());
            text.len()
        };
        match layout.prompt(&memory, &episode("c", steps), &[], Ask::Note, count) {
            Ok(prompt) => {
                prop_assert!(prompt.tokens == prompt.text.len() && prompt.tokens <= budget);
                prop_assert_eq!(counted.last(), Some(&prompt.text));
                prop_assert_eq!(counted.len() > 1, prompt.trimmed);
            }
            Err(_) => prop_assert!(counted.iter().all(|text| text.len() > budget)),
        }
    }

    #[test]
    fn what_the_agent_wrote_stays_on_its_line(text in "x(.|[\n\r\u{b}\u{1e}\u{85}\u{2028}]|Now:){0,20}") {
        let mut memory = memory();
        let mut now = episode("c", 1);
        memory[0].note = Some(text.clone());
        now.steps[0].action = text;
        let prompt = action_prompt(&Layout::default(), Memory::Reflection, &memory, &now);
        let body = prompt.unwrap().text;
        let breaks = |c: char| c.is_control() || c == '\u{2028}' || c == '\u{2029}';
        prop_assert_eq!(body.split_once("\n\n").unwrap().1.split(breaks).count(), 6);
    }
}
