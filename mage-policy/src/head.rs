//! The output head, run only where a token is drawn: on the allowed rows of the vocabulary under
//! constrained decoding, and in chunks otherwise.

use crate::Support;
use crate::decoder::{Decoder, Trained};
use crate::kernels::Side::{Plain, Transposed};
use crate::kernels::{Kernels, MASKED, Role, pad};

/// The most logits that one chunk holds.
pub(crate) const CHUNK_LOGITS: usize = 1 << 23;
const CHUNK_ROWS: usize = 512;

/// A place where a token is drawn. Equal asks share a distribution.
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
    rows: Vec<Ask<'a>>,
    /// The tokens that any row allows, ascending. Empty for the whole vocabulary.
    columns: Vec<u32>,
    /// Each ask's index and its row, sorted by row.
    pub members: Vec<(usize, u32)>,
}

pub(crate) fn chunks<'a>(asks: &[Ask<'a>], vocabulary: usize) -> Vec<Chunk<'a>> {
    let mut order: Vec<usize> = (0..asks.len()).collect();
    order.sort_by_key(|&index| asks[index]);
    let free = |index: usize| *asks[index].support == Support::Any;
    let mut chunks = Vec::new();
    for kind in order.chunk_by(|&a, &b| free(a) == free(b)) {
        let most = if free(kind[0]) {
            1 << (CHUNK_LOGITS / vocabulary).min(CHUNK_ROWS).ilog2()
        } else {
            CHUNK_ROWS
        };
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

/// What a chunk's backward pass reads.
pub(crate) struct HeadTape<M> {
    rows: Vec<u32>,
    hidden: M,
    /// The allowed tokens, and their rows of the head.
    allowed: Option<(Vec<u32>, M)>,
}

impl<K: Kernels> Decoder<'_, K> {
    /// A chunk's log-probabilities. `hidden` has a row for each of `outputs`.
    pub fn head(
        &self,
        chunk: &Chunk<'_>,
        outputs: &[u32],
        hidden: &K::Mat,
        temperature: f32,
    ) -> (K::Mat, HeadTape<K::Mat>) {
        let (k, table) = (self.kernels, self.weights[self.layout.head]);
        let rows =
            chunk.rows.iter().map(|ask| outputs.partition_point(|&node| node < ask.node) as u32);
        let rows = pad(k, rows.collect(), 0);
        let hidden = k.gather(hidden, &rows);
        let allowed = (!chunk.columns.is_empty()).then(|| {
            let tokens = pad(k, chunk.columns.clone(), 0);
            let weights = k.gather(table, &tokens);
            (tokens, weights)
        });
        let mask = allowed.as_ref().map(|(tokens, _)| {
            let mut mask = vec![MASKED; rows.len() * tokens.len()];
            for (mask, ask) in mask.chunks_mut(tokens.len()).zip(&chunk.rows) {
                ask.support
                    .listed()
                    .iter()
                    .for_each(|&token| mask[chunk.column(token) as usize] = 0.0);
            }
            k.upload(mask, [rows.len(), tokens.len()], Role::General)
        });
        let logits = k.matmul(
            Plain(&hidden),
            Transposed(allowed.as_ref().map_or(table, |(_, weights)| weights)),
        );
        (k.log_softmax(logits, temperature, mask.as_ref()), HeadTape { rows, hidden, allowed })
    }

    pub fn head_back(
        &self,
        tape: HeadTape<K::Mat>,
        d_logits: &K::Mat,
        d_hidden: &mut K::Mat,
        gradients: &mut Trained<K>,
    ) {
        let k = self.kernels;
        let weights =
            tape.allowed.as_ref().map_or(self.weights[self.layout.head], |(_, weights)| weights);
        k.scatter_add(d_hidden, &tape.rows, &k.matmul(Plain(d_logits), Plain(weights)));
        match (&mut gradients[self.layout.head], &tape.allowed) {
            (None, _) => {}
            (Some(d_table), None) => {
                k.matmul_add(d_table, Transposed(d_logits), Plain(&tape.hidden))
            }
            (Some(d_table), Some((tokens, _))) => {
                k.scatter_add(
                    d_table,
                    tokens,
                    &k.matmul(Transposed(d_logits), Plain(&tape.hidden)),
                );
            }
        }
    }
}
