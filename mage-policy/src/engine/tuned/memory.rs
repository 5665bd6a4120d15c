//! The memory that the tuned engine takes, worked out before any is allocated.

use crate::device::{Backend, Half};
use crate::engine::footprint::Footprint;
use crate::model::spec::{Kind, Spec};
use crate::model::{Bits, Design};
use crate::settings::{Moments, Precision};

impl Footprint {
    pub(super) fn of(design: &Design, available: Option<u64>) -> Self {
        let sizes = ModelSizes::of(design);
        let KernelBytes { weights, training, decoding, backward } =
            match design.settings.is_tuned_gpu() {
                true => sizes.on_tuned_gpu(design),
                false => sizes.on_cpu(design),
            };
        let trains = u64::from(design.settings.training);
        let kept = design.layout.frozen_layers as u64;
        let row = 2 * sizes.cache_row();
        let cached = sizes.layers - kept;
        let frozen = (kept * row + kept.min(1) * 4 * sizes.width) * design.kept_rows() as u64;
        let trained = design.layout.trained_parameters() as u64;
        Self {
            parked: u64::from(design.parks_reference) * trained * sizes.number,
            weights,
            training: trains * training,
            kept: frozen + design.traced_rows as u64 * sizes.traced_row(design),
            sampling: decoding + cached * row * design.cache_rows() as u64,
            activations: trains * backward,
            available,
            cache_tokens: design.cache_rows(),
            micro_batch: design.settings.micro_batch,
            tuned: true,
            tuned_lacks: None,
            precision: match design.half {
                _ if design.settings.precision != Precision::Auto => design.settings.precision,
                None if design.is_integer_cpu() => Precision::Int8,
                None => Precision::F32,
                Some(Half::Bf16) => Precision::Bf16,
                Some(Half::F16) => Precision::F16,
            },
        }
    }
}

/// What depends on the set of kernels.
struct KernelBytes {
    weights: u64,
    training: u64,
    /// A decoding step's own work, without the cache.
    decoding: u64,
    backward: u64,
}

/// A model's sizes, in elements.
pub(super) struct ModelSizes {
    layers: u64,
    width: u64,
    pub queries: u64,
    pub keys: u64,
    pub ffn: u64,
    /// The bytes of what matmuls read.
    pub number: u64,
    /// The rows of the largest micro-batch of a backward pass.
    rows: u64,
}

impl ModelSizes {
    pub fn of(Design { shape, settings, half, .. }: &Design) -> Self {
        let heads = shape.heads;
        Self {
            layers: shape.layers as u64,
            width: shape.width as u64,
            queries: (heads.queries * heads.dim) as u64,
            keys: (heads.key_values * heads.dim) as u64,
            ffn: shape.ffn as u64,
            number: if half.is_some() { 2 } else { 4 },
            rows: settings.micro_batch.max(settings.context) as u64,
        }
    }

    /// The bytes of one cached key or value of one layer.
    pub fn cache_row(&self) -> u64 {
        self.keys * self.number
    }

    /// The bytes of one token in the cache.
    pub fn cache_token(&self) -> u64 {
        2 * self.layers * self.cache_row()
    }

    /// The bytes that are kept of one token's forward pass.
    pub fn traced_row(&self, design: &Design) -> u64 {
        let layers = self.layers - design.layout.frozen_layers as u64 - 1;
        layers * design.matmul_outputs_row() as u64 + 4 * self.width
    }

