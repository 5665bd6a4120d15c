//! The bridge's messages, one JSON object a line, and what makes a reply sound.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read};
use std::path::PathBuf;

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use crate::{Error, Observation, Opening, Outcome, Position, Reset, SLOT, Seat, Step, Tool, View};

/// The longest line that either side reads.
pub(super) const MAX_LINE_MIB: usize = 4;

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub(super) enum BridgeRequest {
    Reset {
        id: u64,
        #[serde(flatten)]
        reset: Reset,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        both_seats: bool,
    },
    Step {
        id: u64,
        action: String,
    },
    Close {
        id: u64,
    },
}

/// Any reply. Which fields it needs depends on the request, and `null` counts as absent.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(expecting = "a JSON object")]
pub(super) struct Reply {
    pub id: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    instructions: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    observation: Option<String>,
    #[serde(default, deserialize_with = "number", skip_serializing_if = "Option::is_none")]
    reward: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    done: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    actions: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    outcome: Option<Outcome>,
    #[serde(skip_serializing_if = "Option::is_none")]
    valid: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    anchor: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    summary: Option<String>,
    // These eleven take any JSON, since a child may have used the names before they had a meaning.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    truncated: Value,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    metrics: Value,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    tasks: Value,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    tools: Value,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    goal: Value,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    reached: Value,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    messages: Value,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    turn: Value,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    seats: Value,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    sources: Value,
    /// The move of the request's `player`.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub scripted: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub teacher: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Beside `error`: the user's settings or data are at fault, not the program.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bad_input: Option<bool>,
    /// Why its other fields could not be read.
    #[serde(skip)]
    pub problem: Option<String>,
}

impl Reply {
    /// Reads a line. The error completes the sentence "The process …".
    pub fn parse(line: &[u8]) -> Result<Self, String> {
        serde_json::from_slice(line).map_err(|error| {
            let text = String::from_utf8_lossy(line);
            // Python writes these words, which JSON lacks, for non-finite floats.
            let at = error.column().saturating_sub(1);
            let rest = line.get(at..).unwrap_or_default();
            if rest.starts_with(b"NaN") || rest.starts_with(b"Infinity") {
                let before = line[..at].strip_suffix(b"-").unwrap_or(&line[..at]);
                let is_reward = before.trim_ascii_end().ends_with(b"\"reward\":");
                let what = if is_reward { "a reward" } else { "a number" };
                return format!("returned {what} that is not finite: {}", excerpt(&text));
            }
            let why = excerpt(&error.to_string());
            format!("wrote a line that is not a reply ({why}): {}", excerpt(&text))
        })
    }

    /// A line that has `problem`, if it still says which request it answers. That request then fails
    /// alone.
    pub fn unsound(line: &[u8], problem: String) -> Result<Self, String> {
        match serde_json::from_slice::<Value>(line).ok().and_then(|reply| reply["id"].as_u64()) {
            None => Err(problem),
            id => Ok(Self { id, problem: Some(problem), ..Self::default() }),
        }
    }

    /// With how the episode ended, if it is already over.
    pub fn into_opening(mut self) -> Result<(Opening, Option<Step>), String> {
        let instructions = self.instructions.take().ok_or("replied without `instructions`")?;
        let tasks = self.tasks.as_u64().and_then(|n| u32::try_from(n).ok()).filter(|&n| n > 0);
        let tools = self.take_tools()?;
        let goal = self.goal.as_str().map(String::from);
        let messages = objects("messages", self.messages.take())?;
        let opening =
            |seen| Opening { tasks, tools, goal, messages, ..Opening::new(instructions, seen) };
        match (self.done, self.outcome) {
            (Some(true), None) => Err("replied `done` to a reset, with no `outcome`".into()),
            (Some(true), Some(_)) => {
                let ending = self.into_step()?;
                Ok((opening(ending.observation.clone()), Some(ending)))
            }
            _ => Ok((opening(self.take_observation(false)?), None)),
        }
    }

