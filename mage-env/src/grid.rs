//! Sets of cells on the 6 × 6 board of both puzzles. Bit `row * SIDE + column` is one cell.

pub(crate) const SIDE: usize = 6;
pub(crate) const CELLS: usize = SIDE * SIDE;

/// The set that holds only `cell`.
pub(crate) const fn bit(cell: usize) -> u64 {
    1 << cell
}

/// The cells of `set`, in reading order.
pub(crate) fn cells(mut set: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let cell = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(cell)
    })
}
