//! The entries of a mix, and the keys that each may have of its own.

use serde::{Deserialize, Serialize};

use super::key::Key;

pub(crate) const MIX: &str = "mix";

/// One environment of a mix, with whatever its `use` gave written out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MixEntry {
    /// What figures and errors call it.
    pub name: String,
    /// Its share of training's groups, relative to the others'.
    pub weight: f64,
    /// Whether it is only ever tested.
    pub held_out: bool,
    /// Its own keys, by their whole names.
    #[serde(flatten)]
    pub keys: serde_json::Map<String, serde_json::Value>,
}

/// Who sets a key, where a run has several environments.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    Run,
    /// An environment's where that sets it, and otherwise the run's.
    Either,
    Environment,
}

impl Key {
    pub(crate) fn scope(&self) -> Scope {
        match self.split() {
            ("env", "python" | "workers" | "timeout" | "max_faults") => Scope::Either,
            ("env" | "population", _)
            | ("meta", "episodes" | "stop_on_win" | "turn_limit" | "max_turns")
            | ("warm_start", "teacher" | "demonstrations")
            | ("eval", "exploitability" | "reference" | "seat" | "opponents") => Scope::Environment,
            ("prompt", "max_tokens" | "system") => Scope::Run,
            ("prompt" | "prompt.wording", _)
            | ("warm_start", "noise" | "note")
            | ("credit", "gamma_step" | "gamma_traj" | "reward_scale") => Scope::Either,
            _ => Scope::Run,
        }
    }

    /// Whether it bears on what an evaluation's rewards can be.
    pub(crate) fn defines_task(&self) -> bool {
        match self.split() {
            ("meta", "episodes" | "stop_on_win" | "turn_limit")
            | ("population" | "eval", "opponents" | "seat") => true,
            (section, _) => section == "env" && self.scope() == Scope::Environment,
        }
    }

    /// Fails unless an entry of a mix may set it.
    pub(crate) fn check_in_entry(&self) -> Result<(), String> {
        match self.scope() {
            Scope::Run => {
                Err(format!("`{}` holds for the whole run, so no entry may set it", self.name))
            }
            _ => Ok(()),
        }
    }
}