    pub fn into_step(mut self) -> Result<Step, String> {
        let reward = self.reward.ok_or("replied without a finite `reward`")?;
        let truncated = self.truncated == true;
        let done = self.done.ok_or("replied without `done`")? || truncated;
        if !done && self.outcome.is_some() {
            return Err("gave an `outcome` although `done` is false".into());
        }
        let observation = self.take_observation(done)?;
        let metrics = self.metrics();
        let valid = self.valid.unwrap_or(true);
        let reached = self.reached.as_str().map(String::from);
        let Self { outcome, summary, .. } = self;
        let step = Step { reached, ..Step::new(observation, reward) };
        Ok(Step { done, valid, outcome, summary, truncated, metrics, ..step })
    }

    /// Whether it speaks of both seats of a game.
    pub fn is_position(&self) -> bool {
        self.observation.is_none() && !self.seats.is_null()
    }

    /// The position after a reset.
    pub fn into_start(self) -> Result<Position, String> {
        let position = self.into_position()?;
        let is_decided = |view: &View| view.outcome.is_some() || view.reward != 0.0;
        if position.turn.is_none() && !position.views.iter().any(is_decided) {
            return Err("gave no `turn` after a reset, and no result".into());
        }
        if position.views.iter().any(|view| view.instructions.is_empty()) {
            return Err("replied without `instructions` for both seats".into());
        }
        Ok(position)
    }

    pub fn into_position(mut self) -> Result<Position, String> {
        let turn: Option<Seat> = serde_json::from_value(self.turn.take())
            .map_err(|_| "gave a `turn` that is not \"first\", \"second\" or null")?;
        if self.reward.is_some_and(|reward| reward != 0.0) || self.outcome.is_some() {
            return Err(
                "gave a `reward` or an `outcome` beside `seats`: each seat has its own".into()
            );
        }
        if self.done == Some(true) && turn.is_some() {
            return Err("gave a `turn` although `done` is true".into());
        }
        let truncated = self.truncated == true;
        let turn = turn.filter(|_| !truncated);
        let [first, second]: [Self; 2] = serde_json::from_value(self.seats.take())
            .map_err(|error| format!("replied without a view for each of two `seats` ({error})"))?;
        let view = |mut own: Self, seat: Seat| {
            if turn.is_some() && own.outcome.is_some() {
                return Err("gave an `outcome` although the game has a `turn`".to_owned());
            }
            Ok(View {
                observation: match turn {
                    Some(mover) if mover != seat => Observation::new(""),
                    _ => own.take_observation(turn.is_none())?,
                },
                instructions: own.instructions.or(self.instructions.clone()).unwrap_or_default(),
                reward: own.reward.unwrap_or(0.0),
                outcome: own.outcome,
                summary: own.summary,
            })
        };
        let views = [view(first, Seat::First)?, view(second, Seat::Second)?];
        let valid = self.valid.unwrap_or(true);
        let metrics = self.metrics();
        Ok(Position { turn, views, valid, truncated, metrics })
    }

    pub fn take_scripted(&mut self) -> Option<String> {
        serde_json::from_value(self.scripted.take()).ok()
    }

    pub fn take_sources(&mut self) -> Vec<PathBuf> {
        serde_json::from_value(self.sources.take()).unwrap_or_default()
    }

    fn take_tools(&mut self) -> Result<Vec<Tool>, String> {
        let tools: Vec<Tool> = objects("tools", self.tools.take())?;
        for (place, Tool { name, parameters, .. }) in tools.iter().enumerate() {
            if !parameters.is_object() || tools[..place].iter().any(|other| other.name == *name) {
                let needs = "a name of its own, and a JSON schema as `parameters`";
                return Err(format!("gave the tool `{}`, which needs {needs}", excerpt(name)));
            }
        }
        Ok(tools)
    }

    fn metrics(&self) -> BTreeMap<String, f64> {
        let named = self.metrics.as_object().into_iter().flatten();
        named.filter_map(|(name, value)| Some((name.clone(), as_number(value)?))).collect()
    }

    fn take_observation(&mut self, done: bool) -> Result<Observation, String> {
        let text = self.observation.take().ok_or("replied without an `observation`")?;
        if !done && self.actions.as_ref().is_some_and(Vec::is_empty) {
            return Err("listed no `actions` in a live episode (omit them for free text)".into());
        }
        if let Some(action) = self.actions.iter().flatten().find(|a| a.matches(SLOT).count() > 1) {
            return Err(format!("listed an action with more than one {SLOT}: {}", excerpt(action)));
        }
        Ok(Observation { text, actions: self.actions.take(), anchor: self.anchor.take() })
    }
}

