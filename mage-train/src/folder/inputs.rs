//! What a run depends on outside its folder, so that a change there does not go unseen.

use std::fs;
use std::path::{Path, PathBuf};

use mage_env::seed;
use mage_population::Member;
use serde::{Deserialize, Serialize};

use super::checkpoint::MANIFEST;
use super::{RunFolder, files};
use crate::error::{Error, Result};
use crate::names::{Checkpoint, Name};
use crate::plan::Plan;
use crate::world::World;

const FILE: &str = "inputs.json";

/// Files, each with its CRC-32.
type Summed = Vec<(PathBuf, u32)>;

/// A run's `inputs.json`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Inputs {
    /// The files in `env.command`, the demonstrations, the chat template, a file of prompts, and the manifests of runs
    /// that are opponents.
    files: Summed,
    /// The code that the environment says it has loaded.
    sources: Summed,
    /// [`World::fingerprint`].
    play: Option<u64>,
    /// The checksums of the weights that it started from, if they were in a folder.
    start: Vec<u32>,
    /// Stands for the names, sizes and times of the files in `env.data`. A copy has another, so it
    /// only decides whether an experiment uses the run again.
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<u64>,
    /// Whether the run may have seen other versions of them too.
    mixed: bool,
}

impl Inputs {
    /// As they are now.
    pub fn of(plan: &Plan, world: &World) -> Self {
        Self {
            start: checksums(&summed(start_files(plan))),
            ..Self::of_entries(plan, world, false)
        }
    }

    /// Numbers that change with anything that the held-out entries of a mix depend on.
    pub fn of_held_out(plan: &Plan, world: &World) -> Vec<u64> {
        let Self { files, sources, play, data, .. } = Self::of_entries(plan, world, true);
        let sums = checksums(&files).into_iter().chain(checksums(&sources));
        sums.map(u64::from).chain(play).chain(data).collect()
    }

    fn of_entries(plan: &Plan, world: &World, held_out: bool) -> Self {
        let mut data = Vec::new();
        let mut files = Vec::new();
        let mut sources = Vec::new();
        let mut plays = Vec::new();
        for env in plan.environments().iter().filter(|env| env.is_held_out() == held_out) {
            let recipe = &env.recipe;
            let named = [
                &recipe.warm_start.demonstrations,
                &recipe.policy.chat_template,
                &recipe.method.transcripts,
                &recipe.env.data,
            ];
            files.extend(command_files(env).chain(named.map(PathBuf::clone)));
            files.extend(manifests(recipe.training_opponents()));
            data.extend(stamps(&recipe.env.data));
            // Playing comes first, since it makes the environment load its code.
            let world = world.part(env);
            plays.extend(world.fingerprint(env));
            sources.extend(world.sources());
        }
        Self {
            files: summed(files),
            sources: summed(sources),
            play: plays.into_iter().reduce(|all, next| seed::derive("mix", &[all, next])),
            data: (!data.is_empty()).then(|| seed::derive("data", &data)),
            ..Self::default()
        }
    }

    /// What the run in `dir` has recorded, which may be nothing.
    pub fn recorded(dir: &Path) -> Result<Self> {
        Ok(files::read_json(&dir.join(FILE))?.unwrap_or_default())
    }

    pub fn checksums(&self) -> Vec<u32> {
        checksums(&self.files)
    }

    /// Whether a run with these saw `now` from start to end.
    pub fn always_were(&self, now: &Self) -> bool {
        let is_same = self.checksums() == now.checksums()
            && (&self.start, self.data) == (&now.start, now.data);
        is_same && !self.mixed && now.change_since(self).is_none()
    }

    /// Whether the environments played alike, if both are known to repeat themselves.
    pub fn plays_alike(&self, other: &Self) -> Option<bool> {
        Some(self.play? == other.play?)
    }

    /// What has changed since `before`, if anything is known to have. A file may have moved.
    pub fn change_since(&self, before: &Self) -> Option<String> {
        let is_new = |known: &Summed, sum: u32| known.iter().all(|&(_, other)| other != sum);
        let file = self.files.iter().find(|(_, sum)| is_new(&before.files, *sum));
        // A module that was not loaded then may only have been imported later.
        let source = self.sources.iter().find(|(path, sum)| {
            let was_loaded =
                before.sources.iter().any(|(old, _)| old.file_name() == path.file_name());
            was_loaded && is_new(&before.sources, *sum)
        });
        let plays_otherwise = self.plays_alike(before) == Some(false);
        match file.filter(|_| !before.files.is_empty()).or(source) {
            Some((path, _)) => Some(path.display().to_string()),
            None => plays_otherwise.then(|| "how the environment plays".into()),
        }
    }

