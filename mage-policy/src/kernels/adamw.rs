//! AdamW's arithmetic on the host. A GPU's kernel and Burn's tensors each need their own form of it.

use crate::policy::AdamW;

/// One step's constants.
#[derive(Clone, Copy)]
pub(crate) struct AdamStep {
    pub learning_rate: f32,
    /// What weight decay multiplies each weight by.
    pub decay: f32,
    /// What clipping by the global norm multiplies the gradient by.
    pub clip: f32,
    pub betas: [f32; 2],
    /// The bias corrections, `1 − βᵗ`.
    pub corrections: [f32; 2],
    pub eps: f32,
    /// Seeds the stochastic rounding of bf16 moments. It follows from the step's number, so that a
    /// resumed run rounds alike.
    pub seed: u32,
}

impl AdamStep {
    /// Step number `count`, from 1, for a gradient of this `norm`.
    pub fn new(settings: &AdamW, count: u64, norm: f32) -> Self {
        let AdamW { learning_rate, weight_decay, max_norm, betas, eps, .. } = *settings;
        Self {
            learning_rate,
            decay: 1.0 - learning_rate * weight_decay,
            clip: (max_norm / (norm + 1e-6)).min(1.0),
            betas,
            corrections: betas.map(|beta| (1.0 - f64::from(beta).powf(count as f64)) as f32),
            eps,
            seed: crc32fast::hash(&count.to_le_bytes()),
        }
    }

    /// Takes one entry of a clipped gradient into its two moments.
    #[inline(always)]
    pub fn update_moments(&self, gradient: f32, mean: &mut f32, square: &mut f32) {
        let [beta1, beta2] = self.betas;
        *mean = beta1 * *mean + (1.0 - beta1) * gradient;
        *square = beta2 * *square + (1.0 - beta2) * gradient * gradient;
    }

    /// What the first moment is divided by, given the second.
    #[inline(always)]
    pub fn denominator(&self, square: f32) -> f32 {
        (square / self.corrections[1]).sqrt() + self.eps
    }
}
