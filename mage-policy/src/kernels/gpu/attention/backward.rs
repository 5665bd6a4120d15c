//! Attention's backward pass: one kernel for the queries, and one for the keys and values, so that
//! each sum has one owner.

use cubecl::prelude::*;

use super::arguments::BackwardInputsLaunch;
use super::ordinary::backward::{mage_attend_back_keys, mage_attend_back_queries};
use super::plan::AttentionPlan;
use super::tensor::backward::{mage_tensor_attend_back_keys, mage_tensor_attend_back_queries};
use super::tiling::THREADS;
use crate::kernels::gpu::block::{LANES, Rows, ThreadBlock, launch, over_group};
use crate::kernels::gpu::cost::Cost;
use crate::kernels::gpu::device::Gpu;
use crate::kernels::gpu::memory::{Mat, Number};
use crate::kernels::{Attended, Qkv};

/// Rounds `d_out` to `rounded`, and writes its dot product with each head's output, which is the
/// weighted mean of the gradients of that head's attention weights (FlashAttention's D).
#[cube(launch_unchecked)]
fn mage_attend_means<E: Float>(
    d_out: &Rows<f32>,
    mixed: &Array<E>,
    rounded: &mut Array<E>,
    means: &mut Array<f32>,
    all_heads: usize,
    heads: usize,
    dim: usize,
    #[comptime] block: ThreadBlock,
    #[define(E)] _number: StorageType,
) {
    let head = CUBE_POS * block.groups + UNIT_POS as usize / LANES;
    let mut mean = 0.0f32;
    if head < all_heads {
        for i in range_stepped(UNIT_POS as usize % LANES, dim, LANES) {
            let d_mixed = E::cast_from(d_out.get(head / heads, head % heads * dim + i));
            rounded[head * dim + i] = d_mixed;
            mean += f32::cast_from(d_mixed) * f32::cast_from(mixed[head * dim + i]);
        }
    }
    mean = over_group(mean, false, block);
    if head < all_heads && (UNIT_POS as usize).is_multiple_of(LANES) {
        means[head] = mean;
    }
}

impl<R: Runtime> Gpu<R> {
    /// The gradients of the queries, keys and values.
    pub fn attention_back(
        &self,
        plan: &AttentionPlan,
        Qkv { queries, current, .. }: &Qkv<Mat>,
        Attended { mixed, lse }: &Attended<Mat>,
        d_out: &Mat,
    ) -> [Mat; 3] {
        let walks = &plan.unshared;
        let t = walks.tiling;
        let heads = self.design.shape.heads;
        let number = self.number.storage();
        let (lse, viewers) =
            lse.as_ref().zip(plan.viewers.as_ref()).expect("the pass was planned to learn");
        let rounded = self.pool.scratch(self.number, queries.shape());
        let means = self.pool.scratch(Number::F32, lse.shape());
        let block = ThreadBlock { groups: 4, planes: self.planes };
        launch!(
            mage_attend_means,
            self.grid(means.len().div_ceil(block.groups), block.threads()),
            Cost::over(2, [d_out, mixed, &rounded]),
            d_out.arg(),
            mixed.array(),
            rounded.array(),
            means.array(),
            means.len(),
            heads.queries,
            heads.dim,
            block,
            number,
        );

        let rows = current.keys.rows;
        let extra_rows = viewers.extra.as_ref().map_or(0, |extra| extra.rows);
        let d_queries = self.pool.scratch(Number::F32, queries.shape());
        let d_seen = [(); 2]
            .map(|()| self.pool.scratch(Number::F32, [rows + extra_rows, current.keys.columns]));
        let [d_keys, d_values] = &d_seen;
        macro_rules! inputs {
            () => {
                BackwardInputsLaunch::new(
                    queries.array(),
                    current.keys.array(),
                    current.values.array(),
                    rounded.array(),
                    lse.array(),
                    means.array(),
                    heads.scale,
                )
            };
        }
        macro_rules! back_by {
            ($for_queries:ident, $for_keys:ident) => {{
                let blocks = walks.tiles.rows * t.key_values;
                launch!(
                    $for_queries,
                    self.grid(blocks, THREADS),
                    plan.cost(walks, 3, &current.keys, &[queries, &rounded, &d_queries]),
                    inputs!(),
                    plan.paths(walks),
                    d_queries.array(),
                    blocks,
                    t,
                    number,
                );
                let blocks = viewers.stretches.rows * t.key_values;
                launch!(
                    $for_keys,
                    self.grid(blocks, THREADS),
                    plan.cost(walks, 4, &current.keys, &[queries, &rounded, d_keys, d_values]),
                    inputs!(),
                    viewers.tables(),
                    d_keys.array(),
                    d_values.array(),
                    blocks,
                    t.by_keys(),
                    number,
                );
            }};
        }
        match t.cores {
            Some(_) => back_by!(mage_tensor_attend_back_queries, mage_tensor_attend_back_keys),
            None => back_by!(mage_attend_back_queries, mage_attend_back_keys),
        }
        let [d_keys, d_values] = d_seen.map(|all| {
            let sums = all.rows(0, rows);
            if let Some(extra) = &viewers.extra {
                self.scatter_by(&sums, extra, &all.rows(rows, extra_rows), 1.0);
            }
            sums
        });
        [d_queries, d_keys, d_values]
    }
}
