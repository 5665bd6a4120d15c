use mage_tests::{Desk, QUICK};

const GENERATED: &str = "trains and tests on generated rooms";

#[test]
fn without_data_it_plays_generated_rooms_and_says_so() {
    let desk = Desk::default();
    for preset in ["alfworld", "alfworld-reward"] {
        let short =
            "--set train.updates=1 --set train.group=2 --set eval.every=0 --set eval.tasks=2";
        let ran = desk.run(&format!("train {preset} {QUICK} {short} --out {preset}"));
        assert!(ran.code == Some(0) && ran.err.contains(GENERATED), "{}", ran.err);
        assert!(
            String::from_utf8(desk.read(&format!("{preset}/report.html")))
                .unwrap()
                .contains(GENERATED)
        );
    }
    assert!(desk.run("eval alfworld --backend cpu").err.contains(GENERATED));
    desk.refuses("eval alfworld --set env.data=nowhere", "alfworld-download");
    desk.refuses("eval alfworld --set env.train_split=curiculum", "curiculum");
}

#[test]
fn the_teacher_can_be_tested_in_the_agents_place() {
    let desk = Desk::default();
    let report = desk.json("eval alfworld --player teacher --tasks 200 --json");
    assert!(report["episodes"][2]["pass"].as_f64().unwrap() > 0.9, "{report}");
    desk.refuses("eval bandit --player teacher", "has no teacher");
}
