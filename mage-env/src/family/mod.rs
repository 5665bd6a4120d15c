//! Generated tasks in plain English, whose best values are known exactly.

mod names;
mod story;
mod structure;
mod wording;

use rand::RngExt;

use self::story::Story;
pub use self::structure::Structure;
use self::structure::{RELIABILITY, STEADINESS};
use crate::{Env, Error, Observation, Opening, Outcome, Reset, Step, split};

/// What a loss and a win pay. Tasks take these in turn, so that a test has each in its share.
const STAKES: [[f64; 2]; 8] = [
    [0.0, 1.0],
    [0.0, 1.0],
    [0.0, 1.0],
    [-1.0, 1.0],
    [0.0, 1.0],
    [0.0, 1.0],
    [0.0, 1.0],
    [0.0, 2.0],
];
/// What advice costs, on top of a loss.
const PRICE: f64 = 0.5;

/// Tasks that share a hidden [`Structure`], and nothing else. Each has its own setting, sentences,
/// names and number of options, and no name is in two splits.
///
/// ```
/// use mage_env::{Env, Family, Reset, Split, Structure};
///
/// let mut tasks = Family::new(Structure::Told);
/// let options = tasks.reset(&Reset::new(Split::Test, 0))?.observation.actions.unwrap();
/// assert!(tasks.step(&options[0])?.done);
/// assert_eq!(tasks.exact_values(2)[1], ("best_adaptive", 1.125));
/// # Ok::<(), mage_env::Error>(())
/// ```
#[derive(Clone)]
pub struct Family {
    structure: Structure,
    most_options: usize,
    episode: Option<FamilyEpisode>,
}

#[derive(Clone)]
struct FamilyEpisode {
    story: Story,
    stakes: [f64; 2],
    /// The right option. In a lookup there is one for each person, and in a combination for each step.
    answers: Vec<usize>,
    /// Which of those is now wanted.
    wanted: usize,
    /// Whether the one who names the answer tells the truth.
    is_honest: bool,
    /// Whether a noisy option does the opposite of what it usually does.
    is_fluke: bool,
}

impl Family {
    /// A family whose tasks have this `structure`.
    pub fn new(structure: Structure) -> Self {
        Self { structure, most_options: usize::MAX, episode: None }
    }

    /// Limits each task to `most` options, or to the fewest that the structure allows if that is
    /// more.
    pub fn with_most_options(self, most: usize) -> Self {
        Self { most_options: most, ..self }
    }

    /// The best expected reward in the last of `episodes`, by name: `no_memory` for an agent
    /// without memory and, unless it takes too long to compute, `best_adaptive` for one with it.
    pub fn exact_values(&self, episodes: u32) -> Vec<(&'static str, f64)> {
        let sizes = self.structure.sizes(self.most_options);
        let value = |episodes| {
            let chances = sizes.clone().map(|size| self.structure.best_chance(size, episodes));
            let chance = chances.sum::<Option<f64>>()? / sizes.clone().count() as f64;
            let rewards = STAKES.map(|[loss, win]| loss + chance * (win - loss));
            Some(rewards.iter().sum::<f64>() / STAKES.len() as f64)
        };
        let both = [("no_memory", 1), ("best_adaptive", episodes)].into_iter();
        both.filter_map(|(name, episodes)| Some((name, value(episodes)?))).collect()
    }
}

