//! Long matches, with a memory of fixed size.

use std::sync::atomic::AtomicBool;

use mage_env::{Env, Error, Observation, Opening, Reset, Split, Step};
use mage_policy::{Device, Response, Sampling};
use mage_train::recipe::NoteForm;
use mage_train::{Agent, Checkpoint, Config, Control, Player, Question, Run, Trainer, World};

use crate::common::*;

/// Plays `left`, and adds the room's line to its memory.
struct Diarist;

impl Agent for Diarist {
    fn answer(
        &mut self,
        all: &[Question<'_>],
        _: &Sampling,
    ) -> Result<Vec<Response>, mage_train::Error> {
        let answer = |question: &Question<'_>| match question.decoding.choices {
            Some(_) => "left".into(),
            None => {
                let room = question.prompt.lines().find(|line| line.starts_with("Room"));
                format!("[keep] {} Seed {}.", room.unwrap(), question.seed % 1000)
            }
        };
        Ok(all.iter().map(answer).map(Response::from).collect())
    }
}

#[test]
fn prompts_stay_one_size_for_a_thousand_episodes() {
    let world = doors(None, |_, step| Ok(step));
    for memory in ["meta.memory=rewrite", "meta.memory=window"] {
        let keys = [memory, "meta.memory_tokens=30", "meta.episodes=1000", "eval.tasks=2"];
        let (report, played) =
            evaluate(&config("process", &keys), &world, &mut Diarist, None).unwrap();
        let actions = played[0].turns.iter().filter(|turn| !turn.is_note());
        let sizes = Vec::from_iter(actions.map(|turn| mage_context::rough_tokens(&turn.prompt)));
        let full = sizes[0] + 25..sizes[0] + 36;
        assert!(sizes[20..].iter().all(|size| full.contains(size)), "{memory}: {sizes:?}");
        let last = report.all.spans.last().unwrap();
        assert_eq!((report.all.spans.len(), last.first, last.last), (100, 991, 1000));
        assert_eq!(report.trimmed, 0.0);
    }
}

#[test]
fn a_long_match_is_scored_by_its_last_span() {
    let world = doors(None, |request, mut step| {
        step.reward = request.episode.into();
        Ok(step)
    });
    let score = |episodes: &str| {
        let config = config("process", &[episodes, "meta.memory=none", "eval.tasks=2"]);
        evaluate(&config, &world, &mut Blind, None).unwrap().0.score().mean
    };
    let scores = ["meta.episodes=19", "meta.episodes=20", "meta.episodes=23"].map(score);
    assert_eq!(scores, [19.0, 15.5, 22.0]);
}

#[test]
fn the_controls_take_a_rewritten_memory_away() {
    let config = config("process", &["meta.memory=rewrite", "meta.episodes=4", "eval.tasks=1"]);
    let world = doors(None, |_, step| Ok(step));
    let memory = |control| {
        let (_, played) = evaluate(&config, &world, &mut Diarist, control).unwrap();
        let prompt = &played[0].turns.last().unwrap().prompt;
        prompt.lines().find_map(|line| line.strip_prefix("Note: ")).map(String::from)
    };
    let own = memory(None).unwrap();
    assert_eq!((own.matches("Room 0.").count(), own.matches("Seed").count()), (1, 3), "{own}");
    assert!(memory(Some(Control::Shuffled)).unwrap().contains("Room 1."));
    assert_eq!(memory(Some(Control::Blank)), None);
}

#[test]
fn a_player_that_is_given_notes_rewrites_its_memory_by_them() {
    let mut player = Player::new(&config("process", &["meta.memory=rewrite"]), 0).unwrap();
    let opening = || Opening::new("Pick.", Observation::new("Room 1.").with_actions(["left"]));
    let noted = |note: &str| {
        let mut episode = mage_context::EpisodeRecord::new(opening());
        episode.note = Some(note.into());
        episode
    };
    player.set_memory(["Lost.", "Kept.", "[keep] Added."].map(noted).into()).unwrap();
    let prompt = player.start(&mut Diarist, opening()).unwrap().prompt;
    assert!(prompt.contains("\nNote: Kept. Added.\n") && !prompt.contains("Lost"), "{prompt}");
}