/// Reads a field that is a list of objects. A value of any other kind is the child's own, and ignored.
fn objects<T: DeserializeOwned>(name: &str, value: Value) -> Result<Vec<T>, String> {
    if !value.as_array().is_some_and(|items| items.iter().any(Value::is_object)) {
        return Ok(Vec::new());
    }
    serde_json::from_value(value)
        .map_err(|error| format!("gave `{name}` that cannot be read ({error})"))
}

/// `true` counts as 1, as it does in Python, where a comparison is an obvious reward.
fn as_number(value: &Value) -> Option<f64> {
    value.as_f64().or(value.as_bool().map(f64::from))
}

fn number<'de, D: Deserializer<'de>>(from: D) -> Result<Option<f64>, D::Error> {
    let read = |value| as_number(&value).ok_or_else(|| D::Error::custom("`reward` is no number"));
    Option::<Value>::deserialize(from)?.map(read).transpose()
}

impl From<Observation> for Reply {
    fn from(Observation { text, actions, anchor }: Observation) -> Self {
        Self { observation: Some(text), actions, anchor, ..Self::default() }
    }
}

impl From<Opening> for Reply {
    fn from(opening: Opening) -> Self {
        Self {
            instructions: Some(opening.instructions),
            tasks: json!(opening.tasks),
            goal: json!(opening.goal),
            messages: json!(Some(opening.messages).filter(|messages| !messages.is_empty())),
            tools: json!(Some(opening.tools).filter(|tools| !tools.is_empty())),
            ..opening.observation.into()
        }
    }
}

impl From<Step> for Reply {
    fn from(step: Step) -> Self {
        let reached = json!(step.reached);
        let Step { observation, reward, done, valid, outcome, summary, truncated, metrics, .. } =
            step;
        let truncated = json!(truncated.then_some(true));
        let metrics = json!(Some(metrics).filter(|metrics| !metrics.is_empty()));
        let reward = Some(reward);
        let done = Some(done);
        let valid = Some(valid);
        let seen = observation.into();
        Self { reward, done, valid, outcome, summary, truncated, metrics, reached, ..seen }
    }
}

impl From<Position> for Reply {
    fn from(Position { turn, views, valid, truncated, metrics }: Position) -> Self {
        let seats = views.map(|View { instructions, observation, reward, outcome, summary }| {
            let instructions = Some(instructions).filter(|text| !text.is_empty());
            let own =
                Self { instructions, reward: Some(reward), outcome, summary, ..observation.into() };
            let mut own = json!(own);
            own.as_object_mut().map(|fields| fields.remove("id"));
            own
        });
        Self {
            turn: json!(turn),
            seats: json!(seats),
            valid: Some(valid),
            truncated: json!(truncated.then_some(true)),
            metrics: json!(Some(metrics).filter(|metrics| !metrics.is_empty())),
            ..Self::default()
        }
    }
}

impl From<Error> for Reply {
    fn from(error: Error) -> Self {
        if let Error::Ended(both) = error {
            let (opening, ending) = *both;
            return Self { instructions: Some(opening.instructions), ..ending.into() };
        }
        let bad_input = matches!(error, Error::Input(_)).then_some(true);
        Self { error: Some(error.to_string()), bad_input, ..Self::default() }
    }
}

/// Reads the next line that is not blank into `line`. Returns false at the end of the stream.
pub(super) fn read_line(reader: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<bool> {
    const LIMIT: usize = MAX_LINE_MIB << 20;
    line.clear();
    // Blank lines count towards the limit, so that a flood of them is caught too.
    loop {
        let start = line.len();
        let read = reader.take((LIMIT + 1 - start) as u64).read_until(b'\n', line)?;
        if line.len() > LIMIT {
            let problem = format!("a line is longer than {MAX_LINE_MIB} MiB");
            return Err(io::Error::new(io::ErrorKind::InvalidData, problem));
        }
        if read == 0 || !line[start..].trim_ascii().is_empty() {
            return Ok(read > 0);
        }
    }
}

/// The start of `text`, short enough for a message.
pub(super) fn excerpt(text: &str) -> String {
    let text = text.trim();
    match text.char_indices().nth(300) {
        Some((end, _)) => format!("{} [cut]", &text[..end]),
        None => text.into(),
    }
}
