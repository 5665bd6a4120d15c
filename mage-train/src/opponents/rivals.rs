//! The models behind the agents' names, each loaded when it first has to move.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mage_policy::{
    Backend, Blueprint, Decoding, Device, Model, OnDownload, Policy, Response, Sampling,
};

use super::{Name, snapshot_folder};
use crate::agent::{self, requests};
use crate::error::Result;
use crate::{Agent, Config, Error, Kind, Observer, Question, Run, public_name};

/// On a GPU, whose free memory is the learner's to plan with, the tokens of an opponent's cache.
const GPU_CACHE: usize = 16_384;

/// An agent other than the learner.
pub(crate) struct Rival {
    /// Its own prompts, memory and sampling.
    pub config: Config,
    /// The folder of its weights, if a run saved them.
    saved: Option<PathBuf>,
    /// Keeps those from being pruned, if their run trains on.
    _pin: Option<File>,
    /// The server that its host's key is for.
    #[cfg_attr(not(feature = "served"), allow(dead_code, reason = "only a request needs it"))]
    key_server: Option<String>,
}

impl Rival {
    /// Finds what `name` stands for in a game that `host` configures, without loading it.
    fn find(name: Name<'_>, host: &Config, league: Option<&Path>) -> Result<Self> {
        let of = |config, saved, _pin| Self { config, saved, _pin, key_server: host.key_server() };
        let foreign = |model, url| Ok(of(host.for_opponent(model, url)?, None, None));
        match name {
            Name::Itself => Err(Error::Input("it means the agent that is being played".into())),
            Name::Snapshot(update) => {
                let absent =
                    || Error::Input("a league's snapshots play only in its training".into());
                let saved = snapshot_folder(league.ok_or_else(absent)?, update);
                Ok(of(host.clone(), Some(saved), None))
            }
            Name::Run(dir, checkpoint) => {
                let run = Run::open(dir)?;
                run.config().refuse_served()?;
                let (theirs, ours) = (run.config().environment(), host.environment());
                if theirs != ours {
                    return Err(Error::Input(format!("it was trained on {theirs}, not on {ours}")));
                }
                if ours == "process" && !run.had_program_of(host) {
                    return Err(Error::Input("it was trained with another env.command".into()));
                }
                let (saved, pin) = run.pinned(checkpoint)?;
                Ok(of(run.config().clone(), Some(saved), pin))
            }
            Name::Model(model) => foreign(model, ""),
            Name::Served { model, url } if model.is_empty() || url.is_empty() => {
                Err(Error::Input("expected a name such as served:MODEL@http://host:8080/v1".into()))
            }
            Name::Served { model, url } => foreign(model, url),
        }
    }

    /// Whether it plays as `host`'s evaluation says. A run's checkpoint plays as its own does.
    fn suits(&self, host: &Config) -> bool {
        let manner = |config: &Config| (config.eval_sampling(), config.recipe.meta.memory);
        self.saved.is_some() || manner(&self.config) == manner(host)
    }

    /// Its files, downloaded if need be. A served model has none.
    fn blueprint(&self, on_download: &OnDownload) -> Result<Option<Blueprint>> {
        let policy = &self.config.recipe.policy;
        Ok(match &self.saved {
            Some(dir) => Some(self.config.saved_blueprint(dir, on_download)?.weights_only()),
            None if policy.url.is_empty() => {
                Some(Blueprint::pretrained(&policy.model, on_download)?)
            }
            None => None,
        })
    }

    fn served(&self) -> Result<Box<dyn Agent + Send>> {
        #[cfg(feature = "served")]
        return Ok(Box::new(crate::Served::among(&self.config, self.key_server.as_deref())?));
        #[cfg(not(feature = "served"))]
        Err(Error::Input("turn on the Cargo feature `served`".into()))
    }

    /// Finds its files, or has its server answer once, and keeps nothing in memory.
    fn check(&self, on_download: &OnDownload) -> Result<()> {
        if self.blueprint(on_download)?.is_some() {
            return Ok(());
        }
        let greeting = Question {
            kind: Kind::Reflect,
            prompt: "Say hello.",
            prompt_ids: &[],
            decoding: Decoding::free(self.config.recipe.policy.note_tokens),
            seed: 0,
            stop: None,
        };
        self.served()?.answer(&[greeting], &self.config.eval_sampling()).map(drop)
    }

    fn load(&self, device: &Device, on_download: &OnDownload) -> Result<Box<dyn Agent + Send>> {
        let Some(blueprint) = self.blueprint(on_download)? else { return self.served() };
        let mut settings = self.config.playing_settings(device.clone());
        if device.backend != Backend::Cpu {
            settings.cache_tokens = GPU_CACHE.max(2 * settings.context);
        }
        Ok(Box::new(Model::load(blueprint, &settings)?))
    }

