//! The names that stand for an agent, where any other is a script of the environment's.

use std::path::Path;

use mage_population::Pool;

use crate::config::Address;
use crate::{Checkpoint, Run};

pub(crate) const LEAGUE: &str = "league";
/// Completes the message for an unknown name.
pub(crate) const FORMS: &str =
    "An agent is `self`, `league`, `run:FOLDER`, `model:ID` or `served:MODEL@URL`";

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
            Self::Run(dir, _) => ("run", dir, Run::is_in(&base.join(dir))),
            Self::Model(dir) => ("model", dir.as_ref(), !dir.is_empty() && base.join(dir).is_dir()),
            _ => return None,
        };
        let whole = if is_bare { name } else { name.split_once(':')?.1 };
        let suffix = whole.strip_prefix(path.to_str()?).filter(|_| found)?;
        Some(format!("{kind}:{}{suffix}", std::path::absolute(base.join(path)).ok()?.display()))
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
