//! Putting a prompt's parts together.

use mage_env::{Observation, ToolCall};

use crate::layout::{write_episode, write_reward};
use crate::text::{one_line, push_words};
use crate::{EpisodeRecord, Layout, Piece, Style};

/// What a prompt's last line asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ask<'a> {
    /// The next action.
    Action,
    /// A note on the episode, which has just ended.
    Note,
    /// Whatever this text asks for. It becomes the last line.
    Text(&'a str),
}

/// One turn of a chat.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    /// A user message: what the agent is shown and asked.
    User(String),
    /// An assistant message: one of the agent's actions, in the layout's style.
    Action(String),
    /// One of the agent's tool calls, and the tool's result.
    Call(ToolCall, String),
}

/// All that one prompt could show.
pub(crate) struct Draft<'a> {
    pub layout: &'a Layout,
    pub memory: &'a [Piece],
    pub episode: &'a EpisodeRecord,
    pub ask: Ask<'a>,
    pub remarks: &'a [String],
    pub is_chat: bool,
}

impl Draft<'_> {
    /// How many parts may be trimmed: the pieces of the memory, and this episode's steps.
    pub fn possible_cuts(&self) -> usize {
        self.memory.len() + self.steps()
    }

    /// The most cuts that leave every line of the memory.
    pub fn cuts_before_lines(&self) -> usize {
        self.blocks() + self.steps()
    }

    fn blocks(&self) -> usize {
        self.memory.iter().filter(|piece| piece.is_block).count()
    }

    /// Replaces `out` with the prompt, less its first `cuts` parts in the order of trimming.
    pub fn write(&self, out: &mut String, cuts: usize) {
        out.clear();
        for said in &self.episode.opening.messages {
            out.extend([&said.role, ": ", &said.content, "\n"]);
        }
        self.write_start(out, cuts, true);
        write_episode(out, self.layout, self.episode, self.steps_left(cuts));
        self.write_ending(out);
    }

    /// The prompt as chat messages, less its first `cuts` parts. Empty unless a chat is wanted.
    pub fn messages(&self, cuts: usize) -> Vec<Message> {
        let Self { layout, episode, .. } = *self;
        let mut all = Vec::new();
        if !self.is_chat {
            return all;
        }
        let has_tools = !episode.opening.tools.is_empty();
        let mut user = String::new();
        self.write_start(&mut user, cuts, false);
        let first = episode.steps.len() - self.steps_left(cuts);
        // A call's result is a turn of its own, which asks for nothing.
        let mut is_told = false;
        for (index, step) in episode.steps.iter().enumerate().skip(first) {
            let seen = episode.observation_after(index);
            if !is_told {
                if layout.earlier_observations {
                    user.extend([seen.text.trim_end(), "\n"]);
                }
                self.write_request(&mut user, Ask::Action, seen);
                all.push(Message::User(std::mem::take(&mut user)));
            }
            let call = has_tools.then(|| ToolCall::find(&step.action)).flatten();
            is_told = call.is_some();
            all.push(match call {
                Some(call) => Message::Call(call, step.result.observation.text.trim_end().into()),
                None => Message::Action(layout.style.format_action(&step.action)),
            });
        }
        if !is_told {
            user.extend([episode.observation().text.trim_end(), "\n"]);
        }
        if !is_told || self.ask != Ask::Action || !self.remarks.is_empty() {
            write_reward(&mut user, layout, episode);
            self.write_ending(&mut user);
            all.push(Message::User(user.trim_start().into()));
        }
        all
    }

    /// All that comes before this episode.
    fn write_start(&self, out: &mut String, cuts: usize, lists_tools: bool) {
        let wording = &self.layout.wording;
        let answer = match self.layout.style {
            Style::Bare => &wording.answer_bare,
            Style::Tagged => &wording.answer_tagged,
        };
        let space = if wording.reading.is_empty() || answer.is_empty() { "" } else { " " };
        let (start, instructions) = (out.len(), &self.episode.opening.instructions);
        out.extend([instructions.trim_end(), "\n"]);
        for tool in self.episode.opening.tools.iter().filter(|_| lists_tools) {
            out.extend([&tool.to_string(), "\n"]);
        }
        out.extend([&wording.reading, space, answer, "\n\n"]);
        if wording.ask_action.is_empty() && out[start..].trim().is_empty() {
            out.truncate(start);
        }

        let blocks = self.blocks();
        let mut cut_blocks = cuts;
        let mut cut_lines = cuts.saturating_sub(self.cuts_before_lines());
        for piece in self.memory {
            match if piece.is_block { &mut cut_blocks } else { &mut cut_lines } {
                0 => out.extend([&piece.text, "\n"]),
                left => *left -= 1,
            }
        }
        // A line ends by itself, but a block would run on into this episode.
        if cuts < blocks {
            out.extend([&wording.now, "\n"]);
        }
    }

    fn write_ending(&self, out: &mut String) {
        for remark in self.remarks.iter().filter_map(|remark| one_line(remark)) {
            out.extend([&remark, "\n"]);
        }
        self.write_request(out, self.ask, self.episode.observation());
    }

    fn steps_left(&self, cuts: usize) -> usize {
        self.steps().saturating_sub(cuts.saturating_sub(self.blocks()))
    }

    fn steps(&self) -> usize {
        match (self.ask, self.layout.recent_steps) {
            (Ask::Action, Some(recent)) => self.episode.steps.len().min(recent),
            _ => self.episode.steps.len(),
        }
    }

    fn write_request(&self, out: &mut String, ask: Ask<'_>, seen: &Observation) {
        let wording = &self.layout.wording;
        let actions = seen.actions.as_deref().unwrap_or_default();
        match ask {
            Ask::Text(request) => out.push_str(request),
            Ask::Note => out.push_str(&wording.ask_note),
            Ask::Action if self.layout.list_actions && !actions.is_empty() => {
                let commas = actions.iter().any(|action| action.contains(','));
                out.push_str(&wording.options);
                for (index, action) in actions.iter().enumerate() {
                    if index > 0 {
                        out.push(if commas { ';' } else { ',' });
                    }
                    push_words(out, action);
                }
            }
            Ask::Action if wording.ask_action.is_empty() => out.truncate(out.trim_end().len()),
            Ask::Action => out.push_str(&wording.ask_action),
        }
    }
}
