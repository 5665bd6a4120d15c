//! One turn from the agent's side: its prompt, the form of its response, and what that says.
//! Training, evaluation, demonstrations and `serve-agent` all go through here.

use std::sync::Arc;

use mage_context::{
    Ask, EpisodeRecord, KEEP, KnownWords, Layout, Message, Piece, least_tokens, rewritten,
};
use mage_env::{Observation, SLOT, Split, seed};
use mage_policy::{Chat, Decoding, Response};

use super::{Learner, Question, chat};
use crate::data::{Kind, Turn};
use crate::error::{Error, Result};
use crate::methods::Method;
use crate::parts::{Cue, MemoryStore, Moment, Query, Role, Scaffold};
use crate::plan::Plan;
use crate::recipe::{Answering, ModelKind, PolicyKeys};

/// The most turns between two observations.
const MOST_TURNS: usize = 64;
const BYTES_IN_A_TOKEN: usize = 4;
/// A text with more bytes than this for each token of its budget is not worth tokenising.
const MOST_BYTES_IN_A_TOKEN: usize = 64;

/// The tokens of a prompt, which may also be given as a chat.
pub(crate) type Tokens<'a> = dyn Fn(&str, Option<&Chat>) -> Result<Option<Vec<u32>>> + Sync + 'a;

/// The response that gives an answer.
pub(crate) type Tokenise<'a> = dyn Fn(&str, &Decoding<'_>) -> Result<Response> + 'a;

#[derive(Clone)]
pub(crate) struct Prompter {
    pub layout: Layout,
    pub memory: Arc<dyn MemoryStore>,
    /// [`Moment::is_training`].
    pub is_training: bool,
    /// Whether notes are quotes.
    pub quotes: bool,
    /// Whether they rewrite one memory.
    pub rewrites: bool,
    scaffold: Arc<dyn Scaffold>,
    /// Any other memory may count on losing its oldest lines.
    keeps_notes: bool,
    has_turns: bool,
    known_words: Option<KnownWords>,
    policy: PolicyKeys,
}

impl Prompter {
    /// With the memory and the scaffold of `method`, which is `plan`'s as training has left it.
    pub fn new(plan: &Plan, method: &Method) -> Result<Self> {
        plan.require(&Role::OF_PLAY)?;
        method.memory.prepare()?;
        Ok(Self {
            layout: plan.layout(),
            memory: method.memory.clone(),
            is_training: false,
            quotes: plan.quotes_at(0),
            rewrites: plan.rewrites(),
            scaffold: method.scaffold.clone(),
            keeps_notes: !plan.has_own_memory(),
            has_turns: plan.recipe.prompt.turns,
            known_words: plan.known_words(),
            policy: plan.recipe.policy.clone(),
        })
    }

    pub fn of(plan: &Plan) -> Result<Self> {
        Self::new(plan, &plan.method)
    }

    /// The seed of an evaluation's meta-episode, in a run whose seed is `seed`.
    pub fn evaluation_seed(seed: u64, split: Split, task: u32) -> u64 {
        seed::derive("evaluation", &[seed, split as u64, task.into()])
    }

    /// What a meta-episode's environment is told of its `seed`: 53 bits, so that a child process in
    /// any language reads it exactly.
    pub fn reset_seed(seed: u64) -> u64 {
        seed >> 11
    }

    /// The seed of the next turn of `episodes`, after `taken` turns since the latest observation.
    /// It counts a reflection between each two episodes whether or not a control skipped it, so that
    /// the controls leave the samples alone.
    pub fn turn_seed(&self, reset_seed: u64, episodes: &[EpisodeRecord], taken: usize) -> u64 {
        let actions: usize = episodes.iter().map(|episode| episode.steps.len()).sum();
        let notes = if self.memory.takes_notes() { episodes.len() - 1 } else { 0 };
        let first = seed::derive("turn", &[reset_seed, (actions + notes + 1) as u64]);
        if taken == 0 { first } else { seed::derive("later turn", &[first, taken as u64]) }
    }

    /// The turn that the scaffold wants after those `taken` since `episode`'s latest observation.
    /// A note is wanted only if it `is_read`.
    pub fn cue(
        &self,
        episode: &EpisodeRecord,
        taken: &[Turn],
        is_read: bool,
    ) -> Result<Option<Cue>> {
        let takes_notes = is_read && self.memory.takes_notes();
        let is_training = self.is_training;
        let cue = self.scaffold.next(&Moment { episode, turns: taken, takes_notes, is_training });
        let temperature = cue.as_ref().and_then(|cue| cue.temperature);
        let fault = match (cue.as_ref().map(|cue| (cue.kind, cue.is_aside)), episode.done()) {
            (None | Some((Kind::Reflect, false)), false) => {
                "gave no action in an episode that goes on"
            }
            (Some((Kind::Act, _)), true) => "asked for an action in an episode that is over",
            (Some(_), _) if taken.len() >= MOST_TURNS => {
                "asks for turn after turn, and never goes on"
            }
            _ if temperature.is_some_and(|own| !(1e-3..=1e3).contains(&own)) => {
                "asked for a temperature outside 0.001 to 1000"
            }
            _ => return Ok(cue),
        };
        Err(Error::Input(format!("the scaffold {fault}")))
    }

