//! `mage compare`: an experiment's table, in five files.

mod table;

use std::collections::BTreeSet;
use std::path::Path;

use mage_policy::Device;
use mage_train::Experiment;

use self::table::Table;
use crate::progress::Progress;
use crate::report::{self, Entry};
use crate::{Result, args, input, output};

pub fn run(args: &args::Compare) -> Result<()> {
    input::refuse_ranks("compare")?;
    let experiment = Experiment::file(&args.experiment, &args.overrides.set)?;
    let name = args.experiment.file_stem().unwrap_or_default().to_string_lossy();
    let path = |end: &str| args.out.join(format!("{name}.{end}"));
    for (end, mark) in table::MARKS.into_iter().chain([("html", report::MARK)]) {
        output::check_ours(&path(end), "an experiment's table", mark)?;
    }
    let (device, mut progress): (Device, _) = (args.backend.name.parse()?, Progress::default());
    output::note(&format!("Comparing on {device}."));
    let rows =
        experiment.run(&args.out.join("runs"), &device, input::stop_flag()?, &mut progress)?;
    progress.finish();

    let (mut entries, mut seen) = (Vec::new(), BTreeSet::new());
    for (row, run) in rows.iter().flat_map(|row| row.runs.iter().map(move |run| (row, run))) {
        let (dir, group) = (Path::new(&run.folder), row.variant.clone());
        if seen.insert((group.clone(), run.seed)) {
            entries.push(Entry {
                dir: dir.into(),
                name: format!("{group}, seed {}", run.seed),
                group,
            });
            report::of_run(dir)?;
        }
    }
    let table = Table(rows);
    output::replace(&path("txt"), &table.text())?;
    output::replace(&path("md"), &table.markdown())?;
    output::replace(&path("csv"), &table.csv()?)?;
    output::replace(&path("json"), &table.json())?;
    report::write(&path("html"), &name, &entries, Some(table.cells()))?;
    output::note(&format!("Written: {}", path("{txt,md,csv,json,html}").display()));
    output::show(&if args.json { table.json() } else { table.text() })
}
