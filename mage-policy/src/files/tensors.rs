//! Safetensors files, read and written one tensor at a time so that no second copy of a model is
//! held.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use half::f16;
use rayon::prelude::*;
use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, View};
use serde::Deserialize;

use crate::error::{Error, Result};
use crate::files::documents::read_json;
use crate::model::spec::Spec;

pub(crate) const SINGLE: &str = "model.safetensors";
pub(crate) const INDEX: &str = "model.safetensors.index.json";
pub(super) const HEAD: &str = "lm_head.weight";
/// The format's own limit.
const MAX_HEADER: u64 = 100_000_000;
/// Few enough values to stay in the processor's cache until they are widened and checked.
const READ_AT_ONCE: usize = 1 << 16;

/// The files that the shard index at `path` lists.
pub(crate) fn shards(path: &Path) -> Result<BTreeSet<String>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: HashMap<String, String>,
    }
    let names: BTreeSet<String> = read_json::<Index>(path)?.weight_map.into_values().collect();
    match names.iter().find(|name| Path::new(name).file_name() != Some(name.as_ref())) {
        Some(name) => {
            Err(Error::file(path, format!("the shard `{name}` is not a plain file name")))
        }
        None => Ok(names),
    }
}

#[derive(Clone)]
struct TensorEntry {
    path: PathBuf,
    /// Where the file's data starts.
    start: u64,
    info: TensorInfo,
}

/// The tensors of one or more files, by name.
pub(crate) struct Archive {
    /// The file to blame for a missing tensor.
    path: PathBuf,
    entries: BTreeMap<String, TensorEntry>,
}

impl Archive {
    pub fn file(path: &Path) -> Result<Self> {
        Ok(Self {
            path: path.into(),
            entries: entries(path).map_err(|cause| Error::file(path, cause))?,
        })
    }

    /// A model folder's weights, single or sharded.
    pub fn model(dir: &Path) -> Result<Self> {
        let single = dir.join(SINGLE);
        let index = dir.join(INDEX);
        if single.exists() || !index.exists() {
            return Self::file(&single);
        }
        let mut entries = BTreeMap::new();
        for shard in shards(&index)? {
            entries.extend(Self::file(&dir.join(shard))?.entries);
        }
        Ok(Self { path: index, entries })
    }

    /// Renames the tensors, and drops those that `rename` gives no name.
    pub fn renamed(mut self, rename: impl Fn(&str) -> Option<String>) -> Self {
        let renamed = |(name, entry): (String, _)| Some((rename(&name)?, entry));
        self.entries = self.entries.into_iter().filter_map(renamed).collect();
        self
    }

    /// Ties the head to `embedding`: whichever of the two is stored is then found under both names.
    pub fn tied(mut self, embedding: &str) -> Self {
        for (name, other) in [(HEAD, embedding), (embedding, HEAD)] {
            if let Some(entry) = self.entries.get(other).cloned() {
                self.entries.entry(name.into()).or_insert(entry);
            }
        }
        self
    }

    /// Refuses a tensor that the model has no place for: ignoring it would load another model.
    pub fn check_all_used(&self, specs: &[Spec]) -> Result<()> {
        let used = specs.iter().map(|spec| spec.name.as_str()).chain([HEAD]);
        let used = used.map(String::from).collect();
        self.check_names(&used, "config.json has no place for its tensor")
    }

    pub fn has(&self, name: &str) -> bool {
        self.entries.contains_key(name)
    }

    /// Whether every matrix is stored in bf16.
    pub fn is_bf16(&self) -> bool {
        let mut matrices = self.entries.values().filter(|entry| entry.info.shape.len() > 1);
        matrices.all(|entry| entry.info.dtype == Dtype::BF16)
    }

    /// Whether it holds a head that is not the same as `embedding`.
    pub fn has_own_head(&self, embedding: &Spec) -> Result<bool> {
        let head = embedding.named(HEAD.into());
        Ok(self.has(HEAD)
            && self.has(&embedding.name)
            && self.read(&head)? != self.read(embedding)?)
    }

    pub(super) fn check_names(&self, used: &BTreeSet<String>, refusal: &str) -> Result<()> {
        match self.entries.iter().find(|(name, _)| !used.contains(*name)) {
            Some((name, entry)) => Err(Error::file(&entry.path, format!("{refusal} `{name}`"))),
            None => Ok(()),
        }
    }

