//! `mage tournament`.

use mage_train::{Error, Run, Session, Tournament, World};

use crate::progress::Progress;
use crate::{Result, args, input, output, report, tables};

pub fn run(args: args::Tournament) -> Result<()> {
    input::refuse_ranks("tournament")?;
    let mut overrides = vec![format!("eval.tasks={}", args.tasks)];
    overrides.extend(args.overrides.set);
    let run = match &args.game {
        Some(source) => input::run(source)?,
        None => Tournament::first_run(&args.entrants).map(|dir| Run::open(&dir)).transpose()?,
    };
    let mut config = match (run, &args.game) {
        (Some(run), _) => {
            let config = run.config().with(&overrides)?;
            args.trust.check(&run, &config)?;
            config
        }
        (None, Some(source)) => input::config(Some(source), &overrides)?,
        (None, None) => {
            return Err(Error::Input("no entrant is a run's folder, so give --game".into()));
        }
    };
    // A game from outside is opened for two only if it has opponents.
    if config.recipe().population.opponents.is_empty() && config.recipe().mix.is_empty() {
        config = config.with(&["population.opponents=['random']"])?;
    }
    if let Some(path) = &args.out {
        output::check_ours(path, "a report", report::MARK)?;
    }
    let world = World::of(&config)?.with_device(args.backend.name.parse()?);
    let mut progress = Progress::default();
    let mut session = Session::new(&world);
    session.stop = input::stop_flag()?;
    session.observer = &mut progress;
    let results = Tournament::play(&config, &args.entrants, &mut session);
    progress.finish();
    let results = results?;
    output::show(&match args.json {
        true => serde_json::json!(results).to_string(),
        false => tables::tournament(&results),
    })?;
    args.out.map_or(Ok(()), |path| report::of_tournament(&path, &results))
}
