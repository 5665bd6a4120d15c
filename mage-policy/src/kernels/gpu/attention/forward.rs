//! Attention's forward pass.

use cubecl::prelude::*;

use super::arguments::{KeySplitsLaunch, join};
use super::ordinary::forward::mage_attend;
use super::plan::{AttentionPlan, Walks};
use super::tensor::forward::mage_tensor_attend;
use super::tiling::THREADS;
use crate::kernels::gpu::block::{FLAT, launch};
use crate::kernels::gpu::cost::Cost;
use crate::kernels::gpu::device::Gpu;
use crate::kernels::gpu::memory::{Mat, Number};
use crate::kernels::{Attended, KeyValue};

#[cube(launch_unchecked)]
fn mage_join_shares<E: Float>(
    shares: &Array<f32>,
    share_lse: &Array<f32>,
    out: &mut Array<E>,
    lse: &mut Array<f32>,
    count: usize,
    all_heads: usize,
    dim: usize,
    #[define(E)] _number: StorageType,
) {
    let i = CUBE_POS * FLAT + UNIT_POS as usize;
    if i < all_heads * dim {
        let (value, log_total) = join(shares, share_lse, i, count, all_heads, dim);
        out[i] = E::cast_from(value);
        if i.is_multiple_of(dim) {
            lse[i / dim] = log_total;
        }
    }
}

impl<R: Runtime> Gpu<R> {
    pub fn attention(
        &self,
        plan: &AttentionPlan,
        queries: &Mat,
        seen: &KeyValue<Mat>,
    ) -> Attended<Mat> {
        let dim = plan.unshared.tiling.dim;
        let all_heads = queries.len() / dim;
        let earlier = plan.shared.as_ref().map_or(0, |shared| shared.splits);
        let count = earlier + plan.unshared.splits;
        let results = |number, count: usize| {
            let lse = self.pool.scratch(Number::F32, [count, all_heads]);
            (self.pool.scratch(number, [count * queries.rows, queries.columns]), lse)
        };
        let (mixed, lse) = results(self.number, 1);
        let shares = (count > 1).then(|| results(Number::F32, count));
        let (out, out_lse) = shares.as_ref().map_or((&mixed, &lse), |(a, b)| (a, b));
        let attend = |walks: &Walks, earlier: usize, joined: Option<&Mat>| {
            let t = walks.tiling;
            let blocks = walks.tiles.rows * t.key_values;
            let cost = || {
                let written = out.rows(0, walks.splits * queries.rows);
                let joining = joined.into_iter().flat_map(|joined| [out, joined]);
                plan.cost(walks, 2, &seen.keys, &Vec::from_iter(joining.chain([queries, &written])))
            };
            macro_rules! attend_by {
                ($kernel:ident, $written:expr, $other:expr) => {
                    launch!(
                        $kernel,
                        self.grid(blocks * walks.splits, THREADS),
                        cost(),
                        queries.array(),
                        seen.keys.array(),
                        seen.values.array(),
                        plan.paths(walks),
                        $written.array(),
                        out_lse.array(),
                        $other.array(),
                        KeySplitsLaunch::new(blocks, earlier, walks.splits, all_heads),
                        self.design.shape.heads.scale,
                        t,
                        joined.is_some(),
                        [self.number.storage(), $written.number.storage()],
                    )
                };
            }
            match (t.cores, joined) {
                (None, _) => attend_by!(mage_attend, out, joined.unwrap_or(&self.unused)),
                (Some(_), _) => {
                    let earlier_shares = joined.map_or(&self.unused, |_| out);
                    attend_by!(mage_tensor_attend, joined.unwrap_or(out), earlier_shares);
                }
            }
        };
        plan.shared.iter().for_each(|shared| attend(shared, 0, None));
        let joins = earlier > 0 && plan.unshared.splits == 1;
        attend(&plan.unshared, earlier, joins.then_some(&mixed));
        if plan.unshared.splits > 1 {
            launch!(
                mage_join_shares,
                self.flat(mixed.len()),
                Cost::over(4, [out, &mixed]),
                out.array(),
                out_lse.array(),
                mixed.array(),
                lse.array(),
                count,
                all_heads,
                dim,
                self.number.storage(),
            );
        }
        Attended { mixed, lse: (!joins).then_some(lse) }
    }
}
