//! What a configuration reaches outside the process: programs, and servers.

use std::fmt;

use super::Config;
use crate::names::{Address, Name};

const OPENAI: &str = "https://api.openai.com";

/// Something that playing a configuration starts or calls. It displays with no secret.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reach {
    /// A program, with its arguments.
    Program(Vec<String>),
    /// A chat server's address.
    Server(String),
}

impl fmt::Display for Reach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Program(words) => write!(f, "start the program {}", serde_json::json!(words)),
            Self::Server(url) => write!(f, "call the server {}", serde_json::json!(url)),
        }
    }
}

impl Config {
    /// The programs that it starts and the servers that it calls. Ask before playing one that came
    /// from someone else.
    pub fn reach(&self) -> Vec<Reach> {
        let programs = self.mixed.iter().chain([self]).filter_map(Self::program);
        let servers = self.addresses().map(|address| Reach::Server(address.to_string()));
        programs.chain(servers).collect()
    }

    fn program(&self) -> Option<Reach> {
        let env = &self.recipe.env;
        let has_own_python = env.python.as_os_str() != "python3";
        let program = match env.name.as_str() {
            "process" => env.command.clone(),
            "textarena" | "openspiel" if has_own_python => {
                vec![env.python.to_string_lossy().into()]
            }
            // An id or an option can name code to run.
            name if self.recipe.follows_standard() => {
                let options = serde_json::json!(env.options).to_string();
                let url = Some(&env.url).filter(|url| !url.is_empty());
                let target = url.map_or(env.id.clone(), |url| Address::parse(url).to_string());
                vec![env.python.to_string_lossy().into(), name.into(), target, options]
            }
            _ => Vec::new(),
        };
        (!program.is_empty()).then_some(Reach::Program(program))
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
        let is_agents = !self.recipe.policy.url.is_empty();
        let is_only = servers.iter().all(|server| *server == servers[0]);
        servers.into_iter().next().filter(|_| is_agents || is_only)
    }

    /// The agent's, and then its opponents'.
    fn addresses(&self) -> impl Iterator<Item = Address> {
        let recipes = self.mixed.iter().chain([self]).map(|own| &own.recipe);
        let opponents = recipes.flat_map(|own| own.training_opponents().chain(&own.eval.opponents));
        let served = opponents.filter_map(|member| match Name::parse(&member.name)? {
            Name::Served { url, .. } => Some(url),
            _ => None,
        });
        let urls = [self.recipe.policy.url.as_str()].into_iter().chain(served);
        urls.filter(|url| !url.is_empty()).map(Address::parse)
    }
}
