//! What a run keeps for studying its notes, and a run whose notes quote.

use std::fs::{self, File};

use mage_tests::{Desk, QUICK};
use serde_json::{Value, json};

/// The data in a run's page.
fn page(desk: &Desk) -> Value {
    let page = String::from_utf8(desk.read("run/report.html")).unwrap();
    let data = page.split_once(r#"{"title""#).unwrap().1.split_once("</script>").unwrap().0;
    serde_json::from_str::<Value>(&format!(r#"{{"title"{data}"#)).unwrap()["runs"][0].take()
}

#[test]
fn a_run_keeps_each_checkpoints_notes_whole_groups_and_later_evaluations() {
    let desk = Desk::default();
    desk.ok(&format!("train {QUICK} --set train.keep=1 --set policy.note_tokens=3 --out run"));
    let shown = page(&desk);
    let notes = shown["checkpoint_notes"].as_array().unwrap();
    for update in [0, 2, 4, 6] {
        let own = notes.iter().filter(|note| note["update"] == update);
        assert_eq!(Vec::from_iter(own.map(|note| note["task"].clone())), [0, 1, 2]);
    }

    let groups = desk.lines("run/transcripts/groups-000006.jsonl");
    assert_eq!(groups.iter().filter(|member| member["group"] == 1).count(), groups.len() / 2);
    let turns =
        Vec::from_iter(groups.iter().flat_map(|member| member["turns"].as_array().unwrap()));
    assert!(turns.iter().any(|turn| turn["advantage"].as_f64().unwrap() < 0.0));
    // The update had two groups, so these are all of its notes.
    let lengths = turns.iter().filter(|turn| turn["kind"] == "reflect");
    let lengths =
        Vec::from_iter(lengths.map(|turn| turn["response_ids"].as_array().unwrap().len() as f64));
    let metrics = desk.lines("run/metrics.jsonl").pop().unwrap();
    assert_eq!(metrics["note_length"], lengths.iter().sum::<f64>() / lengths.len() as f64);
    assert!(
        metrics["cut_notes"].as_f64() > Some(0.5) && metrics["cut_actions"] == 0.0,
        "{metrics}"
    );
    let speed = metrics["distinct_tokens"].as_f64().unwrap() / metrics["seconds"].as_f64().unwrap();
    assert_eq!(shown["training"][5]["speed"], speed);

    let flags = "run --backend cpu --opponent maniac --tasks 7 --json";
    let [_, report] = [(); 2].map(|()| desk.json(&format!("eval {flags}")));
    desk.ok("eval run --backend cpu --tasks 3 --checkpoint start --set env.python=/secret/python");
    let later = page(&desk)["evaluations"].take();
    assert_eq!(later.as_array().unwrap().len(), 2);
    assert_eq!(later[1]["report"]["episodes"], report["episodes"]);
    assert!(later[1]["name"].as_str().unwrap().contains("maniac"));
    assert!(!later.to_string().contains("secret"));
}

#[test]
fn an_agent_gives_its_memory_and_acts_on_one_that_it_is_given() {
    let desk = Desk::default();
    desk.ok(&format!("train {QUICK} --out run"));
    let serve = |requests: &[Value]| -> Vec<Value> {
        fs::write(
            desk.path("in"),
            String::from_iter(requests.iter().map(|own| format!("{own}\n"))),
        )
        .unwrap();
        let mut command = desk.command("serve-agent run --backend cpu --set eval.temperature=1");
        let ran = desk.finish(command.stdin(File::open(desk.path("in")).unwrap()));
        ran.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    };
    let start = json!({"type": "start", "id": 1, "instructions": "Play.", "observation": "You hold a jack."});
    let end =
        json!({"type": "step", "id": 1, "observation": "They fold.", "reward": 1, "done": true});
    let recall = json!({"type": "recall", "id": 1});
    let remember = |memory: &Value| json!({"type": "remember", "id": 1, "memory": memory});
    let first = serve(&[
        start.clone(),
        end,
        recall.clone(),
        start.clone(),
        recall.clone(),
        remember(&json!([])),
    ]);
    let memory = &first[2]["memory"];
    assert_eq!((&memory[0]["note"], &first[4]["memory"]), (&first[1]["note"], memory));
    assert!(first[5]["error"].as_str().unwrap().contains("under way"));

    assert_eq!(serve(&[remember(memory), start])[1], first[3]);
    let written = serve(&[remember(&json!(["They bluff."])), remember(&json!([7])), recall]);
    assert!(written[1]["error"].is_string() && written[2]["memory"][0]["note"] == "They bluff.");
}

#[test]
fn a_run_resumes_to_the_same_bits_through_replays_quotes_and_free_notes() {
    let desk = Desk::default();
    let keys = "witness --backend cpu --set policy.notes=quotes --set warm_start.steps=2 --set train.tasks=2 \
        --set train.schedule_updates=4 --set meta.replay_share=0.5 --set train.free_notes_from=5 --set eval.tasks=0 --set eval.every=0";
    desk.ok(&format!("train {keys} --set train.updates=6 --out whole"));
    desk.ok(&format!("train {keys} --set train.updates=1 --out parts"));
    for updates in [3, 5, 6] {
        desk.ok(&format!("train --resume parts --backend cpu --set train.updates={updates}"));
    }
    let [whole, parts] = ["whole", "parts"]
        .map(|run| desk.read(&format!("{run}/checkpoints/update-000006/weights.safetensors")));
    assert!(whole == parts);
    let metrics = desk.lines("whole/metrics.jsonl");
    assert!(metrics[1]["label_probability"].is_f64() && metrics[1]["rewards"] == json!([]));
    assert!(metrics[2]["label_probability"].is_null() && metrics[2]["rewards"][0].is_f64());
}
