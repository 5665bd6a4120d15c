//! `mage serve-agent --http`: a model as an OpenAI-compatible chat endpoint.
//!
//! One thread speaks HTTP. The model has the main one, and answers in one batch all that has come
//! while it was busy.

mod choice;
mod completion;
mod request;
mod server;
mod stream;

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, thread};

use axum::http::StatusCode;
use mage_policy::Device;
use mage_train::Error;
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;

use self::completion::Completer;
use self::request::ChatRequest;
use self::server::HttpServer;
use crate::agent::Chosen;
use crate::progress::Progress;
use crate::{Result, input, output};

const KEY: &str = "MAGE_API_KEY";
/// The most requests that may wait for the model.
const QUEUE: usize = 128;

/// Why a request has no completion.
#[derive(Clone)]
struct Refusal {
    status: StatusCode,
    code: &'static str,
    message: String,
}

impl Refusal {
    fn new(status: StatusCode, code: &'static str, message: impl ToString) -> Self {
        Self { status, code, message: message.to_string() }
    }

    fn invalid(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", message)
    }

    fn json(&self) -> Value {
        let kind =
            if self.status.is_server_error() { "server_error" } else { "invalid_request_error" };
        json!({"error": {"message": self.message, "type": kind, "param": null, "code": self.code}})
    }
}

type Answer<T> = std::result::Result<T, Refusal>;

/// What the model's thread tells of a request.
enum ModelEvent {
    /// One choice's part of a stream's chunk.
    Delta(Value),
    /// The `choices` and the `usage`.
    End(Answer<Value>),
}

/// A request, and where its answer goes.
struct Pending {
    request: ChatRequest,
    reply: UnboundedSender<ModelEvent>,
}

pub fn serve(chosen: &Chosen, address: &str, device: Device) -> Result<()> {
    if !chosen.config.recipe().policy.url.is_empty() {
        return Err(Error::Input("--http needs a local model, and policy.url is set".into()));
    }
    let address = resolve(address)?;
    let key = env::var(KEY).ok().map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
    if key.is_none() && !address.ip().is_loopback() {
        return Err(Error::Input(format!(
            "other machines can reach {address}, so it needs a key: set {KEY}"
        )));
    }
    let listener = TcpListener::bind(address)
        .map_err(|error| Error::Input(format!("cannot listen on {address}: {error}")))?;
    let address = listener.local_addr().map_err(Error::failed)?;
    let model = chosen.model(device, None, &mut Progress::default())?;
    let stop = input::stop_flag()?;
    let mut completer = Completer::new(model, stop);

    let (queue, waiting) = mpsc::sync_channel(QUEUE);
    let name = Path::new(&chosen.source).file_name().unwrap_or("mage".as_ref());
    let server = HttpServer { model: name.to_string_lossy().into(), key, queue };
    let server = thread::spawn(move || server.run(listener));
    output::show(&format!("http://{address}/v1"))?;
    while !stop.load(Ordering::Relaxed) {
        match waiting.recv_timeout(Duration::from_millis(100)) {
            Ok(first) => {
                let batch = [first].into_iter().chain(waiting.try_iter().take(QUEUE));
                completer.answer(batch.collect());
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => {
                let cause = server.join().ok().and_then(|ended| ended.err());
                return Err(
                    cause.map_or(Error::Failed("the server has ended".into()), Error::failed)
                );
            }
        }
    }
    Err(Error::Interrupted)
}

/// A port alone is the loopback's.
fn resolve(address: &str) -> Result<SocketAddr> {
    if let Ok(port) = address.trim_start_matches(':').parse::<u16>() {
        return Ok(([127, 0, 0, 1], port).into());
    }
    let found = address.to_socket_addrs().ok().and_then(|mut all| all.next());
    found.ok_or_else(|| Error::Input(format!("--http takes PORT or HOST:PORT, not `{address}`")))
}