#[test]
fn a_pretrained_model_trains_on_rewrites_of_either_form() {
    let world = doors(None, |_, step| Ok(step));
    for (form, keys) in [(NoteForm::Quotes, &[][..]), (NoteForm::Free, &["policy.notes=free"])] {
        let small = [GRANITE, "meta.memory=rewrite", "meta.memory_tokens=20", "train.tasks=1"];
        let config = config("process", &[&small, keys].concat());
        let config = config.fitted_for_training(&world).unwrap();
        assert_eq!(config.recipe().policy.notes, form);
        let update = config.recipe().train.updates;
        let (metrics, groups) =
            Trainer::new(&config, &world).update(&mut model(&config, &world), update).unwrap();
        assert!(metrics.grad_norm > 0.0);
        for member in &groups[0].members {
            let memory = mage_context::rewritten(&member.episodes).join(" ");
            assert!(member.turns.last().unwrap().prompt.contains(&memory));
            assert!(member.episodes[0].memory.is_some());
        }
    }
}

const DOORS: [&str; 2] = ["left", "right"];

/// The first episode names the right door, among other sentences. Only the last of `episodes` pays.
struct Promise {
    episodes: u32,
    request: Reset,
}

impl Env for Promise {
    fn reset(&mut self, request: &Reset) -> Result<Opening, Error> {
        self.request = request.clone();
        let actions = if request.episode == self.episodes { &DOORS[..] } else { &["wait"] };
        Ok(Opening::new("Remember.", Observation::new("Go.").with_actions(actions.to_vec())))
    }

    fn step(&mut self, action: &str) -> Result<Step, Error> {
        let door = DOORS[self.request.task as usize % 2];
        let seen = match self.request.episode {
            1 => format!("It rains. Take {door}. Birds sing. Dogs bark. Bells ring."),
            _ => "Go.".into(),
        };
        let mut step = Step::new(Observation::new(seen), (action == door).into());
        step.done = true;
        Ok(step)
    }
}

#[test]
fn with_no_summary_it_learns_to_write_and_keep_what_pays_fifteen_episodes_later() {
    let world =
        World::new(|| Ok(Box::new(Promise { episodes: 16, request: Reset::new(Split::Train, 0) })));
    let keys = [
        "meta.episodes=16",
        "meta.memory=rewrite",
        "meta.memory_tokens=24",
        "prompt.show_reward=false",
        "policy.note_tokens=12",
        "warm_start.single_tasks=16",
        "train.updates=120",
        "train.tasks=16",
        "train.group=4",
        "eval.every=0",
        "eval.tasks=100",
    ];
    let dir = tempfile::tempdir().unwrap();
    let config = Config::preset("small", &keys).unwrap();
    let mut run = Run::new(&dir.path().join("run"), &config).unwrap();
    run.train(&world, Device::cpu(), &AtomicBool::new(false), &mut ()).unwrap();
    let reward = |checkpoint| {
        let config = run.config_at(checkpoint).unwrap();
        let mut model =
            run.load(checkpoint, &config.playing_settings(Device::cpu()), &mut ()).unwrap();
        evaluate(&config, &world, &mut model, None).unwrap().0.score().mean
    };
    let [start, trained] = [Checkpoint::Update(0), Checkpoint::Last].map(reward);
    assert!(start < 0.8 && trained > 0.95, "{start} {trained}");
}

#[test]
fn a_longer_match_gets_fewer_tasks_in_a_step_of_the_warm_start() {
    let world = doors(None, |_, step| Ok(step));
    let config = Config::preset("process", &["meta.memory=window", "meta.episodes=12"]).unwrap();
    let once = config.fitted_for_training(&world).unwrap();
    let twice = once.fitted_for_training(&world).unwrap();
    assert_eq!([&config, &once, &twice].map(|own| own.recipe().warm_start.tasks), [16, 4, 4]);
}
