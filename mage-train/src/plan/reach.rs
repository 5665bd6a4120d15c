//! What a configuration reaches outside the process, and which of that a run's folder asks for.

use std::fmt;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::Plan;
use crate::envs::Hosting;
use crate::layers::KEYS;
use crate::names::{Address, Name};
use crate::recipe::Form;

const OPENAI: &str = "https://api.openai.com";
/// The keys of files that only training reads.
const TRAINING_FILES: [&str; 2] = ["warm_start.demonstrations", "method.transcripts"];

/// Something that playing a configuration starts, loads, reads or calls. It displays with no secret.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reach {
    /// A program, with its arguments.
    Program(Vec<String>),
    /// A chat server's address, or an environment's.
    Server(String),
    /// An environment's id in a package, or one of its options. Either can name code to run.
    Environment(String),
    /// A file or a folder.
    Path(PathBuf),
}

impl fmt::Display for Reach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Program(words) => write!(f, "start the program {}", json!(words)),
            Self::Server(url) => write!(f, "call the server {}", json!(url)),
            Self::Environment(what) => write!(f, "make the environment {}", json!(what)),
            Self::Path(path) => write!(f, "read {}", json!(path.to_string_lossy())),
        }
    }
}

/// A reach, and the key that asks for it.
struct Asked {
    reach: Reach,
    key: &'static str,
    /// Whether its value came from a run's folder.
    is_received: bool,
}

impl Plan {
    /// All that it starts, loads, reads and calls.
    pub fn reach(&self) -> Vec<Reach> {
        self.asked(|_| true)
    }

    /// The reaches whose values came from a run's folder, and not from a preset, a file or a setting. Ask
    /// before playing them, since the folder may be someone else's.
    pub fn received_reach(&self, is_training: bool) -> Vec<Reach> {
        self.asked(|own| own.is_received && (is_training || !TRAINING_FILES.contains(&own.key)))
    }

    fn asked(&self, is_wanted: impl Fn(&Asked) -> bool) -> Vec<Reach> {
        let mut all = Vec::new();
        for asked in self.environments().iter().flat_map(Self::asked_by_one).filter(is_wanted) {
            if !all.contains(&asked.reach) {
                all.push(asked.reach);
            }
        }
        all
    }

    fn asked_by_one(&self) -> Vec<Asked> {
        let recipe = &self.recipe;
        let env = &recipe.env;
        let server =
            |url: &str| (!url.is_empty()).then(|| Reach::Server(Address::parse(url).to_string()));
        let path = |path: &Path| (!path.as_os_str().is_empty()).then(|| Reach::Path(path.into()));
        let uses = |name: &str| self.builtin().uses(name);
        let has_python = uses("env.python") && env.python.as_os_str() != "python3";
        let has_command = uses("env.command") && !env.command.is_empty();
        let has_id = uses("env.id") && !env.id.is_empty();
        let reward = self.get("env.reward").filter(|file| uses("env.reward") && !file.is_empty());
        let mut all = vec![
            ("env.command", has_command.then(|| Reach::Program(env.command.clone()))),
            (
                "env.python",
                has_python.then(|| Reach::Program(vec![env.python.to_string_lossy().into()])),
            ),
            ("env.id", has_id.then(|| Reach::Environment(format!("{} {}", env.name, env.id)))),
            ("env.data", path(&env.data)),
            ("env.reward", reward.map(|file| Reach::Program(vec![file]))),
            ("policy.url", server(&recipe.policy.url)),
            (TRAINING_FILES[0], path(&recipe.warm_start.demonstrations)),
            (TRAINING_FILES[1], path(&recipe.method.transcripts)),
        ];
        let addresses = KEYS.iter().filter(|key| key.form == Form::Address && self.uses(key));
        all.extend(addresses.map(|key| (key.name.as_str(), server(self.values[&key.name].text()))));
        for (key, members) in [
            ("population.opponents", &recipe.population.opponents),
            ("population.early_opponents", &recipe.population.early_opponents),
            ("eval.opponents", &recipe.eval.opponents),
        ] {
            all.extend(members.iter().map(|member| match Name::parse(&member.name) {
                Some(Name::Served { url, .. }) => (key, server(url)),
                Some(Name::Run(dir, _)) => (key, path(dir)),
                _ => (key, None),
            }));
        }
        let asked = |(key, reach): (&'static str, Option<Reach>)| {
            Some(Asked { reach: reach?, key, is_received: self.origin(key).is_stored() })
        };
        let is_standard = matches!(self.builtin().hosting, Hosting::Standard(_));
        // A number or a switch names nothing.
        let options = env
            .options
            .iter()
            .filter(|(_, value)| is_standard && !value.is_number() && !value.is_boolean());
        let option = |(name, value): (&String, &serde_json::Value)| Asked {
            reach: Reach::Environment(format!("{} with {name} = {value}", env.name)),
            key: "env.options",
            is_received: self.values["env.options"].stores(name),
        };
        all.into_iter().filter_map(asked).chain(options.map(option)).collect()
    }

    /// The one server that `OPENAI_API_KEY` is for, if that is clear.
    pub(crate) fn key_server(&self) -> Option<String> {
        if let Some(url) = std::env::var("OPENAI_BASE_URL").ok().filter(|url| !url.is_empty()) {
            return Some(Address::parse(&url).server);
        }
        let servers: Vec<String> = self.addresses().map(|address| address.server).collect();
        if servers.iter().any(|server| server == OPENAI) {
            return Some(OPENAI.into());
        }
        let is_agents = self.is_served();
        let is_only = servers.iter().all(|server| *server == servers[0]);
        servers.into_iter().next().filter(|_| is_agents || is_only)
    }

    /// The agent's, and then its opponents'.
    fn addresses(&self) -> impl Iterator<Item = Address> {
        let recipes = self.environments().iter().map(|own| &own.recipe);
        let opponents = recipes.flat_map(|own| own.training_opponents().chain(&own.eval.opponents));
        let served = opponents.filter_map(|member| match Name::parse(&member.name)? {
            Name::Served { url, .. } => Some(url),
            _ => None,
        });
        let urls = [self.recipe.policy.url.as_str()].into_iter().chain(served);
        urls.filter(|url| !url.is_empty()).map(Address::parse)
    }
}