    /// `agent` as this one, if only their adapters differ. `config` is that agent's.
    fn hosted_by<'a>(&'a self, agent: &'a mut dyn Agent, config: &Config) -> Option<Guest<'a>> {
        let (dir, host) = (self.saved.as_deref()?, agent.policy()?);
        let [ours, theirs] = [&self.config, config].map(|config| config.settings(Device::cpu()));
        let reads_alike = (ours.system, ours.thinking) == (theirs.system, theirs.thinking);
        (reads_alike && ours.context <= theirs.context && host.hosts(dir))
            .then_some(Guest { host, dir })
    }
}

/// A saved adapter, on another model's base.
struct Guest<'a> {
    host: &'a mut dyn Policy,
    dir: &'a Path,
}

impl Agent for Guest<'_> {
    fn answer(&mut self, questions: &[Question<'_>], sampling: &Sampling) -> Result<Vec<Response>> {
        self.host.sample_as(self.dir, &requests(questions), sampling).map_err(Error::caused)
    }

    fn tokens(&self, prompt: &str) -> Result<Option<Vec<u32>>> {
        agent::tokens(self.host, prompt)
    }
}

/// Those that a [`World`](crate::World) has met.
#[derive(Default)]
pub(crate) struct Rivals {
    /// The CPU, unless it is set.
    pub device: Option<Device>,
    /// Where the league's snapshots are, during training.
    pub league: Option<PathBuf>,
    pub on_download: Option<OnDownload>,
    /// The settings of a tournament, which its entrants are found under whoever meets them.
    pub tournament: Option<Config>,
    found: BTreeMap<String, Arc<Rival>>,
    loaded: BTreeMap<String, Box<dyn Agent + Send>>,
}

impl Rivals {
    /// The agent called `name`, in a game that `host` configures.
    pub fn find(&mut self, name: &str, host: &Config) -> Result<Arc<Rival>> {
        let host = self.tournament.as_ref().unwrap_or(host);
        if let Some(rival) = self.found.get(name).filter(|rival| rival.suits(host)) {
            return Ok(rival.clone());
        }
        self.loaded.remove(name);
        let parsed = Name::parse(name).expect("only agents are looked for");
        let rival = Rival::find(parsed, host, self.league.as_deref()).map_err(about(name))?;
        let rival = Arc::new(rival);
        self.found.insert(name.into(), rival.clone());
        Ok(rival)
    }

    /// Fails now if `name` is wrong, and not at its first move, which may be hours away.
    pub fn check(&mut self, name: &str, host: &Config) -> Result<()> {
        self.find(name, host)?.check(&self.on_download()).map_err(about(name))
    }

    /// A model of its own for `name`.
    pub fn load(&mut self, name: &str, host: &Config) -> Result<Box<dyn Agent + Send>> {
        let device = self.device.clone().unwrap_or_else(Device::cpu);
        self.find(name, host)?.load(&device, &self.on_download()).map_err(about(name))
    }

    fn on_download(&self) -> OnDownload {
        self.on_download.clone().unwrap_or_else(|| ().on_download())
    }

    /// Lends `work` the agent called `name`. It shares the base of the `learner`, whose settings
    /// are `config`, or of another that is loaded; and failing that, it is loaded.
    pub fn with<T>(
        &mut self,
        name: &str,
        (learner, config): (Option<&mut dyn Agent>, &Config),
        work: impl FnOnce(&mut dyn Agent) -> Result<T>,
    ) -> Result<T> {
        let rival = self.find(name, config)?;
        if !self.loaded.contains_key(name) {
            if let Some(mut guest) = learner.and_then(|learner| rival.hosted_by(learner, config)) {
                return work(&mut guest).map_err(about(name));
            }
            for (other, agent) in &mut self.loaded {
                if let Some(mut guest) = rival.hosted_by(&mut **agent, &self.found[other].config) {
                    return work(&mut guest).map_err(about(name));
                }
            }
            let agent = self.load(name, config)?;
            self.loaded.insert(name.into(), agent);
        }
        work(&mut **self.loaded.get_mut(name).expect("it is loaded")).map_err(about(name))
    }

    /// Frees every model. The names still mean the same checkpoints.
    pub fn unload(&mut self) {
        self.loaded.clear();
    }

    /// Forgets the snapshots of all updates but those `kept`.
    pub fn keep_snapshots(&mut self, kept: impl Fn(u32) -> bool) {
        let stays =
            |name: &String| !matches!(Name::parse(name), Some(Name::Snapshot(n)) if !kept(n));
        self.found.retain(|name, _| stays(name));
        self.loaded.retain(|name, _| stays(name));
    }
}

fn about(name: &str) -> impl Fn(Error) -> Error {
    move |error| error.within(format!("opponent `{}`", public_name(name)))
}
