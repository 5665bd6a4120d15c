//! Text to tokens and back. Only the chat template can produce a special token.

use std::sync::{OnceLock, PoisonError, RwLock};

use foldhash::{HashMap, HashSet};
use serde_json::Value;
use tokenizers::{OffsetReferential, OffsetType};

use super::calls::{CallForm, CallReader};
use super::chat::Marks;
use super::json::LONG_NUMBER;
use super::template::{self, Template};
use super::{vocabulary, words};
use crate::error::{Error, Result};
use crate::files::documents::{self, Documents};
use crate::policy::Chat;
use crate::settings::Settings;

/// The most lines, or parts of chats, whose tokens are cached.
const CACHED_LINES: usize = 1 << 16;
/// The most whole prompts whose tokens are cached.
const CACHED_PROMPTS: usize = 1 << 12;

/// The tokens of texts already seen. It is emptied once it has `MOST` texts.
#[derive(Default)]
struct TokenCache<const MOST: usize>(RwLock<HashMap<String, Vec<u32>>>);

impl<const MOST: usize> TokenCache<MOST> {
    /// Adds the tokens of each of `texts` to `ids`, and calls `encode` only for a new one.
    fn append<'t>(
        &self,
        texts: impl IntoIterator<Item = &'t str>,
        ids: &mut Vec<u32>,
        encode: impl Fn(&str) -> Result<Vec<u32>>,
    ) -> Result<()> {
        let read = || self.0.read().unwrap_or_else(PoisonError::into_inner);
        let mut known = read();
        for text in texts {
            if let Some(tokens) = known.get(text) {
                ids.extend_from_slice(tokens);
                continue;
            }
            drop(known);
            let tokens = encode(text)?;
            ids.extend_from_slice(&tokens);
            let mut all = self.0.write().unwrap_or_else(PoisonError::into_inner);
            if all.len() >= MOST {
                all.clear();
            }
            all.insert(text.into(), tokens);
            drop(all);
            known = read();
        }
        Ok(())
    }
}

/// The tokens forced around a thinking budget.
#[derive(Default)]
pub(crate) struct Thinking {
    pub open: Vec<u32>,
    pub close: Vec<u32>,
    pub gap: Vec<u32>,
    /// Whether the template leaves its own `<think>` open.
    pub is_open: bool,
    /// The template's thinking switch.
    pub is_wanted: bool,
}

pub(crate) struct Tokenizer {
    whole: tokenizers::Tokenizer,
    /// As `whole`, except that the texts of `reserved` tokens stay text.
    plain: tokenizers::Tokenizer,
    /// Special tokens, and the added ones that the template gives a meaning to.
    reserved: HashSet<u32>,
    marks: Marks,
    template: Template,
    calls: OnceLock<std::result::Result<(CallForm, CallReader), String>>,
    /// Whether a text's tokens are those of its parts, where each part opens with a reserved token.
    parts_are_apart: bool,
    /// The template's text after the message, and its tokens. An answer is tokenised after it.
    lead: (String, Vec<u32>),
    /// The template up to its last special token before the message, and from its first one after.
    outer: [Vec<u32>; 2],
    /// The template's text next to the message, which may merge with it.
    inner: [String; 2],
    /// The first is the one that ends a turn.
    stops: Vec<u32>,
    pub thinking: Thinking,
    /// Lines already seen, where no token spans a line break. Most of a prompt's lines repeat.
    lines: Option<TokenCache<CACHED_LINES>>,
    /// Elsewhere, whole prompts already seen. A group's members share many.
    prompts: TokenCache<CACHED_PROMPTS>,
    /// The parts of chats, cut at reserved tokens. Each of a chat's prompts repeats all its earlier
    /// turns.
    parts: TokenCache<CACHED_LINES>,
}

