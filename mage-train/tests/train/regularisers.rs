//! The terms of the loss that depend on an episode's length and on how RL starts, against values worked from the play.

use mage_policy::Support;
use mage_train::{Credit, Trainer, World};

use crate::common::*;

/// The loss of an update in which no turn has an advantage, and its groups.
fn idle_loss(preset: &str, keys: &[&str]) -> (f64, Vec<mage_train::Group>) {
    let quiet = ["meta.memory=none", "loss.action.kl=0", "loss.action.entropy=0", "train.tasks=16"];
    let config = config(preset, &[&quiet, keys].concat());
    let world = World::of(&config).unwrap();
    let mut model = model(&config, &world);
    let mut trainer = Trainer::new(&config, &world);
    let batch = trainer.collect(&mut model, 1).unwrap();
    let none = batch.groups.iter().map(|group| vec![Credit::default(); group.turns().count()]);
    (trainer.learn(&mut model, 1, &batch, &Vec::from_iter(none)).unwrap().loss, batch.groups)
}

#[test]
fn an_action_with_no_advantage_is_pushed_by_its_groups_shortfall() {
    let (loss, groups) = idle_loss("darkroom", &["loss.action.unlikelihood=0.5"]);
    let (mut sum, mut tokens) = (0.0, 0.0);
    for group in &groups {
        let lost = group.members.iter().map(|member| 1.0 - member.episodes[2].reward());
        let shortfall = lost.sum::<f64>() / 4.0;
        for turn in group.turns() {
            for at in turn.response.drawn() {
                sum -= 0.5 * shortfall * (1.0 - f64::from(turn.response.logprobs[at]).exp()).ln();
                tokens += 1.0;
            }
        }
    }
    assert!(loss > 0.01 && (loss - sum / tokens).abs() < 1e-4, "{loss}");
    assert_eq!(idle_loss("oracle", &["loss.action.unlikelihood=0.5"]).0, 0.0);
}

#[test]
fn three_actions_share_one_entropy_bonus() {
    let [whole, shared] = ["false", "true"].map(|divides| {
        let key = format!("loss.action.divide_by_actions={divides}");
        idle_loss("keypad", &["loss.action.entropy=1", "loss.action.unlikelihood=0", &key]).0
    });
    assert!(whole < -0.1 && (whole - 3.0 * shared).abs() < 1e-9);
}

#[test]
fn the_cap_spares_a_taught_start_any_bonus_while_its_episodes_are_uncertain_enough() {
    // An untrained model draws about evenly among the legal tokens, ten times an episode.
    let loss = |keys: &[&str]| {
        let terms = ["loss.action.entropy=1", "train.tasks=2", "meta.episodes=1"];
        idle_loss("alfworld", &[&terms, keys].concat()).0
    };
    let uncapped = loss(&["loss.action.cap_entropy=false"]);
    assert!(uncapped < -0.05 && loss(&[]) == 0.0, "{uncapped}");
}

#[test]
fn the_cap_changes_nothing_after_random_actions_or_in_one_choice_among_eight() {
    for (preset, start) in [("darkroom", "seed=0"), ("oracle", "warm_start.teacher=true")] {
        let [capped, uncapped] = ["true", "false"].map(|caps| {
            let key = format!("loss.action.cap_entropy={caps}");
            idle_loss(preset, &["loss.action.entropy=1", start, &key]).0
        });
        assert!(capped < 0.0 && capped == uncapped, "{preset}: {capped}, {uncapped}");
    }
}

#[test]
fn a_pretrained_models_free_text_gets_no_bonus() {
    let loss = |caps: &str| {
        let keys = [
            GRANITE,
            "policy.decoding=free",
            "policy.action_tokens=2",
            "loss.action.entropy=1",
            caps,
        ];
        let (loss, groups) = idle_loss("oracle", &keys);
        let mut supports =
            groups.iter().flat_map(|own| own.turns()).flat_map(|own| &own.response.supports);
        assert!(supports.all(|support| *support == Support::Any));
        loss
    };
    assert_eq!(loss("seed=0"), 0.0);
    assert!(loss("loss.action.cap_entropy=false") < -0.1);
}
