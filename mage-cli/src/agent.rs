//! The agent that a command's arguments name.

use mage_policy::{Device, Model};
use mage_train::{Agent, Checkpoint, Concurrent, Config, Error, Run, Served, Trainer, World};

use crate::progress::{Progress, engine};
use crate::{Result, input, output};

/// A run's agent, a configuration's untrained model, or a served model.
pub struct Chosen {
    pub config: Config,
    pub source: String,
    pub run: Option<Run>,
    pub checkpoint: Checkpoint,
}

impl Chosen {
    pub fn new(
        source: &str,
        on: Option<&str>,
        overrides: &[String],
        checkpoint: Option<Checkpoint>,
    ) -> Result<Self> {
        let run = input::run(source)?;
        let config = match &run {
            Some(run) => input::playing(run, on, overrides)?,
            None if on.is_some() => return Err(input::needs_run(source)),
            None => input::config(Some(source), overrides)?,
        };
        let is_served = !config.recipe().policy.url.is_empty();
        match (&run, is_served, checkpoint) {
            (None, _, Some(_)) => {
                return Err(Error::Input(format!(
                    "--checkpoint needs a run, and {source} is not one"
                )));
            }
            (_, true, Some(_)) => {
                return Err(Error::Input("a served model has no --checkpoint".into()));
            }
            _ => {}
        }
        let checkpoint = checkpoint.unwrap_or(Checkpoint::Last);
        let config = match &run {
            Some(run) => run.recalling(&config, checkpoint)?,
            None => config,
        };
        Ok(Self { config, source: source.into(), run, checkpoint })
    }

    /// Loads the agent. An untrained tiny model takes its vocabulary from `world`, or from a new
    /// one.
    pub fn load(
        &self,
        device: Device,
        world: Option<&World>,
        progress: &mut Progress,
    ) -> Result<Box<dyn Agent>> {
        let config = &self.config;
        if !config.recipe().policy.url.is_empty() {
            return Ok(Box::new(Concurrent::new(Served::new(config)?)));
        }
        Ok(Box::new(self.model(device, world, progress)?))
    }

    /// Loads the agent as a local model, whatever `policy.url` says.
    pub fn model(
        &self,
        device: Device,
        world: Option<&World>,
        progress: &mut Progress,
    ) -> Result<Model> {
        let config = &self.config;
        if self.run.is_none() {
            output::note(&format!("{} is not a run, so its model is untrained.", self.source));
        }
        output::note(&format!("Playing on {device}."));
        let settings = config.playing_settings(device);
        let mut untrained = |world: &World| {
            let blueprint = Trainer::new(config, world).blueprint(progress)?;
            output::note(&engine(&blueprint.memory(&settings)?));
            Ok::<_, Error>(Model::load(blueprint, &settings)?)
        };
        match (&self.run, world) {
            (None, Some(world)) => untrained(world),
            (None, None) => untrained(&World::of(config)?),
            (Some(run), _) => run.load(self.checkpoint, &settings, progress),
        }
    }
}
