//! MAGE: meta-reinforcement learning for language agents. An agent plays several episodes on one
//! task, writes itself a note after each, and is trained so that its last episode goes best.
//!
//! A [`Config`] builds the settings and resolves them to a [`Plan`], and a [`World`] makes environments.
//! A [`Trainer`] takes single steps of a [`Method`], and a [`Run`] is the whole loop, with a folder of metrics and checkpoints.
//!
//! Each of the method's [`parts`] can be your own, and so can these. `examples/` has them all.
//!
//! | Your own | Implement | Give it to |
//! |---|---|---|
//! | Environment | [`Env`](mage_env::Env) | [`World::new`] |
//! | Agent to evaluate | [`Agent`], or [`Sampler`] if it answers in its own time | [`Trainer::evaluate_agent`], [`Run::test`] |
//! | Model to train | [`Learner`], or [`Policy`](mage_policy::Policy) for every feature | [`Run::train_with`] |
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
//! let report = trainer.evaluate_agent(&mut model, &Evaluation::test(&config), &mut |_| Ok(()))?;
//! assert_eq!(report.all.episodes[2].played, 50);
//! # Ok::<(), mage_train::Error>(())
//! ```

#[macro_use]
pub mod recipe;

mod agent;
mod config;
mod data;
mod envs;
mod error;
mod eval;
mod folder;
mod layers;
mod methods;
mod names;
mod opponents;
pub mod parts;
mod plan;
mod ranks;
mod report;
mod rollout;
mod run;
mod session;
mod text;
mod trainer;
mod world;

#[cfg(feature = "served")]
pub use agent::Served;
pub use agent::{Agent, Concurrent, Learner, Player, Question, Sampler, serve_agent};
pub use config::{Config, Experiment, presets, task_presets};
pub use data::{Batch, Experience, Group, Kind, MetaEpisode, Turn};
pub use data::{Transcript, TranscriptEpisode, TranscriptTurn};
pub use error::Error;
pub use eval::{Control, Evaluation, Tournament};
pub use mage_population::statistics::{Bounded, Bounds, Estimate, Interval};
pub use methods::Method;
pub use names::{Checkpoint, public_name};
pub use parts::{Credit, Estimator};
pub use plan::{Plan, Reach};
pub use ranks::{Job, Ranks};
pub use report::{
    Benchmarks, EpisodeFigures, Exploitability, Figures, Metrics, PlayMetrics, Report, Span, Usage,
};
pub use run::{Finding, NotePair, NoteSample, Results, Row, Run, Tested, Verdict};
pub use session::{Event, Observer, Session};
pub use trainer::{Trainer, credit};
pub use world::World;
