use mage_env::Oracle;
use mage_policy::{Response, Sampling};
use mage_train::{Agent, Error, Finding, Kind, Metrics, Question, Results, Run, Session, World};
use serde_json::json;

use crate::common::*;

/// Agents for `oracle`, from the weakest up.
#[derive(Clone, Copy)]
enum Player {
    /// Asks in every episode, and notes nothing true.
    Asker,
    /// Always opens the red box.
    Guesser,
    /// As `Reader`, but takes gold for red.
    Muddler,
    /// Asks, notes the answer, and opens that box.
    Reader,
}

impl Agent for Player {
    fn answer(&mut self, all: &[Question<'_>], _: &Sampling) -> Result<Vec<Response>, Error> {
        let answer = |question: &Question<'_>| {
            let after = |mark| question.prompt.split_once(mark)?.1.split(' ').next();
            match (*self, question.kind, after("Only ").or(after("Note 1: "))) {
                (Self::Reader | Self::Muddler, Kind::Reflect, Some(prize)) => {
                    format!("{prize} pays")
                }
                (_, Kind::Reflect, _) => "all pay".into(),
                (Self::Muddler, _, Some("gold")) => "red".into(),
                (Self::Reader | Self::Muddler, _, Some(prize)) => prize.into(),
                (Self::Guesser, ..) => "red".into(),
                _ => "ask".into(),
            }
        };
        Ok(all.iter().map(answer).map(Response::from).collect())
    }
}

fn tested(start: Player, history: &[Player], trained: Player) -> Results {
    tested_in(World::of(&config("oracle", &[])).unwrap(), start, history, trained)
}

/// The test of a run whose validations, one an update, were those of `history`.
fn tested_in(world: World, start: Player, history: &[Player], trained: Player) -> Results {
    let config = config("oracle", &["eval.tasks=300"]);
    let dir = tempfile::tempdir().unwrap();
    let run = Run::new(dir.path(), &config).unwrap();
    let line = |(update, mut player): (u32, Player)| {
        let mut line = Metrics::default();
        line.update = update;
        line.validation = Some(evaluate(&config, &world, &mut player, None).unwrap().0);
        format!("{}\n", json!(line))
    };
    let lines: String = (1..).zip(history.iter().copied()).map(line).collect();
    std::fs::write(dir.path().join("metrics.jsonl"), lines).unwrap();
    let results = run.test(&mut Session::new(&world), trained, || Ok(start)).unwrap();
    assert_eq!(json!(run.results().unwrap().unwrap().verdict), json!(results.verdict));
    results
}

#[test]
fn each_kind_of_run_gets_its_own_finding() {
    use Player::*;
    for (start, history, trained, finding) in [
        (Guesser, [Reader; 3], Reader, Finding::Adapts),
        (Guesser, [Guesser, Guesser, Reader], Reader, Finding::Adapts),
        (Reader, [Reader; 3], Reader, Finding::AdaptedAlready),
        (Asker, [Guesser; 3], Guesser, Finding::IgnoresMemory),
        (Asker, [Asker, Asker, Guesser], Guesser, Finding::StillImproving),
        (Guesser, [Guesser; 3], Guesser, Finding::DidNotLearn),
        (Reader, [Guesser; 3], Guesser, Finding::BelowStart),
    ] {
        let verdict = tested(start, &history, trained).verdict.unwrap();
        assert_eq!(verdict.finding, finding, "{verdict}");
        assert_eq!(
            verdict.to_string().contains("--checkpoint start"),
            finding == Finding::BelowStart
        );
        let is_done = matches!(finding, Finding::Adapts | Finding::AdaptedAlready);
        assert_eq!(verdict.to_string().contains("To try"), !is_done);
    }
}

#[test]
fn an_agent_that_rl_left_as_it_was_gets_advice_unless_it_is_known_to_be_the_best() {
    use Player::*;
    let short = tested(Muddler, &[Muddler; 3], Muddler).verdict.unwrap();
    assert_eq!(short.finding, Finding::AdaptedAlready, "{short}");
    assert!(short.advice.last().unwrap().contains("train.tasks"), "{short}");

    let unmeasured = World::new(|| Ok(Box::new(Oracle::new(1.5))));
    let unknown = tested_in(unmeasured, Reader, &[Reader; 3], Reader).verdict.unwrap();
    assert_eq!((unknown.finding, unknown.room), (Finding::AdaptedAlready, None), "{unknown}");
    assert!(matches!(&unknown.advice[..], [only] if only.contains("eval.reference")), "{unknown}");
}

#[test]
fn differences_are_paired_by_task() {
    let results = tested(Player::Asker, &[Player::Guesser], Player::Guesser);
    let verdict = results.verdict.unwrap();
    let last = results.trained.unwrap().all.episodes[2];
    assert!((verdict.over_start.mean - (last.reward + 1.5)).abs() < 1e-9);
    // Unpaired, two runs of the same guesses would differ by this much times the root of 2.
    let blank = verdict.over_blank.unwrap();
    assert!(blank.mean == 0.0 && blank.ci95 < last.reward_ci95 / 3.0);
}

#[test]
fn wrong_notes_are_counted_and_named() {
    let results = tested(Player::Asker, &[Player::Guesser], Player::Reader);
    assert_eq!(results.trained.unwrap().right_notes, Some(1.0));
    assert_eq!(results.start.unwrap().right_notes, Some(0.0));
    let verdict = tested(Player::Asker, &[Player::Asker], Player::Asker).verdict.unwrap();
    assert!(verdict.advice[0].contains("notes are often wrong"), "{verdict}");
}

#[test]
fn a_total_is_of_whole_tasks() {
    let results = tested(Player::Asker, &[Player::Reader], Player::Reader);
    assert_eq!(results.trained.unwrap().all.total.unwrap().mean, 0.5);
    assert_eq!(results.verdict.unwrap().room, Some(1.0));
}

#[test]
fn luck_takes_no_more_than_all_of_the_room() {
    let mut verdict = tested(Player::Asker, &[Player::Reader], Player::Reader).verdict.unwrap();
    for (room, words) in [(1.06, "takes all of"), (0.5, "takes 50% of"), (-0.1, "does not pass")] {
        verdict.room = Some(room);
        assert!(verdict.to_string().contains(words), "{verdict}");
    }
}
