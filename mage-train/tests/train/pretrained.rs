//! The defaults of a pretrained model, and the parts of the method that they turn on.

use std::collections::{BTreeMap, BTreeSet};

use mage_policy::{Backend, Device, Model, Policy, Sample};
use mage_train::{Config, Group, Kind, Trainer, Turn, World, credit};

use crate::common::{self, Blind, GRANITE};

fn values<const N: usize>(config: &Config, keys: [&str; N]) -> [String; N] {
    keys.map(|key| config.get(key).unwrap())
}

/// Kuhn poker with a small random Granite.
fn kuhn(overrides: &[&str]) -> (Config, World, Model) {
    let small = [GRANITE, "policy.note_tokens=4", "meta.episodes=2"];
    let config = common::config("kuhn", &[&small, overrides].concat());
    let world = World::of(&config).unwrap();
    let mut model = common::model(&config, &world);
    model.freeze_reference();
    (config, world, model)
}

fn turns(groups: &[Group]) -> impl Iterator<Item = &Turn> {
    groups.iter().flat_map(|group| &group.members).flat_map(|member| &member.turns)
}

#[test]
fn naming_a_model_is_enough_however_it_is_named() {
    let set = Config::preset("process", &["policy.model=a/b"]).unwrap();
    let keys = ["policy.lora_rank", "warm_start.steps", "train.max_step_kl", "env.name"];
    assert_eq!(values(&set, keys), ["16", "0", "0.3", "process"]);
    let tiny = Config::preset("process", &[""; 0]).unwrap();
    assert_eq!(values(&tiny, keys), ["0", "300", "0.0", "process"]);
    let edited = tiny.edit(|recipe| recipe.policy.model = "a/b".into()).unwrap();
    for other in [tiny.with(&["policy.model=a/b"]).unwrap(), edited] {
        assert_eq!(other.to_toml(), set.to_toml());
    }
}

#[test]
fn the_users_keys_a_pretrained_models_preset_and_a_server_are_left_alone() {
    let get = |preset, own, key| {
        Config::preset(preset, &["policy.model=a/b", own]).unwrap().get(key).unwrap()
    };
    assert_eq!(get("process", "train.updates=600", "train.updates"), "600");
    assert_eq!(get("process", "warm_start.teacher=true", "warm_start.steps"), "300");
    assert_eq!(get("process", "warm_start.teacher=true", "policy.note_lead"), "");
    assert_eq!(get("roshambo", "seed=1", "prompt.max_tokens"), "2048");
    assert_eq!(get("webshop-qwen3", "seed=1", "policy.lora_rank"), "0");
    assert_eq!(get("kuhn", "policy.url=http://127.0.0.1:9/v1", "eval.tasks"), "40000");
}

#[test]
fn a_gpu_gets_larger_batches_and_tests_unless_they_were_chosen() {
    let config = Config::preset("process", &["policy.model=a/b", "eval.tasks=100"]).unwrap();
    let keys = ["train.token_budget", "eval.validation_tasks", "eval.tasks"];
    let mut device = Device::cpu();
    assert_eq!(config.on_device(&device).unwrap().to_toml(), config.to_toml());
    device.backend = Backend::Cuda;
    assert_eq!(values(&config.on_device(&device).unwrap(), keys), ["40000", "500", "100"]);
    let tiny = Config::preset("process", &[""; 0]).unwrap();
    assert_eq!(tiny.on_device(&device).unwrap().to_toml(), tiny.to_toml());
}

#[test]
fn histories_stand_in_for_notes_in_the_first_updates_and_never_in_a_test() {
    let (config, world, _) = kuhn(&["meta.history_share=0.6", "train.updates=6"]);
    let trainer = Trainer::new(&config, &world);
    for (update, has_history) in [(3, true), (4, false)] {
        let groups = trainer.collect(&mut Blind, update).unwrap().groups;
        assert_eq!(turns(&groups).any(|turn| turn.kind == Kind::Reflect), !has_history);
        for turn in turns(&groups).filter(|turn| turn.episode == 2) {
            let memory = if has_history { "Note 1: You hold a " } else { "Note 1: A note." };
            assert!(turn.prompt.contains(memory), "{}", turn.prompt);
        }
    }
    let (_, tested) = common::evaluate(&config, &world, &mut Blind, None).unwrap();
    let last = |played: &mage_train::MetaEpisode| played.turns.last().unwrap().prompt.clone();
    assert!(tested.iter().map(last).all(|text| text.contains("Note 1: A note.")));
}

#[test]
fn an_action_follows_its_lead_and_the_environment_gets_it_bare() {
    let (config, world, mut model) = kuhn(&[]);
    let (metrics, groups) = Trainer::new(&config, &world).update(&mut model, 1).unwrap();
    assert_eq!((metrics.invalid, metrics.logprob_gap), (0.0, 0.0));
    for turn in turns(&groups) {
        assert!(["check", "bet", "call", "fold"].contains(&turn.content.as_str()));
        assert_eq!(turn.response.text, format!("Answer: {}", turn.content));
    }
}

#[test]
fn a_note_goes_on_from_its_lead_and_only_its_own_words_are_trained() {
    let (config, world, mut model) = kuhn(&["meta.history_share=0", "policy.note_lead=I chose"]);
    let (metrics, groups) = Trainer::new(&config, &world).update(&mut model, 1).unwrap();
    assert_eq!(metrics.logprob_gap, 0.0);
    let notes: Vec<&Turn> = turns(&groups).filter(|turn| turn.kind == Kind::Reflect).collect();
    assert!(notes.iter().all(|note| note.response.text.starts_with("I chose")));
    assert!(notes.iter().any(|note| note.content.starts_with("I chose")));
    assert_eq!(notes.iter().map(|note| note.response.drawn().count()).max(), Some(4));
    assert!(BTreeSet::from_iter(notes.iter().map(|note| &note.content)).len() > 1);
}

