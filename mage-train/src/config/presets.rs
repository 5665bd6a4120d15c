//! The TOML files compiled into the binary.

macro_rules! presets {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../presets/", $name, ".toml")))),*]
    };
}

/// Layers that presets build on, but that are no run by themselves.
const LAYERS: &[(&str, &str)] = presets![
    "paper",
    "paper-method",
    "plain-model",
    "long-reach",
    "paper-lora",
    "pretrained",
    "pretrained-gpu",
    "quotes",
    "pretrained-quotes",
    "pretrained-calls"
];

const PRESETS: &[(&str, &str)] = presets![
    "kuhn",
    "kuhn-quick",
    "kuhn-family",
    "kuhn-wide",
    "kuhn-self",
    "kuhn-paper",
    "kuhn-granite",
    "kuhn-llm",
    "kuhn-qwen3",
    "kuhn-qwen3-lora",
    "tictactoe",
    "tictactoe-family",
    "tictactoe-self",
    "tictactoe-qwen3",
    "tictactoe-qwen3-lora",
    "sokoban",
    "sokoban-qwen3",
    "sokoban-qwen3-lora",
    "minesweeper",
    "minesweeper-qwen3",
    "minesweeper-qwen3-lora",
    "webshop",
    "webshop-qwen3",
    "webshop-qwen3-lora",
    "alfworld",
    "alfworld-reward",
    "alfworld-qwen3",
    "alfworld-qwen3-lora",
    "textarena",
    "textarena-lora",
    "openspiel",
    "gymnasium",
    "frozenlake",
    "babyai",
    "gem",
    "openenv",
    "roshambo",
    "roshambo-unseen",
    "leduc",
    "process",
    "small",
    "bandit",
    "darkroom",
    "oracle",
    "witness",
    "helpdesk",
    "keypad",
    "family",
    "generalist",
    "generalist-llm",
    "a-mem",
    "memento",
    "graph-memory",
    "sge",
    "rema",
    "stepagent",
    "metacure",
    "sac-glam",
];

/// Each preset's name and what it is for.
pub fn presets() -> impl Iterator<Item = (&'static str, &'static str)> {
    PRESETS.iter().map(|(name, text)| {
        (*name, text.lines().next().unwrap_or_default().trim_start_matches("# "))
    })
}

pub(super) fn text(name: &str) -> crate::error::Result<&'static str> {
    let found = PRESETS.iter().chain(LAYERS).find(|(known, _)| known.eq_ignore_ascii_case(name));
    let names: Vec<&str> = presets().map(|(name, _)| name).collect();
    Ok(found.ok_or_else(|| mage_env::Error::unknown("preset", name, &names))?.1)
}
