//! How a user names an agent, a checkpoint and a server, and how reports show those names.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use mage_population::Pool;

use crate::error::{Error, Result};

/// The file that makes a folder a run's.
pub(crate) const RUN_CONFIG: &str = "config.toml";
/// The value of `policy.model` for the built-in model.
pub(crate) const TINY: &str = "tiny";
pub(crate) const LEAGUE: &str = "league";
/// Completes the message for an unknown name.
pub(crate) const FORMS: &str =
    "An agent is `self`, `league`, `run:FOLDER`, `model:ID` or `served:MODEL@URL`";

/// Which of a run's checkpoints. Parse one from `last`, `best`, `start` or an update's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Checkpoint {
    /// The newest sound one.
    Last,
    /// The one that did best in validation.
    Best,
    /// The one after this update; 0 is the policy as RL began.
    Update(u32),
}

impl FromStr for Checkpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_lowercase().as_str() {
            "last" => Ok(Self::Last),
            "best" => Ok(Self::Best),
            "start" => Ok(Self::Update(0)),
            other => other.parse().map(Self::Update).map_err(|_| {
                Error::Input("expected last, best, start or an update's number".into())
            }),
        }
    }
}

/// An opponent that is an agent. Any other name is a script of the environment's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Name<'a> {
    /// The agent itself. `league` means this too, wherever it has not been made a snapshot's name.
    Itself,
    /// `league@UPDATE`.
    Snapshot(u32),
    /// `run:FOLDER` or `run:FOLDER@CHECKPOINT`.
    Run(&'a Path, Checkpoint),
    /// `model:ID`.
    Model(&'a str),
    /// `served:MODEL@URL`.
    Served { model: &'a str, url: &'a str },
}

impl<'a> Name<'a> {
    /// `None` for a script's name.
    pub fn parse(name: &'a str) -> Option<Self> {
        if ["self", LEAGUE].iter().any(|word| name.eq_ignore_ascii_case(word)) {
            return Some(Self::Itself);
        }
        if let Some(update) = name.strip_prefix("league@") {
            return update.parse().ok().map(Self::Snapshot);
        }
        let (kind, rest) = name.split_once(':')?;
        match kind.to_ascii_lowercase().as_str() {
            "run" => Some(Self::run(rest)),
            "model" => Some(Self::Model(rest)),
            "served" => {
                let at = rest.find("@http").or(rest.rfind('@'));
                let (model, url) = at.map_or((rest, ""), |at| (&rest[..at], &rest[at + 1..]));
                Some(Self::Served { model, url })
            }
            _ => None,
        }
    }

    fn run(text: &'a str) -> Self {
        let split = text.rsplit_once('@').and_then(|(dir, which)| Some((dir, which.parse().ok()?)));
        let (dir, checkpoint) = split.unwrap_or((text, Checkpoint::Last));
        Self::Run(dir.as_ref(), checkpoint)
    }

    /// `name` with any folder that it has in `base` made absolute. A path to a run needs no `run:`.
    pub fn anchored(name: &'a str, base: &Path) -> Option<String> {
        let is_bare = Self::parse(name).is_none() && name.contains(std::path::is_separator);
        let (kind, path, found) = match if is_bare { Self::run(name) } else { Self::parse(name)? } {
            Self::Run(dir, _) => ("run", dir, base.join(dir).join(RUN_CONFIG).is_file()),
            Self::Model(dir) => ("model", dir.as_ref(), !dir.is_empty() && base.join(dir).is_dir()),
            _ => return None,
        };
        let whole = if is_bare { name } else { name.split_once(':')?.1 };
        let suffix = whole.strip_prefix(path.to_str()?).filter(|_| found)?;
        Some(format!("{kind}:{}{suffix}", std::path::absolute(base.join(path)).ok()?.display()))
    }
}

/// A chat server's address. It displays without its password and its query, which may hold a key.
pub(crate) struct Address {
    /// The scheme, the host and the port.
    pub server: String,
    #[cfg_attr(not(feature = "served"), allow(dead_code, reason = "only a request needs it"))]
    pub has_password: bool,
    path: String,
    #[cfg_attr(not(feature = "served"), allow(dead_code, reason = "only a request needs it"))]
    query: String,
}

impl Address {
    pub fn parse(url: &str) -> Self {
        let (scheme, rest) = url.trim().split_once("://").unwrap_or(("", url.trim()));
        let (rest, query) = rest.split_at(rest.find('?').unwrap_or(rest.len()));
        // A password may hold a slash, so any at sign is taken to end one.
        let (password, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        Self {
            server: format!("{scheme}://{host}").to_lowercase(),
            has_password: !password.is_empty(),
            path: path.trim_end_matches('/').trim_end_matches("/chat/completions").into(),
            query: query.into(),
        }
    }
}

#[cfg(feature = "served")]
impl Address {
    pub fn endpoint(&self) -> String {
        format!("{self}/chat/completions{}", self.query)
    }

    pub fn is_encrypted(&self) -> bool {
        self.server.starts_with("https://")
    }

    pub fn is_http(&self) -> bool {
        let has_scheme = self.is_encrypted() || self.server.starts_with("http://");
        has_scheme && self.endpoint().parse::<ureq::http::Uri>().is_ok()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.server, self.path)
    }
}

/// The name of an opponent or a model as reports and tables give it: without the folders above its
/// own, and without an address's password or query.
pub fn public_name(name: &str) -> String {
    let short = |path: &str| match Path::new(path).file_name() {
        Some(last) if Path::new(path).is_absolute() => last.to_string_lossy().into_owned(),
        _ => path.to_owned(),
    };
    match (Name::parse(name), name.split_once(':')) {
        (Some(Name::Served { model, url }), _) if !url.is_empty() => {
            format!("served:{}@{}", short(model), Address::parse(url))
        }
        (Some(Name::Run(..) | Name::Model(_)), Some((kind, path))) => {
            format!("{kind}:{}", short(path))
        }
        _ => short(name),
    }
}

/// Whether `pool` holds no agent.
pub(crate) fn is_scripted(pool: &Pool) -> bool {
    pool.opponents().iter().all(|member| Name::parse(&member.name).is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(unix)]
    fn a_public_name_has_no_secret_and_no_path() {
        for (name, public) in [
            ("served:m@https://me:pa/ss@host:8/v1?key=secret", "served:m@https://host:8/v1"),
            ("run:/home/me/runs/kuhn@start", "run:kuhn@start"),
            ("model:/home/me/base/", "model:base"),
            ("/home/me/base", "base"),
            ("model:org/m", "model:org/m"),
            ("cfr", "cfr"),
        ] {
            assert_eq!([public_name(name), public_name(public)], [public; 2]);
        }
    }

    #[test]
    fn an_at_sign_may_be_part_of_a_folder_a_model_or_an_address() {
        let run = |dir: &'static str, checkpoint| Some(Name::Run(dir.as_ref(), checkpoint));
        assert_eq!(Name::parse("run:me@home/a"), run("me@home/a", Checkpoint::Last));
        assert_eq!(Name::parse("RUN:me@home/a@20"), run("me@home/a", Checkpoint::Update(20)));
        assert_eq!(Name::parse("model:org/m@v2"), Some(Name::Model("org/m@v2")));
        let served = Name::Served { model: "m@v2", url: "http://u@host/v1" };
        assert_eq!(Name::parse("served:m@v2@http://u@host/v1"), Some(served));
        assert_eq!(["selfish", "league@top", "odds:1"].map(Name::parse), [None; 3]);
    }
}