    pub fn read(&self, spec: &Spec) -> Result<Vec<f32>> {
        let name = &spec.name;
        let entry = self
            .entries
            .get(name)
            .ok_or_else(|| Error::file(&self.path, format!("the tensor `{name}` is missing")))?;
        let fail = |cause: String| Error::file(&entry.path, format!("the tensor `{name}` {cause}"));
        let TensorInfo { dtype, shape, data_offsets: (from, _) } = &entry.info;
        if *shape != spec.dims {
            return Err(fail(format!(
                "has shape {shape:?}, but the configuration implies {:?}",
                spec.dims
            )));
        }
        let widen: fn(&[u8], &mut [f32]) = match dtype {
            Dtype::F32 => |bytes, out| convert(bytes, out, f32::from_le_bytes),
            Dtype::F16 => |bytes, out| convert(bytes, out, |b| f16::from_le_bytes(b).to_f32()),
            Dtype::BF16 => |bytes, out| {
                convert(bytes, out, |b| f32::from_bits(u32::from(u16::from_le_bytes(b)) << 16));
            },
            other => {
                return Err(fail(format!(
                    "has type {other:?}, which is not supported (BF16, F16 and F32 are)"
                )));
            }
        };
        let size = dtype.bitsize() / 8;
        let read = |first: usize, bytes: &mut [u8]| {
            let mut file = File::open(&entry.path)?;
            file.seek(SeekFrom::Start(entry.start + (from + first * size) as u64))?;
            file.read_exact(bytes)
        };
        let mut values = vec![0.0; spec.len()];
        let parts = values.par_chunks_mut(READ_AT_ONCE).enumerate();
        parts.try_for_each_init(Vec::new, |bytes, (part, out)| {
            bytes.resize(out.len() * size, 0);
            read(part * READ_AT_ONCE, bytes)
                .map_err(|error| fail(format!("cannot be read: {error}")))?;
            widen(bytes, out);
            match out.iter().fold(true, |all, value| all & value.is_finite()) {
                true => Ok(()),
                false => Err(fail("holds values that are not finite".into())),
            }
        })?;
        Ok(values)
    }
}

fn convert<const N: usize>(bytes: &[u8], out: &mut [f32], value: impl Fn([u8; N]) -> f32) {
    out.iter_mut().zip(bytes.as_chunks().0).for_each(|(out, &bytes)| *out = value(bytes));
}

fn entries(
    path: &Path,
) -> std::result::Result<BTreeMap<String, TensorEntry>, Box<dyn std::error::Error>> {
    let mut file = File::open(path)?;
    let size = file.metadata()?.len();
    let mut prefix = [0; 8];
    let header = file.read_exact(&mut prefix).map_or(u64::MAX, |()| u64::from_le_bytes(prefix));
    if header > MAX_HEADER.min(size.saturating_sub(8)) {
        return Err("it is truncated, or is not a safetensors file".into());
    }
    let metadata: Metadata = serde_json::from_reader(std::io::BufReader::new(file.take(header)))
        .map_err(|error| format!("its header is damaged: {error}"))?;
    let start = 8 + header;
    let data = metadata.data_len() as u64;
    if size - start < data {
        return Err(format!(
            "it is truncated: {} of its {data} bytes of tensors are there",
            size - start
        )
        .into());
    }
    let entry = |(name, info): (String, &TensorInfo)| {
        (name, TensorEntry { path: path.into(), start, info: info.clone() })
    };
    Ok(metadata.tensors().into_iter().map(entry).collect())
}

/// Writes each named tensor in f32, asking `values` for it only when its turn comes.
pub(crate) fn write<'a>(
    path: &Path,
    tensors: impl Iterator<Item = (String, usize, &'a Spec)>,
    values: &dyn Fn(usize) -> Result<Vec<f32>>,
) -> Result<()> {
    struct Lazy<'a> {
        id: usize,
        spec: &'a Spec,
        values: &'a dyn Fn(usize) -> Result<Vec<f32>>,
        failure: &'a RefCell<Option<Error>>,
    }
    impl View for Lazy<'_> {
        fn dtype(&self) -> Dtype {
            Dtype::F32
        }
        fn shape(&self) -> &[usize] {
            &self.spec.dims
        }
        fn data(&self) -> Cow<'_, [u8]> {
            let values = (self.values)(self.id).map_err(|error| self.failure.replace(Some(error)));
            bytemuck::cast_slice(&values.unwrap_or_default()).to_vec().into()
        }
        fn data_len(&self) -> usize {
            4 * self.spec.len()
        }
    }
    let failure = RefCell::new(None);
    let views =
        tensors.map(|(name, id, spec)| (name, Lazy { id, spec, values, failure: &failure }));
    let about = HashMap::from([("format".into(), "pt".into())]);
    let save = || -> std::result::Result<(), Box<dyn std::error::Error>> {
        // The library writes through a temporary file that only its owner can read.
        let usual = File::create(path)?.metadata()?.permissions();
        safetensors::serialize_to_file(views, Some(about), path)?;
        Ok(std::fs::set_permissions(path, usual)?)
    };
    let saved = save().map_err(|error| Error::write(path, error));
    failure.into_inner().map_or(saved, Err)
}