    /// These as the continuation of `before`, whether or not anything `has_changed`.
    pub fn after(self, before: &Self, has_changed: bool) -> Self {
        let is_unknown = before.files.is_empty() && !self.files.is_empty();
        Self {
            start: before.start.clone(),
            mixed: before.mixed || has_changed || is_unknown || self.data != before.data,
            ..self
        }
    }

    pub fn write(&self, dir: &Path) -> Result<()> {
        files::write_json(dir, FILE, self)
    }
}

impl RunFolder {
    /// Its configuration in `game`'s environment, if it was trained there.
    pub(crate) fn playing(&self, game: &Plan) -> Result<Plan> {
        let ours = game.environment();
        let theirs: Vec<String> = self.plan.trained().map(Plan::environment).collect();
        if !theirs.contains(&ours) {
            let theirs = theirs.join(", ");
            return Err(Error::Input(format!("it was trained on {theirs}, not on {ours}")));
        }
        let is_same = |own: &&Plan| {
            own.environment() == ours
                && (!game.builtin().uses("env.command") || self.had_program_of(own, game))
        };
        let own = self.plan.trained().find(is_same);
        let own =
            own.ok_or_else(|| Error::Input("it was trained with another env.command".into()))?;
        Ok(own.alone())
    }

    /// Whether `plan`, one of its environments, had the program that `other` names, wherever that now is.
    fn had_program_of(&self, plan: &Plan, other: &Plan) -> bool {
        let recorded = Inputs::recorded(&self.dir).unwrap_or_default().checksums();
        let own: Vec<PathBuf> = command_files(plan).collect();
        let is_known = |(path, sum): &(PathBuf, u32)| own.contains(path) || recorded.contains(sum);
        plan.arguments() == other.arguments() && summed(command_files(other)).iter().all(is_known)
    }
}

/// The checksums of the checkpoints that `plan`'s test meets.
pub(crate) fn test_opponents(plan: &Plan) -> Vec<u32> {
    let all = plan.environments();
    checksums(&summed(manifests(all.iter().flat_map(|env| &env.recipe.eval.opponents))))
}

/// Without a script's interpreter, which may be replaced freely.
fn command_files(plan: &Plan) -> impl Iterator<Item = PathBuf> {
    let command = &plan.recipe.env.command;
    let has_script =
        command.iter().skip(1).map(Path::new).any(|word| word.is_absolute() && is_script(word));
    command.iter().skip(has_script.into()).map(PathBuf::from).filter(|word| word.is_absolute())
}

fn is_script(path: &Path) -> bool {
    path.extension()
        .is_some_and(|end| ["py", "js", "sh", "rb", "jl", "jar"].iter().any(|known| end == *known))
}

fn manifest(dir: &Path, which: Checkpoint) -> Option<PathBuf> {
    Some(RunFolder::open(dir).ok()?.checkpoint(which, &mut drop).ok()?.join(MANIFEST))
}

fn manifests<'a>(opponents: impl Iterator<Item = &'a Member>) -> impl Iterator<Item = PathBuf> {
    opponents.filter_map(|member| match Name::parse(&member.name)? {
        Name::Run(dir, which) => manifest(dir, which),
        _ => None,
    })
}

fn start_files(plan: &Plan) -> Vec<PathBuf> {
    let train = &plan.recipe.train;
    let model = Path::new(&plan.recipe.policy.model);
    if !train.init_from.is_empty() {
        let which = plan.init_checkpoint().ok();
        return which
            .and_then(|which| manifest(train.init_from.as_ref(), which))
            .into_iter()
            .collect();
    }
    let entries =
        fs::read_dir(model).into_iter().flatten().flatten().filter(|_| model.is_absolute());
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// A number for each file in `dir`. Reading a whole data set would take too long.
fn stamps(dir: &Path) -> Vec<u64> {
    let stamp = |name: String| {
        let about = fs::metadata(dir.join(&name)).ok()?;
        let time = about.modified().ok()?.duration_since(std::time::UNIX_EPOCH).ok()?;
        Some(seed::derive(&name, &[about.len(), time.as_nanos() as u64]))
    };
    let mut all =
        Vec::from_iter(files::file_names(dir).unwrap_or_default().into_iter().filter_map(stamp));
    all.sort_unstable();
    all
}

fn summed(paths: impl IntoIterator<Item = PathBuf>) -> Summed {
    let with_sum = |path: PathBuf| files::checksum(&path).ok().map(|sum| (path, sum));
    paths.into_iter().filter(|path| path.is_file()).filter_map(with_sum).collect()
}

fn checksums(files: &Summed) -> Vec<u32> {
    files.iter().map(|&(_, checksum)| checksum).collect()
}
