//! Environments in other processes, spoken to in JSON lines.

mod instance;
mod process;
mod protocol;
mod serve;
mod worker;

use std::ffi::OsStr;
use std::io::{Read, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use instance::Instance;
use process::Launch;
pub use serve::serve;
use worker::Worker;

use crate::{Env, Error};

const MAX_WORKERS: usize = 256;

/// A pool of child processes, each of which hosts many instances of an environment.
///
/// Call [`Env::announce`] on every instance before waiting on any, and the children work side by
/// side. A child that exits, hangs or writes anything but replies is killed, and its instances fail
/// with the request and the end of its standard error. The children end when the bridge and all
/// its instances are dropped, or when this program does. A Python child can `import mage_bridge`.
///
/// ```no_run
/// use std::time::Duration;
/// use mage_env::{Bridge, Reset, Split};
///
/// let bridge = Bridge::start(&["python3", "my_env.py"], 2, Duration::from_secs(60))?;
/// let opening = bridge.env().reset(&Reset::new(Split::Train, 0))?;
/// println!("{}", opening.instructions);
/// # Ok::<(), mage_env::Error>(())
/// ```
#[derive(Debug)]
pub struct Bridge {
    workers: Vec<Mutex<Arc<Worker>>>,
    next_id: AtomicU64,
    restarts: bool,
}

impl Bridge {
    /// Starts `workers` copies of `command`: a program and its arguments, which no shell sees.
    ///
    /// A child that owes replies may go `timeout` without giving one. Its start-up counts too.
    pub fn start(
        command: &[impl AsRef<OsStr>],
        workers: usize,
        timeout: Duration,
    ) -> Result<Self, Error> {
        let Some((program, arguments)) = command.split_first() else {
            return Err(Error::Input("the environment's command is empty".into()));
        };
        if !(1..=MAX_WORKERS).contains(&workers) {
            let problem = format!("an environment takes 1 to {MAX_WORKERS} workers, not {workers}");
            return Err(Error::Input(problem));
        }
        if timeout.is_zero() {
            return Err(Error::Input("the environment's timeout must be above 0".into()));
        }
        let program = program.as_ref();
        let launch = Arc::new(Launch::new(program, arguments));
        let workers = (0..workers)
            .map(|_| Worker::start(&launch, timeout).map(|worker| Mutex::new(Arc::new(worker))))
            .collect::<Result<_, _>>()
            .map_err(|error| {
                let program = program.to_string_lossy();
                let spaced = program.contains(' ');
                let hint = if spaced { "; give each argument as an item of its own" } else { "" };
                Error::Input(format!("cannot start the environment `{program}`: {error}{hint}"))
            })?;
        Ok(Self { workers, next_id: AtomicU64::new(0), restarts: false })
    }

    /// Speaks the protocol with a peer that is already running, and sets it no time limit.
    pub fn over(
        replies: impl Read + Send + 'static,
        requests: impl Write + Send + 'static,
    ) -> Result<Self, Error> {
        let worker = Worker::over(replies, requests)
            .map_err(|error| Error::Failed(format!("cannot start a thread: {error}")))?;
        let workers = vec![Mutex::new(Arc::new(worker))];
        Ok(Self { workers, next_id: AtomicU64::new(0), restarts: false })
    }

    /// Starts a child again for the instances made after it has broken. Those that it held still
    /// fail: the one that it was answering with [`Error::Failed`], and the rest with
    /// [`Error::Lost`].
    pub fn restarting(self) -> Self {
        Self { restarts: true, ..self }
    }

    /// The source files that the child processes have reported as their code so far.
    pub fn sources(&self) -> Vec<PathBuf> {
        lock(&lock(&self.workers[0]).sources).iter().cloned().collect()
    }

    /// A new instance of the environment. Instances go to the workers round-robin. It costs nothing
    /// until its first reset.
    pub fn env(&self) -> Box<dyn Env> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let mut place = lock(&self.workers[id as usize % self.workers.len()]);
        if self.restarts
            && let Some(successor) = place.successor()
        {
            *place = Arc::new(successor);
        }
        Box::new(Instance::new(Arc::clone(&place), id, self.restarts))
    }
}

/// Nothing under these locks is ever left half changed, so a panic elsewhere need not spread.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