    /// Whether the scaffold is asked after a task's last episode.
    pub fn has_last_word(&self) -> bool {
        self.is_training && self.scaffold.has_last_word()
    }

    /// What a prompt in `episode` shows of those `earlier`.
    pub fn recall(&self, earlier: &[EpisodeRecord], episode: &EpisodeRecord) -> Vec<Piece> {
        self.memory.recall(&Query { earlier, episode, layout: &self.layout, seed: None })
    }

    /// A turn with its prompt, in the episode numbered `number`. Without `tokens`, its length
    /// is taken to be the [least](least_tokens).
    pub fn open(
        &self,
        cue: &Cue,
        earlier: &[EpisodeRecord],
        (number, episode): (usize, &EpisodeRecord),
        tokens: Option<&Tokens<'_>>,
    ) -> Result<Turn> {
        let kind = cue.kind;
        let mut ids = Ok(None);
        let mut spare = None;
        let mut chat = None;
        let seen = episode.observation();
        let tools = &episode.opening.tools;
        let lead = || match self.replies(Kind::Act, &episode.opening.observation).is_empty() {
            true => "",
            false => self.lead_of(Kind::Act),
        };
        let mut count = |text: &str, messages: &[Message]| {
            if text.len() / MOST_BYTES_IN_A_TOKEN > self.layout.max_tokens {
                return least_tokens(text).max(text.len() / MOST_BYTES_IN_A_TOKEN);
            }
            let Some(tokens) = tokens else { return least_tokens(text) };
            spare = self.known_words.as_ref().map(|known| {
                let mut words = known.spare_for(episode);
                let shown = words.hide_prompt(text);
                Box::new((words, shown))
            });
            chat = (!messages.is_empty()).then(|| chat::chat(messages, episode, lead()));
            ids = tokens(spare.as_ref().map_or(text, |spare| &spare.1), chat.as_ref());
            match &ids {
                Ok(Some(ids)) => ids.len(),
                Ok(None) => text.len().div_ceil(BYTES_IN_A_TOKEN),
                Err(_) => 0,
            }
        };
        let ask = match kind {
            Kind::Act if cue.request.is_empty() => Ask::Action,
            Kind::Reflect if cue.request.is_empty() => Ask::Note,
            _ => Ask::Text(&cue.request),
        };
        let state = episode.observation().anchor();
        let anchor = match kind {
            Kind::Act => state.into(),
            Kind::Reflect if cue.is_aside => format!("{}\n{state}", cue.request),
            Kind::Reflect => String::new(),
        };
        let memory =
            self.memory.recall(&Query { earlier, episode, layout: &self.layout, seed: cue.seed });
        // The tiny model has no template of its own for tools or chats, and reads them in the text.
        let needs_template = !tools.is_empty() || !episode.opening.messages.is_empty();
        let prompt =
            match self.has_turns || (needs_template && self.policy.kind() != ModelKind::Tiny) {
                true => self.layout.chat(&memory, episode, &cue.remarks, ask, count)?,
                false => self
                    .layout
                    .prompt(&memory, episode, &cue.remarks, ask, |text| count(text, &[]))?,
            };
        if prompt.lost_notes && self.keeps_notes && !self.has_garbled_note(earlier, tokens) {
            let budget = self.layout.max_tokens;
            let cause = format!("the agent's notes do not fit a prompt of {budget} tokens");
            return Err(Error::Input(format!("{cause}: raise prompt.max_tokens")));
        }
        let ids = ids?;
        // An agent with no tokens reads plain text.
        let mut spare = spare.filter(|_| ids.is_some());
        let quotes = self.quotes && kind == Kind::Reflect && !cue.is_aside;
        let replies = match (&mut spare, self.listed(kind, seen)) {
            _ if cue.is_aside => Vec::new(),
            _ if quotes => self.quotable(earlier, episode),
            (Some(spare), Some(actions)) => spare.0.choices(actions),
            (Some(spare), None) => {
                self.replies(kind, seen).iter().map(|reply| spare.0.hide(reply)).collect()
            }
            (None, _) => self.replies(kind, seen),
        };
        Ok(Turn {
            episode: number as u32,
            kind,
            is_aside: cue.is_aside,
            prompt: prompt.text,
            prompt_ids: ids.unwrap_or_default(),
            trimmed: prompt.trimmed,
            anchor,
            replies,
            quotes,
            chat,
            tools: if kind == Kind::Act { chat::functions(tools) } else { Vec::new() },
            spare,
            ..Turn::default()
        })
    }

