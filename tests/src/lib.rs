//! Drives the `mage` binary as a user would. Run these with `cargo test --workspace`, which builds
//! it.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

/// Settings under which a run takes a moment.
pub const QUICK: &str = "--set warm_start.steps=6 --set warm_start.tasks=4 --set train.tasks=2 \
    --set train.updates=6 --set train.checkpoint_every=2 --set eval.every=3 \
    --set eval.validation_tasks=10 --set eval.tasks=10 --backend cpu";

/// The binary that was built beside the running test.
pub fn binary() -> PathBuf {
    let test = std::env::current_exe().unwrap();
    let path =
        test.ancestors().nth(2).unwrap().join(format!("mage{}", std::env::consts::EXE_SUFFIX));
    assert!(path.exists(), "{} is not built: run `cargo test --workspace`", path.display());
    path
}

/// What a command did.
pub struct Ran {
    /// Its exit code.
    pub code: Option<i32>,
    /// Its standard output.
    pub out: String,
    /// Its standard error.
    pub err: String,
}

/// An empty working folder, whose path has a space and an accent.
pub struct Desk(tempfile::TempDir);

impl Default for Desk {
    fn default() -> Self {
        Self(tempfile::Builder::new().prefix("mon café ").tempdir().unwrap())
    }
}

impl Desk {
    /// A path within it.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    /// A file's bytes.
    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    /// A file's lines, as JSON.
    pub fn lines(&self, name: &str) -> Vec<Value> {
        String::from_utf8(self.read(name))
            .unwrap()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// `mage` with the words of `line`, to be run here.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(binary());
        command
            .args(line.split_whitespace())
            .current_dir(&self.0)
            .env("HF_HUB_OFFLINE", "1")
            .env("XDG_STATE_HOME", self.path(".state"))
            .env("RAYON_NUM_THREADS", "2");
        command
    }

    /// Runs `line`, however it ends.
    pub fn run(&self, line: &str) -> Ran {
        self.finish(&mut self.command(line))
    }

    /// Runs a command from [`Desk::command`], however it ends.
    pub fn finish(&self, command: &mut Command) -> Ran {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran { code: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
    }

    /// Runs `line`, which must succeed, and gives its output.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        let ran = self.run(line);
        assert_eq!(ran.code, Some(0), "mage {line}\n{}", ran.err);
        ran.out
    }

    /// The JSON that `line` prints.
    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(line)).unwrap()
    }

    /// Runs `line`, which must be refused as bad input with one message that holds `cause`.
    #[track_caller]
    pub fn refuses(&self, line: &str, cause: &str) {
        let Ran { code, err, .. } = self.run(line);
        assert_eq!((code, err.matches("error: ").count()), (Some(2), 1), "mage {line}\n{err}");
        assert!(err.contains(cause), "mage {line}\n{err}");
    }
}
