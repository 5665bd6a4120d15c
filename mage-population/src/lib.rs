//! Whom an agent meets in two-player games: opponents, pools, leagues, tournaments and exact values.
//!
//! A [`Pool`] samples an opponent's name and a seat. An [`arena()`] is an [`Env`](mage_env::Env)
//! that seats the named opponent at a built-in game, and [`Arena`] does the same for your own
//! [`Game`](mage_env::Game) or [`Opponent`]. [`kuhn_reference`] computes what can be won from a
//! pool at Kuhn poker, with and without memory.
//!
//! For a trainer of your own, [`Priorities`] moves a pool towards the hardest opponents, a [`League`]
//! rates the learner's past selves, and [`round_robin`] rates any players. `examples/league.rs` uses
//! all three.
//!
//! ```
//! use mage_env::{Reset, Split, seed};
//! use mage_population::{GameKind, Pool, Seats, arena, kuhn_reference};
//!
//! let pool = Pool::new([("conservative", 1.0), ("aggressive", 1.0)], Seats::First)?;
//! let matchup = pool.draw(&mut seed::rng("example", &[]));
//!
//! let mut request = Reset::new(Split::Train, 7);
//! request.opponent = Some(matchup.opponent);
//! request.seat = Some(matchup.seat);
//! let mut env = arena(GameKind::Kuhn { same_deal: false });
//! assert!(env.reset(&request)?.observation.text.starts_with("You hold a"));
//! assert!(env.step("bet")?.done);
//!
//! let reference = kuhn_reference(&pool, 3)?;
//! assert!(reference.best_adaptive > Some(reference.no_memory));
//! # Ok::<(), mage_env::Error>(())
//! ```

mod arena;
mod builtin;
mod decision;
mod kuhn;
mod league;
mod mcts;
mod opponent;
mod pool;
mod priorities;
mod ratings;
pub mod statistics;
mod switch;
mod text_game;
mod tictactoe;
mod tournament;

pub use arena::Arena;
pub use builtin::{ArenaVisitor, GameKind, arena, check_opponent};
pub use decision::Decision;
pub use kuhn::{KuhnReference, kuhn_best_reply, kuhn_reference};
pub use league::{League, LeagueSampling, Rating, Snapshot};
pub use mage_env::ChaCha8Rng;
pub use mcts::Mcts;
pub use opponent::Opponent;
pub use pool::{Matchup, Member, Pool, Seats};
pub use priorities::Priorities;
pub use tournament::{Entrant, MatchResult, round_robin};
