//! Agents in the other seat. Each is found by its name, and loaded when it first has to move.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use mage_policy::{
    Backend, Blueprint, Chat, Decoding, Device, Model, OnDownload, Policy, Response, Sampling,
};

use crate::agent::{Agent, Concurrent, Question, requests};
use crate::data::Kind;
use crate::error::{Error, Result};
use crate::folder::{RunFolder, Snapshots};
use crate::names::{Name, public_name};
use crate::plan::Plan;
use crate::session::Observer;

/// On a GPU, whose free memory is the learner's to plan with, the tokens of an opponent's cache.
const GPU_CACHE: usize = 16_384;

/// An agent other than the learner.
pub(crate) struct OpponentAgent {
    /// Its own prompts, memory and sampling.
    pub plan: Plan,
    /// The server that plays it, if one does.
    pub served: Option<Concurrent>,
    /// The folder of its weights, if a run saved them.
    saved: Option<PathBuf>,
    /// Keeps those from being pruned, if their run trains on.
    _pin: Option<File>,
    /// Why it cannot be an opponent here, if it is a run of another environment. It can still write notes.
    misfit: Option<Error>,
}

impl OpponentAgent {
    /// Finds what `name` stands for in the game that `game` configures, without loading it.
    fn find(name: Name<'_>, game: &Plan, league: Option<&Snapshots>) -> Result<Self> {
        let of = |plan| Self { plan, served: None, saved: None, _pin: None, misfit: None };
        let refuse = |cause: &str| Error::Input(cause.into());
        match name {
            Name::Itself => Err(refuse("it means the agent that is being played")),
            Name::Snapshot(update) => {
                let league = league
                    .ok_or_else(|| refuse("a league's snapshots play only in its training"))?;
                Ok(Self { saved: Some(league.folder(update)), ..of(game.clone()) })
            }
            Name::Run(dir, checkpoint) => {
                let run = RunFolder::open(dir)?;
                run.plan.refuse_served()?;
                let own = run.playing(game).and_then(|own| run.recalling(&own, checkpoint));
                let misfit = own.as_ref().err().cloned();
                let (saved, _pin) = run.pinned(checkpoint)?;
                Ok(Self {
                    saved: Some(saved),
                    _pin,
                    misfit,
                    ..of(own.unwrap_or_else(|_| game.clone()))
                })
            }
            Name::Model(model) => Ok(of(game.for_opponent(model, "")?)),
            Name::Served { model, url } if model.is_empty() || url.is_empty() => {
                Err(refuse("expected a name such as served:MODEL@http://host:8080/v1"))
            }
            Name::Served { model, url } => {
                let plan = game.for_opponent(model, url)?;
                Ok(Self { served: Some(served(&plan, game.key_server().as_deref())?), ..of(plan) })
            }
        }
    }

    /// Whether it plays as `game`'s evaluation says. A run's checkpoint plays as its own does.
    fn suits(&self, game: &Plan) -> bool {
        let manner = |plan: &Plan| {
            let meta = &plan.recipe.meta;
            (plan.eval_sampling(), meta.memory, meta.memory_tokens)
        };
        self.saved.is_some() || manner(&self.plan) == manner(game)
    }

    /// Its files, downloaded if need be.
    fn blueprint(&self, on_download: &OnDownload) -> Result<Blueprint> {
        match &self.saved {
            Some(dir) => Ok(self.plan.saved_blueprint(dir, on_download)?.weights_only()),
            None => Ok(Blueprint::pretrained(&self.plan.recipe.policy.model, on_download)?),
        }
    }

    /// Finds its files, or has its server answer once, and keeps nothing in memory.
    fn check(&self, on_download: &OnDownload) -> Result<()> {
        let Some(mut served) = self.served.clone() else {
            return self.blueprint(on_download).map(drop);
        };
        let greeting = Question {
            kind: Kind::Reflect,
            prompt: "Say hello.",
            chat: None,
            prompt_ids: &[],
            decoding: Decoding::free(self.plan.recipe.policy.note_tokens),
            seed: 0,
            stop: None,
        };
        served.answer(&[greeting], &self.plan.eval_sampling()).map(drop)
    }

    fn load(&self, device: &Device, on_download: &OnDownload) -> Result<Box<dyn Agent + Send>> {
        if let Some(served) = &self.served {
            return Ok(Box::new(served.clone()));
        }
        let mut settings = self.plan.playing_settings(device.clone());
        if device.backend != Backend::Cpu {
            settings.cache_tokens = GPU_CACHE.max(2 * settings.context);
        }
        Ok(Box::new(Model::load(self.blueprint(on_download)?, &settings)?))
    }

    /// `agent` as this one, if only their adapters differ. `plan` is that agent's.
    fn on_base_of<'a>(&'a self, agent: &'a mut dyn Agent, plan: &Plan) -> Option<SavedAdapter<'a>> {
        let dir = self.saved.as_deref()?;
        let base = agent.policy()?;
        let [ours, theirs] = [&self.plan, plan].map(|plan| plan.settings(Device::cpu()));
        let reads_alike = (ours.system, ours.thinking) == (theirs.system, theirs.thinking);
        let fits =
            reads_alike && ours.context <= theirs.context && base.adapters()?.shares_base_with(dir);
        fits.then_some(SavedAdapter { base, dir })
    }
}

#[cfg(feature = "served")]
fn served(plan: &Plan, key_server: Option<&str>) -> Result<Concurrent> {
    crate::agent::Served::among(plan, key_server).map(Concurrent::new)
}

#[cfg(not(feature = "served"))]
fn served(_: &Plan, _: Option<&str>) -> Result<Concurrent> {
    Err(Error::Input("turn on the Cargo feature `served`".into()))
}

