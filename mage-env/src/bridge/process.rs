//! A child process that outlives neither its owner nor this program, and its last words.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{env, fs};

use tempfile::TempDir;

use super::lock;
use crate::python::{ADAPTERS, FOLDER, INTERPRETER, MODULE};

/// How long a child has to exit by itself before it is killed.
const GRACE: Duration = Duration::from_secs(1);
/// How long standard error is given to catch up with a failure seen on standard output.
const STDERR_LAG: Duration = Duration::from_millis(100);
const STDERR_KEPT: usize = 4096;

/// What it takes to start a child.
#[derive(Debug)]
pub(super) struct Launch {
    pub program: OsString,
    arguments: Vec<OsString>,
    /// Holds `mage_bridge.py` and the adapters. A child in another language does without, so failing
    /// to write them is no error.
    module: Option<TempDir>,
    /// The files of its own code that any child has named.
    pub sources: Arc<Mutex<BTreeSet<PathBuf>>>,
}

impl Launch {
    pub fn new(program: &OsStr, arguments: &[impl AsRef<OsStr>]) -> Self {
        let written = |dir: &TempDir| write_modules(dir.path()).is_ok();
        // A virtual environment on Windows has no `python3`.
        let is_renamed = cfg!(windows) && program == INTERPRETER;
        Self {
            program: if is_renamed { "python".into() } else { program.into() },
            arguments: arguments.iter().map(|argument| argument.as_ref().into()).collect(),
            module: TempDir::with_prefix("mage-").ok().filter(written),
            sources: Arc::default(),
        }
    }

    /// Whether `file` is one of those that it has written.
    pub fn has_written(&self, file: &Path) -> bool {
        self.module.as_ref().is_some_and(|dir| file.starts_with(dir.path()))
    }

    /// The user's own path, and then the module's folder.
    fn python_path(&self) -> Option<OsString> {
        let own = env::var_os("PYTHONPATH").filter(|path| !path.is_empty());
        let module = self.module.as_ref()?.path().into();
        env::join_paths(own.iter().flat_map(env::split_paths).chain([module])).ok()
    }
}

fn write_modules(dir: &Path) -> io::Result<()> {
    fs::create_dir(dir.join("mage_standards"))?;
    let mut files = ADAPTERS.iter().chain(&[("mage_bridge.py", MODULE)]);
    files.try_for_each(|(path, source)| fs::write(dir.join(path), source))
}

#[derive(Debug)]
pub(super) struct Process {
    child: Child,
    guard: Option<Child>,
    stderr: Arc<Mutex<Vec<u8>>>,
    stderr_reader: Option<JoinHandle<()>>,
}

impl Process {
    pub fn spawn(launch: &Launch) -> io::Result<(Self, ChildStdin, ChildStdout)> {
        let mut command = Command::new(&launch.program);
        command.envs(launch.python_path().map(|path| ("PYTHONPATH", path)));
        command.envs(launch.module.as_ref().map(|dir| (FOLDER, dir.path())));
        // `mage_bridge.py` takes this as its cue to divert stray output as soon as it is imported.
        command.args(&launch.arguments).env("MAGE_BRIDGE", "1");
        // Python would order a set of strings differently in each worker, and a task with it.
        command.env("PYTHONHASHSEED", env::var_os("PYTHONHASHSEED").unwrap_or("0".into()));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut guard = isolate(&mut command);
        let child = command.spawn().inspect_err(|_| release(&mut guard))?;
        let mut process = Self { child, guard, stderr: Arc::default(), stderr_reader: None };
        let Child { stdin, stdout, stderr, .. } = &mut process.child;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (stdin.take(), stdout.take(), stderr.take())
        else {
            return Err(io::Error::other("its standard streams could not be opened"));
        };
        let tail = Arc::clone(&process.stderr);
        process.stderr_reader =
            Some(thread::Builder::new().spawn(move || keep_tail(stderr, &tail))?);
        Ok((process, stdin, stdout))
    }

    /// The exit status, if the child has ended.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// The exit status, if the child ends within [`GRACE`].
    pub fn wait_briefly(&mut self) -> Option<ExitStatus> {
        wait_until(GRACE, || self.status().is_some());
        self.status()
    }

    /// Kills the child and whatever it started.
    pub fn kill(&mut self) {
        release(&mut self.guard);
        // These fail only if the child is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// The end of what the child has written to standard error.
    pub fn stderr(&self) -> String {
        wait_until(STDERR_LAG, || self.stderr_reader.as_ref().is_none_or(JoinHandle::is_finished));
        String::from_utf8_lossy(&lock(&self.stderr)).trim().into()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.wait_briefly();
        self.kill();
    }
}

/// Puts `command` in a process group of its own, where the terminal's Ctrl-C does not reach it.
///
/// The group's leader is a guard, which kills the group when its input closes. The kernel closes
/// that pipe however this program ends, so even `kill -9` leaves no hung child or grandchild
/// behind. The guard's script is fixed: the user's command never meets the shell.
#[cfg(unix)]
fn isolate(command: &mut Command) -> Option<Child> {
    use std::os::unix::process::CommandExt;

    let guard = Command::new("/bin/sh")
        .args(["-c", "trap '' HUP INT TERM; read -r _; kill -s KILL 0"])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        .ok();
    command.process_group(guard.as_ref().map_or(0, |guard| guard.id().cast_signed()));
    guard
}

#[cfg(not(unix))]
fn isolate(_command: &mut Command) -> Option<Child> {
    None
}

/// Sets the guard off: waiting for a child first closes its input.
fn release(guard: &mut Option<Child>) {
    if let Some(mut guard) = guard.take() {
        let _ = guard.wait();
    }
}

fn keep_tail(mut stderr: ChildStderr, tail: &Mutex<Vec<u8>>) {
    let mut chunk = [0; 8192];
    loop {
        let read = match stderr.read(&mut chunk) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Ok(0) | Err(_) => return,
            Ok(read) => read,
        };
        let mut tail = lock(tail);
        tail.extend(&chunk[..read]);
        let excess = tail.len().saturating_sub(STDERR_KEPT);
        tail.drain(..excess);
    }
}

fn wait_until(limit: Duration, mut ready: impl FnMut() -> bool) {
    let start = Instant::now();
    while !ready() && start.elapsed() < limit {
        thread::sleep(Duration::from_millis(2));
    }
}
