use std::fs;
use std::process::Command;

use mage_tests::{Desk, QUICK};
use serde_json::{Value, json};

const MARKUP: &str = r#"</script><img src=x onerror="document.title='broken'"><!--"#;

/// Two runs, in one of which the agent's notes are markup.
fn runs() -> Desk {
    let desk = Desk::default();
    desk.ok(&format!("train {QUICK} --out a"));
    desk.ok(&format!("train {QUICK} --out b --set train.method=grpo --set eval.tasks=0"));
    let name = "a/transcripts/update-000006.jsonl";
    let mut played = desk.lines(name).remove(0);
    played["turns"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|turn| turn["note"] = json!(MARKUP));
    fs::write(desk.path(name), played.to_string()).unwrap();
    desk
}

#[test]
fn a_report_holds_its_runs_as_data_and_replaces_only_a_report() {
    let desk = runs();
    assert!(desk.path("a/report.html").exists());
    desk.ok("report a b --out both.html");
    desk.ok("report b a --out both.html");
    let page = String::from_utf8(desk.read("both.html")).unwrap();
    let data = page.split_once(r#"type="application/json">"#).unwrap().1;
    let data: Value = serde_json::from_str(data.split_once('<').unwrap().0).unwrap();
    let run = &data["runs"][1];
    assert_eq!(run["training"].as_array().unwrap().len(), 6);
    assert_eq!(run["validations"][0]["update"], 0);
    assert_eq!(run["validations"][2]["report"], desk.lines("a/metrics.jsonl")[5]["validation"]);
    assert_eq!(run["tests"][0]["report"], desk.json("eval a --backend cpu --json"));
    assert_eq!(run["transcripts"].as_array().unwrap().last().unwrap()["turns"][0]["note"], MARKUP);

    desk.refuses("report a --out a/config.toml", "is not a report");
    desk.refuses("report a --out nowhere/r.html", "cannot write");
    desk.refuses("report a missing", "not a run folder");
}

/// What Chromium makes of `r.html`.
fn drawn(desk: &Desk) -> String {
    let mut chromium = Command::new("chromium");
    chromium.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run"]);
    chromium.args(["--disable-background-networking", "--disable-component-update"]);
    chromium.arg(format!("--user-data-dir={}", desk.path("profile").display()));
    if Command::new("id").arg("-u").output().unwrap().stdout == b"0\n" {
        chromium.arg("--no-sandbox");
    }
    let output = chromium.args(["--disable-sync", "--dump-dom"]).arg(desk.path("r.html")).output();
    let page = String::from_utf8(output.unwrap().stdout).unwrap();
    page.split_once("<main>").unwrap().1.split_once("</main>").unwrap().0.into()
}

#[test]
#[ignore = "needs Chromium"]
fn chromium_draws_a_league_and_a_tournament() {
    let desk = Desk::default();
    desk.ok(&format!("train kuhn-self {QUICK} {} --out <b>", crate::population::LEAGUE));
    desk.ok("report <b> --out r.html");
    let main = drawn(&desk);
    assert!(
        ["Rating in its league", "Exploitability of", "update 4</td>"]
            .iter()
            .all(|part| main.contains(part)),
        "{main}"
    );
    desk.ok("tournament <b> cfr folder --tasks 20 --backend cpu --out r.html");
    let main = drawn(&desk);
    assert_eq!(main.matches("color-mix").count(), 6, "{main}");
    assert!(main.contains("&lt;b&gt;") && !main.contains("NaN"), "{main}");
}

#[test]
#[ignore = "needs Chromium"]
fn chromium_draws_a_mix() {
    let desk = crate::mix::desk();
    desk.ok(&format!("train mix.toml {QUICK} --out run"));
    desk.ok("report run --out r.html");
    let main = drawn(&desk);
    for part in [
        "of the 1 held out",
        "told (held out)</td>",
        "Share of the room",
        "<option>&lt;b&gt;",
        "/first</td>",
    ] {
        assert!(main.contains(part), "{part} is not in {main}");
    }
    assert!(!main.contains("NaN") && !main.contains("undefined"), "{main}");
}

#[test]
#[ignore = "needs Chromium"]
fn chromium_draws_the_report_and_text_stays_text() {
    let desk = runs();
    for (runs, charts) in [("a", 12), ("a b", 13)] {
        desk.ok(&format!("report {runs} --out r.html"));
        let main = drawn(&desk);
        assert_eq!(main.matches("<svg").count(), charts, "report {runs}");
        assert!(main.split("<svg").skip(1).all(|chart| chart.contains("<polyline")));
        for part in [
            "Verdict: the agent",
            "best possible 0.243",
            "/first</td>",
            "Note: &lt;/script&gt;&lt;img",
        ] {
            assert!(main.contains(part), "{part} is not in {main}");
        }
        assert!(!main.contains("<img") && !main.contains("NaN") && !main.contains("undefined"));
    }
}

#[test]
#[ignore = "needs Chromium"]
fn chromium_draws_the_tasks_won_so_far_first_where_a_win_ends_play() {
    let desk = Desk::default();
    desk.ok(&format!("train darkroom {QUICK} --set meta.stop_on_win=true --out run"));
    desk.ok("report run --out r.html");
    let main = drawn(&desk);
    assert!(
        main.split_once("</svg>").unwrap().0.contains("Share of test tasks won so far"),
        "{main}"
    );
}

#[test]
#[ignore = "needs TensorBoard, in the interpreter that MAGE_PYTHON names"]
fn tensorboard_reads_each_update_once_after_a_resume() {
    let desk = Desk::default();
    desk.ok(&format!("train {QUICK} --out run"));
    fs::remove_dir_all(desk.path("run/checkpoints/update-000006")).unwrap();
    desk.ok("train --resume run --backend cpu --set train.updates=130 --set eval.every=0");
    let script = "import json, sys
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
events = EventAccumulator(sys.argv[1]).Reload()
print(json.dumps([[(s.step, s.value) for s in events.Scalars(tag)] for tag in sys.argv[2:]]))";
    let output = Command::new(std::env::var("MAGE_PYTHON").unwrap_or("python3".into()))
        .args(["-c", script])
        .arg(desk.path("run/tensorboard"))
        .args(["train/loss", "validation/reward_3"])
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let [losses, rewards]: [Vec<(u32, f32)>; 2] = serde_json::from_slice(&output.stdout).unwrap();
    let metrics = desk.lines("run/metrics.jsonl");
    let single = |x: &Value| x.as_f64().unwrap() as f32;
    assert_eq!(losses, Vec::from_iter((1..=130).zip(metrics.iter().map(|m| single(&m["loss"])))));
    let last = |report: &Value| single(&report["episodes"][2]["reward"]);
    let start = desk.lines("run/start.json").remove(0);
    assert_eq!(rewards, [(0, last(&start)), (3, last(&metrics[2]["validation"]))]);
}
