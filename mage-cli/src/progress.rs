//! Progress on standard error: a bar on a terminal, and otherwise a line every half minute.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};
use mage_policy::{Footprint, OnDownload};
use mage_train::{Event, Observer, Report};
use serde_json::json;

use crate::host::host;
use crate::output::{inert, is_muted, note};
use crate::read::scalars;

const WARM_START: &str = "warm start";
const TRAINING: &str = "training";
/// The updates that a line of progress averages.
const SMOOTHING: usize = 20;
/// Of more episodes than this, a line shows only the first two and the last two.
const LISTED: usize = 5;
/// In a log, the wait before a phase's first line, and between its later ones.
const FIRST_LINE: Duration = Duration::from_secs(5);
const LATER_LINES: Duration = Duration::from_secs(30);

/// A long run's length is told after this, since its first steps are not typical.
const SETTLING: Duration = Duration::from_secs(35);

/// How far a phase has come, for its lines in a log.
struct Stride {
    began: Instant,
    /// What was done by then.
    first: u64,
    done: u64,
    total: u64,
    /// How long it had taken to come to `done`.
    taken: Duration,
    /// The time that was then left, where the steps are not alike.
    forecast: Option<Duration>,
    detail: String,
}

impl Stride {
    fn line(&self, phase: &str) -> String {
        let Self { first, done, total, .. } = *self;
        let evenly = (done > first).then(|| {
            let whole = self.taken.as_secs_f64() * total.saturating_sub(first) as f64
                / (done - first) as f64;
            Duration::try_from_secs_f64(whole).unwrap_or(Duration::MAX)
        });
        let whole = self.forecast.map(|left| self.taken.saturating_add(left)).or(evenly);
        let left = whole.map(|whole| {
            format!(", {:#} left", HumanDuration(whole.saturating_sub(self.began.elapsed())))
        });
        format!("{phase} {done}/{total}{}  {}", left.unwrap_or_default(), self.detail)
            .trim_end()
            .into()
    }

    /// Writes its lines for as long as the result is kept, however long one step takes.
    fn logged(phase: String, done: u64, total: u64) -> Arc<Mutex<Self>> {
        let pace = Self {
            began: Instant::now(),
            first: done,
            done,
            total,
            taken: Duration::ZERO,
            forecast: None,
            detail: String::new(),
        };
        let pace = Arc::new(Mutex::new(pace));
        let watched = Arc::downgrade(&pace);
        thread::spawn(move || {
            for wait in [FIRST_LINE].into_iter().chain(std::iter::repeat(LATER_LINES)) {
                thread::sleep(wait);
                let Some(pace) = watched.upgrade() else { return };
                note(&pace.lock().unwrap_or_else(PoisonError::into_inner).line(&phase));
            }
        });
        pace
    }
}

/// One phase of work at a time.
#[derive(Default)]
pub struct Progress {
    phase: Option<(String, ProgressBar)>,
    /// Where the bar cannot be shown.
    pace: Option<Arc<Mutex<Stride>>>,
    /// The time that the run has left, its test included.
    forecast: Option<Duration>,
    /// When the run's first event came, and whether its length has been told.
    began: Option<Instant>,
    has_foretold: bool,
    /// The latest updates' rewards by episode, and their entropy.
    recent: VecDeque<(Vec<f64>, f64)>,
}

fn rewards_by(unit: &str, rewards: impl Iterator<Item = f64>) -> String {
    let cells = rewards.map(|reward| format!("{reward:+.3}")).collect();
    format!("reward by {unit} {}", crate::tables::abridged(cells, LISTED, "…".into()).join(" "))
}