impl Env for Family {
    fn reset(&mut self, request: &Reset) -> Result<Opening, Error> {
        let structure = self.structure;
        let mut rng = split::task_rng(&format!("{structure:?}"), request);
        let size = rng.random_range(structure.sizes(self.most_options));
        let story = Story::new(structure, size, request);
        let count = match structure {
            Structure::Lookup => story.people.len(),
            Structure::Combination => 2,
            _ => 1,
        };
        let mut answers: Vec<usize> = (0..count).map(|_| rng.random_range(0..size)).collect();
        let is_honest = rng.random();

        // The task's own stream also decides what changes, so every episode up to this one draws.
        let mut wanted = 0;
        let mut other = answers[0];
        for _ in 0..request.episode {
            match structure {
                Structure::Lookup => wanted = rng.random_range(0..count),
                Structure::Liar => answers[0] = rng.random_range(0..size),
                Structure::Drift if !rng.random_bool(STEADINESS) => answers[0] = other,
                _ => {}
            }
            other = (answers[0] + rng.random_range(1..size)) % size;
        }

        let question = match structure {
            Structure::Lookup => story.query(wanted),
            Structure::Liar => {
                let claim = story.claim(if is_honest { answers[0] } else { other });
                format!("{claim} {}", story.question())
            }
            _ => story.question(),
        };
        let seen = Observation::new(question).with_actions(story.actions(structure));
        let opening = Opening::new(story.rules(structure), seen);
        let stakes = STAKES[request.task as usize % STAKES.len()];
        let is_fluke =
            structure == Structure::Noisy && !request.episode_rng().random_bool(RELIABILITY);
        self.episode = Some(FamilyEpisode { story, stakes, answers, wanted, is_honest, is_fluke });
        Ok(opening)
    }

    fn step(&mut self, action: &str) -> Result<Step, Error> {
        let structure = self.structure;
        let mut episode = self.episode.take().ok_or(Error::NoEpisode)?;
        let FamilyEpisode { story, stakes: [loss, win], answers, wanted, .. } = &mut episode;
        let answer = answers[*wanted];
        let is_named = |name: &&str| name.eq_ignore_ascii_case(action.trim());
        let Some(chosen) = story.options.iter().position(is_named) else {
            if structure != Structure::Advice || !is_named(&story.inquiry) {
                let refusal = Observation::new("That is not an option.");
                return Ok(Step::new(refusal, *loss).finish(Outcome::Loss).invalid());
            }
            let text = format!("{} {}", story.say(wording::PURCHASES, 0), story.answer(answer));
            return Ok(Step::new(Observation::new(text), *loss - PRICE).finish(Outcome::Loss));
        };
        if structure == Structure::Combination && *wanted == 0 && chosen == answer {
            *wanted = 1;
            let seen = Observation::new(story.say(wording::HALFWAY, 0));
            let step = Step::new(seen.with_actions(story.actions(structure)), 0.0);
            self.episode = Some(episode);
            return Ok(step);
        }
        let [loss, win] = [*loss, *win];
        let is_won = (chosen == answer) != episode.is_fluke;
        let seen = Observation::new(episode.ending(structure, chosen, is_won));
        Ok(match is_won {
            true => Step::new(seen, win).finish(Outcome::Win),
            false => Step::new(seen, loss).finish(Outcome::Loss),
        })
    }
}

impl FamilyEpisode {
    /// What the agent is told once it has `chosen`.
    fn ending(mut self, structure: Structure, chosen: usize, is_won: bool) -> String {
        let story = &mut self.story;
        let answer = self.answers[self.wanted];
        let parts = match structure {
            Structure::Lookup => vec![story.roll_call(is_won), story.facts(&self.answers)],
            Structure::Liar => {
                vec![story.plain_result(is_won), story.exposure(self.is_honest)]
            }
            Structure::Noisy | Structure::Combination => vec![story.plain_result(is_won)],
            _ if is_won => vec![story.result(chosen, true)],
            Structure::Elimination | Structure::Advice => vec![story.result(chosen, false)],
            Structure::Told | Structure::Drift => vec![story.correction(chosen, answer)],
            Structure::Excluded => {
                let others = (0..story.options.len()).filter(|at| ![chosen, answer].contains(at));
                vec![story.result(chosen, false), story.denial(&Vec::from_iter(others))]
            }
            Structure::Order => {
                let way = if answer < chosen { wording::EARLIER } else { wording::LATER };
                vec![story.result(chosen, false), story.say(way, chosen)]
            }
        };
        story.with_aside(parts.join(" "))
    }
}
