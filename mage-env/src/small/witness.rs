//! Several facts, of which one matters later.

use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};

use super::{COLOURS, choice, ending, wasted};
use crate::{Env, Error, Observation, Opening, Reset, Step};

const RULES: &str = "One door pays 1. You hear the witnesses only once.";
const WITNESSES: [&str; 4] = ["Ann", "Bob", "Eve", "Sam"];
/// The one who is right in every task. Nothing that the agent reads says so.
const HONEST: usize = 2;
const DOORS: usize = 4;
const LEAVE: &str = "leave";

/// In the first episode four witnesses each name a door, and in later ones the agent opens a door.
///
/// One witness, the same in every task, names the door that pays, and the others guess. The
/// episode's summary quotes one of them at random, so whom to quote is for RL to find.
#[derive(Clone, Debug, Default)]
pub struct Witness {
    scene: Option<Scene>,
}

#[derive(Clone, Debug)]
enum Scene {
    Hearing { quote: String },
    Doors { prize: usize },
}

impl Witness {
    /// The best expected reward in the last of `episodes`, by name: `no_memory` for an agent
    /// without memory, and `best_adaptive` for one with it.
    pub fn exact_values(episodes: u32) -> Vec<(&'static str, f64)> {
        let best = if episodes > 1 { 1.0 } else { 0.0 };
        vec![("no_memory", best / DOORS as f64), ("best_adaptive", best)]
    }
}

impl Env for Witness {
    fn reset(&mut self, request: &Reset) -> Result<Opening, Error> {
        let mut rng = request.task_rng();
        let named = WITNESSES.map(|_| rng.random_range(0..DOORS));
        if request.episode > 1 {
            self.scene = Some(Scene::Doors { prize: named[HONEST] });
            let doors = Observation::new("Which door?").with_actions(COLOURS[..DOORS].to_vec());
            return Ok(Opening::new(RULES, doors));
        }
        let say = |(witness, door): (&&str, usize)| format!("{witness} says {}.", COLOURS[door]);
        let mut facts: Vec<String> = WITNESSES.iter().zip(named).map(say).collect();
        facts.shuffle(&mut rng);
        let quote = facts.choose(&mut request.episode_rng()).cloned().unwrap_or_default();
        self.scene = Some(Scene::Hearing { quote });
        Ok(Opening::new(RULES, Observation::new(facts.join("\n")).with_actions([LEAVE])))
    }

    fn step(&mut self, action: &str) -> Result<Step, Error> {
        let step = match self.scene.take().ok_or(Error::NoEpisode)? {
            Scene::Hearing { quote } => {
                choice(action, &[LEAVE]).map(|_| ending("You leave.", 0.0, quote))
            }
            Scene::Doors { prize } => choice(action, &COLOURS[..DOORS]).map(|door| {
                let (text, reward) = if door == prize { ("Won.", 1.0) } else { ("Lost.", 0.0) };
                ending(text, reward, format!("{} {}", COLOURS[door], text.to_lowercase()))
            }),
        };
        Ok(step.unwrap_or_else(wasted))
    }
}
