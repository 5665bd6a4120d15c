//! Sampling. Streams advance together in batches, and share a row for as long as they agree.

use std::sync::Arc;

use burn::tensor::Tensor;
use burn::tensor::backend::Backend;
use rand::RngExt;

use super::batches::common_length;
use super::forward::{Bound, rows_of};
use super::plan::ModuleDesign;
use super::storage::download;
use crate::engine::interface::Stream;
use crate::error::{Error, Result};
use crate::kernels::SamplePoint;
use crate::kernels::cpu::{Cpu, Matrix};
use crate::model::draws::{self, Ask};
use crate::module::{CausalLm, TokenStage};
use crate::policy::{Sampling, Support};

/// A common beginning that is shorter than this costs less to compute in every row.
const WORTH_A_STAGE: usize = 8;

/// A stream in a batch.
struct Writer {
    stream: usize,
    /// Its prompt, and what it has written.
    tokens: Vec<u32>,
    /// How many of those are in the cache, and in which row.
    fed: usize,
    row: usize,
}

pub(super) struct ModuleGeneration<'a, B: Backend, M> {
    pub model: Bound<B, M>,
    pub design: &'a ModuleDesign,
    pub sampling: &'a Sampling,
}

impl<B: Backend, M: CausalLm<B>> ModuleGeneration<'_, B, M> {
    pub fn run(&self, streams: &mut [Stream<'_>]) -> Result<()> {
        // A sequence that grows long starts again among the long ones.
        for is_long in [false, true] {
            let writer = |(index, stream): (usize, &Stream<'_>)| Writer {
                stream: index,
                tokens: [stream.prompt, stream.written()].concat(),
                fed: 0,
                row: 0,
            };
            let mut waiting: Vec<Writer> = streams.iter().enumerate().map(writer).collect();
            waiting.retain(|writer| self.goes_on(writer, streams, is_long));
            waiting.sort_by(|a, b| a.tokens.cmp(&b.tokens));
            while !waiting.is_empty() {
                let count = self.fitting(&waiting, streams);
                self.run_batch(waiting.drain(..count).collect(), streams, is_long)?;
            }
        }
        Ok(())
    }

    fn goes_on(&self, writer: &Writer, streams: &[Stream<'_>], is_long: bool) -> bool {
        streams[writer.stream].cursor.support().is_some()
            && (writer.tokens.len() > self.design.long_after) == is_long
    }

    /// How many of the first have room in the cache, were each to take a row and write all it may.
    fn fitting(&self, waiting: &[Writer], streams: &[Stream<'_>]) -> usize {
        let settings = &self.design.settings;
        let mut longest_prompt = 0;
        let mut longest_response = 0;
        let fits = |(writer, rows): &(&Writer, usize)| {
            longest_prompt = longest_prompt.max(writer.tokens.len());
            longest_response = longest_response.max(streams[writer.stream].cursor.longest());
            rows * (longest_prompt + longest_response) <= settings.cache_tokens
                && *rows <= settings.micro_batch
        };
        waiting.iter().zip(1..).take_while(fits).count().max(1)
    }

    fn run_batch(
        &self,
        mut writers: Vec<Writer>,
        streams: &mut [Stream<'_>],
        is_long: bool,
    ) -> Result<()> {
        let layers = self.model.module.layers();
        let mut caches = vec![Vec::new(); layers];
        let mut before: Option<Arc<TokenStage>> = None;
        let mut unread = writers.iter().map(|writer| writer.tokens.len()).max().unwrap_or(0);
        while !writers.is_empty() {
            streams.iter().try_for_each(Stream::check_interrupt)?;
            // In this order those of a row, and those that stay together, are neighbours.
            writers.sort_by(|a, b| (a.row, &a.tokens[a.fed..]).cmp(&(b.row, &b.tokens[b.fed..])));
            let length = self.next_length(&writers, unread);
            let mut rows = Vec::new();
            for writer in &mut writers {
                let end = writer.tokens.len().min(writer.fed + length);
                let row = (writer.row, &writer.tokens[writer.fed..end]);
                if rows.last() != Some(&row) {
                    rows.push(row);
                }
                writer.row = rows.len() - 1;
                writer.fed = end;
            }
            let stage = Arc::new(TokenStage::new(before.as_deref(), rows, is_long));
            unread = unread.saturating_sub(stage.length);
            let hidden = self.model.stage(&stage, None, 0..layers, &mut caches);
            self.sample(&stage, hidden, &mut writers, streams)?;
            writers.retain(|writer| self.goes_on(writer, streams, is_long));
            before = Some(stage);
        }
        Ok(())
    }

    /// The most tokens that each reads next: first all that they have in common, then the rest of
    /// the prompts, of which `unread` columns are left, and from there on one at a time.
    fn next_length(&self, writers: &[Writer], unread: usize) -> usize {
        let micro_batch = self.design.settings.micro_batch;
        let pending =
            |index: usize| (writers[index].row, &writers[index].tokens[writers[index].fed..]);
        let (first, last) = (pending(0), pending(writers.len() - 1));
        let common = common_length(first.1, last.1);
        if first.0 == last.0 && common >= unread.min(WORTH_A_STAGE) {
            return common.clamp(1, micro_batch);
        }
        let rows = 1 + (1..writers.len()).filter(|&i| pending(i) != pending(i - 1)).count();
        unread.min(micro_batch / rows).max(1)
    }

    /// Samples a token for each writer that has no token left to read.
    fn sample(
        &self,
        stage: &TokenStage,
        hidden: Tensor<B, 2>,
        writers: &mut [Writer],
        streams: &mut [Stream<'_>],
    ) -> Result<()> {
        let ready = writers.iter_mut().filter(|writer| writer.fed == writer.tokens.len());
        let mut ready: Vec<&mut Writer> = ready.collect();
        let support = |writer: &&mut Writer| {
            streams[writer.stream].cursor.support().expect("finished streams have left")
        };
        let supports: Vec<Support> = ready.iter().map(support).collect();
        let ask = |(writer, support): (&&mut Writer, _)| {
            let node = writer.row * stage.length + stage.rows[writer.row].tokens.len() - 1;
            Ask { support, node: node as u32 }
        };
        let asks: Vec<Ask<'_>> = ready.iter().zip(&supports).map(ask).collect();
        for chunk in draws::chunks(&asks, self.design.head_rows, self.design.head_rows) {
            let rows = hidden.clone().select(0, rows_of(&chunk, &self.model.device));
            let table = self.model.logprobs(&chunk, rows, self.sampling.temperature)?;
            let shape = table.dims();
            let table = download(table)?;
            if table.iter().any(|logprob| logprob.is_nan()) {
                return Err(Error::Failed("the model's logits are not finite".into()));
            }
            let point = |&(member, row): &(usize, u32)| SamplePoint {
                row,
                uniform: streams[ready[member].stream].rng.random(),
            };
            let points = Vec::from_iter(chunk.members.iter().map(point));
            let sampled = Cpu::all()
                .sample(
                    &Matrix::new(table, shape),
                    !chunk.columns.is_empty(),
                    &points,
                    self.sampling,
                )
                .data;
            for (&(member, _), &[column, logprob]) in
                chunk.members.iter().zip(sampled.as_chunks().0)
            {
                let writer = &mut ready[member];
                let stream = &mut streams[writer.stream];
                let token = chunk.token(column as u32).expect("it sampled a column");
                stream.cursor.accept(token, logprob);
                writer.tokens.extend(&stream.written()[writer.fed - stream.prompt.len()..]);
            }
        }
        Ok(())
    }
}
