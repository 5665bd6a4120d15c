//! `mage` on the simulated CUDA device. These need a build with `--features cuda`, and
//! `tests/cuda-sim/run` as Cargo's runner: `.ci/gpu` shows how.

use std::sync::Arc;

use mage_policy::{Blueprint, Device, Footprint, Peers, Tiny};
use mage_tests::{Desk, Ran};
use mage_train::{Config, presets};
use serde_json::Value;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const SHORT: &str = "--set warm_start.steps=2 --set warm_start.tasks=2 --set train.tasks=1 \
    --set train.group=4 --set policy.note_tokens=4 --set eval.every=0 --set eval.tasks=0 \
    --set train.muon=false --set train.checkpoint_every=1 --backend cuda --out run";

/// Runs `line` with the simulator's `settings`.
fn run(desk: &Desk, line: &str, settings: &[(&str, &str)]) -> Ran {
    let settings = settings.iter().map(|(name, value)| (format!("CUDA_SIM_{name}"), value));
    desk.finish(desk.command(line).envs(settings))
}

#[test]
#[ignore = "needs the CUDA simulator"]
fn kuhn_llm_trains_a_model_folder_and_goes_on_on_the_cpu() {
    let desk = Desk::default();
    let model = format!("policy.model={ROOT}/../mage-policy/tests/fixtures/qwen3");
    let line = format!("train kuhn-llm {SHORT} --set train.updates=2 --set eval.tasks=2 --set");
    let ran = desk.finish(desk.command(&line).arg(model));
    assert!(ran.code == Some(0) && ran.err.contains("It runs in bf16"), "{}", ran.err);
    desk.ok("train --resume run --backend cpu --set train.updates=3");
    desk.ok("train --resume run --backend cuda --set train.updates=4 --set policy.precision=f32");
    let updates = desk.lines("run/metrics.jsonl");
    assert_eq!(updates.len(), 4);
    for (update, gap) in updates.iter().zip([0.05, 0.05, 1e-4, 1e-4]) {
        assert!(update["grad_norm"].as_f64().unwrap() > 0.0, "{update}");
        assert!(update["logprob_gap"].as_f64().unwrap() <= gap, "{update}");
    }
}

#[test]
#[ignore = "needs the CUDA simulator"]
fn a_run_that_cannot_fit_is_refused_with_the_keys_to_change() {
    let desk = Desk::default();
    let line = format!("train {SHORT} --set policy.cache_tokens=1000000");
    let Ran { code, err, .. } = run(&desk, &line, &[("GIB", "0.125")]);
    assert!(code == Some(2) && err.contains("set policy.cache_tokens lower or to 0"), "{err}");
    assert!(!desk.path("run").exists());
}

#[test]
#[ignore = "needs the CUDA simulator"]
fn a_device_that_fails_gives_a_plain_error_and_only_true_numbers() {
    let line = format!("train {SHORT} --set train.updates=3 --set policy.precision=f32");
    let sound = Desk::default();
    assert_eq!(run(&sound, &line, &[("REPORT", "counts")]).code, Some(0));
    let launches = sound.lines("counts")[0]["launches"].as_u64().unwrap();
    let expected = sound.lines("run/metrics.jsonl");
    for (fault, tenths) in
        [("FULL_AFTER", 0), ("FULL_AFTER", 6), ("BROKEN_AFTER", 0), ("BROKEN_AFTER", 7)]
    {
        let desk = Desk::default();
        let Ran { code, err, .. } =
            run(&desk, &line, &[(fault, &(launches * tenths / 10).to_string())]);
        assert_eq!(code, Some(1), "{fault} {err}");
        let last = err.lines().last().unwrap();
        assert!(last.starts_with("error: cuda:0 (Simulated sm_90) failed: "), "{err}");
        assert!(!err.contains("panicked") && last.len() < 250, "{err}");
        if tenths == 0 {
            assert!(!desk.path("run").exists());
            continue;
        }
        assert!((1..3).contains(&desk.lines("run/metrics.jsonl").len()));
        desk.ok("train --resume run --backend cuda");
        for (found, expected) in desk.lines("run/metrics.jsonl").iter().zip(&expected) {
            assert_eq!(
                (&found["loss"], &found["grad_norm"]),
                (&expected["loss"], &expected["grad_norm"])
            );
        }
        let weights = "run/checkpoints/update-000003/weights.safetensors";
        assert!(desk.read(weights) == sound.read(weights));
    }
}

#[test]
#[ignore = "needs the CUDA simulator"]
fn doctor_names_a_compiler_newer_than_the_driver_and_an_old_card_refuses_bf16() {
    let desk = Desk::default();
    let Ran { code, err, .. } = run(&desk, "doctor --backend cuda", &[("NVRTC", "13020")]);
    assert!(
        code == Some(2)
            && err.contains("NVRTC is 13.2, which is newer than the driver's CUDA 13.0"),
        "{err}"
    );
    let line = format!("train {SHORT} --set policy.precision=bf16");
    let Ran { code, err, .. } = run(&desk, &line, &[("ARCH", "75")]);
    assert!(code == Some(2) && err.contains("sm_80"), "{err}");
}

#[test]
#[ignore = "needs the CUDA simulator"]
fn a_card_that_is_passed_over_is_named_with_the_reason() {
    let desk = Desk::default();
    for (setting, cause) in
        [(("NVRTC", "13020"), "newer than the driver"), (("ARCH", "70"), "needs NVRTC 12")]
    {
        let Ran { code, err, .. } = run(&desk, "eval kuhn --tasks 1", &[setting]);
        assert!(code == Some(0) && err.contains("is passed over") && err.contains(cause), "{err}");
    }
}

