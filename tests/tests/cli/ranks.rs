//! The ignored tests need Open MPI, and in `MAGE_MPI` a binary built with `--features mpi`.

use std::process::{Command, Output};

use mage_tests::{Desk, QUICK, binary};
use serde_json::Value;

/// Three groups, so that two ranks' shares differ, and steps that some rank has no turn in. The
/// model is small enough for an unoptimised binary.
const UNEVEN: &str = "--set train.tasks=3 --set train.minibatch=40 --set train.epochs=2 \
    --set population.sampling=prioritised --set policy.tiny.width=8 --set policy.tiny.ffn=8 \
    --set policy.tiny.heads=2 --set policy.tiny.layers=1 --set policy.note_tokens=4 \
    --set train.group=8 --set train.learning_rate=0.001 --set warm_start.learning_rate=0.003";

/// Runs a rank for each of `lines`, on this machine alone. A hang ends with code 124.
fn mpirun(desk: &Desk, lines: &[&str]) -> Output {
    let mage = std::env::var_os("MAGE_MPI").map_or_else(binary, Into::into);
    let mut command = Command::new("timeout");
    command.args(["120", "mpirun", "--oversubscribe", "--mca", "btl", "self,vader"]);
    for (rank, line) in lines.iter().enumerate() {
        command.args((rank > 0).then_some(":")).args(["-n", "1"]);
        command.arg(&mage).args(line.split_whitespace());
    }
    let root = [("OMPI_ALLOW_RUN_AS_ROOT", "1"), ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")];
    command.env("CUDA_SIM_DEVICES", "2");
    command.envs(root).env("RAYON_NUM_THREADS", "1").current_dir(desk.path("")).output().unwrap()
}

#[track_caller]
fn train(desk: &Desk, ranks: usize, line: &str) -> String {
    let output = mpirun(desk, &vec![line; ranks]);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn assert_same_update(a: &Value, b: &Value) {
    for key in ["update", "tokens", "rewards", "invalid", "no_signal", "validation", "league"] {
        assert_eq!(a[key], b[key], "{key}");
    }
    for key in ["loss", "grad_norm", "action_entropy", "kl"] {
        let [a, b] = [a, b].map(|line| line[key].as_f64().unwrap());
        assert!((a - b).abs() <= 1e-4 * a.abs().max(1.0), "{key}: {a} and {b}");
    }
}

#[test]
#[ignore = "needs MPI"]
fn mpi_ranks_make_the_updates_that_one_does_and_resume_with_another_number() {
    let desk = Desk::default();
    for ranks in [1, 2] {
        let spread = "--set train.spread=true --set train.updates=1 --set eval.tasks=0";
        train(&desk, ranks, &format!("train {QUICK} {UNEVEN} {spread} --out spread-{ranks}"));
        let line = format!("train {QUICK} {UNEVEN} --set train.updates=3 --out {ranks}");
        assert_eq!(train(&desk, ranks, &line).matches("The run is in").count(), 1);
    }
    // Four ranks are more than there are groups.
    train(&desk, 4, "train --resume 1 --backend cpu --set train.updates=4");
    train(&desk, 1, "train --resume 2 --backend cpu --set train.updates=4");
    let [one, two] = ["1/metrics.jsonl", "2/metrics.jsonl"].map(|name| desk.lines(name));
    assert_eq!((one.len(), two.len()), (4, 4));
    one.iter().zip(&two).for_each(|(a, b)| assert_same_update(a, b));
    let spread = [1, 2].map(|ranks| desk.lines(&format!("spread-{ranks}/metrics.jsonl")).remove(0));
    assert_same_update(&spread[0], &spread[1]);
    assert_ne!(spread[0]["grad_norm"], one[0]["grad_norm"]);
}

#[test]
#[ignore = "needs MPI"]
fn mpi_ranks_share_one_league() {
    let desk = Desk::default();
    let league = crate::population::LEAGUE;
    for ranks in [1, 2] {
        let short =
            "--set league.every=1 --set train.updates=3 --set train.epochs=1 --set train.group=2";
        train(
            &desk,
            ranks,
            &format!("train {QUICK} {UNEVEN} {league} {short} --set eval.tasks=0 --out {ranks}"),
        );
        train(
            &desk,
            3 - ranks,
            &format!("train --resume {ranks} --backend cpu --set train.updates=4"),
        );
    }
    let [one, two] = ["1/metrics.jsonl", "2/metrics.jsonl"].map(|name| desk.lines(name));
    one.iter().zip(&two).for_each(|(a, b)| assert_same_update(a, b));
    assert_eq!(two[3]["league"]["snapshots"].as_array().unwrap().len(), 2);
}

#[test]
#[ignore = "needs MPI"]
fn mpi_ranks_share_a_mix() {
    let desk = crate::mix::desk();
    for ranks in [1, 2] {
        let short =
            UNEVEN.replace("--set population.sampling=prioritised", "--set train.updates=3");
        train(
            &desk,
            ranks,
            &format!("train mix.toml {QUICK} {short} --set train.group=2 --out {ranks}"),
        );
    }
    let [one, two] = ["1/metrics.jsonl", "2/metrics.jsonl"].map(|name| desk.lines(name));
    one.iter().zip(&two).for_each(|(a, b)| assert_same_update(a, b));
    assert_eq!(one[2]["by_environment"], two[2]["by_environment"]);
    assert_eq!(one[2]["by_environment"].as_object().unwrap().len(), 2);
}

#[test]
#[ignore = "needs MPI"]
fn mpi_rank_that_fails_ends_the_job() {
    let line = format!("train {QUICK} --out run");
    let broken = format!("{line} --set prompt.max_tokens=20");
    for (rank, lines) in [[&broken[..], &line], [&line, &broken]].iter().enumerate() {
        let output = mpirun(&Desk::default(), lines);
        let err = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1), "{err}");
        assert!(err.contains(&format!("error in rank {rank}: the rules")), "{err}");
    }
}

