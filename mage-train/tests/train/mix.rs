use std::fs;

use mage_env::{Split, Step};
use mage_policy::{Policy, TrainedWeights};
use mage_train::{Config, Evaluation, Group, Metrics, Plan, Trainer, World};

use crate::common::{Blind, GRANITE, config, doors, evaluate, model};

const OWN: &str = r#"mix=[{ name = "a" }, { name = "b", meta.episodes = 2, weight = 3 }]"#;

fn plain() -> World {
    doors(None, |_, step| Ok(step))
}

fn from_text(text: &str) -> Result<Config, mage_train::Error> {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir(dir.path().join("sub")).unwrap();
    fs::write(dir.path().join("sub/env.py"), "").unwrap();
    let own = "env.command = ['python3', 'env.py']\nprompt.wording.now = 'Today:'\ntrain.group = 3";
    fs::write(dir.path().join("sub/own.toml"), own).unwrap();
    fs::write(dir.path().join("my.toml"), text).unwrap();
    Config::file(&dir.path().join("my.toml"), &[""; 0])
}

/// Some updates' metrics, and the weights that they leave.
fn train(config: &Config, world: &World, updates: u32) -> (Vec<Metrics>, Vec<f32>) {
    let mut model = model(config, world);
    let mut trainer = Trainer::new(config, world);
    trainer.warm_step(&mut model, 1).unwrap();
    model.freeze_reference();
    let metrics =
        (1..=updates).map(|update| trainer.update(&mut model, update).unwrap().0).collect();
    let mut weights = Vec::new();
    model.edit_weights(&mut |all| weights = all.to_vec()).unwrap();
    (metrics, weights)
}

#[test]
fn an_entry_keeps_its_own_task_and_wording_and_takes_the_rest_from_the_run() {
    let config = from_text(
        "preset = 'kuhn'\nprompt.wording.note = 'Memo:'\n\
         [[mix]]\nuse = 'bandit'\n[[mix]]\nUSE = 'sub/own.toml'\nweight = 2\nmeta.episodes = 4",
    )
    .unwrap();
    let [bandit, own] = config.environments() else { panic!() };
    let values = |config: &Plan| {
        let keys = [
            "meta.episodes",
            "prompt.wording.now",
            "prompt.wording.note",
            "train.group",
            "population.opponents",
        ];
        keys.map(|key| config.get(key).unwrap())
    };
    assert_eq!(values(bandit), ["10", "Now:", "Memo:", "2", "[]"]);
    assert_eq!(values(own), ["4", "Today:", "Memo:", "2", "[]"]);
    assert_eq!((own.entry().unwrap().name.as_str(), own.entry().unwrap().weight), ("own", 2.0));
    assert!(own.recipe().env.command[1].ends_with("/sub/env.py"));
    assert_eq!(config.reach(), own.reach());
    // The files that it used are gone by now.
    assert_eq!(from_text(&config.to_toml()).unwrap().to_toml(), config.to_toml());
}

