//! `mage check`, and the short form of it that comes before training.

use mage_env::conformance::Leak;
use mage_train::{Config, Error, Trainer, World};

use crate::{Result, host, input, output};

pub fn run(source: &str, tasks: u32, overrides: &[String]) -> Result<()> {
    let config = host::equip(&input::config(Some(source), overrides)?)?;
    let world = World::of(&config)?;
    Trainer::new(&config, &world).check_opponents()?;
    world.check(&config, tasks)?;
    if let Some(leak) = world.leak(&config)? {
        return Err(Error::Failed(leak.to_string()));
    }
    output::warn(world.overlaps(&config, tasks)?);
    output::show(&format!("It conforms, on {tasks} tasks from each split."))
}

/// Refuses an environment whose episodes disturb each other, or a host's class that does not repeat
/// itself. A child that does not may stand for a live system, and gets a warning.
pub fn briefly(config: &Config, world: &World) -> Result<()> {
    let offer = host::host().map(|host| &host.offer);
    if offer.is_some_and(|offer| !offer.check) {
        return Ok(());
    }
    match world.leak(config)? {
        None => {}
        Some(leak) if host::has_environment() => {
            return Err(Error::Input(format!("{leak}. If that is meant, pass check=False")));
        }
        Some(leak @ Leak::Shared(_)) => return Err(Error::Input(leak.to_string())),
        Some(leak) => output::warn([leak.to_string()]),
    }
    Ok(())
}
