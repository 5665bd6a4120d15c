//! The keys of the agent: its prompts and its model.

use std::path::PathBuf;

use mage_context::{Memory, Wording};
use mage_policy::{Moments, Precision, Tiny};
use serde::{Deserialize, Serialize};

use super::Recipe;
use super::key::{Form, Key, Section};
use crate::names::TINY;

const MAX_TOKENS: f64 = 131_072.0;

fn is_served(recipe: &Recipe) -> bool {
    recipe.policy.kind() == ModelKind::Served
}

fn is_tiny(recipe: &Recipe) -> bool {
    recipe.policy.kind() == ModelKind::Tiny
}

fn has_lora(recipe: &Recipe) -> bool {
    recipe.policy.lora_rank > 0
}

fn is_free(recipe: &Recipe) -> bool {
    recipe.policy.decoding == Answering::Free
}

fn has_history(recipe: &Recipe) -> bool {
    recipe.meta.memory.has_history()
}

section! {
    /// How prompts are built.
    PromptKeys {
        /// The most tokens in a prompt. Unless you set it, it grows to fit the task. A longer prompt loses histories
        /// and steps, and is refused before it would lose a note.
        max_tokens: usize = 512_usize => within(1.0, MAX_TOKENS).raisable(),
        /// Earlier steps of this episode that an action's prompt shows.
        recent_steps: usize = 1000_usize,
        /// Show those steps' observations, and not only their actions.
        earlier_observations: bool = true,
        /// List the legal actions. Unless you set it, a new tiny model is not shown those in JSON.
        list_actions: bool = true,
        /// End a finished episode with its reward.
        show_reward: bool = true,
        /// Lay an episode out as turns of a chat, and not as one message. With tools, a pretrained
        /// model always gets that.
        turns: bool = false,
        /// The system message. Empty sends none, and leaves that to the chat template.
        system: String = "",
        ;
        /// The fixed sentences.
        wording: Wording,
    }
}

impl Section for Wording {
    fn keys(prefix: &str) -> Vec<Key> {
        let key = |name, about| Key::field::<Self>(prefix, name, about);
        vec![
            key("reading", "Follows the rules, and says how to read the rest."),
            key("answer_bare", "Says how to answer under constrained decoding.")
                .only(|recipe| !is_free(recipe)),
            key("answer_tagged", "Says how to answer under free decoding.").only(is_free),
            key("episode", "Heads an earlier episode's history. {n} is its number.")
                .only(has_history),
            key("note", "Starts an earlier episode's note. {n} is its number."),
            key("rewriting", "Comes before a memory that is rewritten, and says how.")
                .only(|recipe| recipe.meta.memory == Memory::Rewrite),
            key("now", "Parts the histories from this episode.").only(has_history),
            key("action", "Starts the line of an action that was played."),
            key("reward", "Ends a finished episode under show_reward. {reward} is the total.")
                .only(|recipe| recipe.prompt.show_reward),
            key("options", "Starts the list of legal actions."),
            key("ask_action", "Asks for an action where none are listed."),
            key("ask_note", "Asks for a note."),
        ]
    }
}

