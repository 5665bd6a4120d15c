//! The headline: from reward alone, a pretrained model learns to write a note and to use it.

use mage_env::{Env, Error, Observation, Opening, Reset, Step};
use mage_policy::Device;
use mage_train::{Checkpoint, Config, Finding, Run, Session, World};

const DOORS: [&str; 3] = ["red", "green", "blue"];

/// Each episode ends by telling where the prize was.
struct Told(&'static str);

impl Env for Told {
    fn reset(&mut self, request: &Reset) -> Result<Opening, Error> {
        self.0 = DOORS[request.task as usize % 3];
        Ok(Opening::new(
            "One door hides the prize.",
            Observation::new("Which door?").with_actions(DOORS),
        ))
    }

    fn step(&mut self, action: &str) -> Result<Step, Error> {
        let seen = Observation::new(format!("The prize was behind the {} door.", self.0));
        let mut step = Step::new(seen, (action == self.0).into());
        step.done = true;
        Ok(step)
    }
}

/// Without memory the second episode is worth a third, and these figures are ± 0.13.
#[test]
#[ignore = "downloads SmolLM2-135M-Instruct, and takes a minute"]
fn a_pretrained_model_learns_from_reward_to_use_its_own_notes() {
    let settings = [
        "policy={ model = 'HuggingFaceTB/SmolLM2-135M-Instruct', note_tokens = 20 }",
        "train={ updates = 40, tasks = 6, group = 16, learning_rate = 0.001 }",
        "eval={ every = 0, tasks = 60 }",
        "loss.action.entropy=0.1",
        "meta.episodes=2",
        "seed=1",
    ];
    let config = Config::preset("process", &settings).unwrap();
    let config = config.with_environment("told", || Ok(Box::new(Told("")))).unwrap();
    assert_eq!(config.recipe().warm_start.steps, 0);

    let dir = tempfile::tempdir().unwrap();
    let world = World::of(&config).unwrap();
    let mut run = Run::new(dir.path(), &config).unwrap();
    let model = run.train(&world, Device::cpu(), &false.into(), &mut ()).unwrap();
    let start =
        || run.load(Checkpoint::Update(0), &config.playing_settings(Device::cpu()), &mut ());
    let results = run.test(&mut Session::new(&world), model, start).unwrap();

    let verdict = results.verdict.unwrap();
    let [start, trained] =
        [results.start, results.trained].map(|report| report.unwrap().score().mean);
    assert!(start < 0.55 && trained > 0.7, "from {start} to {trained}");
    assert_eq!(verdict.finding, Finding::Adapts, "{verdict}");
}
