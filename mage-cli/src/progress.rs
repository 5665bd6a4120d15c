//! Progress on standard error: a bar on a terminal, and otherwise a line at each tenth.

use std::sync::{Arc, Mutex, PoisonError};

use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};
use mage_policy::OnDownload;
use mage_train::{Event, Observer};

use crate::output::{is_muted, note};

/// One phase of work at a time.
#[derive(Default)]
pub struct Progress {
    phase: Option<(String, ProgressBar)>,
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

    pub fn finish(&mut self) {
        self.phase = None;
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
            Event::Update { metrics, updates } => {
                let rewards = |rewards: &mut dyn Iterator<Item = f64>| {
                    rewards.map(|reward| format!(" {reward:+.3}")).collect::<String>()
                };
                let detail = || {
                    format!("reward by episode{}", rewards(&mut metrics.rewards.iter().copied()))
                };
                self.advance("training", metrics.update.into(), updates.into(), detail);
                if let Some(report) = &metrics.validation {
                    let (episodes, update) = (&report.all.episodes, metrics.update);
                    let (rewards, pass) = (
                        rewards(&mut episodes.iter().map(|e| e.reward)),
                        episodes.last().map_or(0.0, |e| e.pass),
                    );
                    self.say(&format!(
                        "update {update:>5}: validation reward by episode{rewards}, pass {pass:.3}"
                    ));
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
