//! What a model is, as plain data: its shape and tensors, and the tree of tokens that it reads.

pub(crate) mod architecture;
pub(crate) mod draws;
pub(crate) mod families;
mod fields;
pub(crate) mod layout;
pub(crate) mod paged;
pub(crate) mod rotary;
pub(crate) mod shape;
pub(crate) mod sharing;
pub(crate) mod slice;
pub(crate) mod spec;
pub(crate) mod start;
pub(crate) mod tiny;
pub(crate) mod tree;

use self::layout::Tensors;
use self::paged::PAGE;
use self::shape::Shape;
use self::spec::{Kind, Spec};
use crate::device::Half;
use crate::settings::{Precision, Settings};

/// The most weights of a model whose matmuls are too small for threads to share one.
pub(crate) const SMALL_MODEL: usize = 4_000_000;
/// Bytes of gradients that running slices side by side may add.
const LANE_GRADIENTS: usize = 1 << 30;
/// Bytes of activations that such slices may hold between them.
const LANE_ACTIVATIONS: usize = 1 << 32;

/// The size of a quantised weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Bits {
    Eight = 8,
    Four = 4,
}

impl Bits {
    /// The 32-bit words of a row on a GPU: its codes, in 4 bits a byte for each 16, and its scale.
    pub fn row_words(self, columns: usize) -> usize {
        let codes = columns.next_multiple_of(16) * self as usize / 32;
        let multipliers = if self == Self::Four { columns.div_ceil(64) } else { 0 };
        (codes + multipliers + 1).next_multiple_of(8)
    }

    /// Those of a matrix, which begins with a scale for each column.
    pub fn words(self, [rows, columns]: [usize; 2]) -> usize {
        columns.next_multiple_of(16) + rows * self.row_words(columns)
    }
}

/// All that stays the same through the life of a model on the tuned engine.
pub(crate) struct Design {
    pub shape: Shape,
    pub layout: Tensors,
    /// With every size decided.
    pub settings: Settings,
    /// The type of frozen weights, the cache and the inputs of matmuls, where that is not f32.
    pub half: Option<Half>,
    /// Whether the frozen weights are read from bf16, which the CPU then keeps them in.
    pub has_bf16_base: bool,
    /// The most distributions over the whole vocabulary that are held at once.
    pub head_rows: usize,
    /// The most rows of a rollout whose forward pass is kept for the backward pass.
    pub traced_rows: usize,
    /// Whether the reference stays in the host's memory, but for the passes that read it.
    pub parks_reference: bool,
    /// The bytes that the plan comes to.
    #[cfg_attr(not(feature = "cubecl"), allow(dead_code, reason = "only a GPU keeps to it"))]
    pub budget: u64,
}

impl Design {
    /// Whether its matmuls are too small for threads to share one.
    pub fn is_small(&self) -> bool {
        self.layout.parameters() <= SMALL_MODEL
    }

    /// The size of the layers' frozen weights, if they are quantised. Left to choose, the CPU takes 8
    /// bits for a base whose matmuls take most of the time.
    fn layer_bits(&self) -> Option<Bits> {
        let Settings { precision, lora_rank, .. } = self.settings;
        match precision {
            Precision::Int4 => Some(Bits::Four),
            Precision::Int8 => Some(Bits::Eight),
            Precision::Auto
                if self.settings.is_tuned_cpu() && lora_rank > 0 && !self.is_small() =>
            {
                Some(Bits::Eight)
            }
            _ => None,
        }
    }

    /// Whether the CPU multiplies its base in integers. It then keeps activations for a backward pass
    /// in bf16, which is finer than the gradients that they meet.
    pub fn is_integer_cpu(&self) -> bool {
        self.settings.is_tuned_cpu() && self.layer_bits().is_some()
    }

    /// What a large, frozen tensor is quantised to. The embedding and the head keep 8 bits, since
    /// their error goes straight into the logits.
    pub fn bits(&self, spec: &Spec) -> Option<Bits> {
        self.layer_bits().map(|bits| if spec.kind == Kind::Matrix { bits } else { Bits::Eight })
    }

    /// The most slices that a backward pass runs side by side, each with a gradient of its own.
    pub fn training_lanes(&self) -> usize {
        let by_gradients = 1 + LANE_GRADIENTS / (4 * self.layout.trained_parameters());
        let rows = self.settings.micro_batch.max(self.settings.context);
        let by_activations = LANE_ACTIVATIONS / (rows * self.taped_row());
        by_gradients.min(by_activations.max(1))
    }

    /// The elements of one token's activations in one layer, on the CPU.
    pub fn layer_row(&self) -> usize {
        let heads = self.shape.heads;
        4 * self.shape.width + 3 * ((heads.queries + heads.key_values) * heads.dim + self.shape.ffn)
    }

    /// The bytes that the CPU holds of one token until its backward pass.
    pub fn taped_row(&self) -> usize {
        let layer = match (self.settings.recompute, self.is_integer_cpu()) {
            (true, _) => 4 * self.shape.width,
            (false, true) => self.matmul_outputs_row(),
            (false, false) => 4 * self.layer_row(),
        };
        (self.shape.layers - self.layout.frozen_layers) * layer
    }

    /// The bytes of those of one token's activations in one layer that take a matmul to compute.
    pub fn matmul_outputs_row(&self) -> usize {
        let Shape { width, heads, ffn, qk_norm, .. } = self.shape;
        let projected = (heads.queries + heads.key_values) * heads.dim;
        let elements = 2 * (width + projected + ffn) + usize::from(qk_norm) * projected;
        elements * if self.is_integer_cpu() { 2 } else { 4 }
    }

    /// The cache's rows: whole pages, and enough for the longest sequence.
    pub fn cache_rows(&self) -> usize {
        self.settings.cache_tokens.max(self.settings.context).next_multiple_of(PAGE as usize)
    }

    /// The tokens that the frozen layers' results are kept for. All that the cache holds fills half, so that starting
    /// afresh when they are full at most doubles the work.
    pub fn kept_rows(&self) -> usize {
        2 * self.cache_rows()
    }

    /// The rows in a page of those. The CPU wastes none, and a GPU reads keys in runs.
    pub fn kept_page(&self) -> u32 {
        if self.settings.is_tuned_cpu() { 1 } else { PAGE }
    }

    /// The rows that a GPU keeps below each weight for its adapter's A: the rank, padded so that
    /// tensor cores can take the whole.
    pub fn adapter_rows(&self) -> usize {
        self.settings.lora_rank.next_multiple_of(16)
    }
}
