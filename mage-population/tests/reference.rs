//! Exact Kuhn values against figures worked out independently.

use mage_population::{KuhnReference, Pool, Seats, kuhn_reference};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const PAPER: &[(&str, f64)] = &[("conservative", 0.3), ("aggressive", 0.3), ("intermediate", 0.4)];
const FAMILY: &[(&str, f64)] = &[("family", 1.0)];

fn values(opponents: &[(&str, f64)], seats: Seats, hands: u32) -> KuhnReference {
    kuhn_reference(&Pool::new(opponents.iter().copied(), seats).unwrap(), hands).unwrap()
}

#[track_caller]
fn assert_near(actual: f64, expected: f64, tolerance: f64) {
    assert!((actual - expected).abs() <= tolerance, "{actual} is not {expected}");
}

#[test]
fn pools_have_their_known_values() {
    for (pool, seats, [no_memory, two, three, known]) in [
        (PAPER, Seats::First, [0.0833, 0.1944, 0.2426, 0.2833]),
        (PAPER, Seats::Second, [0.1667, 0.2111, 0.2333, 0.2667]),
        (FAMILY, Seats::First, [0.1667, 0.2958, 0.3255, 0.4099]),
        (FAMILY, Seats::Second, [0.1667, 0.2244, 0.2435, 0.2795]),
    ] {
        for (hands, best) in [(1, no_memory), (2, two), (3, three)] {
            let values = values(pool, seats, hands);
            assert_near(values.no_memory, no_memory, 5e-5);
            assert_near(values.best_adaptive.unwrap(), best, 5e-5);
            assert_near(values.known_opponent, known, 5e-5);
        }
    }
}

#[test]
fn both_seats_average_the_two_and_weights_are_relative() {
    let pool = [("Conservative", 3.0), ("aggressive", 3.0), ("intermediate", 4.0), ("cfr", 0.0)];
    let both = values(&pool, Seats::Both, 3);
    assert_near(both.no_memory, 0.125, 1e-12);
    assert_near(both.best_adaptive.unwrap(), (0.2426 + 0.2333) / 2.0, 1e-4);
}

#[test]
fn each_opponent_has_its_known_best_reply() {
    for (name, first, second) in [
        ("conservative", 1.0, 2.0),
        ("aggressive", 2.0, 2.0),
        ("intermediate", 2.0, 1.0),
        ("maniac", 2.0, 2.0),
        ("station", 2.0, 2.0),
        ("folder", 6.0, 6.0),
        ("bluffer", 2.0, 3.0),
        ("random", 3.0, 2.5),
        ("traits-0.5,0.5", 0.5, 1.0),
        ("odds-1,0,1,0,0,1", 2.0, 3.0),
    ] {
        for (seats, sixths) in [(Seats::First, first), (Seats::Second, second)] {
            let reply = values(&[(name, 1.0)], seats, 3).known_opponent;
            assert!((reply * 6.0 - sixths).abs() < 1e-9, "{name} {seats:?}: {}", reply * 6.0);
        }
    }
}

#[test]
fn cfr_holds_a_best_reply_to_the_value_of_the_game() {
    assert_near(values(&[("cfr", 1.0)], Seats::First, 1).known_opponent, -1.0 / 18.0, 1e-3);
    assert_near(values(&[("cfr", 1.0)], Seats::Second, 1).known_opponent, 1.0 / 18.0, 1e-3);
}

#[test]
fn replaying_a_deal_wins_no_more_unless_the_opponent_randomises() {
    for hands in [1, 3] {
        assert_near(values(PAPER, Seats::First, hands).winnable, 0.6167, 5e-5);
        assert_near(values(PAPER, Seats::Second, hands).winnable, 0.55, 1e-12);
        assert_near(values(&[("cfr-greedy", 1.0)], Seats::Second, hands).winnable, 0.5, 1e-12);
    }
    assert_near(values(&[("random", 1.0)], Seats::First, 2).winnable, 0.5 + 0.5 * 0.75, 1e-12);
}

#[test]
fn many_hands_are_solved_or_declined() {
    assert!(values(PAPER, Seats::First, 10).best_adaptive > Some(0.28));
    assert!(values(FAMILY, Seats::First, 6).best_adaptive > Some(0.3255));
    assert_eq!(values(FAMILY, Seats::First, 20).best_adaptive, None);
    let endless = values(PAPER, Seats::Both, u32::MAX);
    assert_eq!(endless.best_adaptive, None);
    assert_near(endless.no_memory, 0.125, 1e-12);
}

#[test]
fn bad_input_is_an_error() {
    let pool = |name| Pool::new([(name, 1.0)], Seats::First).unwrap();
    let error = kuhn_reference(&pool("agressive"), 3).unwrap_err();
    assert!(error.to_string().contains("did you mean `aggressive`"), "{error}");
    assert!(kuhn_reference(&pool("aggressive"), 0).is_err());
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn more_knowledge_is_never_worth_less(
        members in prop::collection::vec((prop::array::uniform6(0.0..=1.0), 0.1..5.0), 1..4),
    ) {
        let name = |odds: [f64; 6]| format!("odds-{}", odds.map(|p| p.to_string()).join(","));
        let pool = Pool::new(members.iter().map(|&(odds, w)| (name(odds), w)), Seats::Both).unwrap();
        let [two, three] = [2, 3].map(|hands| kuhn_reference(&pool, hands).unwrap());
        let ladder = [
            0.0,
            two.no_memory,
            two.best_adaptive.unwrap(),
            three.best_adaptive.unwrap(),
            three.known_opponent,
        ];
        prop_assert!(ladder.is_sorted_by(|low, high| *low <= high + 1e-12), "{ladder:?}");
    }
}

#[test]
fn a_switching_opponent_counts_as_what_it_plays_in_each_hand() {
    let late = values(&[("maniac-then-folder-from-3", 1.0)], Seats::First, 3);
    assert_eq!(late, values(&[("folder", 1.0)], Seats::First, 3));
    let never = values(&[("family-then-folder-from-4", 1.0)], Seats::First, 3);
    assert_eq!(never, values(FAMILY, Seats::First, 3));

    // Two that act alike until the last hand cannot be told apart in time.
    let alike = [("station-then-folder-from-3", 1.0), ("station-then-maniac-from-3", 1.0)];
    let alike = values(&alike, Seats::First, 3);
    assert_near(alike.best_adaptive.unwrap(), alike.no_memory, 1e-12);
    // Two that swap give themselves away by how they began.
    let swap = [("maniac-then-folder-from-3", 1.0), ("folder-then-maniac-from-3", 1.0)];
    let swap = values(&swap, Seats::First, 3);
    assert_near(swap.best_adaptive.unwrap(), swap.known_opponent, 1e-12);
    assert!(swap.known_opponent > swap.no_memory);
}
