//! The matmuls of one launch, as its kernel sees them.

use cubecl::prelude::*;

use crate::kernels::gpu::memory::Mat;
use crate::kernels::gpu::operands::Matmul;

/// The most matmuls in one launch: those of queries, keys and values.
const MOST: usize = 3;

/// Where one matmul's matrices start in their buffers, and its sizes.
#[derive(CubeLaunch, CubeType)]
pub(super) struct MatmulPart {
    pub a: usize,
    pub b: usize,
    pub out: usize,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    /// The column scales of a quantised `b`.
    pub scales: usize,
    /// Its adapter's A and B.
    pub down: usize,
    pub up: usize,
    pub first_block: usize,
    /// The tiles that share its columns.
    pub across: usize,
}

#[cube]
fn one_of(place: usize, first: usize, second: usize, third: usize) -> usize {
    select(place == 0, first, select(place == 1, second, third))
}

/// The matmul that `block` works on.
#[cube]
pub(super) fn part_of(parts: &Sequence<MatmulPart>, block: usize) -> MatmulPart {
    let x = parts.index(0usize);
    let y = parts.index(1usize);
    let z = parts.index(2usize);
    let place = select(block >= z.first_block, 2usize, select(block >= y.first_block, 1usize, 0));
    MatmulPart {
        a: one_of(place, x.a, y.a, z.a),
        b: one_of(place, x.b, y.b, z.b),
        out: one_of(place, x.out, y.out, z.out),
        m: one_of(place, x.m, y.m, z.m),
        n: one_of(place, x.n, y.n, z.n),
        k: one_of(place, x.k, y.k, z.k),
        scales: one_of(place, x.scales, y.scales, z.scales),
        down: one_of(place, x.down, y.down, z.down),
        up: one_of(place, x.up, y.up, z.up),
        first_block: one_of(place, x.first_block, y.first_block, z.first_block),
        across: one_of(place, x.across, y.across, z.across),
    }
}

/// `matmuls` with any `adapters`, and the blocks that they take if each has a tile of a result. Tiles
/// are this `high`, and each matmul has its number of them `across`.
pub(super) fn parts<R: Runtime>(
    matmuls: &[Matmul<'_>],
    adapters: &[[Mat; 2]],
    high: usize,
    across: &[usize],
) -> (SequenceArg<R, MatmulPart>, usize) {
    let alike = |x: &Mat, y: &Mat| x.shares_buffer(y) && x.stride == y.stride;
    let first = &matmuls[0];
    let mut parts = SequenceArg::new();
    let mut blocks = 0;
    for (place, Matmul { out, a, b }) in matmuls.iter().enumerate() {
        let [m, k] = a.size();
        let [inner, n] = b.size();
        assert!(out.shape() == [m, n] && inner == k && alike(out, first.out));
        let [a, b] = [a.mat(), b.mat()];
        assert!(alike(a, first.a.mat()) && alike(b, first.b.mat()));
        let [down, up] =
            adapters.get(place).map_or([0; 2], |pair| pair.each_ref().map(|x| x.offset));
        let scales = b.code_form().0;
        parts.push(MatmulPartLaunch::new(
            a.offset,
            b.offset,
            out.offset,
            m,
            n,
            k,
            scales,
            down,
            up,
            blocks,
            across[place],
        ));
        blocks += m.div_ceil(high) * across[place];
    }
    for _ in matmuls.len()..MOST {
        parts.push(MatmulPartLaunch::new(0, 0, 0, 0, 1, 0, 0, 0, 0, blocks, 1));
    }
    (parts, blocks)
}
