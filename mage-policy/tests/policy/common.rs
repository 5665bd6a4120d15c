//! Models, batches and comparisons that the tests share.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mage_policy::{AdamW, Blueprint, Decoding, Error, Model, OnDownload, Policy, Request};
use mage_policy::{Response, Sample, Sampling, Score, Scores, Settings, Tiny};
use safetensors::SafeTensors;
use serde_json::Value;
use tempfile::TempDir;

pub const FAMILIES: [&str; 5] = ["llama", "qwen2", "qwen3", "granitemoehybrid", "smollm3"];
/// Those that only the Burn module runs.
pub const OTHER_FAMILIES: [&str; 7] =
    ["gpt2", "mistral", "gemma3_text", "phi3", "olmo3", "lfm2", "qwen3_5_text"];
/// The values of `Settings::portable`.
pub const KERNELS: [bool; 2] = [false, true];

pub type Named = BTreeMap<String, Vec<f32>>;

pub fn fixture(family: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(family)
}

/// Two layers with random weights and grouped key-value heads. `head_dim` follows the width.
pub fn two_layers() -> Tiny {
    let mut tiny = Tiny::default();
    [tiny.layers, tiny.width, tiny.kv_heads, tiny.head_dim, tiny.ffn] = [2, 64, 2, 0, 128];
    tiny.rope_theta = 1e4;
    tiny.induction = false;
    tiny
}

pub fn scratch() -> TempDir {
    tempfile::tempdir().unwrap()
}

pub fn copy_of(family: &str) -> TempDir {
    let dir = scratch();
    for file in fs::read_dir(fixture(family)).unwrap().map(Result::unwrap) {
        fs::write(dir.path().join(file.file_name()), fs::read(file.path()).unwrap()).unwrap();
    }
    dir
}

pub fn quiet() -> OnDownload {
    Arc::new(|_, _, _| {})
}

pub fn settings(portable: bool, lora_rank: usize) -> Settings {
    let mut settings = Settings::default();
    settings.portable = portable;
    settings.lora_rank = lora_rank;
    settings.lora_alpha = 5.0;
    settings.context = 256;
    settings.cache_tokens = 4096;
    settings
}

pub fn open(dir: &Path, settings: &Settings) -> Result<Model, Error> {
    Model::load(Blueprint::pretrained(dir.to_str().unwrap(), &quiet())?, settings)
}

pub fn load(family: &str, settings: &Settings) -> Model {
    open(&fixture(family), settings).unwrap()
}

pub fn save(model: &impl Policy) -> TempDir {
    let dir = scratch();
    model.save(dir.path()).unwrap();
    dir
}

pub fn resume(dir: &Path, settings: &Settings) -> Result<Model, Error> {
    Model::load(Blueprint::saved(dir, None, &quiet())?, settings)
}

pub fn texts(texts: &[&str]) -> Vec<String> {
    texts.iter().map(|&text| text.into()).collect()
}

/// A loss's derivatives, differing from token to token. `fixtures/make.py` has the same.
pub fn slopes(sample: usize, token: usize, _: Score) -> Score {
    let logprob = (((sample + 2 * token) % 5) as f32 - 1.5) / 4.0;
    Score { logprob, entropy: 0.1 * (token % 3) as f32 }
}

/// Prompts that repeat, extend one another and share nothing, each asked in several forms.
pub struct Questions {
    prompts: Vec<Vec<u32>>,
    choices: [Vec<String>; 2],
}

impl Questions {
    pub fn new(model: &impl Policy) -> Self {
        let rules = "You hold one card. Bet or pass.\n";
        let texts = [
            format!("{rules}Your card is the king."),
            format!("{rules}Your card is the queen."),
            format!("{rules}Your card is the king. The pot holds 12 chips. What now?"),
            "Go".into(),
            format!("{rules}Your card is the jack, and the other player has bet twice."),
        ];
        let prompts = texts.iter().cycle().take(18).map(|text| model.encode(text).unwrap());
        let choices = [&["bet 1", "bet 10", "bet 2", "pass"][..], &["say […]", "fold"]];
        Self { prompts: prompts.collect(), choices: choices.map(self::texts) }
    }

    pub fn requests(&self) -> Vec<Request<'_>> {
        let mut forms = [
            Decoding::free(5),
            Decoding::one_of(&self.choices[0]),
            Decoding::one_of(&self.choices[1]),
        ];
        forms[2].max_tokens = 3;
        forms[2].thinking = 2;
        let asked = (0..).zip(&self.prompts).zip(forms.into_iter().cycle());
        asked.map(|((seed, prompt), form)| Request::new(prompt, form, seed)).collect()
    }
}

