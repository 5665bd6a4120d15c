//! The TOML files compiled into the binary.

/// Every key, with its default and the comment that explains it.
pub(super) const DEFAULTS: &str = include_str!("../../presets/defaults.toml");

/// A layer that presets build on, but that is no run by itself.
const PAPER: (&str, &str) = ("paper", include_str!("../../presets/paper.toml"));

macro_rules! presets {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../presets/", $name, ".toml")))),*]
    };
}

const PRESETS: &[(&str, &str)] = presets![
    "kuhn",
    "kuhn-family",
    "kuhn-paper",
    "kuhn-llm",
    "kuhn-qwen3",
    "tictactoe",
    "tictactoe-family",
    "tictactoe-qwen3",
    "sokoban",
    "sokoban-qwen3",
    "minesweeper",
    "minesweeper-qwen3",
    "webshop",
    "alfworld",
    "textarena",
    "process",
];

/// Each preset's name and what it is for.
pub fn presets() -> impl Iterator<Item = (&'static str, &'static str)> {
    PRESETS.iter().map(|(name, text)| {
        (*name, text.lines().next().unwrap_or_default().trim_start_matches("# "))
    })
}

pub(super) fn text(name: &str) -> crate::error::Result<&'static str> {
    let found = PRESETS.iter().chain([&PAPER]).find(|(known, _)| known.eq_ignore_ascii_case(name));
    let names: Vec<&str> = presets().map(|(name, _)| name).collect();
    Ok(found.ok_or_else(|| mage_env::Error::unknown("preset", name, &names))?.1)
}
