//! ALFWorld's steps a second on one thread, texts and resets included, under random admissible commands.
//!
//! With `MAGE_DATA` it plays the real games too, and with `MAGE_PYTHON` as well it times the original.

use std::env;
use std::hint::black_box;
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use mage_env::{AlfWorld, Env, Reset, Split, seed};
use rand::seq::IndexedRandom;

const STEPS: u32 = 2_000_000;
const ORIGINALS_GAMES: &str = "6";

fn measure(name: &str, mut env: AlfWorld) {
    let mut rng = seed::rng("bench", &[]);
    let start = Instant::now();
    let (mut steps, mut task) = (0, 0);
    while steps < STEPS {
        let mut seen = env.reset(&Reset::new(Split::Test, task)).unwrap().observation;
        while let Some(actions) = &seen.actions {
            seen = black_box(env.step(actions.choose(&mut rng).unwrap()).unwrap()).observation;
            steps += 1;
        }
        task += 1;
    }
    println!("{name}: {:.0} steps a second", f64::from(steps) / start.elapsed().as_secs_f64());
}

fn main() {
    // `cargo test --all-targets` runs this too, without the flag.
    if !env::args().any(|argument| argument == "--bench") {
        return;
    }
    for turns in [10, 50] {
        measure(&format!("generated, {turns} turns"), AlfWorld::generated().with_turns(turns));
    }
    let Some(data) = env::var_os("MAGE_DATA").map(|own| PathBuf::from(own).join("alfworld")) else {
        return;
    };
    for split in ["valid_seen", "valid_unseen"] {
        let games = AlfWorld::load(&data, AlfWorld::GENERATED, split).unwrap();
        for turns in [10, 50] {
            measure(&format!("{split}, {turns} turns"), games.clone().with_turns(turns));
        }
    }
    if let Some(python) = env::var_os("MAGE_PYTHON") {
        let oracle = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/alfworld/oracle.py");
        let mut original = Command::new(python);
        original.args([oracle, "time"]).arg(data).arg(ORIGINALS_GAMES);
        assert!(original.status().unwrap().success());
    }
}
