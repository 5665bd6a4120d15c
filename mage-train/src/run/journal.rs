//! What a run writes as it goes: its metrics, for people and TensorBoard, and sample transcripts.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::tensorboard::Events;
use crate::error::Result;
use crate::{Error, Group, Metrics};

/// Groups that give a meta-episode to a sample transcript.
const SAMPLES: usize = 8;

pub(super) struct Journal {
    dir: PathBuf,
    path: PathBuf,
    metrics: File,
    events: Events,
}

impl Journal {
    /// Opens the journal of the run in `dir`, less any line past update `kept`: a resumed run makes
    /// those updates again.
    pub fn open(dir: &Path, kept: u32) -> Result<Self> {
        let path = dir.join("metrics.jsonl");
        let open = || {
            let metrics = File::options().create(true).append(true).open(&path)?;
            let (mut length, mut lines) = (0, Vec::new());
            for line in BufReader::new(File::open(&path)?).split(b'\n') {
                let line = line?;
                let figures = serde_json::from_slice::<Value>(&line).unwrap_or_default();
                let end = length + line.len() as u64 + 1;
                if end > metrics.metadata()?.len() || figures["update"].as_u64() > Some(kept.into())
                {
                    break;
                }
                length = end;
                lines.push(figures);
            }
            metrics.set_len(length)?;
            Ok::<_, io::Error>((metrics, lines))
        };
        let (metrics, lines) = open().map_err(|error| Error::write(&path, error))?;
        Ok(Self { metrics, events: Events::create(dir, &lines)?, dir: dir.into(), path })
    }

    pub fn record(&mut self, metrics: &Metrics) -> Result<()> {
        let line = json_line(metrics).and_then(|line| self.metrics.write_all(&line));
        line.map_err(|error| Error::write(&self.path, error))?;
        self.events.record(&serde_json::json!(metrics))
    }

    /// Called before a checkpoint, so that none is ever ahead of the metrics.
    pub fn sync(&self) -> Result<()> {
        self.metrics.sync_all().map_err(|error| Error::write(&self.path, error))
    }

    pub fn transcribe(&self, update: u32, groups: &[Group]) -> Result<()> {
        let path = self.dir.join(format!("transcripts/update-{update:06}.jsonl"));
        let write = || {
            let samples = groups.iter().take(SAMPLES).filter_map(|group| group.members.first());
            fs::create_dir_all(self.dir.join("transcripts"))?;
            fs::write(&path, samples.map(json_line).collect::<io::Result<Vec<_>>>()?.concat())
        };
        write().map_err(|error| Error::write(&path, error))
    }
}

fn json_line(value: &impl serde::Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    Ok(line)
}
