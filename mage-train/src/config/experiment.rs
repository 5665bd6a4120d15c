//! A file of variants and seeds to compare.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use super::Config;
use super::layer::Layer;
use super::source::Source;
use crate::Error;
use crate::error::Result;

/// The most seeds, variants or tests.
const MAX_ITEMS: usize = 1000;

/// A configuration file with three more keys: `seeds`, `[variants.NAME]` and `[tests.NAME]`.
///
/// The rest of the file holds for every variant. A test changes how each finished run is evaluated.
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
        let (mut seeds, mut variants, mut tests) = (None, Vec::new(), Vec::new());
        let mut common = DeTable::new();
        for (key, value) in source.table()? {
            let origin = source.origin(key.span().start);
            match key.get_ref().to_lowercase().as_str() {
                "seeds" => seeds = Some(read_seeds(value, &origin)?),
                "variants" => variants.extend(sections(&source, "variants", value)?),
                "tests" => tests.extend(sections(&source, "tests", value)?),
                _ => drop(common.insert(key, value)),
            }
        }
        let (Some(seeds), false) = (seeds, variants.is_empty()) else {
            return Err(Error::read(path, "an experiment needs `seeds` and a `[variants.NAME]`"));
        };
        let (common, top) = (source.layer(common)?, Layer::overrides(overrides)?);
        let layers = variants.iter().chain(&tests).map(|(_, layer)| layer).chain([&common, &top]);
        if let Some(entry) = layers.filter_map(|layer| layer.entries.get("seed")).next_back() {
            return Err(Error::Input(format!(
                "{}: an experiment has `seeds` instead",
                entry.origin
            )));
        }
        let build = |(name, own): (String, Layer)| {
            let mut layer = common.clone();
            layer.entries.extend(own.entries);
            layer.bases = if own.bases.is_empty() { layer.bases } else { own.bases };
            Ok((name, Config::build(layer, overrides)?))
        };
        let variants = variants.into_iter().map(build).collect::<Result<_>>()?;
        let experiment = Self { seeds, variants, tests };
        for (_, config) in experiment.variants() {
            let tests = experiment.tests(config)?;
            let mut tested =
                tests.iter().map(|(_, test)| test).chain(tests.is_empty().then_some(config));
            if let Some(untested) = tested.find(|test| test.values.eval.tasks == 0) {
                return Err(untested.error("eval.tasks", "an experiment needs at least one task"));
            }
            experiment.runs(config)?;
        }
        Ok(experiment)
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
            let mut layer = run.layer.clone();
            layer.entries.extend(test.entries.clone());
            let config = Config::build(layer, &[""; 0])?;
            let evaluates = |key: &&str| key.starts_with("eval.") || key.starts_with("meta.");
            if let Some(key) = test.entries.keys().copied().find(|key| !evaluates(key)) {
                return Err(config.error(key, "a test may set only `eval` and `meta` keys"));
            }
            tests.push((name.as_str(), config));
        }
        Ok(tests)
    }
}

fn read_seeds(value: Spanned<DeValue<'_>>, origin: &str) -> Result<Vec<u64>> {
    let seeds = Vec::<u64>::deserialize(ValueDeserializer::from(value)).ok().filter(|seeds| {
        (1..=MAX_ITEMS).contains(&seeds.len()) && BTreeSet::from_iter(seeds).len() == seeds.len()
    });
    let wanted = format!("1 to {MAX_ITEMS} different whole numbers, such as [0, 1, 2]");
    seeds.ok_or_else(|| Error::Input(format!("{origin}: `seeds` must be {wanted}")))
}

/// The tables `[kind.NAME]`.
fn sections(
    source: &Source,
    kind: &str,
    all: Spanned<DeValue<'_>>,
) -> Result<Vec<(String, Layer)>> {
    let wrong = |value: &Spanned<DeValue<'_>>| {
        let origin = source.origin(value.span().start);
        Error::Input(format!("{origin}: expected up to {MAX_ITEMS} tables `[{kind}.NAME]`"))
    };
    let named = all.get_ref().as_table().filter(|named| named.len() <= MAX_ITEMS);
    let mut sections = Vec::new();
    for (name, value) in named.ok_or_else(|| wrong(&all))? {
        let settings = value.get_ref().as_table().ok_or_else(|| wrong(value))?;
        sections.push((name.get_ref().to_string(), source.layer(settings.clone())?));
    }
    Ok(sections)
}