/// Gives a model that has no chat template a plain one, which its checkpoints and exports carry on.
pub(crate) fn supply_template(documents: &mut Documents) -> Result<()> {
    let config = vocabulary::config(documents)?;
    if documents.text(documents::TEMPLATE).or(template::embedded(&config)).is_none() {
        let has_start = vocabulary::named(&config).iter().any(|(name, _)| name == "bos_token");
        documents.set_text(documents::TEMPLATE, &template::plain(has_start));
    }
    Ok(())
}

impl Tokenizer {
    pub fn new(documents: &Documents, rows: usize, settings: &Settings) -> Result<Self> {
        let fail = |cause: &dyn std::fmt::Display| documents.error(documents::TOKENIZER, cause);
        let parse = |file: &Value| {
            let mut tokenizer: tokenizers::Tokenizer =
                file.to_string().parse().map_err(|e| fail(&e))?;
            tokenizer.with_padding(None).with_truncation(None).map_err(|e| fail(&e))?;
            Ok::<_, Error>(tokenizer)
        };
        let config = vocabulary::config(documents)?;
        let mut file = vocabulary::file(documents, &config)?;
        let (name, source) = match documents.text(documents::TEMPLATE) {
            Some(text) => (documents::TEMPLATE, Some(text)),
            None => (documents::TOKENIZER_CONFIG, template::embedded(&config)),
        };
        let blame = |cause| documents.error(name, cause);
        let source = source.ok_or_else(|| blame("there is no chat template".into()))?;
        // Gemma 3's smaller models have no row for their token for pictures, which is then only text.
        let is_spare = |token: &Value| {
            let is_past = token["id"].as_u64().is_some_and(|id| id >= rows as u64);
            is_past
                && token["special"] == true
                && !source.contains(token["content"].as_str().unwrap_or(""))
        };
        file["added_tokens"]
            .as_array_mut()
            .into_iter()
            .for_each(|all| all.retain(|own| !is_spare(own)));
        let whole = parse(&file)?;
        let last = whole.get_vocab(true).into_iter().max_by_key(|&(_, id)| id);
        if let Some((token, id)) = last.filter(|&(_, id)| id as usize >= rows) {
            let cause =
                format!("it has {} tokens, up to `{token}`, but the model has only {rows}", id + 1);
            return Err(fail(&cause));
        }

        let template =
            Template::new(source, &vocabulary::named(&config), settings).map_err(blame)?;
        let (before, after) = template.frame().map_err(blame)?;

        let mut marks = Vec::new();
        let mut parts_are_apart = true;
        for token in file["added_tokens"].as_array_mut().into_iter().flatten() {
            let content = token["content"].as_str().unwrap_or_default().to_owned();
            let has_meaning =
                source.contains(&content) || ["<think>", "</think>"].contains(&&*content);
            if token["special"] == true || (has_meaning && !content.trim().is_empty()) {
                token["special"] = true.into();
                marks.push(content);
                let needs_context =
                    !["lstrip", "single_word"].iter().all(|flag| token[flag] == false);
                parts_are_apart &= !needs_context
                    && (token["normalized"] == false || whole.get_normalizer().is_none());
            }
        }
        let mut plain = parse(&file)?;
        plain.set_encode_special_tokens(true);
        let start =
            marks.iter().filter_map(|s| Some(before.rfind(s)? + s.len())).max().unwrap_or(0);
        let end = marks.iter().filter_map(|s| after.find(s)).min().unwrap_or(after.len());
        let ids = |text: &str| encode(&whole, text);
        let is_open = after.trim_end().ends_with("<think>");
        let mut tokenizer = Self {
            plain,
            reserved: marks.iter().filter_map(|mark| whole.token_to_id(mark)).collect(),
            marks: Marks::new(marks).map_err(|e| fail(&e))?,
            template,
            calls: OnceLock::new(),
            parts_are_apart,
            lead: (after.clone(), ids(&after)?),
            outer: [ids(&before[..start])?, ids(&after[end..])?],
            inner: [before[start..].into(), after[..end].into()],
            stops: vocabulary::stops(documents, &config, &whole, rows)?,
            thinking: Thinking { is_open, is_wanted: settings.thinking, ..Thinking::default() },
            lines: (file["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] == words::PIECES
                && source == words::TEMPLATE)
                .then(TokenCache::default),
            prompts: TokenCache::default(),
            parts: TokenCache::default(),
            whole,
        };
        let open = if is_open { "" } else { "<think>\n" };
        let [open, close, gap] = [open, "\n</think>", "\n\n"].map(|text| {
            tokenizer.continuation(text)?.map_or_else(|| encode(&tokenizer.whole, text), Ok)
        });
        tokenizer.thinking =
            Thinking { open: open?, close: close?, gap: gap?, ..tokenizer.thinking };
        // The mark that ends the user's turn also ends the assistant's, where it is a stop token.
        let ends_turn = tokenizer.outer[1].first().copied();
        tokenizer.stops.sort_by_key(|&id| Some(id) != ends_turn);
        Ok(tokenizer)
    }

    /// What `transformers` gives, unless the message holds the text of a reserved token.
    pub fn encode_prompt(&self, message: &str) -> Result<Vec<u32>> {
        let message = message.trim();
        if self.lines.is_some() {
            return self.encode_framed(message);
        }
        let mut ids = Vec::new();
        self.prompts.append([message], &mut ids, |message| match self.has_reserved(message) {
            true => self.encode_framed(message),
            false => encode(&self.whole, &self.template.render(message).map_err(Error::Input)?),
        })?;
        Ok(ids)
    }

    /// What `transformers` gives, unless `chat` holds the text of a reserved token.
    pub fn encode_chat(&self, chat: &Chat) -> Result<Vec<u32>> {
        let mut given = chat.clone();
        let had_text = given.read_arguments();
        let escape = |all: &[Value]| all.iter().map(|one| self.marks.escape(one)).collect();
        let safe = Chat { messages: escape(&given.messages), tools: escape(&given.tools) };
        let is_plain = safe == given;
        let shown = if chat.has_tools() { safe.adapted(self.call_form()?) } else { safe };
        let mut text = self.template.render_chat(&shown, true).map_err(Error::Input)?;
        if had_text {
            text = text.replace(LONG_NUMBER, "");
        }
        let mut ids = Vec::new();
        if !is_plain {
            for (text, mark) in self.pieces(&text) {
                self.append(&self.marks.restore(text), &mut ids)?;
                ids.extend(mark);
            }
            return Ok(ids);
        }
        if !self.parts_are_apart {
            return encode(&self.whole, &text);
        }
        let mut start = 0;
        let ends = self.marks.find_in(&text).map(|(at, _)| at).chain([text.len()]);
        let parts = ends.map(|end| &text[std::mem::replace(&mut start, end)..end]);
        self.parts.append(parts, &mut ids, |part| encode(&self.whole, part))?;
        Ok(ids)
    }

    /// `text` as runs of plain text, each with the reserved token that follows it. The last has none.
    pub fn pieces<'t>(&self, text: &'t str) -> Vec<(&'t str, Option<u32>)> {
        let mut pieces = Vec::new();
        let mut start = 0;
        for (at, mark) in self.marks.find_in(text) {
            pieces.push((&text[start..at], self.whole.token_to_id(mark)));
            start = at + mark.len();
        }
        pieces.push((&text[start..], None));
        pieces
    }

