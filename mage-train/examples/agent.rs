//! Evaluates an agent of your own: a rule for Kuhn poker, as a baseline.

use mage_policy::{Response, Sampling};
use mage_train::{Agent, Config, Error, Evaluation, Kind, Question, Report, Trainer, World};

/// Bets and calls with a king, and otherwise gives up.
struct KingsOnly;

impl Agent for KingsOnly {
    fn answer(&mut self, questions: &[Question<'_>], _: &Sampling) -> Result<Vec<Response>, Error> {
        let answer = |question: &Question<'_>| {
            if question.kind == Kind::Reflect {
                return "Nothing to note.".to_owned();
            }
            let hand = question.prompt.rsplit("You hold").next().unwrap_or_default();
            let wanted =
                if hand.starts_with(" a king") { ["bet", "call"] } else { ["check", "fold"] };
            let legal = question.decoding.choices.unwrap_or_default();
            legal
                .iter()
                .find(|action| wanted.contains(&action.as_str()))
                .cloned()
                .unwrap_or_default()
        };
        Ok(questions.iter().map(answer).map(Response::from).collect())
    }
}

fn evaluate() -> Result<Report, Error> {
    let config = Config::preset("kuhn", &["eval.tasks=3000", "eval.opponents=['station']"])?;
    let world = World::of(&config)?;
    Trainer::new(&config, &world).evaluate_agent(
        &mut KingsOnly,
        &Evaluation::test(&config),
        &mut |_| Ok(()),
    )
}

fn main() -> Result<(), Error> {
    for figures in evaluate()?.all.episodes {
        println!("hand {}: {:+.3} ± {:.3}", figures.episode, figures.reward, figures.reward_ci95);
    }
    Ok(())
}

#[test]
fn it_wins_a_third_of_a_chip_from_one_who_always_calls() {
    let report = evaluate().unwrap();
    let last = report.all.episodes[2];
    assert!(report.invalid == 0.0 && (last.reward - 1.0 / 3.0).abs() < 2.0 * last.reward_ci95);
}
