//! `mage config`.

use mage_train::World;

use crate::{Result, args, input, output, tables};

pub fn run(args: &args::ShowConfig) -> Result<()> {
    let args::ShowConfig { preset, why, all, fit, overrides } = args;
    if preset.is_none() && overrides.set.is_empty() && !(why | all | fit) {
        return output::show(&tables::presets());
    }
    let mut config = input::config(preset.as_deref(), &overrides.set)?;
    if *fit {
        config = config.fitted_for_training(&World::of(&config)?)?;
    }
    let known = mage_train::presets().find(|(name, _)| Some(*name) == preset.as_deref());
    let about = known.map(|(_, about)| format!("# {about}\n")).unwrap_or_default();
    output::show(&match (all, why) {
        (true, _) => config.to_toml(),
        (_, true) => config.to_explained_toml(),
        _ => about + &config.to_brief_toml(),
    })
}
