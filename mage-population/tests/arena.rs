//! Arenas as environments.

use std::collections::{BTreeSet, HashSet};

use mage_env::Seat::{First, Second};
use mage_env::kuhn::{Action, Kuhn};
use mage_env::tictactoe::TicTacToe;
use mage_env::{Env, Error, Outcome, Reset, Seat, Split, conformance};
use mage_population::{Arena, GameKind, Mcts, Opponent, arena, check_opponent};
use rand_chacha::ChaCha8Rng;

const KUHN: GameKind = GameKind::Kuhn { same_deal: false };
const SAME_DEAL: GameKind = GameKind::Kuhn { same_deal: true };
const KUHN_OPPONENTS: &str = "conservative aggressive intermediate maniac station folder bluffer \
    random cfr cfr-greedy family traits--0.5,1.2 odds-0.3,0,1,0,0.5,1";
const TICTACTOE_OPPONENTS: &str = "random minimax family mcts-1 mcts-100 preferred-862047531";

fn request(opponent: &str, seat: Seat, task: u32) -> Reset {
    let mut request = Reset::new(Split::Train, task);
    request.opponent = Some(opponent.into());
    request.seat = Some(seat);
    request
}

fn first_view(kind: GameKind, request: &Reset) -> String {
    arena(kind).reset(request).unwrap().observation.text
}

#[test]
fn every_opponent_conforms_from_both_seats() {
    for (kind, names) in [
        (KUHN, KUHN_OPPONENTS),
        (SAME_DEAL, KUHN_OPPONENTS),
        (GameKind::TicTacToe, TICTACTOE_OPPONENTS),
    ] {
        for name in names.split(' ') {
            let requests = (0..24).map(|task| {
                let mut request = request(name, [First, Second][task as usize % 2], task);
                request.episode = 1 + task % 3;
                request.seed = task.into();
                request
            });
            conformance::check(|| arena(kind), requests).unwrap();
        }
    }
}

#[test]
fn kuhn_opponents_bet_and_call_with_their_cards() {
    for (name, bets, calls) in [
        ("conservative", "king", "king"),
        ("aggressive", "jack king queen", "king queen"),
        ("intermediate", "king queen", "king"),
        ("maniac", "jack king queen", "jack king queen"),
        ("station", "", "jack king queen"),
        ("folder", "", ""),
        ("bluffer", "jack king", "king"),
    ] {
        let mut env = arena(KUHN);
        let mut bet_with = BTreeSet::new();
        let mut called_with = BTreeSet::new();
        for task in 0..60 {
            for (opening, shown) in [("check", &mut bet_with), ("bet", &mut called_with)] {
                env.reset(&request(name, First, task)).unwrap();
                let mut step = env.step(opening).unwrap();
                if !step.done {
                    step = env.step("call").unwrap();
                }
                let cards = ["jack", "queen", "king"].into_iter();
                let text = step.observation.text;
                shown.extend(cards.filter(|card| step.reward.abs() == 2.0 && text.contains(card)));
            }
        }
        assert_eq!(Vec::from_iter(bet_with).join(" "), bets, "{name}");
        assert_eq!(Vec::from_iter(called_with).join(" "), calls, "{name}");
    }
}

#[test]
fn a_group_shares_its_deals_but_not_its_opponents_draws() {
    let views: HashSet<_> = (0..40)
        .map(|seed| {
            let mut request = request("random", Second, 5);
            request.seed = seed;
            first_view(KUHN, &request)
        })
        .collect();
    let cards: HashSet<_> = views.iter().map(|view| view.split('.').next()).collect();
    assert_eq!((views.len(), cards.len()), (2, 1));
}

#[test]
fn episodes_have_new_deals_unless_asked_to_replay_one() {
    let cards = |kind| {
        let views = (1..30).map(|episode| {
            let mut request = request("folder", First, 5);
            request.episode = episode;
            first_view(kind, &request)
        });
        views.collect::<HashSet<_>>().len()
    };
    assert_eq!((cards(KUHN), cards(SAME_DEAL)), (3, 1));
}

#[test]
fn a_family_member_keeps_its_order_through_a_task() {
    let opening = |task, episode: u32| {
        let mut request = request("family", Second, task);
        request.episode = episode;
        request.seed = episode.into();
        first_view(GameKind::TicTacToe, &request)
    };
    assert!((0..20).all(|task| opening(task, 1) == opening(task, 2)));
    assert_eq!((0..100).map(|task| opening(task, 1)).collect::<HashSet<_>>().len(), 9);
}

#[test]
fn preferred_takes_the_first_free_cell_of_its_order() {
    let mut env = arena(GameKind::TicTacToe);
    env.reset(&request("preferred-402681357", First, 0)).unwrap();
    env.step("5").unwrap();
    assert_eq!(env.step("3").unwrap().observation.text, "You are X.\n O 2 X\n 4 X 6\n O 8 9");
}

