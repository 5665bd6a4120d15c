//! An agent behind JSON lines: the mirror of the bridge.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io::{self, BufRead, Read, Write};

use mage_context::EpisodeRecord;
use mage_env::{Observation, Opening, Step, Tool};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Agent, Player};
use crate::data::Kind;
use crate::error::{Error, Result};
use crate::parts::Role;
use crate::plan::Plan;

/// The longest request, as on the bridge.
const MAX_LINE: usize = 4 << 20;

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum LineRequest {
    Start {
        #[serde(default)]
        task: u32,
        instructions: String,
        observation: String,
        actions: Option<Vec<String>>,
        tools: Option<Vec<Tool>>,
    },
    Step {
        observation: String,
        actions: Option<Vec<String>>,
        #[serde(default)]
        reward: Value,
        #[serde(default)]
        done: bool,
        #[serde(default)]
        truncated: bool,
    },
    Recall,
    Remember {
        #[serde(default)]
        task: u32,
        memory: Vec<Value>,
    },
    Close,
}

/// An episode as `recall` gave it, or only a note.
fn remembered(given: Value) -> Result<EpisodeRecord> {
    let Value::String(note) = given else {
        let refusal =
            |error| Error::Input(format!("`memory` holds neither a note nor an episode: {error}"));
        return serde_json::from_value(given).map_err(refusal);
    };
    let mut episode = EpisodeRecord::new(Opening::new("", Observation::new("")));
    episode.note = Some(note);
    Ok(episode)
}

/// Answers observations with actions and notes, a JSON object a line, until `requests` ends or
/// `replies` is closed. Each `id` is one [`Player`]. A request that fails is answered with an
/// `error`, and serving goes on.
pub fn serve_agent(
    plan: &impl AsRef<Plan>,
    agent: &mut dyn Agent,
    mut requests: impl BufRead,
    mut replies: impl Write,
) -> Result<()> {
    let plan = plan.as_ref();
    plan.require(&Role::OF_PLAY)?;
    let mut players = HashMap::new();
    while let Some(line) = next_line(&mut requests).map_err(Error::failed)? {
        if line.trim_ascii().is_empty() {
            continue;
        }
        let request = match line.len() {
            ..=MAX_LINE => serde_json::from_slice::<Value>(&line),
            _ => Err(serde::de::Error::custom("a line may have at most 4 MiB")),
        };
        let id = request.as_ref().map_or(Value::Null, |request| request["id"].clone());
        let mut reply = request
            .and_then(serde_json::from_value)
            .map_err(|error| Error::Input(format!("not a request: {error}")))
            .and_then(|request| answer(plan, agent, players.entry(id.to_string()), request))
            .unwrap_or_else(|error| json!({"error": error.to_string()}));
        reply["id"] = id;
        match writeln!(replies, "{reply}").and_then(|()| replies.flush()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
            written => written.map_err(Error::failed)?,
        }
    }
    Ok(())
}

/// The next line. Of one that is too long, it reads only enough to show that.
fn next_line(requests: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    requests.take(MAX_LINE as u64 + 1).read_until(b'\n', &mut line)?;
    if line.len() > MAX_LINE && !line.ends_with(b"\n") {
        requests.skip_until(b'\n')?;
    }
    Ok(Some(line).filter(|line| !line.is_empty()))
}

fn answer(
    plan: &Plan,
    agent: &mut dyn Agent,
    player: Entry<'_, String, Player>,
    request: LineRequest,
) -> Result<Value> {
    let seen = |text: String, actions| {
        let mut seen = Observation::new(text);
        seen.actions = actions;
        seen
    };
    let turn = match (request, player) {
        (LineRequest::Start { task, instructions, observation, actions, tools }, player) => {
            let player = player.or_insert(Player::new(plan, task)?);
            let opening = Opening::new(instructions, seen(observation, actions));
            Some(player.start(agent, opening.with_tools(tools.unwrap_or_default()))?)
        }
        (
            LineRequest::Step { observation, actions, reward, done, truncated },
            Entry::Occupied(mut player),
        ) => {
            let reward = match reward {
                Value::Null => Some(0.0),
                reward => reward.as_f64().or(reward.as_bool().map(f64::from)),
            };
            let reward = reward.ok_or_else(|| Error::Input("`reward` is no number".into()))?;
            let mut step = Step::new(seen(observation, actions), reward);
            step.done = done || truncated;
            step.truncated = truncated;
            player.get_mut().step(agent, step)?
        }
        (LineRequest::Step { .. }, Entry::Vacant(_)) => {
            return Err(Error::Input("no episode is under way: start one first".into()));
        }
        (LineRequest::Recall, Entry::Occupied(player)) => {
            return Ok(json!({"memory": player.get().memory()}));
        }
        (LineRequest::Recall, Entry::Vacant(_)) => return Ok(json!({"memory": []})),
        (LineRequest::Remember { task, memory }, player) => {
            let episodes = memory.into_iter().map(remembered).collect::<Result<_>>()?;
            player.or_insert(Player::new(plan, task)?).set_memory(episodes)?;
            None
        }
        (LineRequest::Close, Entry::Occupied(player)) => {
            player.remove();
            None
        }
        (LineRequest::Close, Entry::Vacant(_)) => None,
    };
    Ok(turn.map_or(json!({}), |turn| {
        let name = if turn.kind == Kind::Act { "action" } else { "note" };
        json!({name: turn.content, "response": turn.response.text, "valid": turn.valid})
    }))
}