#[test]
fn a_mistake_in_a_mix_is_named() {
    for (text, cause) in [
        ("[[mix]]\nweight = 1", "my.toml:1: an entry needs `use`"),
        ("[[mix]]\nuse = 'khun'", "did you mean `kuhn`?"),
        ("[[mix]]\nuse = 'gone.toml'", "gone.toml"),
        ("[[mix]]\nuse = 'my.toml'", "cannot use another mix"),
        ("[[mix]]\nuse = 'generalist'", "cannot use another mix"),
        ("[[mix]]\nuse = 'kuhn'\nweight = 'two'", "my.toml:3: `weight` must be a number"),
        ("[[mix]]\nuse = 'kuhn'\nweight = 0", "`kuhn` needs a weight above 0"),
        ("[[mix]]\nuse = 'kuhn'\nweight = nan", "`kuhn` needs a weight above 0"),
        ("[[mix]]\nuse = 'kuhn'\nheld_out = true", "every entry is held out"),
        ("[[mix]]\nuse = 'kuhn'\nheldout = true", "my.toml:3: unknown key `heldout`"),
        ("[[mix]]\nuse = 'kuhn'\n[[mix]]\nuse = 'kuhn'", "`kuhn` is there twice"),
        (
            "[[mix]]\nuse = 'kuhn'\ntrain.group = 2",
            "my.toml:3: `train.group` holds for the whole run",
        ),
        ("meta.episodes = 2\n[[mix]]\nuse = 'kuhn'", "my.toml:1: `meta.episodes`: in a mix each"),
        ("mix = ['kuhn']", "tables `[[mix]]`"),
        ("[mix]\nuse = 'kuhn'", "tables `[[mix]]`"),
    ] {
        let error = from_text(text).unwrap_err();
        assert!(error.is_input() && error.to_string().contains(cause), "{text}: {error}");
    }
}

#[test]
fn a_group_stays_in_one_environment_and_each_has_its_share() {
    let config = config("process", &[OWN, "train.tasks=40"]);
    let world = World::of_mix(&config, [("a", plain()), ("b", plain())]).unwrap();
    let batch = Trainer::new(&config, &world).collect(&mut Blind, 1).unwrap();
    let is_in = |group: &Group, name, episodes| {
        group
            .members
            .iter()
            .all(|own| own.environment.as_deref() == Some(name) && own.episodes.len() == episodes)
    };
    let count =
        |name, episodes| batch.groups.iter().filter(|group| is_in(group, name, episodes)).count();
    assert_eq!(count("a", 3) + count("b", 2), 40);
    assert!((9..=11).contains(&count("a", 3)));
}

#[test]
fn the_size_of_one_environments_rewards_changes_nothing() {
    let quiet =
        ["prompt.show_reward=false", "warm_start.note={actions}", "credit.invalid_penalty=0"];
    let weights = |scale: f64, standardise: &str| {
        let config = config("small", &[&quiet[..], &[OWN, standardise]].concat());
        let scaled = doors(None, move |_, mut step: Step| {
            step.reward *= scale;
            Ok(step)
        });
        train(&config, &World::of_mix(&config, [("a", plain()), ("b", scaled)]).unwrap(), 3).1
    };
    let plain = weights(1.0, "loss.standardise=true");
    assert!(plain == weights(1024.0, "loss.standardise=true"));
    assert!(plain == weights(1024.0, "loss.standardise=false"));
    assert!(plain != weights(-1.0, "loss.standardise=true"));
}

