//! A file of variants and seeds to compare.

use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::Config;
use crate::error::{Error, Result};
use crate::layers::{Layer, MAX_ITEMS, Source, read_seeds, take};

/// A configuration file with more keys: `seeds`, `[variants.NAME]`, `[grid]` and `[tests.NAME]`.
///
/// The rest of the file holds for every variant. The grid gives keys a list of values each, and
/// every variant is run with every combination. A test changes how each finished run is evaluated.
#[derive(Clone, Debug)]
pub struct Experiment {
    seeds: Vec<u64>,
    variants: Vec<(String, Config)>,
    tests: Vec<(String, Layer)>,
}

impl Experiment {
    /// Reads the file and checks every variant and test. `overrides` hold for every variant.
    pub fn file(path: &Path, overrides: &[impl AsRef<str>]) -> Result<Self> {
        let source = Source::read(path)?;
        let mut common = source.table()?;
        let seeds = read_seeds(&source, &mut common)?.map(|(seeds, _)| seeds);
        let variants = sections(&source, &mut common, "variants")?;
        let tests = sections(&source, &mut common, "tests")?;
        let mut axes = Vec::new();
        take(&mut common, "grid")
            .map(|grid| read_axes(&source, "", grid, &mut axes))
            .transpose()?;
        let (Some(seeds), false) = (seeds, variants.is_empty() && axes.is_empty()) else {
            let needs = "an experiment needs `seeds`, and a `[variants.NAME]` or a `[grid]`";
            return Err(Error::read(path, needs));
        };
        let variants = cross(variants, &axes).ok_or_else(|| {
            Error::read(path, format!("its grid gives more than {MAX_ITEMS} variants"))
        })?;
        let common = Layer::read(&source, common)?;
        let top = Layer::overrides(overrides)?;
        let layers = variants.iter().chain(&tests).map(|(_, layer)| layer).chain([&common, &top]);
        if let Some(entry) = layers.filter_map(|layer| layer.entries.get("seed")).next_back() {
            return Err(Error::Input(format!(
                "{}: an experiment has `seeds` instead",
                entry.origin
            )));
        }
        let build = |(name, variant): (String, Layer)| {
            Ok((name, Config::of([common.clone(), variant, top.clone()])?))
        };
        let variants = variants.into_iter().map(build).collect::<Result<_>>()?;
        let experiment = Self { seeds, variants, tests };
        for (_, config) in experiment.variants() {
            let tests = experiment.tests(config)?;
            let mut tested =
                tests.iter().map(|(_, test)| test).chain(tests.is_empty().then_some(config));
            if let Some(untested) = tested.find(|test| test.recipe.eval.tasks == 0) {
                return Err(untested.error("eval.tasks", "an experiment needs at least one task"));
            }
            experiment.runs(config)?;
        }
        Ok(experiment)
    }

    /// Applies `change` to each variant, for example to give it parts of your own.
    pub fn map(mut self, change: impl Fn(&Config) -> Result<Config>) -> Result<Self> {
        for (_, config) in &mut self.variants {
            *config = change(config)?;
        }
        Ok(self)
    }

    /// Each variant's name and configuration, in the file's order.
    pub fn variants(&self) -> impl Iterator<Item = (&str, &Config)> {
        self.variants.iter().map(|(name, config)| (name.as_str(), config))
    }

    /// Each seed, and `variant` with that seed.
    pub fn runs(&self, variant: &Config) -> Result<Vec<(u64, Config)>> {
        self.seeds
            .iter()
            .map(|&seed| Ok((seed, variant.with(&[format!("seed={seed}")])?)))
            .collect()
    }

    /// Each test's name, and `run` as that test evaluates it. Empty if the file has no tests.
    pub fn tests(&self, run: &Config) -> Result<Vec<(&str, Config)>> {
        let mut tests = Vec::new();
        for (name, test) in &self.tests {
            let config = run.evaluating(test.clone())?;
            let evaluates = |key: &&str| key.starts_with("eval.") || key.starts_with("meta.");
            if let Some(key) = test.entries.keys().copied().find(|key| !evaluates(key)) {
                return Err(config.error(key, "a test may set only `eval` and `meta` keys"));
            }
            tests.push((name.as_str(), config));
        }
        Ok(tests)
    }
}

/// One key's values, each as a name and a layer.
type Axis = Vec<(String, Layer)>;

/// Adds an axis for each list within `value`, whose key is `name`.
fn read_axes(
    source: &Source,
    name: &str,
    value: Spanned<DeValue<'_>>,
    axes: &mut Vec<Axis>,
) -> Result<()> {
    let origin = source.origin(value.span().start);
    match value.into_inner() {
        DeValue::Table(table) => table.into_iter().try_for_each(|(key, value)| {
            read_axes(
                source,
                format!("{name}.{}", key.get_ref()).trim_start_matches('.'),
                value,
                axes,
            )
        }),
        DeValue::Array(values) if !values.is_empty() => {
            let point = |value: &Spanned<DeValue<'_>>| {
                let key = Spanned::new(value.span(), name.to_owned().into());
                let layer = Layer::read(source, DeTable::from_iter([(key, value.clone())]))?;
                Ok((
                    format!("{name}={}", source.text[value.span()].trim_matches(['"', '\''])),
                    layer,
                ))
            };
            axes.push(values.iter().map(point).collect::<Result<_>>()?);
            Ok(())
        }
        _ => Err(Error::Input(format!("{origin}: in the grid, `{name}` needs a list of values"))),
    }
}

/// Every variant at every point of the grid, unless that is too many.
fn cross(mut variants: Axis, axes: &[Axis]) -> Option<Axis> {
    if variants.is_empty() {
        variants.push(Default::default());
    }
    for axis in axes {
        if variants.len() * axis.len() > MAX_ITEMS {
            return None;
        }
        let at = |(name, layer): &(String, Layer), (point, more): &(String, Layer)| {
            let mut layer = layer.clone();
            layer.extend(more.clone());
            if !more.presets.is_empty() {
                layer = Layer { entries: layer.entries, ..more.clone() };
            }
            (if name.is_empty() { point.clone() } else { format!("{name}, {point}") }, layer)
        };
        variants =
            variants.iter().flat_map(|one| axis.iter().map(|point| at(one, point))).collect();
    }
    Some(variants)
}

/// Takes the tables `[kind.NAME]` out of `table`.
fn sections(source: &Source, table: &mut DeTable<'_>, kind: &str) -> Result<Vec<(String, Layer)>> {
    let Some(all) = take(table, kind) else { return Ok(Vec::new()) };
    let wrong = |value: &Spanned<DeValue<'_>>| {
        source
            .error(value.span().start, format!("expected up to {MAX_ITEMS} tables `[{kind}.NAME]`"))
    };
    let named = all.get_ref().as_table().filter(|named| named.len() <= MAX_ITEMS);
    let mut sections = Vec::new();
    for (name, value) in named.ok_or_else(|| wrong(&all))? {
        let settings = value.get_ref().as_table().ok_or_else(|| wrong(value))?;
        sections.push((name.get_ref().to_string(), Layer::read(source, settings.clone())?));
    }
    Ok(sections)
}
