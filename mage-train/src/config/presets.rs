//! The TOML texts compiled into the binary.
//!
//! A preset's top-level keys say what its task is. Each table `[recipes.NAME]` says how to train one
//! kind of model there. `TASK` takes the first recipe, and `TASK-NAME` another. For a model of another
//! kind than its own, the recipe called `tiny` or `pretrained` takes that one's place.

use std::sync::LazyLock;

use crate::envs;
use crate::error::Result;
use crate::layers::{Layer, Origin, Source, take};
use crate::methods;
use crate::recipe::ModelKind;

macro_rules! files {
    ($dir:literal: $($name:literal),*) => {
        [$(($name, include_str!(concat!("../../", $dir, "/", $name, ".toml")))),*]
    };
}

/// The tasks beside each environment's own.
const TASKS: &[(&str, &str)] = &files!("presets":
    "kuhn-family", "kuhn-wide", "kuhn-long", "kuhn-self", "kuhn-paper", "tictactoe-family", "tictactoe-self",
    "leduc", "roshambo", "roshambo-unseen", "frozenlake", "babyai", "alfworld-house", "generalist"
);

/// The recipes that many tasks share. Here `RECIPE-NAME` is the table `[recipes.NAME]` alone.
const RECIPES: &[(&str, &str)] =
    &files!("recipes": "small", "plain-model", "long-reach", "pretrained", "quotes", "paper");

const PRETRAINED: &str = "pretrained";
/// A task's recipe of this name has the paper's settings, and so a form with LoRA too.
const PAPER: &str = "qwen3";

/// A name that `preset` can give.
#[derive(Clone)]
pub(super) struct Preset {
    name: String,
    about: &'static str,
    /// Whether it is a task under its first recipe, and not another recipe or a method on one.
    is_task: bool,
    file: &'static str,
    text: &'static str,
    recipe: Option<&'static str>,
    has_lora: bool,
}

static ALL: LazyLock<Vec<Preset>> = LazyLock::new(|| {
    let mut tasks = Vec::from_iter(
        envs::ALL.iter().map(|env| (env.name, env.preset)).chain(TASKS.iter().copied()),
    );
    tasks.sort_unstable();
    let examples = methods::all().filter_map(|method| Some((method.name, method.preset?)));
    let others = examples.chain(RECIPES.iter().copied()).map(|file| (file, false));
    let files = tasks.into_iter().map(|file| (file, true)).chain(others);
    files.flat_map(|((file, text), is_task)| Preset::all_in(file, text, is_task)).collect()
});

/// The name of each preset that is a run by itself, and what it is for.
pub fn presets() -> impl Iterator<Item = (&'static str, &'static str)> {
    let runs = ALL.iter().filter(|preset| !preset.is_shared() || preset.name == "small");
    runs.map(|preset| (preset.name.as_str(), preset.about))
}

/// The [`presets`] that name a task. The others are one of these under another recipe or method.
pub fn task_presets() -> impl Iterator<Item = (&'static str, &'static str)> {
    ALL.iter().filter(|preset| preset.is_task).map(|preset| (preset.name.as_str(), preset.about))
}

pub(super) fn find(name: &str) -> Result<&'static Preset> {
    let unknown = || {
        let names = Vec::from_iter(presets().map(|(name, _)| name));
        mage_env::Error::unknown("preset", name, &names).into()
    };
    ALL.iter().find(|preset| preset.name.eq_ignore_ascii_case(name)).ok_or_else(unknown)
}

/// The keys that the presets `names` set, each preset with the recipe that its name gives.
pub(super) fn layer(names: &[String]) -> Result<Layer> {
    let mut all = Layer::default();
    for name in names {
        let preset = find(name)?;
        if preset.is_shared() {
            all.extend(with_bases(preset.part(preset.recipe)?)?);
            continue;
        }
        let lineage = preset.lineage()?;
        all.extend(tasks(&lineage)?);
        if let Some(recipe) = preset.recipe.or(recipe_names(lineage[0].text).next()) {
            all.extend(recipes(&lineage, recipe)?);
        }
        if preset.has_lora {
            all.extend(layer(&["paper-lora".into()])?);
        }
    }
    Ok(all)
}

