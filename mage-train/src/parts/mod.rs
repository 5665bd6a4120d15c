//! What a [`Method`](crate::Method) is made of. Each part is a trait with one method to write, and
//! a `with_` method of [`Config`](crate::Config) swaps yours in under a name that the run records.
//!
//! | Part | Decides | Built in |
//! |---|---|---|
//! | [`TaskSource`] | Which task a group plays | [`Uniform`] |
//! | [`Scaffold`] | Which turn comes next | [`Reflexion`] |
//! | [`MemoryStore`] | What a prompt recalls | Any [`MemoryKind`](mage_context::MemoryKind) |
//! | [`Shaping`] | Each turn's reward and penalty | [`Penalties`] |
//! | [`LearnedShaping`] | The same, by a model that it fits | |
//! | [`Returns`] | Each turn's score and return | [`Differential`], [`Cumulative`] |
//! | [`Estimator`] | Each turn's advantage | [`GroupRelative`] |
//! | [`Objective`] | A turn's loss, and its derivatives | [`Ppo`], [`DrGrpo`], [`Dapo`], [`Gspo`], [`Cispo`] |
//! | [`Learning`] | An update's steps, in place of the last five | [`Frozen`] |
//!
//! Those that change as a run goes on are [`Persistent`], and every checkpoint holds them. The others
//! are pure functions.

mod estimator;
mod lasting;
mod learning;
mod memory;
mod objective;
mod persistent;
mod returns;
mod role;
mod scaffold;
mod shaping;
mod tasks;

pub use self::estimator::{Anchors, Estimator, GroupRelative};
pub use self::lasting::LastingNotes;
pub use self::learning::{Frozen, Learning, Situation, Student};
pub(crate) use self::memory::HistoryLines;
pub use self::memory::{MemoryStore, Query, within_task};
pub use self::objective::{Aggregation, Cispo, Dapo, DrGrpo, Gspo, Objective, Ppo, Scored, Term};
pub use self::persistent::Persistent;
pub use self::returns::{Credit, Cumulative, Differential, Returns};
pub(crate) use self::role::Role;
pub use self::scaffold::{Cue, Moment, Reflexion, Scaffold};
pub use self::shaping::{LearnedShaping, Penalties, Reward, Shaping};
pub use self::tasks::{Task, TaskSource, Uniform};