fn validation(update: u32, report: &Report) -> String {
    if !report.by_environment.is_empty() {
        let each = report.by_environment.iter().map(|(name, own)| match own.room {
            Some(room) => format!("{} {:.0}%", inert(name), 100.0 * room),
            None => format!("{} {:+.3}", inert(name), own.score().mean),
        });
        let each = each.collect::<Vec<_>>().join(", ");
        return format!("update {update:>5}: validation, share of the room or last reward: {each}");
    }
    let episodes = &report.all.episodes;
    if !report.all.spans.is_empty() {
        let rewards = report.all.spans.iter().map(|span| span.reward.mean);
        return format!("update {update:>5}: validation {}", rewards_by("ten episodes", rewards));
    }
    let rewards = episodes.iter().map(|e| e.reward);
    let pass = episodes.last().map_or(0.0, |e| e.pass);
    let pass = if pass.is_nan() { String::new() } else { format!(", pass {pass:.3}") };
    format!("update {update:>5}: validation {}{pass}", rewards_by("episode", rewards))
}

impl Progress {
    pub fn advance(&mut self, phase: &str, done: u64, total: u64, detail: impl FnOnce() -> String) {
        if is_muted() {
            return;
        }
        if let Some(host) = host() {
            let [phase, detail] = [inert(phase), detail()];
            let stride = json!({"type": "progress", "phase": phase, "done": done, "total": total, "detail": detail});
            return host.tell(&stride);
        }
        let forecast = self.forecast.filter(|_| [WARM_START, TRAINING].contains(&phase));
        if self.phase.as_ref().is_none_or(|(name, _)| name != phase) {
            self.phase = None;
            let template = match forecast {
                Some(_) => "{prefix} [{bar:30}] {percent}%, {wide_msg}",
                None => "{prefix} [{bar:30}] {percent}%, {eta} left  {wide_msg}",
            };
            let style = ProgressStyle::with_template(template)
                .expect("the template is valid")
                .progress_chars("=> ");
            let bar = ProgressBar::new(total).with_style(style).with_prefix(phase.to_owned());
            // A resumed run starts part-way, and what it did before took no time now.
            let bar =
                bar.with_position(done.saturating_sub(1)).with_finish(ProgressFinish::AndClear);
            bar.reset_eta();
            self.pace = bar.is_hidden().then(|| Stride::logged(phase.into(), done, total));
            self.phase = Some((phase.into(), bar));
        }
        let Some((_, bar)) = &self.phase else { return };
        bar.set_position(done);
        let Some(pace) = &self.pace else {
            let left = forecast.map(|left| format!("{:#} left  ", HumanDuration(left)));
            return bar.set_message(left.unwrap_or_default() + &detail());
        };
        let mut pace = pace.lock().unwrap_or_else(PoisonError::into_inner);
        pace.done = done;
        pace.taken = pace.began.elapsed();
        pace.detail = detail();
        pace.forecast = forecast;
    }

    fn smoothed(&self) -> String {
        let mean = |values: Vec<f64>| values.iter().sum::<f64>() / values.len() as f64;
        let episodes = self.recent.iter().map(|(rewards, _)| rewards.len()).max().unwrap_or(0);
        let reward = |n: usize| {
            mean(self.recent.iter().filter_map(|(rewards, _)| rewards.get(n).copied()).collect())
        };
        let entropy = mean(self.recent.iter().map(|&(_, entropy)| entropy).collect());
        // A mix has no rewards of its own.
        let rewards =
            (episodes > 0).then(|| rewards_by("episode", (0..episodes).map(reward)) + ", ");
        format!("{}entropy {entropy:.2}", rewards.unwrap_or_default())
    }

    pub fn finish(&mut self) {
        self.phase = None;
        self.pace = None;
        self.forecast = None;
        self.began = None;
        self.has_foretold = false;
        self.recent.clear();
    }

    pub fn say(&self, text: &str) {
        match &self.phase {
            Some((_, bar)) => bar.suspend(|| note(text)),
            None => note(text),
        }
    }
}

/// Which engine runs a model, and why.
pub fn engine(plan: &Footprint) -> String {
    match (plan.tuned, plan.tuned_lacks) {
        (true, _) => "The tuned engine runs it.".into(),
        (false, None) => "It runs as a Burn module.".into(),
        (false, Some(what)) => {
            format!("It runs as a Burn module, since the tuned engine lacks {what}.")
        }
    }
}

