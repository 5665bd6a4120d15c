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
    mpirun_with(desk, lines, &[])
}

fn mpirun_with(desk: &Desk, lines: &[&str], variables: &[(&str, &str)]) -> Output {
    let mage = std::env::var_os("MAGE_MPI").map_or_else(binary, Into::into);
    let mut command = Command::new("timeout");
    command.args(["120", "mpirun", "--oversubscribe", "--mca", "btl", "self,vader"]);
    for (rank, line) in lines.iter().enumerate() {
        command.args((rank > 0).then_some(":")).args(["-n", "1"]);
        command.arg(&mage).args(line.split_whitespace());
    }
    let root = [("OMPI_ALLOW_RUN_AS_ROOT", "1"), ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")];
    command.env("CUDA_SIM_DEVICES", "2").envs(variables.iter().copied());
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

/// The largest difference between two runs' first `checkpoint`s, in each file of tensors, as a share
/// of its largest entry.
fn differences(desk: &Desk, runs: [&str; 2], checkpoint: &str) -> [f32; 4] {
    ["weights", "reference", "adam_mean", "adam_square"].map(|name| {
        let [a, b] = runs.map(|run| {
            let file = desk.read(&format!("{run}/checkpoints/{checkpoint}/{name}.safetensors"));
            let start = 8 + u64::from_le_bytes(file[..8].try_into().unwrap()) as usize;
            Vec::from_iter(file[start..].as_chunks().0.iter().map(|&word| f32::from_le_bytes(word)))
        });
        assert_eq!(a.len(), b.len());
        let largest = |all: &mut dyn Iterator<Item = f32>| all.map(f32::abs).fold(0.0, f32::max);
        largest(&mut a.iter().zip(&b).map(|(a, b)| a - b)) / largest(&mut a.iter().copied())
    })
}

#[test]
#[ignore = "needs MPI"]
fn mpi_ranks_each_hold_a_shard_and_save_what_one_would() {
    let desk = Desk::default();
    let to_train = [1, 3].map(|ranks| {
        let keys = "--set train.max_step_kl=0.001 --set train.updates=2 --set eval.tasks=0";
        let line = format!("train {QUICK} {UNEVEN} {keys} --out {ranks}");
        let output = mpirun(&desk, &vec![&line[..]; ranks]);
        let err = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{err}");
        let size = err.split(" kB to train them").next().unwrap().rsplit(' ').next().unwrap();
        size.parse::<f64>().unwrap()
    });
    // The reference is whole, and rank 0's shard is the embedding.
    assert!(to_train[1] < 0.95 * to_train[0], "{to_train:?}");
    let differences = differences(&desk, ["1", "3"], "update-000002");
    assert!(differences.iter().all(|&difference| difference < 1e-3), "{differences:?}");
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
fn mpi_ranks_share_a_buffer_and_a_predictor() {
    let desk = Desk::default();
    let small = UNEVEN.replace("population.sampling=prioritised", "train.updates=2");
    for method in ["sac-glam", "metacure"] {
        let [one, two] = [1, 2].map(|ranks| {
            let out = format!("{method}-{ranks}");
            train(
                &desk,
                ranks,
                &format!("train {method} {QUICK} {small} --set method.replays=1 --out {out}"),
            );
            desk.lines(&format!("{out}/metrics.jsonl"))
        });
        one.iter().zip(&two).for_each(|(a, b)| assert_same_update(a, b));
    }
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
#[ignore = "needs MPI, and the CUDA simulator around it with NCCL's header"]
fn simulated_gpus_step_by_nccl_as_by_mpi_and_say_when_they_cannot() {
    let desk = Desk::default();
    let path = std::env::var("LD_LIBRARY_PATH").unwrap().replace("/nccl", "/none");
    let cases = [
        ("cuda", ("CUDA_SIM_NCCL_LOG", "calls"), &[][..]),
        (
            "cuda",
            ("LD_LIBRARY_PATH", &path),
            &["on rank 0, libnccl.so.2 is not on the library path"],
        ),
        ("cuda", ("CUDA_SIM_NCCL_BROKEN", "all"), &["it did not start: system error"]),
        ("cuda", ("CUDA_SIM_NCCL_BROKEN", "join"), &["on rank 1 it did not start"]),
        ("cuda", ("CUDA_SIM_NCCL_BROKEN", "connect"), &["on rank 1 it did not start"]),
        ("cuda:1", ("NONE", ""), &["0 is one of 2 on cuda:1", "1 is one of 2", "shares its GPU"]),
    ];
    let short = "--set train.updates=2 --set train.epochs=1 --set train.group=2 --set eval.tasks=0 \
        --set eval.every=0 --set warm_start.steps=1 --set warm_start.tasks=2 --set train.muon=false";
    for (run, (backend, variable, warnings)) in cases.into_iter().enumerate() {
        let line = format!("train {QUICK} {UNEVEN} {short} --out {run}");
        let line = line.replace("--backend cpu", &format!("--backend {backend}"));
        let output = mpirun_with(&desk, &[&line, &line], &[variable]);
        let err = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && warnings.iter().all(|own| err.contains(own)), "{err}");
        assert_eq!(err.matches("warning").count(), warnings.len(), "{err}");
        assert_eq!(differences(&desk, ["0", &run.to_string()], "update-000002"), [0.0; 4]);
    }
    let line = format!("train {QUICK} {UNEVEN} {short} --out cut").replace("cpu", "cuda");
    let output = mpirun_with(&desk, &[&line, &line], &[("CUDA_SIM_NCCL_BROKEN", "network")]);
    let err = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && err.contains("NCCL failed: system error"), "{err}");

    let calls = String::from_utf8(desk.read("calls")).unwrap();
    let [reduced, sent] = ["reduce", "broadcast"].map(|kind| calls.matches(kind).count());
    assert!(reduced >= 6 && reduced == sent, "{calls}");

    // In 16 bits only a tensor's owner has its f32 weights, which one rank then resumes from.
    train(&desk, 1, "train --resume 0 --backend cpu --set train.updates=3");
    let weights = desk.read("0/checkpoints/update-000002/weights.safetensors");
    let rounded = weights.as_rchunks::<4>().1.iter().filter(|word| word[..2] == [0, 0]).count();
    assert!(rounded < weights.len() / 400, "{rounded} weights are bf16");
}