#[test]
#[ignore = "needs MPI"]
fn mpi_ranks_that_differ_are_refused() {
    let desk = Desk::default();
    let line = format!("train {QUICK} {UNEVEN} --out run");
    let output = mpirun(&desk, &[&line, &format!("{line} --set train.group=3")]);
    let err = String::from_utf8_lossy(&output.stderr);
    assert!(err.contains("ranks 0 and 1 differ in `train.group`: 8 and 3"), "{err}");
    assert!(!output.status.success() && !desk.path("run").exists());
}

#[test]
fn one_of_several_ranks_never_trains_by_itself() {
    let desk = Desk::default();
    for name in ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"] {
        let output = desk.command(&format!("train {QUICK}")).env(name, "2").output().unwrap();
        let err = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && err.contains("2 ranks"), "{err}");
        assert!(!desk.path("runs").exists());
    }
    let ran = desk.finish(desk.command(&format!("train {QUICK}")).env("PMIX_RANK", "1"));
    assert!(ran.code == Some(2) && ran.err.contains("several ranks"), "{}", ran.err);
}

#[test]
#[ignore = "needs MPI, and the CUDA simulator around it"]
fn simulated_gpus_are_shared_only_aloud() {
    let line = format!("train {QUICK} {UNEVEN} --set train.updates=1 --set eval.tasks=0 --out run");
    for (backend, warnings) in [("cuda", 0), ("cuda:1", 2)] {
        let line = line.replace("--backend cpu", &format!("--backend {backend}"));
        let output = mpirun(&Desk::default(), &[&line, &line]);
        let err = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{err}");
        assert_eq!(err.matches("is one of 2 on cuda:1").count(), warnings, "{err}");
        assert_eq!(err.matches("warning").count(), warnings, "{err}");
    }
}
