//! Random streams named by a path of integers, so that no generator state is ever shared or saved.

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

/// Folds a purpose and a path, such as (run seed, update, group, member), into one seed.
pub fn derive(purpose: &str, path: &[u64]) -> u64 {
    let words = purpose.bytes().map(u64::from).chain([u64::MAX]).chain(path.iter().copied());
    words.fold(0, |state, word| mix(mix(state) ^ word))
}

/// The random number generator whose seed [`derive()`] gives for `purpose` and `path`.
pub fn rng(purpose: &str, path: &[u64]) -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(derive(purpose, path))
}

/// SplitMix64's step. Tasks are defined by it, so it must never change.
fn mix(x: u64) -> u64 {
    let x = x.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}
