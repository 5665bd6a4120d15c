//! Every key: the core's, and those of each built-in environment and method.

use std::sync::LazyLock;

use crate::envs;
use crate::methods;
use crate::recipe::{Form, Key, Recipe, Section};

/// In the order of the recipe. An owner's keys follow the shared ones of their section.
pub(crate) static KEYS: LazyLock<Vec<Key>> = LazyLock::new(|| {
    let mut all = Recipe::keys("");
    let of_envs = envs::ALL.iter().flat_map(|env| (env.keys)("env."));
    let of_methods = methods::all().flat_map(|method| (method.keys)("method."));
    for key in of_envs.chain(of_methods) {
        if all.iter().all(|known| known.name != key.name) {
            let last = all.iter().rposition(|known| known.split().0 == key.split().0);
            all.insert(last.map_or(0, |last| last + 1), key.shared().basic());
        }
    }
    for key in &mut all {
        let names: Vec<&str> = match key.name.as_str() {
            "env.name" => envs::ALL.iter().map(|env| env.name).collect(),
            "train.method" => methods::all().map(|method| method.name).collect(),
            _ => continue,
        };
        key.about.extend(names.chunks(10).map(|line| &*line.join(" | ").leak()));
        key.form = Form::OneOf(names);
    }
    all
});

/// A key that release `316a407` stored, and that a user's file may no longer set.
pub(super) const RETIRED: &str = "loss.note.divide_by_episodes";

/// The key called `name`, or why there is none.
pub(crate) fn key(name: &str) -> Result<&'static Key, String> {
    KEYS.iter().find(|key| key.name == name).ok_or_else(|| match name {
        RETIRED => format!(
            "`{name}` is gone: remove it, and if it was true divide `loss.note.entropy` and \
             `loss.note.kl` by `meta.episodes`"
        ),
        "policy.top_p" | "policy.top_k" => format!(
            "there is no `{name}`: training samples the whole distribution that its loss \
             scores. Evaluation has `eval.top_p` and `eval.top_k`"
        ),
        _ => {
            let hint = meant(name).map(|key| format!("; did you mean `{key}`?"));
            format!("unknown key `{name}`{}", hint.unwrap_or_default())
        }
    })
}

/// The key that `name` is a slip for, or that has the same last part in another section.
fn meant(name: &str) -> Option<&'static str> {
    let (section, last) = name.rsplit_once('.').unwrap_or(("", name));
    let last = if last == "lr" { "learning_rate" } else { last };
    let siblings = KEYS.iter().map(Key::split).filter(|(other, _)| *other == section);
    let last = mage_env::nearest(last, siblings.map(|(_, last)| last)).unwrap_or(last);
    let namesakes = KEYS.iter().filter(|key| key.split().1 == last);
    let nearest = namesakes.min_by_key(|key| strsim::damerau_levenshtein(section, key.split().0));
    nearest.map(|key| key.name.as_str())
}