pub struct Batch {
    pub prompts: Vec<Vec<u32>>,
    pub responses: Vec<Response>,
}

impl Batch {
    pub fn drawn(model: &mut impl Policy, temperature: f32) -> Self {
        let questions = Questions::new(model);
        let responses = model.sample(&questions.requests(), &Sampling::new(temperature)).unwrap();
        Self { prompts: questions.prompts, responses }
    }

    pub fn samples(&self) -> Vec<Sample<'_>> {
        let pairs = self.prompts.iter().zip(&self.responses);
        pairs.map(|(prompt, response)| Sample { prompt, response }).collect()
    }

    pub fn logprobs(&self, model: &mut impl Policy) -> Vec<f32> {
        logprobs(&model.score(&self.samples(), 1.0).unwrap())
    }

    /// As they were when it was drawn.
    pub fn drawn_logprobs(&self) -> Vec<f32> {
        self.responses.iter().flat_map(|response| response.logprobs.clone()).collect()
    }

    pub fn gradient(&self, model: &mut Model) -> Named {
        model.backward(&self.samples(), 1.0, &slopes).unwrap();
        model.gradient().unwrap()
    }

    pub fn train(&self, model: &mut impl Policy, steps: usize) {
        for _ in 0..steps {
            model.backward(&self.samples(), 1.0, &slopes).unwrap();
            model.step(&AdamW::new(0.01)).unwrap();
        }
    }
}

/// `count` responses to one prompt, each from its own seed.
pub fn draw(
    model: &mut Model,
    decoding: Decoding<'_>,
    sampling: Sampling,
    count: u64,
) -> Vec<Response> {
    let prompt = model.encode("Bet or pass.").unwrap();
    let requests: Vec<_> = (0..count).map(|seed| Request::new(&prompt, decoding, seed)).collect();
    model.sample(&requests, &sampling).unwrap()
}

pub fn logprobs(scores: &Scores) -> Vec<f32> {
    scores.iter().flatten().map(|score| score.logprob).collect()
}

pub fn entropies(scores: &Scores) -> Vec<f32> {
    scores.iter().flatten().map(|score| score.entropy).collect()
}

/// The largest difference, or NaN if there is one.
pub fn gap(a: &[f32], b: &[f32]) -> f32 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).unwrap()
}

pub fn root_mean_square(a: &[f32], b: &[f32]) -> f32 {
    assert_eq!(a.len(), b.len());
    (a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f32>() / a.len() as f32).sqrt()
}

#[track_caller]
pub fn assert_close(found: &[f32], expected: &[f32], tolerance: f32, case: impl Debug) {
    let gap = gap(found, expected);
    assert!(gap <= tolerance, "{case:?} is off by {gap}");
}

#[track_caller]
pub fn assert_all_close(found: &Named, expected: &Named, tolerance: f32, case: impl Debug) {
    assert_eq!(Vec::from_iter(found.keys()), Vec::from_iter(expected.keys()), "{case:?}");
    for (name, expected) in expected {
        assert_close(&found[name], expected, tolerance, (&case, name));
    }
}

#[track_caller]
pub fn assert_refused<T>(result: Result<T, Error>, words: &[&str]) -> Error {
    let Err(error) = result else { panic!("accepted, where {words:?} was due") };
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{words:?} in: {error}");
    error
}

/// The tensors of an f32 file.
pub fn read_tensors(path: &Path) -> Named {
    let bytes = fs::read(path).unwrap();
    let floats = |data: &[u8]| data.as_chunks().0.iter().map(|&b| f32::from_le_bytes(b)).collect();
    let file = SafeTensors::deserialize(&bytes).unwrap();
    file.iter().map(|(name, view)| (name.into(), floats(view.data()))).collect()
}

/// Overwrites one tensor of an f32 file.
pub fn write_tensor(path: &Path, name: &str, values: &[f32]) {
    let mut bytes = fs::read(path).unwrap();
    let (header, metadata) = SafeTensors::read_metadata(&bytes).unwrap();
    let (from, to) = metadata.info(name).unwrap().data_offsets;
    let new: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
    bytes[8 + header..][from..to].copy_from_slice(&new);
    fs::write(path, bytes).unwrap();
}

/// The tensors that train.
pub fn trained(model: &impl Policy) -> Named {
    read_tensors(&save(model).path().join("weights.safetensors"))
}

pub fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

pub fn set_json(path: &Path, key: &str, value: impl Into<Value>) {
    let mut json = read_json(path);
    json[key] = value.into();
    fs::write(path, json.to_string()).unwrap();
}