#[test]
fn running_out_of_turns_loses() {
    for (kind, turns) in [(KUHN, 6), (GameKind::TicTacToe, 8)] {
        let mut env = arena(kind);
        let start = env.reset(&request("random", First, 0)).unwrap().observation;
        for _ in 1..turns {
            let step = env.step("pass").unwrap();
            assert!(!step.valid && !step.done);
            assert_eq!(step.observation.anchor(), start.anchor());
            assert_eq!(step.observation.text, format!("Invalid action. {}", start.text));
        }
        let last = env.step("pass").unwrap();
        assert_eq!((last.valid, last.reward, last.outcome), (false, -1.0, Some(Outcome::Loss)));
    }
}

#[test]
fn the_last_turn_can_still_win() {
    let mut env = arena(KUHN);
    env.reset(&request("folder", First, 0)).unwrap();
    (0..5).for_each(|_| assert!(!env.step("").unwrap().done));
    assert_eq!(env.step(" Bet ").unwrap().outcome, Some(Outcome::Win));
}

#[test]
fn bad_names_are_errors_that_help() {
    for (kind, name, help) in [
        (KUHN, "agressive", "did you mean `aggressive`"),
        (KUHN, "cfr_greedy", "did you mean `cfr-greedy`"),
        (KUHN, "mcts-100", "unknown opponent"),
        (KUHN, "", "unknown opponent"),
        (KUHN, "traits-0.5", "two numbers"),
        (KUHN, "traits-nan,0", "two numbers"),
        (KUHN, "odds-0,0,1,0,0,2", "six probabilities"),
        (GameKind::TicTacToe, "mtcs-100", "did you mean `mcts-100`"),
        (GameKind::TicTacToe, "mcts", "a number of simulations"),
        (GameKind::TicTacToe, "mcts-0", "1 to 100000"),
        (GameKind::TicTacToe, "mcts-100001", "1 to 100000"),
        (GameKind::TicTacToe, "random-1", "did you mean `random`"),
        (GameKind::TicTacToe, "preferred-123456789", "cells 0 to 8"),
        (GameKind::TicTacToe, "preferred-0123456é", "cells 0 to 8"),
    ] {
        let error = check_opponent(kind, name).unwrap_err();
        assert!(matches!(&error, Error::Input(text) if text.contains(help)), "{name}: {error}");
        assert!(arena(kind).reset(&request(name, First, 0)).is_err());
    }
    check_opponent(GameKind::TicTacToe, "MCTS-1000").unwrap();
    assert!(matches!(arena(KUHN).reset(&Reset::new(Split::Train, 0)), Err(Error::Input(_))));
}

#[test]
fn a_new_arena_knows_random_and_what_is_registered() {
    let make = || Arena::new(TicTacToe::default()).register("Quick", |_| Mcts::new(5).unwrap());
    let requests = ["random", "quick"].map(|name| request(name, Second, 0));
    conformance::check(|| Box::new(make()), requests).unwrap();
    let error = make().check_opponent("quack").unwrap_err().to_string();
    assert!(error.contains("did you mean `quick`") && !error.contains("minimax"), "{error}");
}

#[test]
fn an_opponents_illegal_move_ends_the_episode_with_an_error() {
    struct AlwaysCalls;
    impl Opponent<Kuhn> for AlwaysCalls {
        fn choose(&mut self, _: &Kuhn, _: &mut ChaCha8Rng) -> Result<Action, Error> {
            Ok(Action::Call)
        }
    }
    let mut env = Arena::kuhn().register("station", |_| AlwaysCalls);
    env.reset(&request("station", First, 0)).unwrap();
    assert!(matches!(env.step("check"), Err(Error::Failed(_))));
    assert!(matches!(env.step("check"), Err(Error::NoEpisode)));
}

#[test]
fn an_opponent_switches_at_the_episodes_that_its_name_gives() {
    let mut env = Arena::kuhn();
    let mut request = Reset::new(Split::Train, 0);
    request.opponent = Some("Folder-then-maniac-from-3-then-traits--0.5,-0.5-from-4".into());
    let stakes = [1, 2, 3, 4].map(|episode| {
        request.episode = episode;
        env.reset(&request).unwrap();
        env.step("bet").unwrap().reward.abs()
    });
    assert_eq!(stakes, [1.0, 1.0, 2.0, 1.0]);
    for (name, cause) in [
        ("folder-then-maniac", "A-then-B-from-2"),
        ("folder-then-maniac-from-1", "a later episode"),
        ("folder-then-manic-from-9", "`maniac`"),
    ] {
        let error = env.check_opponent(name).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_family_member_is_drawn_again_about_as_often_as_its_name_says() {
    // A member of this family answers one opening in one way.
    let changes = |name: &str| {
        let mut env = Arena::tictactoe();
        let mut request = Reset::new(Split::Train, 3);
        request.opponent = Some(name.into());
        let replies = Vec::from_iter((1..=4000).map(|episode| {
            request.move_to(episode);
            env.reset(&request).unwrap();
            env.step("5").unwrap().observation.text
        }));
        replies.windows(2).filter(|pair| pair[0] != pair[1]).count()
    };
    assert_eq!(changes("family"), 0);
    // One new member in eight answers as the last did, so 175 are expected.
    assert!((135..215).contains(&changes("family-every-20")));
    let error = Arena::kuhn().check_opponent("wide-every-0").unwrap_err().to_string();
    assert!(error.contains("family-every-40"), "{error}");
}
