//! What a run works with while it trains or tests, and what it tells whoever watches.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use mage_policy::{Footprint, OnDownload};

use crate::report::{Metrics, Report};
use crate::world::World;

/// What a [`Run`](crate::Run) works with while it trains or tests.
#[non_exhaustive]
pub struct Session<'a> {
    /// Where its environments come from.
    pub world: &'a World,
    /// Once this is raised, training saves its last whole step, and the call ends with
    /// [`Error::Interrupted`](crate::Error::Interrupted).
    pub stop: &'a AtomicBool,
    /// Who follows its progress.
    pub observer: &'a mut dyn Observer,
}

impl<'a> Session<'a> {
    /// One that nothing stops and nobody watches.
    pub fn new(world: &'a World) -> Self {
        static NEVER: AtomicBool = AtomicBool::new(false);
        Self { world, stop: &NEVER, observer: Box::leak(Box::new(())) }
    }

    pub(crate) fn warn(&mut self, warning: impl Into<Option<String>>) {
        warning
            .into()
            .into_iter()
            .for_each(|warning| self.observer.observe(Event::Warning(warning)));
    }
}

/// What a run tells whoever watches it.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The model is about to be loaded, and will take this much memory.
    Memory(Footprint),
    /// A step of the warm start was taken.
    WarmStep {
        /// Counted from 1.
        step: u32,
        /// How many there will be.
        steps: u32,
        /// Its loss.
        loss: f64,
    },
    /// The policy was validated as RL began.
    Start(&'a Report),
    /// An update was made.
    Update {
        /// Its figures.
        metrics: &'a Metrics,
        /// How many updates there will be.
        updates: u32,
    },
    /// About how long the rest of the run will take, its test included, at the pace so far. It comes
    /// after each step and before each update's event, once every kind of work ahead has been timed.
    Forecast(Duration),
    /// Something is wrong, but the run goes on.
    Warning(String),
    /// Something that is as it should be, and may surprise.
    Note(String),
    /// A test has come this far.
    #[non_exhaustive]
    Testing {
        /// Which test, in words.
        what: &'a str,
        /// The tasks played so far.
        done: u32,
        /// The most that there will be.
        tasks: u32,
    },
    /// An experiment has come to one of its runs.
    #[non_exhaustive]
    Run {
        /// Its variant and seed.
        label: &'a str,
        /// Its folder.
        dir: &'a Path,
        /// Whether all its figures are already on file.
        is_done: bool,
    },
}

/// Follows a run's progress. The unit type ignores it.
pub trait Observer {
    /// Called at each event.
    fn observe(&mut self, event: Event<'_>);

    /// What to tell of a download.
    fn on_download(&self) -> OnDownload {
        std::sync::Arc::new(|_, _, _| {})
    }
}

impl Observer for () {
    fn observe(&mut self, _: Event<'_>) {}
}