    pub fn call_form(&self) -> Result<&CallForm> {
        Ok(&self.calls()?.0)
    }

    pub fn call_reader(&self) -> Result<&CallReader> {
        Ok(&self.calls()?.1)
    }

    fn calls(&self) -> Result<&(CallForm, CallReader)> {
        let turn_end = |text: &str| {
            let is_stop = |mark| self.whole.token_to_id(mark).is_some_and(|id| self.is_stop(id));
            self.marks
                .find_in(text)
                .find(|(_, mark)| is_stop(mark))
                .map_or(text.len(), |(at, _)| at)
        };
        let found = self.calls.get_or_init(|| {
            let form = CallForm::of(&self.template, |text| self.pieces(text).len() > 1)?;
            let reader = CallReader::new(&form, turn_end);
            Ok((form, reader))
        });
        found.as_ref().map_err(|cause| Error::Input(format!("with tools, {cause}")))
    }

    /// Each token's bytes. Those of a reserved one follow a byte of 255.
    pub fn token_bytes(&self) -> Result<Vec<Vec<u8>>> {
        let file =
            serde_json::to_value(&self.plain).map_err(|error| Error::Failed(error.to_string()))?;
        let mut all = llguidance::token_bytes_from_tokenizer_json(&file)
            .map_err(|error| Error::Input(error.to_string()))?;
        // An added token is written as the vocabulary has it, which for Gemma's runs of spaces is
        // in marks.
        let has_space_marks = file["decoder"].to_string().contains('▁');
        for (id, token) in self.plain.get_added_tokens_decoder() {
            if let Some(bytes) =
                all.get_mut(id as usize).filter(|_| has_space_marks && !token.special)
            {
                *bytes = token.content.replace('▁', " ").into();
            }
        }
        Ok(all)
    }

