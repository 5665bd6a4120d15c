use std::path::Path;
use std::sync::atomic::AtomicBool;

use mage_env::{Env, Observation, Opening, Outcome, Reset, Step};
use mage_policy::{
    AdamW, Decoding, Device, Error, Loss, Model, Policy, Request, Response, Sample, Sampling,
    Scores,
};
use mage_train::{
    Config, Control, Evaluation, Event, Group, Kind, MetaEpisode, Metrics, Observer, Report, Run,
    Trainer, World,
};

struct Setup {
    config: Config,
    world: World,
    model: Model,
}

impl Setup {
    fn new(preset: &str, overrides: &[&str]) -> Self {
        let config = Config::preset(
            preset,
            &[&["train.tasks=4", "train.group=4", "eval.tasks=60"], overrides].concat(),
        )
        .unwrap();
        let world = World::of(&config).unwrap();
        let blueprint = Trainer::new(&config, &world).blueprint(&mut ()).unwrap();
        let mut model = Model::load(blueprint, &config.settings(Device::cpu())).unwrap();
        model.freeze_reference();
        Self { config, world, model }
    }

    fn update(&mut self, update: u32) -> (Metrics, Vec<Group>) {
        Trainer::new(&self.config, &self.world).update(&mut self.model, update).unwrap()
    }

    fn evaluate(&mut self, control: Option<Control>) -> (Report, Vec<MetaEpisode>) {
        let mut evaluation = Evaluation::test(&self.config);
        let mut all = Vec::new();
        evaluation.control = control;
        let mut keep = |played: &MetaEpisode| {
            all.push(played.clone());
            Ok(())
        };
        (
            Trainer::new(&self.config, &self.world)
                .evaluate_agent(&mut self.model, &evaluation, &mut keep)
                .unwrap(),
            all,
        )
    }
}

fn members(groups: &[Group]) -> impl Iterator<Item = &MetaEpisode> {
    groups.iter().flat_map(|group| &group.members)
}

#[test]
fn rollout_and_training_agree_at_any_temperature_on_both_kernel_sets() {
    for temperature in ["policy.temperature=1", "policy.temperature=0.6"] {
        for other in [
            "policy.portable=false",
            "policy.portable=true",
            "policy.decoding=free",
            "policy.thinking_budget=3",
        ] {
            let mut setup = Setup::new(
                "kuhn",
                &[
                    temperature,
                    other,
                    "train.tasks=2",
                    "policy.cache_tokens=4096",
                    "policy.note_tokens=6",
                ],
            );
            for update in 1..=2 {
                let gap = setup.update(update).0.logprob_gap;
                assert!(gap <= 1e-4, "{temperature}, {other}: {gap}");
            }
        }
    }
}

/// A policy of one's own, with the fault that `logprob_gap` exists to show.
struct SamplesTooCold(Model);

