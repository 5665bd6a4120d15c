//! Progress on standard error: a bar on a terminal, and otherwise a line at each tenth.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};
use mage_policy::OnDownload;
use mage_train::{Event, Observer, Report};

use crate::output::{is_muted, note};

/// The updates that a line of progress averages.
const SMOOTHING: usize = 20;
/// Of more episodes than this, a line shows only the first two and the last two.
const LISTED: usize = 5;

/// One phase of work at a time.
#[derive(Default)]
pub struct Progress {
    phase: Option<(String, ProgressBar)>,
    /// The latest updates' rewards by episode, and their entropy.
    recent: VecDeque<(Vec<f64>, f64)>,
}

fn by_episode(rewards: impl Iterator<Item = f64>) -> String {
    let mut cells: Vec<String> = rewards.map(|reward| format!("{reward:+.3}")).collect();
    if cells.len() > LISTED {
        cells.splice(2..cells.len() - 2, ["…".into()]);
    }
    format!("reward by episode {}", cells.join(" "))
}

fn validation(update: u32, report: &Report) -> String {
    let episodes = &report.all.episodes;
    let (rewards, pass) =
        (episodes.iter().map(|e| e.reward), episodes.last().map_or(0.0, |e| e.pass));
    format!("update {update:>5}: validation {}, pass {pass:.3}", by_episode(rewards))
}

impl Progress {
    pub fn advance(&mut self, phase: &str, done: u64, total: u64, detail: impl FnOnce() -> String) {
        if is_muted() {
            return;
        }
        if self.phase.as_ref().is_none_or(|(name, _)| name != phase) {
            self.phase = None;
            let template = "{prefix} [{bar:30}] {percent}%, {eta} left  {wide_msg}";
            let style = ProgressStyle::with_template(template)
                .expect("the template is valid")
                .progress_chars("=> ");
            let bar = ProgressBar::new(total).with_style(style).with_prefix(phase.to_owned());
            // A resumed run starts part-way, and what it did before took no time now.
            let bar =
                bar.with_position(done.saturating_sub(1)).with_finish(ProgressFinish::AndClear);
            bar.reset_eta();
            self.phase = Some((phase.into(), bar));
        }
        let Some((_, bar)) = &self.phase else { return };
        let new_tenth = done * 10 / total.max(1) > bar.position() * 10 / total.max(1);
        bar.set_position(done);
        if !bar.is_hidden() {
            bar.set_message(detail());
        } else if new_tenth && bar.elapsed().as_secs() >= 2 {
            note(
                format!(
                    "{phase} {done}/{total}, {:#} left  {}",
                    HumanDuration(bar.eta()),
                    detail()
                )
                .trim_end(),
            );
        }
    }

    fn smoothed(&self) -> String {
        let mean = |values: Vec<f64>| values.iter().sum::<f64>() / values.len() as f64;
        let episodes = self.recent.iter().map(|(rewards, _)| rewards.len()).max().unwrap_or(0);
        let reward = |n: usize| {
            mean(self.recent.iter().filter_map(|(rewards, _)| rewards.get(n).copied()).collect())
        };
        let entropy = mean(self.recent.iter().map(|&(_, entropy)| entropy).collect());
        format!("{}, entropy {entropy:.2}", by_episode((0..episodes).map(reward)))
    }

    pub fn finish(&mut self) {
        self.phase = None;
        self.recent.clear();
    }

    pub fn say(&self, text: &str) {
        match &self.phase {
            Some((_, bar)) => bar.suspend(|| note(text)),
            None => note(text),
        }
    }
}

impl Observer for Progress {
    fn observe(&mut self, event: Event<'_>) {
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
            }
            Event::WarmStep { step, steps, loss } => {
                self.advance("warm start", step.into(), steps.into(), || format!("loss {loss:.3}"))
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
                self.advance("training", metrics.update.into(), updates.into(), || detail);
                if let Some(report) = &metrics.validation {
                    self.say(&validation(metrics.update, report));
                }
            }
            Event::Forecast(left) if !left.is_zero() => self.say(&format!(
                "At this pace, the rest of training will take about {}, and then comes any test.",
                HumanDuration(left)
            )),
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
