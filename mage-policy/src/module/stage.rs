//! The tokens of one call to a module, and where each stands in its sequence.

use crate::model::draws::MASKED;

/// Rows of tokens, padded at their ends. Each carries on a row of the stage before it.
pub(crate) struct TokenStage {
    pub rows: Vec<StageRow>,
    /// The length of the longest row.
    pub length: usize,
    /// Whether the sequences pass the length at which LongRoPE changes its frequencies.
    pub is_long: bool,
}

pub(crate) struct StageRow {
    /// Its row in the stage before.
    pub parent: usize,
    /// The position of its first token.
    pub start: usize,
    pub tokens: Vec<u32>,
    /// The position of the token in each column of the stages before, or `None` for padding.
    earlier: Vec<Option<u32>>,
}

impl StageRow {
    /// The position in every column so far, or `None` for padding, in a stage of this `length`.
    fn columns(&self, length: usize) -> impl Iterator<Item = Option<u32>> {
        let own = (0..length).map(|i| (i < self.tokens.len()).then_some((self.start + i) as u32));
        self.earlier.iter().copied().chain(own)
    }
}

impl TokenStage {
    /// Each of `rows` is its parent, and its tokens.
    pub fn new<'t>(
        before: Option<&Self>,
        rows: impl IntoIterator<Item = (usize, &'t [u32])>,
        is_long: bool,
    ) -> Self {
        let row = |(parent, tokens): (usize, &[u32])| {
            let (start, earlier) = before.map_or((0, Vec::new()), |before| {
                let row = &before.rows[parent];
                (row.start + row.tokens.len(), row.columns(before.length).collect())
            });
            StageRow { parent, start, tokens: tokens.into(), earlier }
        };
        let rows: Vec<StageRow> = rows.into_iter().map(row).collect();
        let length = rows.iter().map(|row| row.tokens.len()).max().unwrap_or(0);
        Self { rows, length, is_long }
    }

    /// Its tokens and its padding.
    pub fn size(&self) -> usize {
        self.rows.len() * self.length
    }

    /// `[rows, length]`: a value for each token, from its row and its index, and 0 for padding.
    pub fn each_token(&self, value: impl Fn(&StageRow, usize) -> usize) -> Vec<usize> {
        let mut values = vec![0; self.size()];
        for (values, row) in values.chunks_mut(self.length).zip(&self.rows) {
            (0..row.tokens.len()).for_each(|index| values[index] = value(row, index));
        }
        values
    }

    pub fn positions(&self) -> Vec<usize> {
        self.each_token(|row, index| row.start + index)
    }

    /// `[rows, length, columns]`: 0 where a token sees a column, and far below that elsewhere.
    pub fn mask(&self, window: Option<usize>) -> Vec<f32> {
        let mut mask = Vec::new();
        for row in &self.rows {
            let columns: Vec<Option<u32>> = row.columns(self.length).collect();
            for own in row.start..row.start + self.length {
                let seen = (own + 1).saturating_sub(window.unwrap_or(usize::MAX))..=own;
                let sees =
                    |column: &Option<u32>| column.is_some_and(|at| seen.contains(&(at as usize)));
                mask.extend(columns.iter().map(|column| if sees(column) { 0.0 } else { MASKED }));
            }
        }
        mask
    }
}
