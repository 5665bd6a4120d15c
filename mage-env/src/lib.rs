//! Text environments and two-player games for language agents.
//!
//! An [`Env`] is a world that takes text in and gives text out, one episode at a time, and
//! [`conformance::check`] tests any implementation of it. A [`Game`] is the rules of a game for two
//! with each seat's view in words, and no players: [`kuhn`] and [`tictactoe`] are built in, and the
//! `mage-population` crate adds the opponents that make them environments. Any such
//! environment can hand over both its seats, and then answers with [`Position`]s.
//!
//! [`AlfWorld`], [`Sokoban`], [`Minesweeper`] and `WebShop` (with the Cargo feature `webshop`) are
//! environments for one player, as are [`Bandit`], [`Darkroom`], [`Oracle`], [`Witness`], [`Helpdesk`], [`Keypad`]
//! and the generated [`Family`], whose best values are known exactly. A [`Bridge`] runs one that is
//! written in any language, such as those in [`python`], and [`serve`] offers any [`Env`] to
//! another process.
//!
//! ```
//! use mage_env::kuhn::{Action, Kuhn};
//! use mage_env::{Game, Seat};
//!
//! let mut hand = Kuhn::default();
//! assert_eq!(hand.view(Seat::First), "You hold a jack.");
//! hand.play(Action::Bet)?;
//! assert_eq!(hand.view(Seat::Second), "You hold a queen. They bet.");
//! hand.play(Action::Call)?;
//! assert_eq!(hand.view(Seat::First), "They call with a queen. You lose 2.");
//! assert_eq!(hand.payoff(Seat::Second), 2.0);
//! # Ok::<(), mage_env::Error>(())
//! ```

mod alfworld;
mod bridge;
pub mod conformance;
mod data;
mod env;
mod error;
mod family;
mod game;
mod grid;
pub mod kuhn;
mod minesweeper;
mod position;
pub mod python;
pub mod seed;
mod small;
mod sokoban;
mod split;
pub mod tictactoe;
mod tool;
#[cfg(feature = "webshop")]
mod webshop;

pub use alfworld::AlfWorld;
pub use bridge::{Bridge, serve};
pub use data::{ChatMessage, Observation, Opening, Outcome, Reset, SLOT, Seat, Split, Step};
pub use env::{Env, NextCall};
pub use error::{Error, nearest};
pub use family::{Family, Structure};
pub use game::Game;
pub use minesweeper::Minesweeper;
pub use position::{Perspective, Position, View};
/// The random number generator that the traits of these crates take.
pub use rand_chacha::ChaCha8Rng;
pub use small::{Bandit, Darkroom, Helpdesk, Keypad, Oracle, Witness};
pub use sokoban::Sokoban;
pub use tool::{Tool, ToolCall};
#[cfg(feature = "webshop")]
pub use webshop::WebShop;