    /// The passages that a note may quote. A space opens each, so that its tokens are the same
    /// wherever it stands. An episode that showed nothing leaves only an empty note.
    pub fn quotable(&self, earlier: &[EpisodeRecord], episode: &EpisodeRecord) -> Vec<String> {
        let mut passages = self.layout.passages(episode);
        if self.rewrites {
            let old = rewritten(earlier).iter().filter(|entry| !passages.contains(entry)).cloned();
            passages.extend(Vec::from_iter(old.chain([KEEP.into()])));
        }
        let all =
            Vec::from_iter(passages.iter().map(|own| format!(" {}", own.replace(SLOT, "..."))));
        if all.is_empty() { vec![String::new()] } else { all }
    }

    /// Gives `episode` its `note` and, where notes rewrite the memory, what that leaves.
    pub fn keep_note(
        &self,
        earlier: &[EpisodeRecord],
        episode: &mut EpisodeRecord,
        note: Option<String>,
    ) {
        episode.memory = note.as_ref().filter(|_| self.rewrites).map(|note| {
            let passages = if self.quotes { self.quotable(earlier, episode) } else { Vec::new() };
            self.layout.rewrite(rewritten(earlier), note, &passages)
        });
        episode.note = note;
    }

    /// Gives those of `episodes` that have only a note the memory that it leaves.
    pub fn replay_notes(&self, episodes: &mut [EpisodeRecord]) {
        for number in 0..episodes.len() {
            let (earlier, later) = episodes.split_at_mut(number);
            if later[0].memory.is_none() {
                let note = later[0].note.take();
                self.keep_note(earlier, &mut later[0], note);
            }
        }
    }

    /// Takes in a `turn` of text, which has its response.
    pub fn keep_text(&self, turn: &Turn, earlier: &[EpisodeRecord], episode: &mut EpisodeRecord) {
        match turn.is_aside {
            true => episode.asides.push(turn.content.clone()),
            false => self.keep_note(earlier, episode, turn.valid.then(|| turn.content.clone())),
        }
    }

    /// Whether a note takes far more tokens to read than it took to write, as an untrained model's
    /// stray bytes do. No budget is at fault for losing that, and the loss is counted as trimming.
    fn has_garbled_note(&self, earlier: &[EpisodeRecord], tokens: Option<&Tokens<'_>>) -> bool {
        let length = |text: &str| Some(tokens?(text, None).ok()??.len());
        let most = length("").unwrap_or(0) + 2 * self.policy.note_tokens;
        earlier
            .iter()
            .filter_map(|episode| length(episode.note.as_deref()?))
            .any(|length| length > most)
    }

    pub fn question<'q>(&self, turn: &'q Turn, seen: &'q Observation, seed: u64) -> Question<'q> {
        Question {
            kind: turn.kind,
            prompt: turn.spare.as_ref().map_or(&turn.prompt, |spare| &spare.1),
            chat: turn.chat.as_ref(),
            prompt_ids: &turn.prompt_ids,
            decoding: self.decoding(turn, seen),
            seed,
            stop: None,
        }
    }

    /// Gives `turn` its response, and what that says.
    pub fn read(&self, turn: &mut Turn, seen: &Observation, mut response: Response) {
        if let Some(spare) = turn.spare.take() {
            let listed = self.listed(turn.kind, seen).unwrap_or_default().iter().zip(&turn.replies);
            let mut chosen = listed.filter(|(_, reply)| **reply == response.answer);
            let answer = chosen.next().map(|(action, _)| action.clone());
            let thinking = response.text.strip_suffix(&response.answer).unwrap_or_default();
            let thinking = spare.0.restore(thinking);
            response.answer = answer.unwrap_or_else(|| spare.0.restore(&response.answer));
            response.text = thinking + &response.answer;
        }
        let content = match turn.kind {
            Kind::Act => {
                let style = self.layout.style;
                let call = turn.tools.first().and_then(|_| style.read_call(&response.answer));
                let action = response.answer.strip_prefix(self.lead(turn));
                let other = || style.read_action(action.unwrap_or(&response.answer), seen);
                call.map(|call| call.to_string()).or_else(other)
            }
            // Tags in a quote are the environment's text, and not the agent's thinking.
            Kind::Reflect if turn.quotes => {
                turn.replies = Vec::new();
                Some(response.answer.trim().to_owned()).filter(|note| !note.is_empty())
            }
            Kind::Reflect => self.layout.style.read_note(&response.answer),
        };
        turn.valid = content.is_some();
        turn.content = content.unwrap_or_default();
        turn.response = response;
        (turn.chat, turn.tools) = (None, Vec::new());
    }

