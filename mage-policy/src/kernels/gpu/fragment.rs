//! The tensor cores' fragments of 16 by 16, which a warp holds in registers.
//!
//! A thread has four pairs of neighbours of each. They lie in the same places in a left side and in
//! the sums, so one matmul's result is the next one's operand without leaving the registers.

use cubecl::cmma::{MatrixIdent, MmaDefinition};
use cubecl::features::MmaConfig;
use cubecl::prelude::*;

use super::block::LANES;
use super::memory::Number;

/// The side of a fragment.
pub(super) const SIDE: usize = 16;
/// The 16-bit numbers in the widest load, and half a side.
pub(super) const WIDE: usize = 8;
/// Those of a fragment that a thread holds.
pub(super) const PAIRS: usize = 4;

pub(super) type Pair<E> = Vector<E, Const<2>>;
pub(super) type Wide<E> = Vector<E, Const<WIDE>>;
/// A [`Wide`] on its way to a tile. Were it held as numbers, NVRTC would unpack it at once, and so
/// wait for it.
pub(super) type Load = Vector<u32, Const<4>>;

/// A device's tensor cores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Cores {
    /// The terms that one instruction adds to a sum.
    depth: usize,
}

impl Cores {
    pub fn of<R: Runtime>(client: &ComputeClient<R>, number: Number) -> Option<Self> {
        let has = &client.features().matmul;
        let half = number.storage();
        let cd_type = Number::F32.storage();
        let form = |k| MmaConfig { a_type: half, b_type: half, cd_type, m: 16, n: 8, k };
        let depth = [16, 8].into_iter().find(|&k| has.mma.contains(&form(k)))?;
        (number.bytes() == 2 && has.ldmatrix.contains(&half))
            .then_some(Self { depth: depth as usize })
    }
}

/// How a tile in shared memory is read as a side of a matmul.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct TileView {
    /// The loads from one row to the next.
    pub pitch: usize,
    pub is_left: bool,
    /// Whether neighbours in memory are neighbours in the sum.
    pub runs_deep: bool,
}

/// The row of a fragment that this thread's pair number `pair` is in.
#[cube]
pub(super) fn row_of(pair: usize) -> usize {
    UNIT_POS as usize % LANES / 4 + pair % 2 * WIDE
}

/// The first of its two columns.
#[cube]
pub(super) fn column_of(pair: usize) -> usize {
    UNIT_POS as usize % 4 * 2 + pair / 2 * WIDE
}

/// The fragment whose rows of a left side, or columns of a right, start at `outer`, and whose terms
/// start at `term`.
#[cube]
pub(super) fn fragment<E: Float>(
    tile: &SharedMemory<Wide<E>>,
    outer: usize,
    term: usize,
    #[comptime] side: TileView,
) -> Array<Pair<E>> {
    // Each eight lanes name the rows of a quarter.
    let lane = UNIT_POS as usize % LANES;
    let fast = lane / WIDE % 2 * WIDE;
    let slow = lane / SIDE * WIDE;
    let across = if comptime!(side.is_left) { fast } else { slow };
    let deep = if comptime!(side.is_left) { slow } else { fast };
    let at = if comptime!(side.runs_deep) {
        (outer + across + lane % WIDE) * side.pitch + term / WIDE + deep / WIDE
    } else {
        (term + deep + lane % WIDE) * side.pitch + outer / WIDE + across / WIDE
    };
    MmaDefinition::<E, E, f32>::new(SIDE, WIDE, SIDE).load_matrix::<Wide<E>, Const<2>>(
        &tile.slice(at, at + 1),
        MatrixIdent::A,
        PAIRS,
        comptime!(!side.runs_deep),
    )
}

#[cube]
fn some<E: Float>(
    pairs: &Array<Pair<E>>,
    #[comptime] first: usize,
    #[comptime] count: usize,
) -> Array<Pair<E>> {
    let mut taken = Array::<Pair<E>>::new(count);
    #[unroll]
    for i in 0..count {
        taken[i] = pairs[first + i];
    }
    taken
}

/// Fragments of sums, one after another.
#[derive(CubeType)]
pub(super) struct Fragments {
    pub pairs: Array<Pair<f32>>,
    #[cube(comptime)]
    cores: Cores,
}

#[cube]
impl Fragments {
    pub fn zeros(#[comptime] count: usize, #[comptime] cores: Cores) -> Fragments {
        let mut pairs = Array::<Pair<f32>>::new(comptime!(PAIRS * count));
        #[unroll]
        for i in 0..comptime!(PAIRS * count) {
            pairs[i] = Pair::<f32>::new(0.0);
        }
        Fragments { pairs, cores }
    }

    /// Adds `left · right` to fragment number `place`.
    pub fn add<E: Float>(
        &mut self,
        #[comptime] place: usize,
        left: &Array<Pair<E>>,
        right: &Array<Pair<E>>,
    ) {
        let depth = comptime!(self.cores.depth);
        let each = comptime!(depth / WIDE);
        let instruction = MmaDefinition::<E, E, f32>::new(SIDE, WIDE, depth);
        #[unroll]
        for half in 0..2usize {
            let first = comptime!(PAIRS * place + 2 * half);
            let mut sums = some::<f32>(&self.pairs, first, 2usize);
            #[unroll]
            for part in 0..comptime!(SIDE / depth) {
                let a = some::<E>(left, comptime!(2 * part), comptime!(2 * each));
                let b = some::<E>(right, comptime!(2 * half + part), each);
                instruction.execute_inplace(&a, &b, &mut sums);
            }
            self.pairs[first] = sums[0];
            self.pairs[first + 1] = sums[1];
        }
    }

    /// Fragment number `place`, as a left side.
    pub fn rounded<E: Float>(&self, #[comptime] place: usize) -> Array<Pair<E>> {
        let mut left = Array::<Pair<E>>::new(PAIRS);
        #[unroll]
        for pair in 0..PAIRS {
            left[pair] = Pair::<E>::cast_from(self.pairs[PAIRS * place + pair]);
        }
        left
    }
}
