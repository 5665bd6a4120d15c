//! The places where tokens are sampled, in chunks whose distributions are computed together.

use crate::policy::Support;

/// Stands in for the logit of a token that is not allowed. Finite, so that 0 × it is 0.
pub(crate) const MASKED: f32 = -1e30;

/// A place where a token is sampled. Equal asks share a distribution.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ask<'a> {
    pub support: &'a Support,
    pub node: u32,
}

/// The distinct nodes of `asks`, ascending.
pub(crate) fn outputs(asks: &[Ask<'_>]) -> Vec<u32> {
    let mut nodes: Vec<u32> = asks.iter().map(|ask| ask.node).collect();
    nodes.sort_unstable();
    nodes.dedup();
    nodes
}

/// Distributions that are computed together, one a row.
#[derive(Default)]
pub(crate) struct Chunk<'a> {
    pub rows: Vec<Ask<'a>>,
    /// The tokens that any row allows, ascending. Empty for the whole vocabulary.
    pub columns: Vec<u32>,
    /// Each ask's index and its row, sorted by row.
    pub members: Vec<(usize, u32)>,
}

/// A chunk has at most `free_rows` over the whole vocabulary, and `listed_rows` otherwise.
pub(crate) fn chunks<'a>(asks: &[Ask<'a>], free_rows: usize, listed_rows: usize) -> Vec<Chunk<'a>> {
    let mut order: Vec<usize> = (0..asks.len()).collect();
    order.sort_by_key(|&index| asks[index]);
    let free = |index: usize| *asks[index].support == Support::Any;
    let mut chunks = Vec::new();
    for kind in order.chunk_by(|&a, &b| free(a) == free(b)) {
        let most = if free(kind[0]) { free_rows } else { listed_rows };
        let rows: Vec<&[usize]> = kind.chunk_by(|&a, &b| asks[a] == asks[b]).collect();
        for rows in rows.chunks(most) {
            let mut chunk = Chunk::default();
            for (row, members) in (0..).zip(rows) {
                chunk.rows.push(asks[members[0]]);
                chunk.columns.extend_from_slice(asks[members[0]].support.listed());
                chunk.members.extend(members.iter().map(|&index| (index, row)));
            }
            chunk.columns.sort_unstable();
            chunk.columns.dedup();
            chunks.push(chunk);
        }
    }
    chunks
}

impl Chunk<'_> {
    /// What is added to the logits of its columns, in a matrix that may be padded to this shape.
    pub fn mask(&self, [rows, columns]: [usize; 2]) -> Vec<f32> {
        let mut mask = vec![MASKED; rows * columns];
        for (mask, ask) in mask.chunks_mut(columns).zip(&self.rows) {
            let listed = ask.support.listed().iter();
            listed.for_each(|&token| mask[self.column(token) as usize] = 0.0);
        }
        mask
    }

    pub fn column(&self, token: u32) -> u32 {
        if self.columns.is_empty() {
            token
        } else {
            self.columns.partition_point(|&t| t < token) as u32
        }
    }

    pub fn token(&self, column: u32) -> Option<u32> {
        if self.columns.is_empty() {
            Some(column)
        } else {
            self.columns.get(column as usize).copied()
        }
    }
}
