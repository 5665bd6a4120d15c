//! MAGE: meta-reinforcement learning for language agents. An agent plays several episodes on one
//! task, writes itself a note after each, and is trained so that its last episode goes best.
//!
//! A [`Config`] holds the settings and a [`World`] makes environments. A [`Trainer`] takes single
//! steps with any [`Policy`](mage_policy::Policy), and a [`Run`] is the whole loop, with a folder
//! of metrics and checkpoints.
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

mod config;
mod credit;
mod data;
mod error;
mod evaluation;
mod learn;
mod loss;
mod metrics;
mod priorities;
mod report;
mod rollout;
mod run;
mod script;
mod team;
mod trainer;
mod world;

pub use config::{Config, Experiment, presets};
pub use credit::{Credit, credit};
pub use data::{Group, Kind, MetaEpisode, Turn};
pub use error::Error;
pub use evaluation::{Control, Evaluation};
pub use metrics::Metrics;
pub use report::{EpisodeFigures, Figures, Reference, Report};
pub use run::{Checkpoint, Event, Observer, Run};
pub use team::Team;
pub use trainer::Trainer;
pub use world::World;
