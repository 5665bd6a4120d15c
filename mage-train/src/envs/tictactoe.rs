//! Tic-tac-toe.

use mage_population::GameKind;

use super::builtin::{Builtin, Hosting};

const PRESET: &str = include_str!("../../presets/tictactoe.toml");

pub(super) const ENV: Builtin =
    Builtin::new("tictactoe", PRESET, Hosting::Game(|_| GameKind::TicTacToe));