/// A saved adapter, on a base model that it shares.
struct SavedAdapter<'a> {
    base: &'a mut dyn Policy,
    dir: &'a Path,
}

impl Agent for SavedAdapter<'_> {
    fn answer(&mut self, questions: &[Question<'_>], sampling: &Sampling) -> Result<Vec<Response>> {
        let adapters = self.base.adapters().expect("it has been found to share its base");
        Ok(adapters.sample_as(self.dir, &requests(questions), sampling)?)
    }

    fn tokens(&self, prompt: &str) -> Result<Option<Vec<u32>>> {
        Ok(Some(self.base.encode(prompt)?))
    }

    fn chat_tokens(&self, chat: &Chat) -> Result<Option<Vec<u32>>> {
        Ok(Some(self.base.encode_chat(chat)?))
    }
}

/// The opponents that a trainer has met. The trainers of one run or tournament share them, so that a
/// name means one checkpoint throughout, and is loaded once.
#[derive(Clone, Default)]
pub(crate) struct SharedOpponents(Arc<Mutex<Opponents>>);

impl SharedOpponents {
    /// No method leaves them half changed, so a panic elsewhere need not spread.
    pub fn lock(&self) -> MutexGuard<'_, Opponents> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
pub(crate) struct Opponents {
    /// The CPU, unless it is set.
    pub device: Option<Device>,
    /// The league's snapshots, during training.
    pub league: Option<Snapshots>,
    pub on_download: Option<OnDownload>,
    /// The settings of a tournament, which its entrants are found under whoever meets them.
    pub tournament: Option<Plan>,
    found: BTreeMap<Posting, Arc<OpponentAgent>>,
    loaded: BTreeMap<Posting, Box<dyn Agent + Send>>,
}

/// An agent's name and, in a mix, that of the entry where it plays.
type Posting = (String, Option<String>);

fn posting(name: &str, game: &Plan) -> Posting {
    (name.into(), game.name().map(Into::into))
}

impl Opponents {
    /// The agent called `name`, in the game that `game` configures.
    pub fn find(&mut self, name: &str, game: &Plan) -> Result<Arc<OpponentAgent>> {
        let opponent = self.find_any(name, game)?;
        opponent.misfit.clone().map_or(Ok(opponent), |misfit| Err(about(name)(misfit)))
    }

    /// The agent called `name`, even if it was trained in another environment.
    fn find_any(&mut self, name: &str, game: &Plan) -> Result<Arc<OpponentAgent>> {
        let key = posting(name, game);
        let game = self.tournament.as_ref().unwrap_or(game);
        if let Some(opponent) = self.found.get(&key).filter(|opponent| opponent.suits(game)) {
            return Ok(opponent.clone());
        }
        self.loaded.remove(&key);
        let parsed = Name::parse(name).expect("only agents are looked for");
        let opponent = OpponentAgent::find(parsed, game, self.league.as_ref());
        let opponent = Arc::new(opponent.map_err(about(name))?);
        self.found.insert(key, opponent.clone());
        Ok(opponent)
    }

    /// Fails now if `name` is wrong, and not at its first move, which may be hours away.
    pub fn check(&mut self, name: &str, game: &Plan) -> Result<()> {
        self.find(name, game)?.check(&self.on_download()).map_err(about(name))
    }

    /// A model of its own for `name`.
    pub fn load(&mut self, name: &str, game: &Plan) -> Result<Box<dyn Agent + Send>> {
        let device = self.device.clone().unwrap_or_else(Device::cpu);
        self.find_any(name, game)?.load(&device, &self.on_download()).map_err(about(name))
    }

    fn on_download(&self) -> OnDownload {
        self.on_download.clone().unwrap_or_else(|| ().on_download())
    }

    /// Lends `work` the agent called `name`. It shares the base of the `learner`, whose settings
    /// are `plan`, or of another that is loaded; and failing that, it is loaded.
    pub fn lend<T>(
        &mut self,
        name: &str,
        learner: Option<&mut dyn Agent>,
        plan: &Plan,
        work: impl FnOnce(&mut dyn Agent) -> Result<T>,
    ) -> Result<T> {
        let opponent = self.find_any(name, plan)?;
        let key = posting(name, plan);
        if !self.loaded.contains_key(&key) {
            if let Some(mut adapter) = learner.and_then(|own| opponent.on_base_of(own, plan)) {
                return work(&mut adapter).map_err(about(name));
            }
            for (other, agent) in &mut self.loaded {
                let theirs = &self.found[other].plan;
                if let Some(mut adapter) = opponent.on_base_of(&mut **agent, theirs) {
                    return work(&mut adapter).map_err(about(name));
                }
            }
            let agent = self.load(name, plan)?;
            self.loaded.insert(key.clone(), agent);
        }
        work(&mut **self.loaded.get_mut(&key).expect("it is loaded")).map_err(about(name))
    }

    /// Frees every model. The names still mean the same checkpoints.
    pub fn unload(&mut self) {
        self.loaded.clear();
    }

    /// Forgets the snapshots of all updates but those `kept`.
    pub fn keep_snapshots(&mut self, kept: impl Fn(u32) -> bool) {
        let stays =
            |name: &String| !matches!(Name::parse(name), Some(Name::Snapshot(n)) if !kept(n));
        self.found.retain(|(name, _), _| stays(name));
        self.loaded.retain(|(name, _), _| stays(name));
    }
}

/// Says whose error it is.
pub(crate) fn about(name: &str) -> impl Fn(Error) -> Error {
    move |error| error.within(format!("opponent `{}`", public_name(name)))
}
