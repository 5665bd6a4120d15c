//! The environments that `env.name` can name. To add one, write a file with a [`Builtin`], and list it here.

mod alfworld;
mod bandit;
mod builtin;
mod darkroom;
mod dataset;
mod family;
mod gem;
mod gymnasium;
mod helpdesk;
mod keypad;
mod kuhn;
mod minesweeper;
mod openenv;
mod openspiel;
mod oracle;
mod process;
mod sokoban;
mod textarena;
mod tictactoe;
mod webshop;
mod witness;

pub(crate) use self::builtin::{Builtin, Hosting, Made, MakeEnv, Opened};

pub(crate) const ALL: &[Builtin] = &[
    kuhn::ENV,
    tictactoe::ENV,
    sokoban::ENV,
    minesweeper::ENV,
    webshop::ENV,
    alfworld::ENV,
    textarena::ENV,
    openspiel::ENV,
    gymnasium::ENV,
    gem::ENV,
    openenv::ENV,
    process::ENV,
    dataset::ENV,
    bandit::ENV,
    darkroom::ENV,
    oracle::ENV,
    witness::ENV,
    helpdesk::ENV,
    keypad::ENV,
    family::ENV,
];

/// The environment of a checked value of `env.name`.
pub(crate) fn named(name: &str) -> &'static Builtin {
    ALL.iter().find(|env| env.name == name).expect("the key takes only these names")
}