/// The keys of the tasks that `names` give, under the recipe for a model of another `kind` than theirs.
pub(super) fn layer_for(names: &[String], kind: ModelKind) -> Result<Layer> {
    let is_tiny = kind == ModelKind::Tiny;
    let (mut all, mut tuned) = (Layer::default(), Layer::default());
    for name in names {
        let preset = find(name)?;
        if !preset.is_shared() {
            let lineage = preset.lineage()?;
            all.extend(tasks(&lineage)?);
            tuned.extend(recipes(&lineage, if is_tiny { "tiny" } else { PRETRAINED })?);
        } else if !is_tiny {
            all.extend(layer(std::slice::from_ref(name))?);
        }
    }
    if !is_tiny {
        all.extend(layer(&[PRETRAINED.into()])?);
    }
    all.extend(tuned);
    Ok(all)
}

fn tasks(lineage: &[&Preset]) -> Result<Layer> {
    lineage.iter().try_fold(Layer::default(), |mut all, preset| {
        all.extend(preset.part(None)?);
        Ok(all)
    })
}

fn recipes(lineage: &[&Preset], name: &str) -> Result<Layer> {
    lineage.iter().try_fold(Layer::default(), |mut all, preset| {
        all.extend(with_bases(preset.part(Some(name))?)?);
        Ok(all)
    })
}

fn with_bases(top: Layer) -> Result<Layer> {
    let mut all = layer(&top.presets)?;
    all.extend(top);
    Ok(all)
}

fn recipe_names(text: &'static str) -> impl Iterator<Item = &'static str> {
    text.lines().filter_map(|line| line.strip_prefix("[recipes.")?.strip_suffix(']'))
}

/// The comment that opens `text`.
fn about(text: &'static str) -> &'static str {
    text.lines().find_map(|line| line.strip_prefix("# ")).unwrap_or_default()
}

impl Preset {
    /// The names that one file gives.
    fn all_in(file: &'static str, text: &'static str, is_task: bool) -> Vec<Self> {
        let plain = Self {
            name: file.into(),
            about: about(text),
            is_task,
            file,
            text,
            recipe: None,
            has_lora: false,
        };
        let mut all = vec![plain.clone()];
        for (index, recipe) in recipe_names(text).enumerate() {
            if plain.is_shared() || (index > 0 && recipe != PRETRAINED) {
                let about = text
                    .split_once(&format!("[recipes.{recipe}]"))
                    .map_or("", |(_, rest)| about(rest));
                let name = format!("{file}-{recipe}");
                all.push(Self {
                    name,
                    about,
                    is_task: false,
                    recipe: Some(recipe),
                    ..plain.clone()
                });
            }
            if let Some(paper) = all.last().filter(|_| recipe == PAPER) {
                let about =
                    "The paper's settings with LoRA, for a 24 GB card. Not yet run at that size.";
                let name = format!("{}-lora", paper.name);
                all.push(Self { name, about, is_task: false, has_lora: true, ..paper.clone() });
            }
        }
        all
    }

    fn is_shared(&self) -> bool {
        RECIPES.iter().any(|(name, _)| *name == self.file)
    }

    /// The tasks that it builds on, from the first, and then itself.
    fn lineage(&'static self) -> Result<Vec<&'static Self>> {
        let base = self.part(None)?.presets.pop();
        let mut all = base.map_or(Ok(Vec::new()), |base| find(&base)?.lineage())?;
        all.push(self);
        Ok(all)
    }

    /// Its top-level keys, or those of one `recipe`.
    fn part(&self, recipe: Option<&str>) -> Result<Layer> {
        let kind = match (self.file, recipe) {
            (PRETRAINED, None) => Origin::ModelRecipe,
            (PRETRAINED, Some("gpu")) => Origin::Device,
            _ => Origin::Preset,
        };
        let source = Source { name: self.file.into(), text: self.text.into(), dir: None, kind };
        let mut table = source.table()?;
        let recipes = take(&mut table, "recipes");
        if let Some(name) = recipe {
            let found =
                recipes.and_then(|all| all.get_ref().get(name)?.get_ref().as_table().cloned());
            table = found.unwrap_or_default();
        }
        Layer::read(&source, table)
    }
}
