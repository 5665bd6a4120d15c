//! LoRA's adapters, where they are not fused with their weight's matmul.

use cubecl::prelude::*;

use super::device::Gpu;
use super::memory::{Mat, Number};
use super::operands::{Matmul, each, projections};
use super::weights::{Gradient, Slabs};
use crate::device::Half;
use crate::kernels::Operand::{Plain, Transposed};
use crate::model::spec::Id;

impl<R: Runtime> Gpu<R> {
    /// Writes the adapters' terms into `outputs`, on tensor cores. The weights' matmul then adds to
    /// them: it is bound by its arithmetic, so reading them there costs next to nothing.
    pub(super) fn write_adapters<const N: usize>(
        &self,
        w: &Slabs<R>,
        x: &Mat,
        adapters: [[Id; 2]; N],
        outputs: &[Mat; N],
    ) {
        let [downs, ups] = [0, 1].map(|side| adapters.map(|pair| w.rounded(pair[side])));
        let lows = self.rounded_lows(x, &downs);
        let terms =
            each::<N>(|i| Matmul { out: &outputs[i], a: Plain(&lows[i]), b: Transposed(&ups[i]) });
        match self.library {
            Some(_) => terms.iter().for_each(|term| self.library_matmul(term, 1.0, false)),
            None => self.matmuls(&terms, 1.0, false),
        }
    }

    /// Adds the adapters' terms to `outputs`, in f32. Without `x`, the columns after each output
    /// already hold `x · Aᵀ`.
    pub(super) fn add_adapters<const N: usize>(
        &self,
        w: &Slabs<R>,
        x: Option<&Mat>,
        adapters: [[Id; 2]; N],
        outputs: &[Mat; N],
    ) {
        let settings = &self.design.settings;
        let [downs, ups] = [0, 1].map(|side| adapters.map(|pair| w.get(pair[side])));
        let lows = outputs.each_ref().map(|y| y.columns(y.columns, settings.lora_rank));
        if let Some(x) = x {
            self.matmuls(&projections(&lows, x, &downs), 1.0, false);
        }
        let term = |i| Matmul { out: &outputs[i], a: Plain(&lows[i]), b: Transposed(&ups[i]) };
        self.matmuls(&each::<N>(term), settings.adapter_scale(), true);
    }

    /// Each `x · Aᵀ` times the adapters' scale, in 16 bits and with the rank padded.
    fn rounded_lows<const N: usize>(&self, x: &Mat, downs: &[Mat; N]) -> [Mat; N] {
        let room = self.design.adapter_rows();
        let all = self.aligned(self.number, [x.rows, N * room]);
        let lows = std::array::from_fn(|i| all.columns(i * room, room));
        self.matmuls(&projections(&lows, x, downs), self.design.settings.adapter_scale(), false);
        lows
    }

    /// Adds to the adapters' gradients, and fills the columns after each of `d_ys` with the gradient
    /// of `x · Aᵀ`.
    pub(super) fn adapters_back<const N: usize>(
        &self,
        w: &Slabs<R>,
        x: &Mat,
        adapters: [[Id; 2]; N],
        d_ys: &[Mat; N],
        gradient: &Gradient,
    ) {
        let sides =
            |get: &dyn Fn(Id) -> Mat| [0, 1].map(|side| adapters.map(|pair| get(pair[side])));
        let d_adapters = sides(&|id| gradient.get(id).expect("an adapter trains"));
        // B starts at 0, and in f16 the gradient that passes through it would underflow.
        let on_tensor_cores = self.number == Number::Half(Half::Bf16)
            && d_ys.iter().chain([x]).all(|y| self.suits_tensor_cores(&Plain(y), &Transposed(y)));
        if on_tensor_cores {
            self.back_in_bf16(x, sides(&|id| w.rounded(id)), d_ys, d_adapters, gradient.unscale);
        } else {
            self.back_in_f32(x, sides(&|id| w.get(id)), d_ys, d_adapters, gradient.unscale);
        }
    }

    fn back_in_bf16<const N: usize>(
        &self,
        x: &Mat,
        [downs, ups]: [[Mat; N]; 2],
        d_ys: &[Mat; N],
        [d_downs, d_ups]: [[Mat; N]; 2],
        unscale: f32,
    ) {
        let room = self.design.adapter_rows();
        let scale = self.design.settings.adapter_scale();
        let lows = self.rounded_lows(x, &downs);
        let d_lows = d_ys.each_ref().map(|d_y| d_y.columns(d_y.columns, room));
        let d_low = |i: usize| Matmul { out: &d_lows[i], a: Plain(&d_ys[i]), b: Plain(&ups[i]) };
        self.matmuls(&each::<N>(d_low), scale, false);

        for (sum, d_down) in self.sums_over_rows([x; N], &d_lows).iter().zip(&d_downs) {
            self.add_parts(d_down, sum, true, unscale);
        }
        for (sum, d_up) in self.sums_over_rows(d_ys.each_ref(), &lows).iter().zip(&d_ups) {
            self.add_parts(d_up, sum, false, unscale);
        }
    }

    /// Each `wideᵀ · narrow`, in parts.
    fn sums_over_rows<const N: usize>(&self, wides: [&Mat; N], narrows: &[Mat; N]) -> [Mat; N] {
        let height: usize = wides.iter().map(|wide| wide.columns).sum();
        let parts = self.narrow_splits(height, wides[0].rows);
        let all = self.aligned(Number::F32, [parts * height, narrows[0].columns]).into_parts(parts);
        let mut next = 0;
        let sums = wides.map(|wide| {
            next += wide.columns;
            all.rows(next - wide.columns, wide.columns)
        });
        let sum = |i| Matmul { out: &sums[i], a: Transposed(wides[i]), b: Plain(&narrows[i]) };
        self.matmuls(&each::<N>(sum), 1.0, false);
        sums
    }

    fn back_in_f32<const N: usize>(
        &self,
        x: &Mat,
        [downs, ups]: [[Mat; N]; 2],
        d_ys: &[Mat; N],
        [d_downs, d_ups]: [[Mat; N]; 2],
        unscale: f32,
    ) {
        let settings = &self.design.settings;
        let rank = settings.lora_rank;
        let room = self.design.adapter_rows();
        let narrow = || {
            let all = self.pool.scratch(Number::F32, [x.rows, N * room]);
            let all = if rank < room { self.zeroed(all) } else { all };
            std::array::from_fn::<_, N, _>(|i| all.columns(i * room, rank))
        };
        let lows = narrow();
        let d_lows = narrow();
        let d_low = |i| Matmul { out: &d_lows[i], a: Plain(&d_ys[i]), b: Plain(&ups[i]) };
        let d_down = |i| Matmul { out: &d_downs[i], a: Transposed(&d_lows[i]), b: Plain(x) };
        let d_up = |i| Matmul { out: &d_ups[i], a: Transposed(&d_ys[i]), b: Plain(&lows[i]) };
        self.matmuls(&projections(&lows, x, &downs), settings.adapter_scale(), false);
        self.matmuls(&each::<N>(d_low), settings.adapter_scale(), false);
        self.matmuls(&each::<N>(d_down), unscale, true);
        self.matmuls(&each::<N>(d_up), unscale, true);
        for (d_y, d_low) in d_ys.iter().zip(&d_lows) {
            self.copy(&d_y.columns(d_y.columns, room), &d_low.columns(0, room));
        }
    }
}
