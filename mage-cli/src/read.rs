//! `mage read`: a part of a run as one JSON value, whichever release wrote it.

use mage_train::{Metrics, Run};
use serde_json::{Map, Value, json};

use crate::{Result, args, output};

pub fn run(args: &args::Read) -> Result<()> {
    let run = Run::open(&args.run)?;
    let part = match args.part {
        args::Part::Config => json!(run.config().recipe()),
        args::Part::Results => json!(run.results()?),
        args::Part::Metrics => {
            let start = run.first_validation()?.map(|report| row(0, report.scalars()));
            start.into_iter().chain(run.metrics()?.iter().map(scalars)).collect()
        }
        args::Part::Transcripts => {
            let of = |update| Ok(json!({"update": update, "played": run.transcripts(update)?}));
            run.transcribed().into_iter().map(of).collect::<Result<_>>()?
        }
    };
    output::show(&part.to_string())
}

/// An update's figures that have a value, by name.
pub fn scalars(metrics: &Metrics) -> Value {
    row(metrics.update, metrics.scalars())
}

fn row(update: u32, scalars: Vec<(String, f64)>) -> Value {
    let known = scalars.into_iter().filter(|(_, value)| value.is_finite());
    let mut row = Map::from_iter([("update".into(), update.into())]);
    row.extend(known.map(|(name, value)| (name, value.into())));
    row.into()
}
