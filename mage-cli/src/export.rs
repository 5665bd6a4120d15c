//! `mage export`.

use std::fs;

use mage_policy::{Device, Model, Precision};
use mage_train::{Error, Run};

use crate::progress::Progress;
use crate::{Result, args, output};

pub fn run(args: &args::Export) -> Result<()> {
    let (run, out) = (Run::open(&args.run)?, &args.out);
    if fs::read_dir(out).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Error::Input(format!("{} is not empty: choose another folder", out.display())));
    }
    let mut settings = run.config().settings(Device::cpu());
    settings.precision = Precision::F32;
    let model = Model::load(run.blueprint(args.checkpoint, &mut Progress::default())?, &settings)?;

    let existed = out.exists();
    fs::create_dir_all(out)
        .map_err(|error| Error::Input(format!("cannot create {}: {error}", out.display())))?;
    let written = if args.adapter { model.export_adapter(out) } else { model.export(out) };
    if written.is_err() && !existed {
        // Half an export would pass for a whole one.
        let _ = fs::remove_dir_all(out);
    }
    written?;
    output::show(&format!("Wrote {}.", out.display()))
}