    fn on_tuned_gpu(&self, design: &Design) -> KernelBytes {
        let Self { layers, width, queries, keys, ffn, number, rows } = *self;
        let Design { shape, layout, settings, .. } = design;
        let total = |bytes: &dyn Fn(&Spec) -> u64| {
            layout.tensors.iter().map(|spec| spec.len() as u64 * bytes(spec)).sum::<u64>()
        };
        let working = |spec: &Spec| if spec.is_large() { number } else { 4 };
        let moments = if settings.moments == Moments::Bf16 { 4 } else { 8 };
        let training = |spec: &Spec| {
            let master = if working(spec) < 4 { 4 } else { 0 };
            let has_reference = spec.trains && settings.reference && !design.parks_reference;
            u64::from(spec.is_stepped()) * (master + moments)
                + u64::from(has_reference) * working(spec)
        };
        let spare = design.adapter_rows() as u64;
        let weight = |spec: &Spec| {
            let [rows, columns] = spec.shape.map(|size| size as u64);
            match (design.bits(spec).filter(|_| spec.is_large()), spec.kind) {
                (Some(bits), _) => 4 * bits.words(spec.shape) as u64,
                (None, Kind::Matrix) => number * (rows + spare) * columns,
                // Tensor cores read a copy of an adapter.
                (None, Kind::Down) => 4 * rows * columns + 2 * spare * columns,
                (None, Kind::Up) => 4 * rows * columns + 2 * spare * rows,
                (None, _) => working(spec) * rows * columns,
            }
        };
        let angles = 4 * (settings.context * shape.heads.dim) as u64;

        // Each row's bytes: what one layer keeps, what passes through it, and its backward pass.
        let projected = queries + 2 * keys + 3 * spare;
        let output = if design.half == Some(Half::Bf16) { 2 } else { 4 };
        let kept = 4 * 2 * width
            + output * (2 * (ffn + spare) + u64::from(shape.qk_norm) * projected)
            + number * (2 * width + 2 * queries + 2 * keys + ffn);
        let passing = 4 * width + output * (width + u64::from(!shape.qk_norm) * projected);
        let back = 4 * (3 * width + ffn) + number * (width + 2 * ffn);
        let learning = layers - layout.frozen_layers as u64;
        let taped = if settings.recompute { 4 * width * learning + kept } else { kept * learning };
        let logits = |rows: u64| (design.head_rows as u64).min(rows) * shape.vocabulary as u64;
        // For the library, the weights of projections that read one input are widened together.
        let widens = layout.tensors.iter().any(|spec| design.bits(spec).is_some())
            && settings.device.backend == Backend::Cuda;
        let widened = u64::from(widens) * number * width * projected.max(2 * (ffn + spare));
        let step = settings.micro_batch.min(design.cache_rows()) as u64;
        KernelBytes {
            weights: layout.tensors.iter().map(weight).sum::<u64>() + angles,
            training: total(&training),
            decoding: step * (kept + passing) + 4 * logits(step) + widened,
            backward: total(&|spec| 4 * u64::from(spec.trains))
                + rows * (taped + passing + back)
                + (4 + number) * logits(rows)
                + widened,
        }
    }

    fn on_cpu(&self, design: &Design) -> KernelBytes {
        let Self { layers, keys, number, rows, .. } = *self;
        let Design { shape, layout, settings, .. } = design;
        let lanes = design.training_lanes().min(rayon::current_num_threads()) as u64;
        let is_narrow = design.has_bf16_base && settings.precision == Precision::Auto;
        let number = if is_narrow { 2 } else { number };
        let bytes = |spec: &Spec| match design.bits(spec).filter(|_| spec.is_large()) {
            Some(Bits::Eight) => spec.len() as u64,
            Some(Bits::Four) => spec.len() as u64 * 9 / 16,
            None if spec.is_large() && !spec.trains => spec.len() as u64 * number,
            None => spec.len() as u64 * 4,
        };
        let layer = design.layer_row() as u64;
        let logits = (design.head_rows as u64).min(rows) * shape.vocabulary as u64;
        let work = 2 * rows * layer + logits;
        let kept = rows * design.taped_row() as u64 / 4;
        let trained = layout.trained_parameters() as u64;
        let stepped = layout.tensors.iter().filter(|spec| spec.is_stepped());
        let stepped: u64 = stepped.map(|spec| spec.len() as u64).sum();
        KernelBytes {
            weights: layout.tensors.iter().map(bytes).sum(),
            training: 4 * (2 * stepped + u64::from(settings.reference) * trained),
            decoding: 4 * (rows * layers * 2 * keys + work),
            backward: 4 * lanes * (trained + kept + work),
        }
    }
}
