//! The rules and the views of Kuhn poker and tic-tac-toe.

use std::collections::{HashMap, HashSet};
use std::fmt::Debug;

use mage_env::Seat::{First, Second};
use mage_env::kuhn::{Action, Kuhn};
use mage_env::tictactoe::TicTacToe;
use mage_env::{Game, seed};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Visits every position from `game` on, with the moves that lead there.
fn walk<G: Game>(game: &G, path: &mut Vec<G::Move>, visit: &mut impl FnMut(&G, &[G::Move])) {
    visit(game, path);
    for choice in game.moves() {
        let mut next = game.clone();
        next.play(choice).unwrap();
        path.push(choice);
        walk(&next, path, visit);
        path.pop();
    }
}

fn walk_kuhn(mut visit: impl FnMut(&Kuhn, &[Action])) {
    Kuhn::deals().for_each(|deal| walk(&deal, &mut Vec::new(), &mut visit));
}

fn after<G: Game + Default>(moves: &[G::Move]) -> G {
    let mut game = G::default();
    moves.iter().for_each(|&choice| game.play(choice).unwrap());
    game
}

#[test]
fn kuhn_is_zero_sum_over_its_thirty_endings() {
    let mut endings = 0;
    walk_kuhn(|hand, _| {
        assert_eq!(hand.payoff(First), -hand.payoff(Second));
        assert_eq!(hand.payoff(First) == 0.0, hand.to_move().is_some());
        endings += usize::from(hand.to_move().is_none());
    });
    assert_eq!(endings, 30);
}

#[test]
fn kuhns_own_equilibrium_is_worth_minus_one_eighteenth() {
    fn value(hand: &Kuhn) -> f64 {
        let Some(seat) = hand.to_move() else { return hand.payoff(First) };
        let stakes = match (seat, hand.facing_bet()) {
            (First, false) => [0.0; 3],
            (Second, false) => [1.0 / 3.0, 0.0, 1.0],
            (_, true) => [0.0, 1.0 / 3.0, 1.0],
        }[hand.card(seat) as usize];
        let branch = |action| {
            let mut next = *hand;
            next.play(action).unwrap();
            let odds =
                if matches!(action, Action::Bet | Action::Call) { stakes } else { 1.0 - stakes };
            odds * value(&next)
        };
        hand.moves().map(branch).sum()
    }
    let mean = Kuhn::deals().map(|deal| value(&deal)).sum::<f64>() / 6.0;
    assert!((mean + 1.0 / 18.0).abs() < 1e-12, "{mean}");
}

#[test]
fn kuhn_deals_evenly() {
    let mut rng = seed::rng("test", &[]);
    let mut counts = HashMap::new();
    for _ in 0..6000 {
        let hand = Kuhn::default().deal(&mut rng);
        assert_ne!(hand.card(First), hand.card(Second));
        *counts.entry(hand).or_insert(0) += 1;
    }
    assert_eq!(counts.len(), 6);
    assert!(counts.values().all(|count| (900..1100).contains(count)), "{counts:?}");
}

#[test]
fn kuhn_text_depends_on_the_other_card_only_after_a_showdown() {
    let mut texts = HashMap::new();
    walk_kuhn(|hand, path| {
        for seat in [First, Second] {
            let text = (hand.view(seat), hand.anchor(seat), hand.summary(seat));
            let key = (seat, hand.card(seat), path.to_vec());
            texts.entry(key).or_insert_with(HashSet::new).insert(text);
        }
    });
    for ((_, _, path), variants) in texts {
        let showdown = matches!(path[..], [Action::Check, Action::Check] | [.., Action::Call]);
        assert_eq!(variants.len(), if showdown { 2 } else { 1 }, "{variants:?}");
    }
}

#[test]
fn kuhn_has_an_anchor_for_each_of_its_twelve_information_sets() {
    let mut anchors = HashSet::new();
    walk_kuhn(|hand, _| anchors.extend(hand.to_move().map(|seat| hand.anchor(seat))));
    assert_eq!(anchors.len(), 12);
}

#[test]
fn kuhn_tells_each_ending_from_both_seats() {
    let mut text = String::new();
    walk(&Kuhn::default(), &mut Vec::new(), &mut |hand, path| {
        if hand.to_move().is_none() {
            text += &format!("{path:?}\n");
            for seat in [First, Second] {
                text += &format!("  {} | {}\n", hand.view(seat), hand.summary(seat).unwrap());
            }
        }
    });
    insta::assert_snapshot!(text);
}

#[test]
fn tictactoe_has_the_known_numbers_of_games() {
    let mut results = [0; 3];
    walk(&TicTacToe::default(), &mut Vec::new(), &mut |game, _| {
        if game.to_move().is_none() {
            assert_eq!(game.payoff(First), -game.payoff(Second));
            results[(1.0 - game.payoff(First)) as usize] += 1;
        }
    });
    assert_eq!(results, [131_184, 46_080, 77_904]);
}

#[test]
fn tictactoe_shows_the_board_and_then_the_result() {
    let game: TicTacToe = after(&[4]);
    assert_eq!(game.view(Second), "You are O.\n 1 2 3\n 4 X 6\n 7 8 9");
    assert_eq!(game.moves().map(|cell| game.format_move(cell)).collect::<String>(), "12346789");

    let game: TicTacToe = after(&[4, 1, 0, 2, 8]);
    assert_eq!(game.view(First), "You are X.\n X O O\n 4 X 6\n 7 8 X\nThey played 2 3. You win.");
    assert!(game.view(Second).ends_with("They played 5 1 9. You lose."));
    assert_eq!(game.summary(First).unwrap(), "I played 5 1. They played 2 3. I won.");
    assert_eq!(game.summary(Second).unwrap(), "They played 5 1. I played 2 3. I lost.");
}

/// Tries `moves`, legal or not, then resigns.
fn check_any_play<G>(moves: &[G::Move]) -> Result<(), TestCaseError>
where
    G: Game<Move: PartialEq> + Default + PartialEq + Debug,
{
    let mut game = G::default();
    for &choice in moves {
        let before = game.clone();
        let listed = game.moves().any(|legal| legal == choice);
        prop_assert_eq!(game.play(choice).is_ok(), listed);
        prop_assert_eq!(game != before, listed);
        prop_assert_eq!(game.to_move().is_some(), game.moves().next().is_some());
    }
    let before = game.clone();
    game.resign();
    prop_assert_eq!(game.to_move(), None);
    prop_assert_eq!(game.payoff(First), -game.payoff(Second));
    match before.to_move() {
        Some(seat) => {
            prop_assert_eq!(game.payoff(seat), -1.0);
            prop_assert!(game.view(seat).contains("You lose"));
        }
        None => prop_assert_eq!(game, before),
    }
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn kuhn_plays_exactly_its_listed_moves(picks in prop::collection::vec(0..4usize, 0..8)) {
        let all = [Action::Check, Action::Bet, Action::Call, Action::Fold];
        check_any_play::<Kuhn>(&picks.iter().map(|&pick| all[pick]).collect::<Vec<_>>())?;
    }

    #[test]
    fn tictactoe_plays_exactly_its_listed_moves(
        cells in prop::collection::vec(prop_oneof![9 => 0..9u8, 1 => any::<u8>()], 0..30),
    ) {
        check_any_play::<TicTacToe>(&cells)?;
    }
}
