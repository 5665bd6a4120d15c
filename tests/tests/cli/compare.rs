use std::fs;

use mage_tests::{Desk, QUICK};

const EXPERIMENT: &str = r#"
seeds = [0, 1]
[variants.mage]
[variants."=1+1, <b>|"]
train.method = "grpo"
[tests.maniac]
eval.opponents = ["maniac"]
[tests.longer]
meta.episodes = 5
"#;

fn text(desk: &Desk, name: &str) -> String {
    String::from_utf8(desk.read(name)).unwrap()
}

#[test]
fn an_experiment_gives_one_table_in_four_formats_and_repeats_no_run() {
    let desk = Desk::default();
    fs::write(desk.path("e.toml"), EXPERIMENT).unwrap();
    let line = format!("compare e.toml --out out --json {QUICK}");
    let table = desk.json(&line);
    let rows = table["rows"].as_array().unwrap();
    let names: Vec<_> = rows.iter().map(|row| row["test"].as_str().unwrap()).collect();
    assert_eq!(names, ["maniac", "longer", "maniac", "longer"]);

    let alone = [0, 1].map(|seed| {
        let line = format!("eval out/runs/mage-{seed} --backend cpu --opponent maniac --json");
        desk.json(&line)["episodes"][2].clone()
    });
    let of_tasks = alone.iter().map(|last| last["reward_ci95"].as_f64().unwrap() / 2.0).sum();
    let alone = alone.map(|last| last["reward"].as_f64().unwrap());
    let reward = &rows[0]["episodes"][2]["reward"];
    assert_eq!(reward["mean"], (alone[0] + alone[1]) / 2.0);
    let margin = f64::hypot(12.7062 * (alone[0] - alone[1]) / 2.0, of_tasks);
    assert!((reward["ci95"].as_f64().unwrap() - margin).abs() < 1e-3);
    let last = |row: usize| rows[row]["episodes"][2]["reward"]["mean"].as_f64().unwrap();
    assert!((rows[2]["lead"]["mean"].as_f64().unwrap() - (last(2) - last(0))).abs() < 1e-9);
    assert!(rows[0]["lead"].is_null());
    assert_eq!(rows[1]["episodes"].as_array().unwrap().len(), 5);

    assert!(text(&desk, "out/e.txt").contains("best possible"));
    assert!(text(&desk, "out/e.md").contains(r"| =1+1, \<b\>\| | maniac | 2 |"));
    assert!(text(&desk, "out/e.csv").contains("\n\"'=1+1, <b>|\",longer,2,5,"));
    assert!(!text(&desk, "out/e.html").contains("<b>"));

    let again = desk.run(&line);
    assert_eq!(again.err.matches("already done").count(), 4, "{}", again.err);
    assert_eq!(again.out.trim(), text(&desk, "out/e.json"));

    fs::write(desk.path("out/e.md"), text(&desk, "out/e.md") + "My own remarks.").unwrap();
    desk.refuses(&line, "e.md exists");

    // Another name for the same run shares it, and the same name for another run does not.
    let other = "seeds = [1]\n[variants.plain]\n[variants.mage]\nmeta.memory = 'none'";
    fs::write(desk.path("f.toml"), other).unwrap();
    desk.ok(&format!("compare f.toml --out out {QUICK}"));
    assert!(desk.path("out/runs/mage-1-2").exists() && !desk.path("out/runs/plain-1").exists());
}

#[test]
fn variants_that_took_different_tests_get_no_lead() {
    let desk = Desk::default();
    let pools = "seeds = [0]\n[variants.a]\n[variants.b]\npopulation.opponents = ['folder']";
    fs::write(desk.path("e.toml"), pools).unwrap();
    let line = format!("compare e.toml --json {QUICK} --set train.updates=0");
    assert!(desk.json(&line)["rows"][1]["lead"].is_null());
    assert!(
        desk.json(&format!("{line} --set eval.opponents=['cfr']"))["rows"][1]["lead"].is_object()
    );
}

#[test]
fn a_bad_experiment_is_refused_before_any_run() {
    let desk = Desk::default();
    for (text, cause) in [
        ("[variants.a]", "needs `seeds`"),
        ("seeds = [0]", "[variants.NAME]"),
        ("seeds = [1, 1]\n[variants.a]", "e.toml:1: `seeds` must be"),
        ("seeds = [0]\nvariants = 3", "e.toml:2: expected"),
        ("seeds = [0]\n[variants.a]\n[variants.b]\ntrain.metod = 'x'", "e.toml:4: unknown key"),
        ("seeds = [0]\n[variants.a]\nseed = 2", "e.toml:3: an experiment has `seeds`"),
        ("seeds = [0]\n[variants.a]\n[tests.t]\ntrain.updates = 1", "a test may set only"),
        ("seeds = [0]\n[variants.a]\n[tests.t]\neval.opponents = ['manic']", "maniac"),
        ("seeds = [0]\n[variants.a]\neval.tasks = 0", "at least one task"),
    ] {
        fs::write(desk.path("e.toml"), text).unwrap();
        desk.refuses("compare e.toml", cause);
        assert!(!desk.path("runs").exists());
    }
}

#[test]
fn the_shipped_experiments_are_sound() {
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../experiments")).unwrap();
    let read = |file: fs::DirEntry| mage_train::Experiment::file(&file.path(), &[""; 0]).unwrap();
    let files = files.flatten().filter(|file| file.path().is_file());
    assert!(files.map(read).filter(|read| read.variants().count() > 1).count() >= 5);
}
