//! `mage compare`: an experiment's table, in five files.

mod files;
mod table;

use std::collections::BTreeSet;
use std::path::Path;

use mage_policy::Device;
use mage_train::{Experiment, World};

use self::files::Files;
use self::table::Table;
use crate::progress::Progress;
use crate::report::{self, ShownRun};
use crate::{Result, args, check, host, input, output, trust};

pub fn run(args: &args::Compare) -> Result<()> {
    input::refuse_ranks("compare")?;
    let experiment = Experiment::file(&args.experiment, &args.overrides.set)?.map(host::equip)?;
    let name = args.experiment.file_stem().unwrap_or_default().to_string_lossy();
    let files = Files { dir: &args.out, name: &name };
    files.check()?;
    experiment.variants().for_each(|(_, config)| trust::remember(config));
    if let Some((_, config)) = experiment.variants().next() {
        check::briefly(config, &World::of(config)?)?;
    }
    let device: Device = args.backend.name.parse()?;
    let mut progress = Progress::default();
    output::note(&format!("Comparing on {device}."));
    experiment
        .variants()
        .find_map(|(_, config)| config.stand_in())
        .into_iter()
        .for_each(output::note);
    let rows =
        experiment.run(&args.out.join("runs"), &device, input::stop_flag()?, &mut progress)?;
    progress.finish();

    let mut entries = Vec::new();
    let mut seen = BTreeSet::new();
    for (row, run) in rows.iter().flat_map(|row| row.runs.iter().map(move |run| (row, run))) {
        let dir = Path::new(&run.folder);
        let group = row.variant.clone();
        if seen.insert((group.clone(), run.seed)) {
            entries.push(ShownRun {
                dir: dir.into(),
                name: format!("{group}, seed {}", run.seed),
                group,
            });
            report::of_run(dir)?;
        }
    }
    let table = Table(rows);
    let page = report::page(&name, &entries, Some(table.cells()))?;
    files.write([table.text(), table.markdown(), table.csv()?, table.json(), page])?;
    output::note(&format!("Written: {}", files.path("{txt,md,csv,json,html}").display()));
    output::show(&if args.json { table.json() } else { table.text() })
}