impl Policy for SamplesTooCold {
    fn encode(&self, prompt: &str) -> Result<Vec<u32>, Error> {
        self.0.encode(prompt)
    }
    fn sample(&mut self, requests: &[Request<'_>], _: &Sampling) -> Result<Vec<Response>, Error> {
        self.0.sample(requests, &Sampling::new(0.9))
    }
    fn spell(&self, answer: &str, decoding: &Decoding<'_>) -> Result<Response, Error> {
        self.0.spell(answer, decoding)
    }
    fn reference(&mut self, samples: &[Sample<'_>], temperature: f32) -> Result<Scores, Error> {
        self.0.reference(samples, temperature)
    }
    fn backward(
        &mut self,
        samples: &[Sample<'_>],
        temperature: f32,
        loss: &Loss<'_>,
    ) -> Result<Scores, Error> {
        self.0.backward(samples, temperature, loss)
    }
    fn step(&mut self, optimiser: &AdamW) -> Result<f32, Error> {
        self.0.step(optimiser)
    }
    fn freeze_reference(&mut self) {}
    fn save(&self, dir: &Path) -> Result<(), Error> {
        self.0.save(dir)
    }
}

#[test]
fn the_gap_shows_a_policy_that_samples_one_way_and_scores_another() {
    let Setup { config, world, model } = Setup::new("kuhn", &[]);
    let (metrics, _) = Trainer::new(&config, &world).update(&mut SamplesTooCold(model), 1).unwrap();
    assert!(metrics.logprob_gap > 0.01);
}

#[test]
fn a_group_shares_its_task_opponent_seat_and_deals_but_not_its_draws() {
    let (_, groups) = Setup::new("kuhn", &["population.seat=both"]).update(1);
    for Group { members, .. } in &groups {
        let shared = |m: &MetaEpisode| {
            (
                m.task,
                m.opponent.clone(),
                m.seat,
                m.episodes.iter().map(|e| e.opening.clone()).collect::<Vec<_>>(),
            )
        };
        assert!(members.iter().all(|member| shared(member) == shared(&members[0])));
        assert!(members.iter().any(|member| member.episodes != members[0].episodes));
    }
    let (_, mixed) = Setup::new("kuhn", &["advantage.mixed_groups=true"]).update(1);
    assert!(mixed.iter().any(|group| {
        group.members.iter().any(|member| member.opponent != group.members[0].opponent)
    }));
}

#[test]
fn memory_holds_what_the_policy_wrote_and_never_the_script_or_the_opponents_name() {
    let (_, groups) = Setup::new("kuhn", &[]).update(1);
    for member in members(&groups) {
        let notes: Vec<_> = member.turns.iter().filter(|turn| turn.kind == Kind::Reflect).collect();
        let last = &member.turns.last().unwrap().prompt;
        assert_eq!(notes.len(), 2);
        assert!(notes.iter().all(|note| last.contains(&note.content)));
        assert!(member.episodes.iter().all(|episode| !last.contains(episode.summary().unwrap())));
        assert!(
            member
                .turns
                .iter()
                .all(|turn| !turn.prompt.contains(member.opponent.as_ref().unwrap()))
        );
    }
}

#[test]
fn notes_are_trained_on() {
    let only_notes = ["loss.action.weight=0", "loss.note.kl=0"];
    assert!(Setup::new("kuhn", &only_notes).update(1).0.grad_norm > 0.0);
    assert_eq!(
        Setup::new("kuhn", &[only_notes[0], "loss.note.weight=0"]).update(1).0.grad_norm,
        0.0
    );
}

#[test]
fn later_steps_of_an_update_are_off_policy_and_get_clipped() {
    let (metrics, _) =
        Setup::new("kuhn", &["train.epochs=2", "train.minibatch=20", "train.learning_rate=0.01"])
            .update(1);
    assert!(
        metrics.clipped > 0.0 && metrics.kl > 0.0 && metrics.logprob_gap <= 1e-4,
        "{metrics:?}"
    );
}

#[test]
fn single_episode_methods_play_as_many_episodes_and_have_no_memory() {
    let mut setup = Setup::new("kuhn", &["train.method=gigpo"]);
    let (_, groups) = setup.update(1);
    assert_eq!(groups[0].members.len(), 12);
    assert!(members(&groups).all(|member| member.episodes.len() == 1));
    let (report, played) = setup.evaluate(None);
    assert_eq!(report.all.episodes[2].played, 60);
    assert!(played.iter().flat_map(|played| &played.turns).all(|turn| turn.kind == Kind::Act));
}

#[test]
fn a_win_ends_play_where_it_should_and_the_report_counts_it() {
    let (report, played) = Setup::new("kuhn-paper", &[]).evaluate(None);
    let won = |played: &&MetaEpisode| played.episodes[0].outcome() == Some(Outcome::Win);
    assert!(
        played.iter().filter(won).all(|played| played
            .turns
            .iter()
            .all(|turn| turn.episode == 1 && turn.kind == Kind::Act))
    );
    let wins = played.iter().filter(won).count();
    let figures = &report.all.episodes;
    assert!((1..60).contains(&wins));
    assert_eq!((figures[0].pass, figures[1].played), (wins as f64 / 60.0, 60 - wins as u32));

    let rewards: Vec<f64> = played.iter().map(|played| played.episodes[0].reward()).collect();
    let mean = rewards.iter().sum::<f64>() / 60.0;
    let variance = rewards.iter().map(|reward| (reward - mean).powi(2)).sum::<f64>() / 59.0;
    assert!((figures[0].reward - mean).abs() < 1e-12);
    assert!((1.0..1.15).contains(&(figures[0].reward_ci95 / (1.959 * (variance / 60.0).sqrt()))));
    assert_eq!(report.by_opponent.values().map(|figures| figures.tasks).sum::<u32>(), 60);
    assert_eq!(report.by_opponent.len(), 6);
}

#[test]
fn the_controls_take_away_the_agents_own_memory() {
    let mut setup = Setup::new("kuhn", &["meta.memory=history", "eval.opponents=[\"folder\"]"]);
    let mut last_prompts = |control| -> Vec<String> {
        setup
            .evaluate(control)
            .1
            .iter()
            .map(|played| played.turns.last().unwrap().prompt.clone())
            .collect()
    };
    let [own, blank, shuffled] =
        [None, Some(Control::Blank), Some(Control::Shuffled)].map(&mut last_prompts);
    assert!(own.iter().chain(&shuffled).all(|prompt| prompt.contains("Episode 2:")));
    assert!(blank.iter().all(|prompt| !prompt.contains("Episode 1:")));
    // The folder never bets or calls, but others in the training pool do.
    let resisted = |prompt: &String| prompt.contains("They bet") || prompt.contains("They call");
    assert!(!own.iter().any(resisted) && shuffled.iter().any(resisted));
}

#[test]
fn evaluation_tasks_are_fixed_whatever_the_seed_and_the_batch() {
    let tasks = |overrides: &[&str]| -> Vec<_> {
        let played = Setup::new("kuhn", overrides).evaluate(None).1;
        played
            .into_iter()
            .map(|played| (played.opponent, played.episodes[2].opening.clone()))
            .collect()
    };
    assert_eq!(tasks(&[]), tasks(&["seed=5", "eval.batch=7"]));
}

#[test]
fn a_long_prompt_is_trimmed_and_counted_and_keeps_its_rules() {
    let (metrics, groups) =
        Setup::new("kuhn", &["meta.episodes=8", "meta.memory=history", "prompt.max_tokens=170"])
            .update(1);
    assert!(metrics.trimmed > 0.1 && metrics.trimmed < 1.0);
    for member in members(&groups) {
        assert_eq!(member.episodes.len(), 8);
        assert!(member.turns.iter().all(
            |turn| turn.prompt_ids.len() <= 170 && turn.prompt.starts_with("Play Kuhn poker.")
        ));
    }
}

#[test]
fn every_built_in_world_can_be_warm_started_and_updated() {
    for preset in ["tictactoe", "sokoban", "minesweeper"] {
        let mut setup =
            Setup::new(preset, &["train.tasks=1", "warm_start.tasks=2", "policy.tiny.layers=1"]);
        let trainer = Trainer::new(&setup.config, &setup.world);
        let losses: Vec<f64> =
            (1..=8).map(|step| trainer.warm_step(&mut setup.model, step).unwrap()).collect();
        assert!(losses[7] < losses[0], "{preset}: {losses:?}");
        assert!(setup.update(1).0.grad_norm > 0.0);
    }
}

/// Gives one reward whatever is done, and may never end.
struct Flat {
    reward: f64,
    ends: bool,
}

impl Env for Flat {
    fn reset(&mut self, _: &Reset) -> Result<Opening, mage_env::Error> {
        Ok(Opening::new("Say anything.", Observation::new("Well?")))
    }
    fn step(&mut self, _: &str) -> Result<Step, mage_env::Error> {
        let step = Step::new(Observation::new("Well?"), self.reward);
        Ok(if self.ends { step.finish(Outcome::Loss) } else { step })
    }
}

struct Warnings(Vec<String>);

impl Observer for Warnings {
    fn observe(&mut self, event: Event<'_>) {
        if let Event::Warning(warning) = event {
            self.0.push(warning);
        }
    }
}

fn train_flat(reward: f64, ends: bool) -> Result<Vec<String>, mage_train::Error> {
    let small = [
        "train.updates=6",
        "train.tasks=1",
        "warm_start.steps=0",
        "meta.max_turns=3",
        "credit.invalid_penalty=0",
    ];
    let dir = tempfile::tempdir().unwrap();
    let mut warnings = Warnings(Vec::new());
    let world = World::new(move || Ok(Box::new(Flat { reward, ends })));
    Run::new(dir.path(), &Config::preset("process", &small)?)?.train(
        &world,
        Device::cpu(),
        &AtomicBool::new(false),
        &mut warnings,
    )?;
    Ok(warnings.0)
}

#[test]
fn a_run_with_nothing_to_learn_says_so_once() {
    let warnings = train_flat(0.0, true).unwrap();
    assert!(warnings.len() == 1 && warnings[0].contains("nothing to learn"), "{warnings:?}");
}

#[test]
fn a_broken_environment_ends_the_run_with_its_cause() {
    assert!(train_flat(f64::NAN, true).unwrap_err().to_string().contains("the reward NaN"));
    assert!(train_flat(0.0, false).unwrap_err().to_string().contains("meta.max_turns"));
}
