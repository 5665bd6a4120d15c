//! MAGE: meta-reinforcement learning for language agents. An agent plays several episodes on one
//! task, writes itself a note after each, and is trained so that its last episode goes best.
//!
//! A [`Config`] holds the settings and a [`World`] makes environments. A [`Trainer`] takes single
//! steps with any [`Policy`](mage_policy::Policy), and a [`Run`] is the whole loop, with a folder
//! of metrics and checkpoints.
//!
//! Each part can be your own, and has an example in `examples/`:
//!
//! | Part | Implement | Give it to |
//! |---|---|---|
//! | An environment | [`Env`](mage_env::Env) | [`World::new`] |
//! | An agent to evaluate | [`Agent`] | [`Trainer::evaluate_agent`], [`Run::test`] |
//! | A policy to train | [`Policy`](mage_policy::Policy) | [`Run::train_with`] |
//! | A kind of memory | [`MemoryKind`](mage_context::MemoryKind) | [`Config::with_memory`] |
//! | An advantage estimator | [`Estimator`] | [`Config::with_estimator`] |
//!
//! ```
//! use mage_policy::{Device, Model, Policy};
//! use mage_train::{Config, Evaluation, Trainer, World};
//!
//! let config = Config::preset("kuhn", &["train.tasks=4", "eval.tasks=50"])?;
//! let world = World::of(&config)?;
//! let mut trainer = Trainer::new(&config, &world);
//! let mut model = Model::load(trainer.blueprint(&mut ())?, &config.settings(Device::cpu()))?;
//!
//! trainer.warm_step(&mut model, 1)?;
//! model.freeze_reference();
//! let (metrics, groups) = trainer.update(&mut model, 1)?;
//! assert_eq!(groups.len(), 4);
//! assert!(metrics.distinct_tokens < metrics.tokens);
//!
//! let report = trainer.evaluate(&mut model, &Evaluation::test(&config), &mut |_| Ok(()))?;
//! assert_eq!(report.all.episodes[2].played, 50);
//! # Ok::<(), mage_train::Error>(())
//! ```

mod agent;
mod config;
mod data;
mod error;
mod eval;
mod method;
mod opponents;
pub mod recipe;
mod rollout;
mod run;
mod tasks;
mod team;
mod trainer;
mod transcript;

#[cfg(feature = "served")]
pub use agent::Served;
pub use agent::{Agent, Player, Question, Usage, serve_agent};
pub use config::{Config, Experiment, Reach, presets};
pub use data::{Batch, Group, Kind, MetaEpisode, Turn};
pub use error::Error;
pub use eval::{
    Benchmarks, Control, Entrant, EpisodeFigures, Estimate, Evaluation, Exploitability, Figures,
    Finding, Interval, Reference, Report, Tournament, Verdict,
};
pub use method::{Credit, Estimator, Metrics, credit};
pub use opponents::{Rating, Snapshot, Standings, public_name};
pub use run::{Checkpoint, Event, NotePair, Observer, Results, Row, Run, Session, Tested};
pub use tasks::World;
pub use team::Team;
pub use trainer::Trainer;
pub use transcript::{Transcript, TranscriptEpisode, TranscriptTurn};
