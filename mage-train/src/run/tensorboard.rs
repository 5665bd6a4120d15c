//! A run's metrics as a TensorBoard event file: TFRecords, each holding one `Event` message.
//!
//! The fields that scalars need of TensorFlow's `event.proto` and `summary.proto` are declared here,
//! since crates that write them bring a protocol compiler or an image library.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use prost::Message;

use crate::error::{Error, Result};
use crate::report::{Metrics, Report};

/// A later file has a number after this, and so is read after it.
const NAME: &str = "events.out.tfevents.mage";
/// The status of a [`SessionLog`] that begins a session.
const START: i32 = 1;

#[derive(Message)]
struct EventMessage {
    #[prost(double, tag = 1)]
    wall_time: f64,
    #[prost(int64, tag = 2)]
    step: i64,
    #[prost(oneof = "Payload", tags = "3, 5, 7")]
    payload: Option<Payload>,
}

#[derive(prost::Oneof)]
enum Payload {
    #[prost(string, tag = 3)]
    FileVersion(String),
    #[prost(message, tag = 5)]
    Summary(SummaryMessage),
    #[prost(message, tag = 7)]
    SessionLog(SessionLog),
}

#[derive(Message)]
struct SummaryMessage {
    #[prost(message, repeated, tag = 1)]
    values: Vec<SummaryValue>,
}

#[derive(Message)]
struct SummaryValue {
    #[prost(string, tag = 1)]
    tag: String,
    /// Optional, so that a value of 0 is written too.
    #[prost(float, optional, tag = 2)]
    simple_value: Option<f32>,
}

#[derive(Message)]
struct SessionLog {
    #[prost(int32, tag = 1)]
    status: i32,
}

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
        let mut head = record(now(), 0, Payload::FileVersion("brain.Event:2".into()));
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
    record(now(), step, Payload::SessionLog(SessionLog { status: START }))
}

fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

fn scalars(time: f64, update: u32, values: Vec<(String, f64)>) -> Vec<u8> {
    let scalar = |(tag, value)| SummaryValue { tag, simple_value: Some(value as f32) };
    let values = values.into_iter().filter(|(_, value)| !value.is_nan()).map(scalar).collect();
    record(time, update, Payload::Summary(SummaryMessage { values }))
}

/// One [`EventMessage`] as a TFRecord: its length and its bytes, each followed by a masked checksum.
fn record(wall_time: f64, step: u32, payload: Payload) -> Vec<u8> {
    let body =
        EventMessage { wall_time, step: step.into(), payload: Some(payload) }.encode_to_vec();
    let masked = |bytes| crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8);
    let length = (body.len() as u64).to_le_bytes();
    [&length[..], &masked(&length).to_le_bytes(), &body, &masked(&body).to_le_bytes()].concat()
}