    /// The template's own tokens, around a message that stays text.
    fn encode_framed(&self, message: &str) -> Result<Vec<u32>> {
        let mut ids =
            Vec::with_capacity(self.outer[0].len() + message.len() / 3 + self.outer[1].len());
        ids.extend_from_slice(&self.outer[0]);
        self.append(&[&self.inner[0], message, &self.inner[1]].concat(), &mut ids)?;
        ids.extend_from_slice(&self.outer[1]);
        Ok(ids)
    }

    /// An answer, or a part of one.
    pub fn encode_text(&self, text: &str) -> Result<Vec<u32>> {
        if self.lines.is_none()
            && !self.has_reserved(text)
            && let Some(ids) = self.continuation(text)?
        {
            return Ok(ids);
        }
        let mut ids = Vec::new();
        self.append(text, &mut ids)?;
        Ok(ids)
    }

    /// The tokens of `text` after the template's, unless the two merge. Alone, sentencepiece would
    /// put a space before it.
    fn continuation(&self, text: &str) -> Result<Option<Vec<u32>>> {
        let ids = encode(&self.whole, &[&self.lead.0, text].concat())?;
        Ok(ids.strip_prefix(&self.lead.1[..]).map(Vec::from))
    }

    fn has_reserved(&self, text: &str) -> bool {
        let pieces = self
            .whole
            .get_added_vocabulary()
            .extract_and_normalize(self.whole.get_normalizer(), text);
        let splits = pieces.get_splits(OffsetReferential::Original, OffsetType::None);
        let mut found = splits.iter().filter_map(|(.., tokens)| tokens.as_ref()).flatten();
        found.any(|token| self.reserved.contains(&token.id))
    }

    fn append(&self, text: &str, ids: &mut Vec<u32>) -> Result<()> {
        let plain = |text: &str| encode(&self.plain, text);
        match &self.lines {
            Some(lines) => lines.append(text.split_inclusive('\n'), ids, plain),
            None => plain(text).map(|tokens| ids.extend(tokens)),
        }
    }

    /// Leaves out stop tokens, and ids that the model has but the tokenizer does not.
    pub fn decode(&self, tokens: &[u32]) -> String {
        let tokens: Vec<u32> =
            tokens.iter().copied().filter(|&token| !self.is_stop(token)).collect();
        self.whole.decode(&tokens, false).unwrap_or_default()
    }

    pub fn stop(&self) -> u32 {
        self.stops[0]
    }

    pub fn is_stop(&self, token: u32) -> bool {
        self.stops.contains(&token)
    }
}

fn encode(tokenizer: &tokenizers::Tokenizer, text: &str) -> Result<Vec<u32>> {
    let encoding = tokenizer
        .encode_fast(text, false)
        .map_err(|e| Error::Failed(format!("tokenising failed: {e}")))?;
    Ok(encoding.get_ids().to_vec())
}
