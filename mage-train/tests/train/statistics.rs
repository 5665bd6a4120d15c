use mage_train::{Control, Trainer, World};

use crate::common::*;

#[test]
fn an_agent_that_ignores_its_memory_scores_the_same_under_both_controls() {
    let config = config("kuhn", &["eval.tasks=200"]);
    let world = World::of(&config).unwrap();
    let [own, blank, shuffled] =
        [None, Some(Control::Blank), Some(Control::Shuffled)].map(|control| {
            serde_json::json!(evaluate(&config, &world, &mut Blind, control).unwrap().0)
        });
    assert!(own == blank && own == shuffled);
}

#[test]
fn a_finite_split_is_played_once_and_no_task_is_its_own_donor() {
    let (config, world) =
        (config("process", &["meta.memory=history"]), doors(Some(12), |_, step| Ok(step)));
    let (report, played) = evaluate(&config, &world, &mut Blind, Some(Control::Shuffled)).unwrap();
    assert_eq!((report.all.tasks, report.available_tasks), (12, Some(12)));
    for (task, played) in played.iter().enumerate() {
        let prompt = &played.turns.last().unwrap().prompt;
        assert_eq!(prompt.matches(&format!("Room {task}.")).count(), 1, "{prompt}");
    }
}

#[test]
fn a_reward_that_nothing_changes_is_no_signal() {
    let config = config("process", &["credit.invalid_penalty=0", "meta.memory=history"]);
    let world = doors(None, |_, mut step| {
        step.reward = -1.0;
        Ok(step)
    });
    let (metrics, _) =
        Trainer::new(&config, &world).update(&mut model(&config, &world), 1).unwrap();
    assert_eq!(metrics.no_signal, 1.0);
}
