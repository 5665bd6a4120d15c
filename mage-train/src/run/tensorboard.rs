//! A run's metrics as a TensorBoard event file: TFRecords, each holding one `Event` message.
//!
//! The three messages that scalars need are encoded here, since crates that write them bring a
//! protocol compiler or an image library.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use crate::error::{Error, Result};
use crate::report::{Metrics, Report};

/// A later file has a number after this, and so is read after it.
const NAME: &str = "events.out.tfevents.mage";

pub(super) struct Events {
    path: PathBuf,
    /// What the file starts with, until there is something to add to it.
    head: Vec<u8>,
}

impl Events {
    /// A new file, which follows the `kept` lines of `metrics.jsonl`. Earlier files stay as they
    /// are, and where there is none this one starts with those lines.
    pub fn create(run: &Path, start: Option<&Report>, kept: &[Metrics]) -> Result<Self> {
        let dir = run.join("tensorboard");
        fs::create_dir_all(&dir).map_err(|error| Error::write(&dir, error))?;
        let mut path = dir.join(NAME);
        let mut head = record(&event(now(), 0, 3, b"brain.Event:2"));
        if path.exists() {
            let mut later = (2..).map(|number| dir.join(format!("{NAME}.{number:06}")));
            path = later.find(|path| !path.exists()).expect("some number is free");
            head.extend(session_start(kept.last().map_or(0, |last| last.update + 1)));
            return Ok(Self { path, head });
        }
        head.extend(session_start(0));
        let mut time = now() - kept.iter().map(|metrics| metrics.seconds).sum::<f64>();
        head.extend(start.into_iter().flat_map(|report| scalars(time, 0, report.scalars())));
        for metrics in kept {
            time += metrics.seconds;
            head.extend(scalars(time, metrics.update, metrics.scalars()));
        }
        let mut events = Self { path, head };
        events.append(&[]).map(|()| events)
    }

    pub fn record(&mut self, metrics: &Metrics) -> Result<()> {
        self.write(metrics.update, metrics.scalars())
    }

    pub fn record_start(&mut self, report: &Report) -> Result<()> {
        self.write(0, report.scalars())
    }

    fn write(&mut self, update: u32, values: Vec<(String, f64)>) -> Result<()> {
        self.append(&scalars(now(), update, values))
    }

    fn append(&mut self, records: &[u8]) -> Result<()> {
        let bytes = [&std::mem::take(&mut self.head), records].concat();
        let file = File::options().create(true).append(true).open(&self.path);
        file.and_then(|mut file| file.write_all(&bytes))
            .map_err(|error| Error::write(&self.path, error))
    }
}

/// A `SessionLog` of START. Each but a run's first hides the earlier events from its step on.
fn session_start(step: u32) -> Vec<u8> {
    record(&event(now(), step.into(), 7, &[1 << 3, 1]))
}

fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

fn scalars(time: f64, update: u32, values: Vec<(String, f64)>) -> Vec<u8> {
    let scalar = |(tag, value): (String, f64)| {
        let simple_value = [&[2 << 3 | 5][..], &(value as f32).to_le_bytes()].concat();
        field(1, &[field(1, tag.as_bytes()), simple_value].concat())
    };
    let known = values.into_iter().filter(|(_, value)| !value.is_nan());
    record(&event(time, update.into(), 5, &Vec::from_iter(known.flat_map(scalar))))
}

/// An `Event`: its `wall_time`, its `step`, and `body` as field `number`.
fn event(time: f64, step: u64, number: u8, body: &[u8]) -> Vec<u8> {
    [&[1 << 3 | 1][..], &time.to_le_bytes(), &[2 << 3], &varint(step), &field(number, body)]
        .concat()
}

/// A length-delimited field.
fn field(number: u8, body: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2][..], &varint(body.len() as u64), body].concat()
}

fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

fn record(body: &[u8]) -> Vec<u8> {
    let masked = |bytes| crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8);
    let length = (body.len() as u64).to_le_bytes();
    [&length[..], &masked(&length).to_le_bytes(), body, &masked(body).to_le_bytes()].concat()
}
