//! Prompts for the real games.

use mage_context::{Ask, EpisodeRecord, Layout, Memory, MemoryKind, Style};
use mage_env::{Reset, Seat, Split};
use mage_population::{GameKind, arena};

const KUHN: GameKind = GameKind::Kuhn { same_deal: false };

/// A game's last observation tells its result.
fn layout() -> Layout {
    let mut layout = Layout::default();
    layout.show_reward = false;
    layout
}

/// The prompts of a meta-episode in which the agent takes the first legal action, and each note is
/// the episode's summary.
fn prompts(
    layout: &Layout,
    memory: Memory,
    kind: GameKind,
    opponent: &str,
    task: u32,
    episodes: u32,
) -> Vec<String> {
    let mut env = arena(kind);
    let mut request = Reset::new(Split::Test, task);
    request.opponent = Some(opponent.into());
    request.seat = Some(Seat::First);
    let mut earlier = Vec::new();
    let mut prompts = Vec::new();
    for number in 1..=episodes {
        request.episode = number;
        let mut episode = EpisodeRecord::new(env.reset(&request).unwrap());
        let recalled = memory.recall(&earlier, layout);
        let prompt = |episode: &_, ask| layout.prompt(&recalled, episode, &[], ask, str::len);
        while !episode.done() {
            prompts.push(prompt(&episode, Ask::Action).unwrap().text);
            let action = episode.observation().actions.as_ref().unwrap()[0].clone();
            let step = env.step(&action).unwrap();
            episode.push(action, step);
        }
        prompts.push(prompt(&episode, Ask::Note).unwrap().text);
        episode.note = episode.summary().map(Into::into);
        earlier.push(episode);
    }
    prompts
}

/// The prompts one after another, with their common opening given once.
fn golden(prompts: &[String]) -> String {
    let opening = prompts[0].split_inclusive("\n\n").next().unwrap();
    let rests: Vec<_> = prompts.iter().map(|text| text.strip_prefix(opening).unwrap()).collect();
    opening.to_owned() + &rests.join("\n----\n")
}

#[test]
fn kuhn_with_notes() {
    insta::assert_snapshot!(golden(&prompts(
        &layout(),
        Memory::Reflection,
        KUHN,
        "intermediate",
        1,
        3
    )));
}

#[test]
fn kuhn_with_history_notes_and_tags() {
    let mut layout = layout();
    layout.style = Style::Tagged;
    insta::assert_snapshot!(golden(&prompts(&layout, Memory::Both, KUHN, "intermediate", 1, 2)));
}

#[test]
fn tictactoe_with_only_the_board() {
    let mut layout = layout();
    layout.earlier_observations = false;
    layout.list_actions = false;
    layout.recent_steps = Some(0);
    let prompts =
        prompts(&layout, Memory::Reflection, GameKind::TicTacToe, "preferred-402681357", 0, 2);
    insta::assert_snapshot!(golden(&prompts));
}

#[test]
fn the_shared_opening_is_compact() {
    for kind in [KUHN, GameKind::Kuhn { same_deal: true }, GameKind::TicTacToe] {
        let prompts = prompts(&layout(), Memory::Reflection, kind, "random", 0, 1);
        let words = prompts[0].split("\n\n").next().unwrap().split_whitespace().count();
        assert!((60..=80).contains(&words), "{kind:?}: {words}");
    }
}

#[test]
fn no_prompt_names_the_opponent() {
    let layout = layout();
    let kuhn = "conservative aggressive intermediate maniac station folder bluffer cfr family";
    let tictactoe = "random minimax family mcts-100 preferred-402681357";
    for (kind, names) in [(KUHN, kuhn), (GameKind::TicTacToe, tictactoe)] {
        let opening = prompts(&layout, Memory::Both, kind, "random", 0, 1).remove(0);
        for name in names.split(' ') {
            let prompts = prompts(&layout, Memory::Both, kind, name, 0, 3);
            assert_eq!(prompts[0], opening);
            let stem = name.split('-').next().unwrap();
            assert!(prompts.iter().all(|text| !text.to_lowercase().contains(stem)), "{name}");
        }
    }
}

#[test]
fn a_card_shows_only_after_the_showdown() {
    for task in 0..30 {
        let prompts = prompts(&layout(), Memory::Reflection, KUHN, "maniac", task, 1);
        let cards = |prompt: &String| {
            let episode = prompt.split_once("\n\n").unwrap().1;
            ["jack", "queen", "king"].iter().filter(|&card| episode.contains(card)).count()
        };
        assert_eq!(prompts.iter().map(cards).collect::<Vec<_>>(), [1, 1, 2]);
    }
}

#[test]
fn each_prompt_of_an_episode_extends_the_one_before() {
    for kind in [KUHN, GameKind::TicTacToe] {
        for task in 0..10 {
            for pair in prompts(&layout(), Memory::Reflection, kind, "family", task, 1).windows(2) {
                assert!(pair[1].starts_with(pair[0].rsplit_once('\n').unwrap().0), "{pair:?}");
            }
        }
    }
}