impl Observer for Progress {
    fn observe(&mut self, event: Event<'_>) {
        self.began.get_or_insert_with(Instant::now);
        match event {
            Event::Memory(memory) => {
                let size = |bytes: u64| indicatif::DecimalBytes(bytes).to_string();
                self.say(&format!(
                    "The model needs up to {}: {} of weights, {} to train them, {}and {} to sample \
                     or {} for a backward pass. It runs in {}, with a cache of {} tokens and \
                     micro-batches of {}.",
                    size(memory.peak()),
                    size(memory.weights),
                    size(memory.training),
                    if memory.kept > 0 {
                        format!("{} of results kept, ", size(memory.kept))
                    } else {
                        "".into()
                    },
                    size(memory.sampling),
                    size(memory.activations),
                    memory.precision,
                    memory.cache_tokens,
                    memory.micro_batch,
                ));
                if memory.parked > 0 {
                    let parked = size(memory.parked);
                    self.say(&format!("The reference, of {parked}, waits in the host's memory."));
                }
                self.say(&engine(&memory));
            }
            Event::WarmStep { step, steps, loss } => {
                self.advance(WARM_START, step.into(), steps.into(), || format!("loss {loss:.3}"))
            }
            Event::Start(report) => {
                if let Some(share) = report.right_notes {
                    self.say(&format!(
                        "After the warm start, {:.1}% of the notes are right.",
                        100.0 * share
                    ));
                }
                self.say(&validation(0, report));
            }
            Event::Update { metrics, updates } => {
                if self.recent.len() == SMOOTHING {
                    self.recent.pop_front();
                }
                self.recent.push_back((metrics.rewards.clone(), metrics.action_entropy));
                let detail = self.smoothed();
                self.advance(TRAINING, metrics.update.into(), updates.into(), || detail);
                if let Some(report) = &metrics.validation {
                    self.say(&validation(metrics.update, report));
                }
                // It waits, so that the host can stop the run at this very update.
                host()
                    .map(|host| host.call(json!({"type": "update", "metrics": scalars(metrics)})));
            }
            Event::Forecast(left) => {
                self.forecast = Some(left);
                let taken = self.began.get_or_insert_with(Instant::now).elapsed();
                let is_settled = taken > SETTLING || taken.saturating_add(left) < 2 * SETTLING;
                if is_settled && !left.is_zero() && !std::mem::replace(&mut self.has_foretold, true)
                {
                    let minutes = taken.saturating_add(left).as_secs_f64() / 60.0;
                    self.say(&format!("At this pace the run will take about {minutes:.1} minutes in all, its test included."));
                }
            }
            Event::Warning(warning) => self.say(&format!("warning: {warning}")),
            Event::Note(text) => self.say(&text),
            Event::Testing { what, done, tasks, .. } => {
                self.advance(what, done.into(), tasks.into(), String::new)
            }
            Event::Run { label, dir, is_done, .. } => {
                self.finish();
                note(&format!(
                    "{label}: {}in {}.",
                    if is_done { "already done, " } else { "" },
                    dir.display()
                ));
            }
            _ => {}
        }
    }

    fn on_download(&self) -> OnDownload {
        let progress = Mutex::new(Self::default());
        Arc::new(move |name, done, total| {
            let mut progress = progress.lock().unwrap_or_else(PoisonError::into_inner);
            progress.advance(&format!("fetching {name}"), done, total, || {
                indicatif::DecimalBytes(total).to_string()
            });
            if done >= total {
                progress.finish();
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forecast_stands_in_for_the_even_pace() {
        let began = Instant::now();
        let taken = Duration::from_secs(10);
        let detail = String::new();
        let mut pace =
            Stride { began, first: 0, done: 1, total: 60, taken, forecast: None, detail };
        assert_eq!(pace.line(TRAINING), "training 1/60, 10m left");
        pace.forecast = Some(Duration::from_secs(1790));
        assert_eq!(pace.line(TRAINING), "training 1/60, 30m left");
    }
}
