//! A run's metrics as a TensorBoard event file: TFRecords, each holding one `Event` message.
//!
//! The three messages that scalars need are encoded here, since crates that write them bring a
//! protocol compiler or an image library.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use crate::error::Result;
use crate::{Error, Metrics, Report};

pub(super) struct Events {
    path: PathBuf,
    file: File,
}

impl Events {
    /// Starts the file afresh from the `kept` lines of `metrics.jsonl`, so that the two agree
    /// whenever the run was last killed.
    pub fn create(run: &Path, start: Option<&Report>, kept: &[Metrics]) -> Result<Self> {
        let (dir, name) = (run.join("tensorboard"), "events.out.tfevents.mage");
        let seconds = |metrics: &Metrics| metrics.seconds;
        let mut time = now() - kept.iter().map(seconds).sum::<f64>();
        let mut bytes = record(&event(time, 0, 3, b"brain.Event:2"));
        bytes.extend(start.into_iter().flat_map(|report| scalars(time, 0, validation(report))));
        for metrics in kept {
            time += seconds(metrics);
            bytes.extend(scalars(time, metrics.update, figures(metrics)));
        }
        let path = dir.join(name);
        let create = || {
            let mut file = fs::create_dir_all(&dir).and_then(|()| File::create(&path))?;
            file.write_all(&bytes)?;
            Ok::<_, io::Error>(file)
        };
        Ok(Self { file: create().map_err(|error| Error::write(&path, error))?, path })
    }

    pub fn record(&mut self, metrics: &Metrics) -> Result<()> {
        self.write(metrics.update, figures(metrics))
    }

    pub fn record_start(&mut self, report: &Report) -> Result<()> {
        self.write(0, validation(report))
    }

    fn write(&mut self, update: u32, values: Tagged) -> Result<()> {
        let bytes = scalars(now(), update, values);
        self.file.write_all(&bytes).map_err(|error| Error::write(&self.path, error))
    }
}

fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

type Tagged = Vec<(String, f64)>;

fn scalars(time: f64, update: u32, values: Tagged) -> Vec<u8> {
    let scalar = |(tag, value): (String, f64)| {
        let simple_value = [&[2 << 3 | 5][..], &(value as f32).to_le_bytes()].concat();
        field(1, &[field(1, tag.as_bytes()), simple_value].concat())
    };
    record(&event(time, update.into(), 5, &Vec::from_iter(values.into_iter().flat_map(scalar))))
}

fn figures(metrics: &Metrics) -> Tagged {
    let mut all = Vec::new();
    let mut add = |tag: String, value: f64| all.push((tag, value));
    // Every plain number, so that a new one needs no line here.
    for (name, value) in serde_json::json!(metrics).as_object().into_iter().flatten() {
        value
            .as_f64()
            .filter(|_| name != "update")
            .into_iter()
            .for_each(|value| add(format!("train/{name}"), value));
    }
    (1..)
        .zip(&metrics.rewards)
        .for_each(|(episode, &reward)| add(format!("train/reward_{episode}"), reward));
    metrics.metrics.iter().for_each(|(name, &value)| add(format!("env/{name}"), value));
    all.extend(metrics.validation.iter().flat_map(validation));
    all
}

fn validation(report: &Report) -> Tagged {
    let mut all = Vec::new();
    let mut add = |tag: String, value: f64| all.push((tag, value));
    for figures in &report.all.episodes {
        add(format!("validation/reward_{}", figures.episode), figures.reward);
        add(format!("validation/pass_{}", figures.episode), figures.pass);
    }
    for (name, means) in &report.metrics {
        let known = (1..).zip(means).filter_map(|(episode, mean)| Some((episode, (*mean)?)));
        known.for_each(|(episode, mean)| add(format!("validation/env/{name}_{episode}"), mean));
    }
    all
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
