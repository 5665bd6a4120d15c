//! What a run writes as it goes: its metrics, for people and TensorBoard, and sample transcripts.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use super::Run;
use super::notes::{self, NoteSample};
use super::tensorboard::Events;
use crate::data::{Group, Transcript};
use crate::error::{Error, Result};
use crate::folder::files;
use crate::parts::Credit;
use crate::report::{Metrics, Report};
use crate::text::json_lines;

const METRICS: &str = "metrics.jsonl";
const START: &str = "start.json";
const TRANSCRIPTS: &str = "transcripts";
/// Groups that give a meta-episode to a sample transcript.
const SAMPLES: usize = 8;
/// Groups that are also written whole.
const WHOLE_GROUPS: usize = 2;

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
        let path = dir.join(METRICS);
        let (lines, length) = first_updates(dir, kept)?;
        // Windows cannot shorten a file that was opened to append.
        let open = || {
            let mut file = File::options().create(true).truncate(false).write(true).open(&path)?;
            file.set_len(length)?;
            file.seek(SeekFrom::End(0)).map(|_| file)
        };
        let metrics = open().map_err(|error: io::Error| Error::write(&path, error))?;
        let start = if kept > 0 { files::read_json(&dir.join(START))? } else { None };
        Ok(Self {
            metrics,
            events: Events::create(dir, start.as_ref(), &lines)?,
            dir: dir.into(),
            path,
        })
    }

    pub fn record(&mut self, metrics: &Metrics) -> Result<()> {
        let line = json_line(metrics).and_then(|line| self.metrics.write_all(&line));
        line.map_err(|error| Error::write(&self.path, error))?;
        self.events.record(metrics)
    }

    /// Records the validation at update 0, which has no line in the metrics.
    pub fn record_start(&mut self, report: &Report) -> Result<()> {
        files::write_json(&self.dir, START, report)?;
        self.events.record_start(report)
    }

    /// Called before a checkpoint, so that none is ever ahead of the metrics.
    pub fn sync(&self) -> Result<()> {
        self.metrics.sync_all().map_err(|error| Error::write(&self.path, error))
    }

    /// Writes one member of each of the first few groups, and in another file the first groups whole.
    pub fn transcribe(&self, update: u32, groups: &[Group], credits: &[Vec<Credit>]) -> Result<()> {
        let mut samples = Vec::new();
        let mut whole = Vec::new();
        let played =
            (0..).zip(groups.iter().zip(credits)).filter(|(_, (own, _))| !own.members.is_empty());
        for (count, (place, (group, credits))) in played.take(SAMPLES).enumerate() {
            let mut advantages = credits.iter().map(|credit| credit.advantage);
            let wanted = if count < WHOLE_GROUPS { group.members.len() } else { 1 };
            let members = Vec::from_iter(group.members[..wanted].iter().map(|member| {
                let mut transcript = Transcript { group: Some(place), ..member.into() };
                transcript.turns.iter_mut().for_each(|turn| turn.advantage = advantages.next());
                transcript
            }));
            samples.push(members[0].clone());
            whole.extend(members.into_iter().filter(|_| count < WHOLE_GROUPS));
        }
        for (kind, all) in [("update", samples), ("groups", whole)] {
            let lines = all.iter().map(json_line).collect::<io::Result<Vec<_>>>();
            let lines = lines.map_err(|error| Error::write(&self.dir, error))?.concat();
            files::replace(
                &self.folder(TRANSCRIPTS)?,
                &format!("{kind}-{update:06}.jsonl"),
                &lines,
            )?;
        }
        Ok(())
    }

    pub fn record_notes(&self, update: u32, samples: &[NoteSample]) -> Result<()> {
        files::write_json(&self.folder(notes::FOLDER)?, &notes::file_name(update), &samples)
    }

    fn folder(&self, name: &str) -> Result<PathBuf> {
        let dir = self.dir.join(name);
        fs::create_dir_all(&dir).map_err(|error| Error::write(&dir, error))?;
        Ok(dir)
    }
}

/// The whole lines of a run's metrics: one under way, or killed, may be part-way through its last.
fn whole_lines(dir: &Path) -> Result<Vec<u8>> {
    let mut bytes = files::read(&dir.join(METRICS))?.unwrap_or_default();
    bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1));
    Ok(bytes)
}

/// How many updates the metrics in `dir` have.
pub(super) fn recorded_updates(dir: &Path) -> Result<usize> {
    Ok(whole_lines(dir)?.iter().filter(|&&byte| byte == b'\n').count())
}

/// The metrics of updates 1 to `count`, and the bytes that they take. Any that lack are an error.
pub(super) fn first_updates(dir: &Path, count: u32) -> Result<(Vec<Metrics>, u64)> {
    let bytes = whole_lines(dir)?;
    let mut all = Vec::new();
    let mut length = 0;
    let mut lines = bytes.split_inclusive(|&byte| byte == b'\n');
    for update in 1..=count {
        let line = lines.next().unwrap_or_default();
        let metrics =
            serde_json::from_slice::<Metrics>(line).ok().filter(|metrics| metrics.update == update);
        let lacks = || format!("it is damaged: it lacks update {update}, which the run has made");
        all.push(metrics.ok_or_else(|| Error::read(&dir.join(METRICS), lacks()))?);
        length += line.len() as u64;
    }
    Ok((all, length))
}

impl Run {
    /// The figures of every update so far.
    pub fn metrics(&self) -> Result<Vec<Metrics>> {
        json_lines(&self.dir().join(METRICS), &String::from_utf8_lossy(&whole_lines(self.dir())?))
    }

    /// The validation of the policy as RL began, if it had one.
    pub fn first_validation(&self) -> Result<Option<Report>> {
        files::read_json(&self.dir().join(START))
    }

    /// The updates that have sample transcripts, in order.
    pub fn transcribed(&self) -> Vec<u32> {
        files::numbered(&self.dir().join(TRANSCRIPTS), "update-", ".jsonl")
    }

    /// The samples of one of the [`transcribed`](Self::transcribed) updates.
    pub fn transcripts(&self, update: u32) -> Result<Vec<Transcript>> {
        Transcript::read(&self.dir().join(format!("{TRANSCRIPTS}/update-{update:06}.jsonl")))
    }
}

fn json_line(value: &impl serde::Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    Ok(line)
}