section! {
    /// The model.
    PolicyKeys {
        /// "tiny", a folder, or a Hugging Face id, which @revision may follow. With a url, the
        /// server's name for it.
        model: String = TINY => form(Form::Model).of_model().basic(),
        /// A file with a Jinja chat template, in place of the model's own or for a base model.
        chat_template: PathBuf = "" => form(Form::Path).of_model(),
        /// With any, these are all the words that the tiny model has. It reads each other word as a
        /// spare token, which it can copy. With none, its words are those of training's tasks.
        known_words: Vec<String> = [] => form(Form::Words).of_model().only(is_tiny),
        /// An OpenAI-compatible endpoint to evaluate, such as `http://127.0.0.1:8080/v1`.
        url: String = "",
        /// With a url, the most requests under way at once.
        concurrency: usize = 8_usize => within(1.0, 1024.0).local().only(is_served),
        /// With a url, the seconds that a request may take.
        timeout: f64 = 300.0 => within(0.001, 86_400.0).local().only(is_served),
        /// With a url, how often a request that failed is made again.
        retries: u32 = 5_u32 => within(0.0, 100.0).local().only(is_served),
        /// With a url, more fields for every request, such as { reasoning_effort = "low" }.
        request: serde_json::Map<String, serde_json::Value> = serde_json::Map::new()
            => form(Form::Table).only(is_served),
        /// constrained: only legal actions can be written. free: the action is read from tags.
        decoding: Answering = Answering::Constrained => one_of(&["constrained", "free"]).basic(),
        /// free: a note is any text. quotes: it is a few of the episode's own sentences, chosen by the
        /// policy. Unless you set it, a new run quotes where episodes are wordy.
        notes: NoteForm = NoteForm::Free => one_of(&["free", "quotes"]).only(|recipe| !is_free(recipe)),
        /// Under constrained decoding, the words that open a reply before its listed action. A chat
        /// model then meets the action as a word of a sentence, with the tokens that it has in the prompt.
        action_lead: String = "" => only(|recipe| !is_free(recipe)),
        /// Under constrained decoding, the words that every free note opens with. A small chat model
        /// then goes on from them, where it would often have declined to write.
        note_lead: String = "" => only(|recipe| !is_free(recipe)),
        /// The sampling temperature in training, in both the rollout and the loss.
        temperature: f64 = 1.0 => within(0.001, 1000.0).basic(),
        /// The most tokens of a free action, of the free slot in a constrained one, or that are sampled
        /// in a tool call. Unless you set it, it is at least 64 where there are tools.
        action_tokens: usize = 16_usize => within(1.0, MAX_TOKENS),
        /// The most tokens of a note. Unless you set it, it grows to fit the task.
        note_tokens: usize = 48_usize => within(1.0, MAX_TOKENS),
        /// The chat template's thinking switch.
        thinking: bool = false,
        /// Under constrained decoding, the most tokens of thinking before each answer.
        thinking_budget: usize = 0_usize => within(0.0, MAX_TOKENS),
        /// The rank of LoRA on every projection. 0 trains every weight.
        lora_rank: usize = 0_usize => within(0.0, 1024.0).of_model().basic(),
        /// How many layers have adapters, counted from the last. 0, or more than there are, is all.
        /// The backward pass stops below them.
        lora_layers: usize = 0_usize => within(0.0, 256.0).of_model().only(has_lora),
        /// An adapter's output is scaled by lora_alpha / lora_rank.
        lora_alpha: f64 = 16.0 => within(1e-6, 1e6).of_model().only(has_lora),
        /// Frozen weights, the cache and the inputs of matmuls: auto | f32 | bf16 | f16, or
        /// quantised, int8 | int4. auto is 16 bits on a GPU that has them, and int8 for a frozen base on the CPU.
        precision: Precision = Precision::Auto
            => one_of(&["auto", "f32", "bf16", "f16", "int8", "int4"]).free().basic(),
        /// AdamW's moments: f32 | bf16. bf16 halves them on a GPU. A Burn module keeps f32.
        moments: Moments = Moments::F32 => one_of(&["f32", "bf16"]).free(),
        /// The most tokens in one forward pass on one thread. 0 suits it to the device.
        micro_batch: usize = 0_usize => within(0.0, MAX_TOKENS).local(),
        /// The most tokens whose keys and values are kept while sampling. 0 suits it to the device.
        cache_tokens: usize = 0_usize => within(0.0, 16_777_216.0).local(),
        /// Gradient checkpointing: save memory by computing each layer again for its backward pass.
        recompute: bool = false => local(),
        /// Run the model as a Burn module, even if the tuned engine could run it.
        portable: bool = false => free(),
        ;
        /// The dimensions of the model `tiny`.
        tiny: Tiny,
    }
}

impl Section for Tiny {
    fn keys(prefix: &str) -> Vec<Key> {
        let key = |name, about| Key::field::<Self>(prefix, name, about).of_model().only(is_tiny);
        vec![
            key("layers", "Transformer layers.").within(1.0, 256.0),
            key("width", "The width of the residual stream.").within(2.0, 32_768.0),
            key("heads", "Query heads.").within(1.0, 512.0),
            key("kv_heads", "Key-value heads, a divisor of heads.").within(1.0, 512.0),
            key("head_dim", "The width of a head. 0 is width / heads.").within(0.0, 1024.0),
            key("ffn", "The width of the feed-forward block.").within(0.0, MAX_TOKENS),
            key("vocabulary", "Rows of the embedding, if more than the tokenizer has tokens.")
                .within(0.0, 1_048_576.0),
            key("qk_norm", "Normalise queries and keys, as Qwen3 does."),
            key(
                "rope_theta",
                "The base of the rotary frequencies. A low one tells near positions apart.",
            )
            .within(2.0, 1e8),
            key(
                "induction",
                "Start with heads that copy what followed an earlier phrase, given 2 layers and 2 \
                 kv_heads, and that look up what followed a word, given 3 and 4.",
            ),
        ]
    }
}

/// Where a model's weights come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ModelKind {
    /// The built-in model, trained from scratch.
    Tiny,
    /// A folder or a Hugging Face model, run in this process.
    Pretrained,
    /// A model behind a chat endpoint.
    Served,
}

impl ModelKind {
    /// The kind that these values of `policy.model` and `policy.url` name.
    pub(crate) fn of(model: &str, url: &str) -> Self {
        match (model, url) {
            (TINY, "") => Self::Tiny,
            (_, "") => Self::Pretrained,
            _ => Self::Served,
        }
    }
}

impl PolicyKeys {
    /// The kind of model that `model` and `url` name.
    pub fn kind(&self) -> ModelKind {
        ModelKind::of(&self.model, &self.url)
    }
}

/// What a note may say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum NoteForm {
    /// Any text.
    Free,
    /// Only [passages](mage_context::Layout::passages) of its episode.
    Quotes,
}

/// How the agent gives its action.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Answering {
    /// Only a legal action can be written.
    Constrained,
    /// It writes freely, and the action is read from tags.
    Free,
}
