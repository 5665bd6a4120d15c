//! ALFWorld, on the real games or on generated rooms.

use mage_env::AlfWorld;

use super::builtin::{Builtin, Hosting, Opened};
use crate::error::Result;
use crate::recipe::{Recipe, Section};

const PRESET: &str = include_str!("../../presets/alfworld.toml");

pub(super) const ENV: Builtin = Builtin {
    keys: Keys::keys,
    uses: &["env.data", "env.turns"],
    stand_in,
    ..Builtin::new("alfworld", PRESET, Hosting::Native(open))
};

section! {
    Keys {
        /// alfworld: the games to train on: a split in env.data, or generated, or curriculum, whose
        /// generated rooms have every size.
        train_split: String = "train",
        /// alfworld: the games to test on: a split in env.data, such as valid_unseen, or generated.
        test_split: String = "valid_seen",
        /// alfworld: give each episode another goal in the same room, and not the game's own again.
        new_goals: bool = false,
    }
}

fn stand_in(recipe: &Recipe) -> Option<&'static str> {
    recipe.env.data.as_os_str().is_empty().then_some(
"ALFWorld has no env.data, so it trains and tests on generated rooms, and not on the real games.",
)
}

fn open(recipe: &Recipe) -> Result<Opened> {
    let keys: Keys = recipe.env.own.get();
    let is_generated = stand_in(recipe).is_some();
    let [train, test] =
        [&keys.train_split, &keys.test_split].map(|name| match &*name.to_lowercase() {
            AlfWorld::CURRICULUM => AlfWorld::CURRICULUM,
            AlfWorld::GENERATED => AlfWorld::GENERATED,
            "train" | "valid_train" | "valid_seen" | "valid_unseen" if is_generated => {
                AlfWorld::GENERATED
            }
            _ => name,
        });
    let house = AlfWorld::load(&recipe.env.data, train, test)?.with_new_goals(keys.new_goals);
    let turns = recipe.env.turns;
    Ok(Opened::copies(if turns == 0 { house } else { house.with_turns(turns) }))
}