    /// Gives `turn` the response that says `content`, in `learner`'s tokens if there is one yet.
    pub fn dictate(
        &self,
        turn: &mut Turn,
        seen: &Observation,
        content: &str,
        learner: Option<&dyn Learner>,
    ) -> Result<()> {
        let tokenise = learner
            .map(|own| |answer: &str, decoding: &Decoding<'_>| own.tokenise(answer, decoding));
        self.dictate_by(turn, seen, content, tokenise.as_ref().map(|own| own as _))
    }

    /// [`dictate`](Self::dictate), in the tokens that `tokenise` gives.
    pub fn dictate_by(
        &self,
        turn: &mut Turn,
        seen: &Observation,
        content: &str,
        tokenise: Option<&Tokenise<'_>>,
    ) -> Result<()> {
        let answer = match turn.kind {
            Kind::Reflect if turn.quotes => format!(" {content}"),
            Kind::Act => [self.lead(turn), &self.layout.style.format_action(content)].concat(),
            Kind::Reflect => {
                let text = content.strip_prefix(KEEP).map_or(content, str::trim_start);
                match text.starts_with(self.lead(turn)) {
                    true => self.layout.style.format_note(content),
                    false => {
                        let keep = &content[..content.len() - text.len()];
                        format!("{keep}{} {text}", self.lead(turn))
                    }
                }
            }
        };
        let answer = match turn.spare.take().filter(|_| turn.tools.is_empty()) {
            Some(mut spare) => {
                let mut listed =
                    self.listed(turn.kind, seen).unwrap_or_default().iter().zip(&turn.replies);
                let chosen = listed.find(|(action, _)| *action == content);
                chosen.map_or_else(|| spare.0.hide(&answer), |(_, reply)| reply.clone())
            }
            None => answer,
        };
        turn.response = match tokenise {
            Some(tokenise) if turn.quotes => {
                let quoted = tokenise(&answer, &self.decoding(turn, seen));
                // A demonstration's note may be any text.
                quoted.or_else(|_| tokenise(&answer, &Decoding::free(self.policy.note_tokens)))?
            }
            Some(tokenise) => tokenise(&answer, &self.decoding(turn, seen))?,
            None => answer.into(),
        };
        turn.valid = true;
        turn.content = content.into();
        (turn.chat, turn.tools) = (None, Vec::new());
        Ok(())
    }

    /// The lead that `turn`'s reply opens with.
    fn lead(&self, turn: &Turn) -> &str {
        if turn.replies.is_empty() { "" } else { self.lead_of(turn.kind) }
    }

    fn lead_of(&self, kind: Kind) -> &str {
        match kind {
            Kind::Act => &self.policy.action_lead,
            Kind::Reflect => &self.policy.note_lead,
        }
    }

    /// What may follow the lead, if there is one: each listed action, or a note's free text.
    fn replies(&self, kind: Kind, seen: &Observation) -> Vec<String> {
        let lead = self.lead_of(kind);
        // A server has its own way to constrain.
        let is_served = self.policy.kind() == ModelKind::Served;
        if lead.is_empty() || is_served || self.policy.decoding != Answering::Constrained {
            return Vec::new();
        }
        match kind {
            Kind::Act => {
                let actions = self.listed(kind, seen).unwrap_or_default();
                actions.iter().map(|action| format!("{lead}{action}")).collect()
            }
            Kind::Reflect => {
                let kept = self.rewrites.then(|| format!("{KEEP} {lead}{SLOT}"));
                [format!("{lead}{SLOT}")].into_iter().chain(kept).collect()
            }
        }
    }

    /// The actions that a reply is constrained to.
    fn listed<'o>(&self, kind: Kind, seen: &'o Observation) -> Option<&'o [String]> {
        let is_constrained = kind == Kind::Act && self.policy.decoding == Answering::Constrained;
        seen.actions.as_deref().filter(|actions| is_constrained && !actions.is_empty())
    }

    fn decoding<'o>(&self, turn: &'o Turn, seen: &'o Observation) -> Decoding<'o> {
        let policy = &self.policy;
        let mut decoding = Decoding::free(if turn.kind == Kind::Act {
            policy.action_tokens
        } else {
            policy.note_tokens
        });
        decoding.thinking = policy.thinking_budget;
        decoding.several = turn.quotes;
        match policy.decoding {
            Answering::Constrained => decoding.tools = &turn.tools,
            _ => decoding.offered = &turn.tools,
        }
        decoding.choices = match turn.replies.is_empty() {
            true => self.listed(turn.kind, seen),
            false => Some(&turn.replies),
        };
        decoding
    }
}
