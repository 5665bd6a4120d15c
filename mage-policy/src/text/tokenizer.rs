//! Text to tokens and back. Only the chat template can produce a special token.

use std::sync::{OnceLock, PoisonError, RwLock};

use foldhash::{HashMap, HashSet};
use serde_json::Value;
use tokenizers::{OffsetReferential, OffsetType};

use super::chat::{self, CallForm};
use super::template::{self, Template};
use super::{vocabulary, words};
use crate::error::{Error, Result};
use crate::files::documents::{self, Documents};
use crate::policy::Chat;
use crate::settings::Settings;

/// Lines remembered before the memo starts afresh.
const MEMO_LINES: usize = 1 << 16;
/// The same for whole prompts.
const MEMO_PROMPTS: usize = 1 << 12;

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
    /// The same, except that the spellings of `reserved` tokens stay text.
    plain: tokenizers::Tokenizer,
    /// Special tokens, and the added ones that the template gives a meaning to.
    reserved: HashSet<u32>,
    /// Their spellings, the longest first.
    marks: Vec<String>,
    template: Template,
    call_form: OnceLock<CallForm>,
    /// The template's text after the message, and its tokens. An answer is spelled as it is there.
    lead: (String, Vec<u32>),
    /// The template up to its last special token before the message, and from its first one after.
    outer: [Vec<u32>; 2],
    /// The template's text next to the message, which may merge with it.
    inner: [String; 2],
    /// The first is the one that ends a turn.
    stops: Vec<u32>,
    pub thinking: Thinking,
    /// Lines already seen, where no token spans a line break. Most of a prompt's lines repeat.
    memo: Option<RwLock<HashMap<String, Vec<u32>>>>,
    /// Elsewhere, whole prompts already seen. A group's members share many.
    prompts: RwLock<HashMap<String, Vec<u32>>>,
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
        let whole = parse(&file)?;
        let last = whole.get_vocab(true).into_iter().max_by_key(|&(_, id)| id);
        if let Some((token, id)) = last.filter(|&(_, id)| id as usize >= rows) {
            let cause =
                format!("it has {} tokens, up to `{token}`, but the model has only {rows}", id + 1);
            return Err(fail(&cause));
        }

        let (name, source) = match documents.text(documents::TEMPLATE) {
            Some(text) => (documents::TEMPLATE, Some(text)),
            None => (documents::TOKENIZER_CONFIG, template::embedded(&config)),
        };
        let blame = |cause| documents.error(name, cause);
        let source = source.ok_or_else(|| blame("there is no chat template".into()))?;
        let template =
            Template::new(source, &vocabulary::named(&config), settings).map_err(blame)?;
        let (before, after) = template.frame().map_err(blame)?;

        let mut marks = Vec::new();
        for token in file["added_tokens"].as_array_mut().into_iter().flatten() {
            let spelling = token["content"].as_str().unwrap_or_default().to_owned();
            let has_meaning =
                source.contains(&spelling) || ["<think>", "</think>"].contains(&&*spelling);
            if token["special"] == true || (has_meaning && !spelling.trim().is_empty()) {
                token["special"] = true.into();
                marks.push(spelling);
            }
        }
        let mut plain = parse(&file)?;
        plain.set_encode_special_tokens(true);
        let start =
            marks.iter().filter_map(|s| Some(before.rfind(s)? + s.len())).max().unwrap_or(0);
        let end = marks.iter().filter_map(|s| after.find(s)).min().unwrap_or(after.len());
        let ids = |text: &str| encode(&whole, text);
        let is_open = after.trim_end().ends_with("<think>");
        marks.sort_by_key(|mark| std::cmp::Reverse(mark.len()));
        let mut tokenizer = Self {
            plain,
            reserved: marks.iter().filter_map(|mark| whole.token_to_id(mark)).collect(),
            marks,
            template,
            call_form: OnceLock::new(),
            lead: (after.clone(), ids(&after)?),
            outer: [ids(&before[..start])?, ids(&after[end..])?],
            inner: [before[start..].into(), after[..end].into()],
            stops: vocabulary::stops(documents, &config, &whole, rows)?,
            thinking: Thinking { is_open, is_wanted: settings.thinking, ..Thinking::default() },
            memo: (file["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] == words::PIECES
                && source == words::TEMPLATE)
                .then(RwLock::default),
            prompts: RwLock::default(),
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

    /// What `transformers` gives, unless the message spells a reserved token.
    pub fn encode_prompt(&self, message: &str) -> Result<Vec<u32>> {
        let message = message.trim();
        if self.memo.is_some() {
            return self.encode_framed(message);
        }
        if let Some(ids) = self.prompts.read().unwrap_or_else(PoisonError::into_inner).get(message)
        {
            return Ok(ids.clone());
        }
        let ids = match self.spells_reserved(message) {
            true => self.encode_framed(message)?,
            false => encode(&self.whole, &self.template.render(message).map_err(Error::Input)?)?,
        };
        let mut prompts = self.prompts.write().unwrap_or_else(PoisonError::into_inner);
        if prompts.len() >= MEMO_PROMPTS {
            prompts.clear();
        }
        prompts.insert(message.into(), ids.clone());
        Ok(ids)
    }

    /// What `transformers` gives, unless some text in `chat` spells a reserved token.
    pub fn encode_chat(&self, chat: &Chat) -> Result<Vec<u32>> {
        let escape =
            |all: &[Value]| all.iter().map(|one| chat::escaped(one, &self.marks)).collect();
        let safe = Chat { messages: escape(&chat.messages), tools: escape(&chat.tools) };
        let is_plain = safe == *chat;
        let text = self.template.render_chat(&self.call_form().adapt(safe), true);
        let text = text.map_err(Error::Input)?;
        if is_plain {
            return encode(&self.whole, &text);
        }
        let mut ids = Vec::new();
        for (text, mark) in self.pieces(&text) {
            self.append(&chat::restored(text, &self.marks), &mut ids)?;
            ids.extend(mark);
        }
        Ok(ids)
    }

    /// `text` as runs of plain text, each with the reserved token that follows it. The last has none.
    pub fn pieces<'t>(&self, text: &'t str) -> Vec<(&'t str, Option<u32>)> {
        let mut found: Vec<_> =
            self.marks.iter().flat_map(|mark| text.match_indices(mark)).collect();
        found.sort_by_key(|&(at, _)| at);
        let mut pieces = Vec::new();
        let mut start = 0;
        for (at, mark) in found {
            if at >= start {
                pieces.push((&text[start..at], self.whole.token_to_id(mark)));
                start = at + mark.len();
            }
        }
        pieces.push((&text[start..], None));
        pieces
    }

    pub fn call_form(&self) -> &CallForm {
        self.call_form
            .get_or_init(|| CallForm::of(&self.template, |text| self.pieces(text).len() > 1))
    }

    /// `tokenizer.json`, with every reserved token as a special one.
    pub fn file(&self) -> Result<Value> {
        serde_json::to_value(&self.plain).map_err(|error| Error::Failed(error.to_string()))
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
        if self.memo.is_none()
            && !self.spells_reserved(text)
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

    fn spells_reserved(&self, text: &str) -> bool {
        let pieces = self
            .whole
            .get_added_vocabulary()
            .extract_and_normalize(self.whole.get_normalizer(), text);
        let splits = pieces.get_splits(OffsetReferential::Original, OffsetType::None);
        let mut found = splits.iter().filter_map(|(.., tokens)| tokens.as_ref()).flatten();
        found.any(|token| self.reserved.contains(&token.id))
    }

    fn append(&self, text: &str, ids: &mut Vec<u32>) -> Result<()> {
        let Some(memo) = &self.memo else {
            ids.extend(encode(&self.plain, text)?);
            return Ok(());
        };
        let read = || memo.read().unwrap_or_else(PoisonError::into_inner);
        let mut known = read();
        for line in text.split_inclusive('\n') {
            if let Some(line_ids) = known.get(line) {
                ids.extend_from_slice(line_ids);
                continue;
            }
            drop(known);
            let line_ids = encode(&self.plain, line)?;
            ids.extend_from_slice(&line_ids);
            let mut memo = memo.write().unwrap_or_else(PoisonError::into_inner);
            if memo.len() >= MEMO_LINES {
                memo.clear();
            }
            memo.insert(line.into(), line_ids);
            drop(memo);
            known = read();
        }
        Ok(())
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