/// The last line of `benches/simulated.py`, with Qwen3-4B's heads and `settings`.
fn costs(settings: &str) -> Value {
    let mut command = std::process::Command::new("python3");
    command.arg(format!("{ROOT}/../benches/simulated.py")).arg(mage_tests::binary());
    let sets = settings.split_whitespace().map(|setting| format!("--set=policy.{setting}"));
    let output = command.args(sets).env("PYTHONDONTWRITEBYTECODE", "1").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_str(String::from_utf8(output.stdout).unwrap().lines().last().unwrap()).unwrap()
}

/// Narrow, so that it loads at once. The whole width takes as many launches.
#[test]
#[ignore = "needs the CUDA simulator"]
fn a_decoding_step_reads_shared_prompts_once_in_nine_launches_a_layer() {
    let [all, last] = ["", "lora_layers=1"].map(|more| {
        costs(&format!("tiny.layers=3 tiny.width=64 tiny.ffn=64 tiny.vocabulary=1024 {more}"))
    });
    let figure = |name: &str| all[name].as_f64().unwrap();
    assert_eq!(figure("launches"), 3.0 * 9.0 + 5.0);
    assert!((1.0..=1.3).contains(&figure("cache_read_ratio")), "{all}");
    assert!(
        figure("matmuls_off_tensor_cores") == 0.0 && figure("tensor_core_share") > 0.95,
        "{all}"
    );
    assert!((figure("taken_gb") / figure("announced_gb") - 1.0).abs() < 0.15, "{all}");
    // The rollout has computed the frozen layers, so the training pass runs one layer of three.
    let [all, last] = [all, last].map(|own| own["training_pass"]["operations"].as_f64().unwrap());
    assert!(last < 0.4 * all, "{last} of {all}");
}

/// One of four ranks. A plan asks for no more than its place.
#[derive(Debug)]
struct OneOfFour(usize);

impl Peers for OneOfFour {
    fn rank(&self) -> usize {
        self.0
    }

    fn size(&self) -> usize {
        4
    }

    fn all_gather(&self, _: &[u8]) -> Vec<Vec<u8>> {
        unreachable!()
    }

    fn reduce(&self, _: usize, _: &mut [f32]) {
        unreachable!()
    }

    fn broadcast(&self, _: usize, _: &mut [f32]) {
        unreachable!()
    }
}

/// The plan for a Qwen3 of these layers, width, heads and feed-forward width, with `gib` free. Above
/// 4B the head is a tensor of its own, for which the vocabulary here is doubled.
fn plan(sizes: [usize; 4], config: &Config, gib: f64, rank: Option<usize>) -> Footprint {
    let mut shape = Tiny::default();
    [shape.layers, shape.width, shape.heads, shape.ffn] = sizes;
    shape.vocabulary = if shape.width > 2560 { 2 * 151_936 } else { 151_936 };
    shape.kv_heads = 8;
    shape.head_dim = 128;
    shape.qk_norm = true;
    shape.induction = false;
    let mut device: Device = "cuda".parse().unwrap();
    device.memory = Some((gib * f64::from(1 << 30)) as u64);
    let mut settings = config.settings(device);
    settings.peers = rank.map(|rank| Arc::new(OneOfFour(rank)) as _);
    let memory = Blueprint::tiny(&shape, [], 0).unwrap().memory(&settings).unwrap();
    println!("{sizes:?}: {:.1} GB, {memory:?}", memory.peak() as f64 / 1e9);
    memory
}

const QWEN3_4B: [usize; 4] = [36, 2560, 32, 9728];

#[test]
#[ignore = "needs the CUDA simulator"]
fn the_papers_presets_fit_80_gb_and_with_lora_24() {
    let configs = presets().map(|(name, _)| (name, Config::preset(name, &[""; 0]).unwrap()));
    let papers: Vec<_> =
        configs.filter(|(_, c)| c.get("policy.model").unwrap() == "Qwen/Qwen3-4B").collect();
    assert_eq!(papers.len(), 14);
    for (name, config) in papers {
        // What such cards have free: they hold 80 and 24 GiB, less the driver's own.
        let memory =
            plan(QWEN3_4B, &config, if name.ends_with("-lora") { 23.0 } else { 78.0 }, None);
        assert!(memory.fits() && memory.cache_tokens > 60_000 && memory.parked == 0, "{name}");
    }
}

#[test]
#[ignore = "needs the CUDA simulator"]
fn quantised_4b_fits_8_gb_and_32b_80_and_all_of_8b_trains_on_four_cards() {
    let config = |name, settings: &[&str]| Config::preset(name, settings).unwrap();
    for (precision, tokens) in [("int4", 2048), ("int8", 1024)] {
        let precision = format!("policy.precision={precision}");
        let [action, note] =
            ["action", "note"].map(|kind| format!("policy.{kind}_tokens={tokens}"));
        let prompt = format!("prompt.max_tokens={}", 3 * tokens / 2);
        let short = config("kuhn-qwen3-lora", &[&precision, &action, &note, &prompt]);
        assert!(plan(QWEN3_4B, &short, 7.5, None).fits(), "{precision}");
        let whole = config("kuhn-qwen3-lora", &[&precision]);
        assert!(plan([64, 5120, 64, 25_600], &whole, 78.0, None).fits(), "{precision}");
    }
    let every_weight = config("kuhn-qwen3", &[]);
    let plan = |rank| plan([36, 4096, 32, 12_288], &every_weight, 78.0, rank);
    assert!((0..4).all(|rank| plan(Some(rank)).fits()) && !plan(None).fits());
}
