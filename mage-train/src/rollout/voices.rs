//! Who answers for each seat, with which prompts and sampling.

use std::collections::BTreeMap;
use std::sync::Arc;

use mage_policy::Sampling;

use super::{Actor, Recall, Rollout, Rules};
use crate::agent::{Agent, Prompter, Sampler};
use crate::error::Result;
use crate::names::Name;
use crate::parts::{HistoryLines, within_task};

/// Whoever takes one seat's turns.
#[derive(Clone)]
pub(super) struct Voice {
    /// Voices of one number can share a batch.
    pub number: usize,
    /// `None` for a player that reads no prompt, and only acts.
    pub prompter: Option<Prompter>,
    pub sampling: Sampling,
    pub source: Answerer,
}

impl Voice {
    pub fn prompter(&self) -> &Prompter {
        self.prompter.as_ref().expect("only a voice with prompts is asked")
    }
}

#[derive(Clone)]
pub(super) enum Answerer {
    /// The rollout's own [`Actor`].
    Actor,
    /// The model of this name.
    Model(String),
    /// With its name, if it is an opponent's.
    Sampler(Arc<dyn Sampler>, Option<String>),
    Random,
}

/// A rollout's voices, each made when it is first needed.
pub(super) struct Voices<'a> {
    rollout: &'a Rollout<'a>,
    /// In each environment.
    learner: Vec<Arc<Voice>>,
    is_agent: bool,
    /// The warm start teaches no strategy, so there a random opponent will do.
    is_warm_start: bool,
    opponents: BTreeMap<(usize, String), Arc<Voice>>,
    writer: BTreeMap<usize, Arc<Voice>>,
}

impl<'a> Voices<'a> {
    pub fn new(rollout: &'a Rollout<'a>, actor: &Actor<'_>) -> Self {
        let sampler = if let Actor::Agent(agent) = actor { agent.sampler() } else { None };
        let learner = |rules: &Rules<'_>| {
            let mut prompter = rules.prompter.clone();
            if let Recall::History = rollout.recall {
                prompter.memory = within_task(HistoryLines);
            }
            Arc::new(Voice {
                number: 0,
                prompter: (!matches!(actor, Actor::Named(_))).then_some(prompter),
                sampling: rollout.sampling,
                source: sampler.clone().map_or(Answerer::Actor, |own| Answerer::Sampler(own, None)),
            })
        };
        Self {
            rollout,
            learner: rollout.rules.iter().map(learner).collect(),
            is_agent: matches!(actor, Actor::Agent(_)),
            is_warm_start: matches!(actor, Actor::Script(..)),
            opponents: BTreeMap::new(),
            writer: BTreeMap::new(),
        }
    }

    pub fn learner(&self, environment: usize) -> Arc<Voice> {
        self.learner[environment].clone()
    }

    /// Random actions in the learner's seat.
    pub fn random(&self) -> Arc<Voice> {
        let sampling = self.rollout.sampling;
        Arc::new(Voice { number: usize::MAX, prompter: None, sampling, source: Answerer::Random })
    }

    /// The model called `name`, writing the learner's notes.
    pub fn writer(&mut self, environment: usize, name: &str) -> Arc<Voice> {
        let new = || Voice {
            number: 1,
            source: Answerer::Model(name.into()),
            ..Voice::clone(&self.learner[environment])
        };
        self.writer.entry(environment).or_insert_with(|| Arc::new(new())).clone()
    }

    pub fn opponent(&mut self, environment: usize, name: &str) -> Result<Arc<Voice>> {
        let key = (environment, name.to_owned());
        if !self.opponents.contains_key(&key) {
            let voice = self.find(environment, name, 2 + self.opponents.len())?;
            self.opponents.insert(key.clone(), Arc::new(voice));
        }
        Ok(self.opponents[&key].clone())
    }

    fn find(&self, environment: usize, name: &str, number: usize) -> Result<Voice> {
        let Rollout { rules, sampling, opponents, .. } = self.rollout;
        let Rules { plan, prompter, .. } = &rules[environment];
        let source = self.learner[environment].source.clone();
        let itself =
            Voice { number, prompter: Some(prompter.clone()), sampling: *sampling, source };
        let parsed = Name::parse(name);
        if self.is_warm_start {
            return Ok(Voice { prompter: None, source: Answerer::Random, ..itself });
        }
        if self.is_agent && parsed == Some(Name::Itself) {
            return Ok(itself);
        }
        let opponent = opponents.lock().find(name, plan)?;
        let source = match opponent.served.as_ref().and_then(Agent::sampler) {
            Some(sampler) => Answerer::Sampler(sampler, Some(name.into())),
            None => Answerer::Model(name.into()),
        };
        // The learner of the past reads and draws as the learner does.
        if let Some(Name::Snapshot(_)) = parsed {
            return Ok(Voice { sampling: Sampling::new(sampling.temperature), source, ..itself });
        }
        let prompter = Some(Prompter::of(&opponent.plan)?);
        Ok(Voice { number, prompter, sampling: opponent.plan.eval_sampling(), source })
    }
}
