//! `mage --host`: the program that started this one, as `mage_rl` does, takes the terminal's place.
//!
//! Each message is a line of JSON on standard output, with a `type`. One that has a `call` number
//! awaits the line `{"call": NUMBER, "value": …}`. The host may hold the environment, and then
//! hears the bridge's requests and answers them on the same streams. `{"stop": true}`, or the end of
//! standard input, stands for Ctrl-C. Only the `mage_rl` of the same release speaks this.

mod parts;

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, PipeWriter, Write};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError, mpsc};
use std::thread;

use mage_env::Bridge;
use mage_train::Error;
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::parts::{equip, equip_run, has_environment, plays_as};
use crate::Result;

static HOST: OnceLock<Host> = OnceLock::new();

/// The names of the parts that the host implements.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HostOffer {
    environment: Option<String>,
    advantage: Option<String>,
    objective: Option<String>,
    /// Whether the environment gets a short check before it is scored.
    pub check: bool,
}

pub struct Host {
    pub offer: HostOffer,
    bridge: Bridge,
    next_call: AtomicU64,
    /// Who awaits each call. `None` once the host has gone.
    waiting: Mutex<Option<HashMap<u64, mpsc::Sender<Value>>>>,
}

pub fn host() -> Option<&'static Host> {
    HOST.get()
}

/// Starts listening to the host. `offer` is an [`HostOffer`] as JSON, and `stop` is raised when the
/// host asks for that or goes away.
pub fn connect(offer: &str, stop: &'static AtomicBool) -> Result<()> {
    let offer = serde_json::from_str(offer).map_err(|e| Error::Input(format!("--host: {e}")))?;
    let (replies, to_bridge) = io::pipe().map_err(Error::failed)?;
    let (from_bridge, requests) = io::pipe().map_err(Error::failed)?;
    let bridge = Bridge::over(replies, requests)?;
    let waiting = Mutex::new(Some(HashMap::new()));
    let host = HOST.get_or_init(|| Host { offer, bridge, next_call: 0.into(), waiting });
    // Line by line, so that no other message lands within a request.
    let lines = BufReader::new(from_bridge).lines().map_while(io::Result::ok);
    thread::spawn(move || lines.for_each(|line| write(&line)));
    thread::spawn(move || host.listen(to_bridge, stop));
    Ok(())
}

/// A host that has gone is noticed by [`Host::listen`].
fn write(line: &str) {
    let _ = io::stdout().lock().write_all(format!("{line}\n").as_bytes());
}

impl Host {
    pub fn tell(&self, message: &Value) {
        write(&message.to_string());
    }

    /// The host's answer, which is null if it has none.
    pub fn call(&self, mut message: Value) -> Value {
        let number = self.next_call.fetch_add(1, Ordering::Relaxed);
        let (sender, answer) = mpsc::channel();
        self.waiting().as_mut().map(|waiting| waiting.insert(number, sender));
        message["call"] = json!(number);
        self.tell(&message);
        answer.recv().unwrap_or_default()
    }

    fn listen(&self, mut bridge: PipeWriter, stop: &AtomicBool) {
        for line in io::stdin().lock().lines().map_while(io::Result::ok) {
            if line.starts_with(r#"{"id":"#) {
                let _ = bridge.write_all(format!("{line}\n").as_bytes());
                continue;
            }
            let mut message: Value = serde_json::from_str(&line).unwrap_or_default();
            let number = message["call"].as_u64();
            match number.and_then(|number| self.waiting().as_mut()?.remove(&number)) {
                Some(caller) => drop(caller.send(message["value"].take())),
                None => stop.store(true, Ordering::Relaxed),
            }
        }
        stop.store(true, Ordering::Relaxed);
        self.waiting().take();
    }

    fn waiting(&self) -> MutexGuard<'_, Option<HashMap<u64, mpsc::Sender<Value>>>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