#[test]
fn an_entry_that_is_held_out_is_only_ever_tested() {
    let with = config("small", &[r#"mix=[{ name = "h", held_out = true }, { name = "a" }]"#]);
    let without = config("small", &[r#"mix=[{ name = "a" }]"#]);
    let held_out = doors(None, |request, mut step| {
        assert_eq!(request.split, Split::Test);
        step.observation.text = "Zebras gallop.".into();
        Ok(step)
    });
    let world = World::of_mix(&with, [("a", plain()), ("h", held_out)]).unwrap();
    let with = with.fitted(&world).unwrap();
    assert!(train(&with, &world, 2).1 == train(&without, &world, 2).1);

    let trainer = Trainer::new(&with, &world);
    assert!(!trainer.corpus().unwrap().concat().contains("Zebras"));
    let validation =
        trainer.evaluate_agent(&mut Blind, &Evaluation::validation(&with), &mut |_| Ok(()));
    assert_eq!(Vec::from_iter(validation.unwrap().by_environment.into_keys()), ["a"]);
    let test = evaluate(&with, &world, &mut Blind, None).unwrap().0;
    assert_eq!(Vec::from_iter(test.by_environment.values().map(|own| own.held_out)), [false, true]);
}

#[test]
fn an_environment_is_tested_in_a_mix_as_it_is_alone() {
    let mix = config("process", &["mix=[{ use = 'kuhn' }, { use = 'oracle' }]"]);
    let all = evaluate(&mix, &World::of(&mix).unwrap(), &mut Blind, None).unwrap().0;
    let mut rooms = 0.0;
    for name in ["kuhn", "oracle"] {
        let alone = config(name, &[]);
        let own = evaluate(&alone, &World::of(&alone).unwrap(), &mut Blind, None).unwrap().0;
        assert_eq!(serde_json::json!(own), serde_json::json!(all.by_environment[name]));
        rooms += own.room.unwrap();
    }
    assert!((all.room.unwrap() - rooms / 2.0).abs() < 1e-12);
}

#[test]
fn weights_follow_progress_only_if_asked() {
    let shares = |follows: &str| {
        let config = config("small", &[OWN, follows]);
        let still = doors(None, |_, mut step: Step| {
            step.reward = 1.0;
            Ok(step)
        });
        let world = World::of_mix(&config, [("a", plain()), ("b", still)]).unwrap();
        let last = train(&config, &world, 4).0.pop().unwrap();
        Vec::from_iter(last.by_environment.values().map(|own| own.share))
    };
    assert_eq!(shares("train.follow_progress=false"), [0.25, 0.75]);
    // One whose reward never moves keeps a quarter of its share.
    assert_eq!(shares("train.follow_progress=true"), [0.8125, 0.1875]);
}

#[test]
fn a_fault_is_charged_to_its_environment() {
    let config = config("small", &[OWN, "train.tasks=16"]);
    let broken = doors(None, |request, step| match request.task % 2 {
        0 => Err(mage_env::Error::Failed("the door is stuck".into())),
        _ => Ok(step),
    });
    let world = World::of_mix(&config, [("a", plain()), ("b", broken)]).unwrap();
    let mut model = model(&config, &world);
    let mut trainer = Trainer::new(&config, &world);
    model.freeze_reference();
    let metrics = trainer.update(&mut model, 1).unwrap().0;
    let [a, b] = ["a", "b"].map(|name| &metrics.by_environment[name]);
    assert!(metrics.dropped > 0 && a.groups + b.groups == 16);
    assert_eq!([a.faults, a.dropped, b.faults, b.dropped], [0, 0, metrics.faults, metrics.dropped]);
    let failure = (2..20).find_map(|update| trainer.collect(&mut Blind, update).err()).unwrap();
    let test = evaluate(&config, &world, &mut Blind, None).unwrap_err();
    for text in [trainer.fault_warning().unwrap(), failure.to_string(), test.to_string()] {
        assert!(text.starts_with("the environment `b`: ") && text.ends_with("is stuck"), "{text}");
    }
}

#[test]
fn a_pretrained_model_reads_no_spare_tokens() {
    let config = Config::preset("generalist", &[GRANITE]).unwrap();
    assert!(config.environments().iter().all(|own| {
        own.recipe().policy.known_words.is_empty() && own.recipe().prompt.list_actions
    }));
}

#[test]
fn the_tiny_model_copies_words_that_it_never_met() {
    let config = config(
        "family",
        &["env.structure=told", "meta.episodes=2", "warm_start.tasks=12", "warm_start.steps=150"],
    );
    let world = World::of(&config).unwrap();
    let mut model = model(&config, &world);
    let trainer = Trainer::new(&config, &world);
    for step in 1..=150 {
        trainer.warm_step(&mut model, step).unwrap();
    }
    let (report, played) = evaluate(&config, &world, &mut model, None).unwrap();
    assert_eq!(report.invalid, 0.0);
    let names_its_action = |episode: &mage_context::EpisodeRecord| {
        episode.note.as_ref().unwrap().contains(&format!("with {}.", episode.steps[0].action))
    };
    assert!(played.iter().filter(|own| names_its_action(&own.episodes[0])).count() >= 36);
}