#[test]
fn those_who_meet_one_prompt_share_a_few_notes() {
    let most_notes = |per_prompt: &str| {
        let (config, world, mut model) =
            kuhn(&["meta.history_share=0", "train.group=32", per_prompt]);
        let groups = Trainer::new(&config, &world).collect(&mut model, 1).unwrap().groups;
        let mut notes: BTreeMap<&str, BTreeSet<&[u32]>> = BTreeMap::new();
        for turn in turns(&groups).filter(|turn| turn.kind == Kind::Reflect) {
            notes.entry(&turn.prompt).or_default().insert(&turn.response.tokens);
        }
        notes.values().map(BTreeSet::len).max().unwrap()
    };
    assert_eq!(most_notes("train.notes_per_prompt=3"), 3);
    assert!(most_notes("train.notes_per_prompt=0") > 8);
}

#[test]
fn a_group_shares_its_luck_and_not_its_draws() {
    let world = common::doors(None, |reset, mut step| {
        step.reward = (reset.seed % 1000) as f64;
        Ok(step)
    });
    for (setting, is_shared) in
        [("advantage.anchor_by_prompt=true", true), ("advantage.anchor_by_prompt=false", false)]
    {
        let config = common::config("process", &[setting, "train.group=16"]);
        let groups = Trainer::new(&config, &world).collect(&mut Blind, 1).unwrap().groups;
        for group in groups.chunks(1) {
            let actions =
                || turns(group).filter(|turn| turn.kind == Kind::Act && turn.episode == 1);
            let lucks = BTreeSet::from_iter(actions().map(|turn| turn.reward as u64));
            assert_eq!(lucks.len() == 1, is_shared);
            assert_eq!(BTreeSet::from_iter(actions().map(|turn| &turn.content)).len(), 2);
        }
    }
}

#[test]
fn answers_to_one_prompt_are_compared_with_each_other() {
    let (config, world, mut model) = kuhn(&["meta.history_share=0", "train.group=32"]);
    let groups = Trainer::new(&config, &world).collect(&mut model, 1).unwrap().groups;
    let mut has_signal = false;
    for group in groups.chunks(1) {
        let mut by_prompt: BTreeMap<&str, Vec<f64>> = BTreeMap::new();
        for (turn, credit) in turns(group).zip(credit(&config, &group[0]).unwrap()) {
            by_prompt.entry(&turn.prompt).or_default().push(credit.advantage);
        }
        for advantages in by_prompt.values().filter(|advantages| advantages.len() > 1) {
            assert!(advantages.iter().sum::<f64>().abs() < 1e-9, "{advantages:?}");
            has_signal |= advantages[0] != 0.0;
        }
    }
    assert!(has_signal);
}

#[test]
fn a_step_far_too_long_is_cut_to_its_limit_and_a_short_one_is_not() {
    let step = |rate: &str, limit: &str| {
        let (config, world, mut model) = kuhn(&[rate, limit, "train.group=32"]);
        let (metrics, groups) = Trainer::new(&config, &world).update(&mut model, 1).unwrap();
        let samples: Vec<Sample<'_>> = turns(&groups)
            .map(|turn| Sample { prompt: &turn.prompt_ids, response: &turn.response })
            .collect();
        let scores = model.score(&samples, config.recipe().policy.temperature as f32).unwrap();
        let mut terms = Vec::new();
        for (sample, scores) in samples.iter().zip(scores) {
            let change = |index: usize| scores[index].logprob - sample.response.logprobs[index];
            terms.extend(sample.response.drawn().map(change).map(|gap| gap.exp_m1() - gap));
        }
        (terms.iter().sum::<f32>() / terms.len() as f32, metrics.learning_rate)
    };
    let (unlimited, _) = step("train.learning_rate=0.5", "train.max_step_kl=0");
    let (limited, rate) = step("train.learning_rate=0.5", "train.max_step_kl=0.002");
    assert!(unlimited > 0.05 && (0.0005..0.004).contains(&limited), "{unlimited} {limited}");
    assert!(rate < 0.1, "{rate}");
    assert_eq!(step("train.learning_rate=1e-6", "train.max_step_kl=0.002").1, 1e-6);
}

#[test]
fn the_groups_grow_or_shrink_to_fill_the_token_budget() {
    let counts = |budget: &str| {
        let (config, world, mut model) = kuhn(&[budget, "train.tasks=20", "meta.history_share=0"]);
        let mut trainer = Trainer::new(&config, &world);
        [1, 2, 3].map(|update| trainer.update(&mut model, update).unwrap().1.len())
    };
    assert_eq!(counts("train.token_budget=1000000"), [2, 8, 20]);
    assert_eq!(counts("train.token_budget=10"), [1, 1, 1]);
    assert_eq!(counts("train.token_budget=0"), [20, 20, 20]);
}

#[test]
fn the_tiny_model_takes_its_own_recipe_over_a_pretrained_models_preset() {
    let keys = ["policy.lora_rank", "warm_start.steps", "train.learning_rate"];
    let tiny = Config::preset("kuhn-llm", &["policy.model=tiny", "train.updates=7"]).unwrap();
    assert_eq!(values(&tiny, keys), values(&Config::preset("kuhn", &[""; 0]).unwrap(), keys));
    assert_eq!(values(&tiny, ["train.updates", "env.name"]), ["7", "kuhn"]);
    let stand_in =
        Config::preset("kuhn-qwen3", &["policy.model=tiny", "policy.tiny.vocabulary=9999"]);
    assert_eq!(stand_in.unwrap().get("warm_start.steps").unwrap(), "0");
}
