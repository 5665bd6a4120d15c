//! The endpoint's routes, its key and its limits.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, TcpListener};
use std::sync::{Arc, mpsc};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST, HeaderName, HeaderValue};
use hyper::http::uri::Authority;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::{Value, json};
use subtle::ConstantTimeEq;
use tokio::sync::{Semaphore, oneshot};

use super::request::ChatRequest;
use super::{Answer, Pending, Refusal};

const MOST_BYTES: usize = 1 << 20;
/// Any more wait their turn.
const MOST_CONNECTIONS: usize = 512;
/// For a request's head, and then for its body.
const PATIENCE: Duration = Duration::from_secs(30);
const JSON: &str = "application/json";

type Reply = Response<Full<Bytes>>;

pub(super) struct Server {
    pub model: String,
    pub key: Option<String>,
    pub queue: mpsc::SyncSender<Pending>,
}

impl Server {
    pub fn run(self, listener: TcpListener) -> io::Result<()> {
        listener.set_nonblocking(true)?;
        let server = Arc::new(self);
        let places = Arc::new(Semaphore::new(MOST_CONNECTIONS));
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let listener = tokio::net::TcpListener::from_std(listener)?;
            loop {
                let place = places.clone().acquire_owned().await;
                let Ok((stream, _)) = listener.accept().await else {
                    // Out of descriptors, most likely.
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                };
                let server = server.clone();
                tokio::spawn(async move {
                    let service = service_fn(async |request| {
                        Ok::<_, Infallible>(server.route(request).await.unwrap_or_else(refuse))
                    });
                    let mut http = http1::Builder::new();
                    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE);
                    // A connection that breaks is its client's affair.
                    let _ = http.serve_connection(TokioIo::new(stream), service).await;
                    drop(place);
                });
            }
        })
    }

    async fn route(&self, request: Request<Incoming>) -> Answer<Reply> {
        self.admit(&request)?;
        match (request.method().as_str(), request.uri().path()) {
            ("POST", "/v1/chat/completions") => self.complete(&body(request).await?).await,
            ("GET", "/v1/models") => {
                let model =
                    json!({"id": self.model, "object": "model", "created": 0, "owned_by": "mage"});
                Ok(reply(JSON, json!({"object": "list", "data": [model]}).to_string()))
            }
            _ => Err(Refusal::new(
                StatusCode::NOT_FOUND,
                "not_found",
                "there are only POST /v1/chat/completions and GET /v1/models",
            )),
        }
    }

    fn admit(&self, request: &Request<Incoming>) -> Answer<()> {
        if let Some(key) = &self.key {
            let given = header(request, AUTHORIZATION).split_once(' ').unwrap_or_default().1;
            return match given.as_bytes().ct_eq(key.as_bytes()).into() {
                true => Ok(()),
                false => Err(Refusal::new(
                    StatusCode::UNAUTHORIZED,
                    "invalid_api_key",
                    "the key is wrong or missing",
                )),
            };
        }
        // A web page can have a name of its own lead here, and the browser then sends that name.
        let is_local = header(request, HOST).parse::<Authority>().is_ok_and(|named| {
            let address = named.host().trim_matches(['[', ']']).parse::<IpAddr>();
            address.is_ok_and(|own| own.is_loopback())
                || named.host().eq_ignore_ascii_case("localhost")
        });
        match is_local {
            true => Ok(()),
            false => Err(Refusal::new(
                StatusCode::FORBIDDEN,
                "forbidden_host",
                "without a key, a request must be addressed to localhost or the loopback",
            )),
        }
    }

    async fn complete(&self, body: &[u8]) -> Answer<Reply> {
        let request = ChatRequest::read(body)?;
        let is_streamed = request.is_streamed;
        let (sender, answer) = oneshot::channel();
        self.queue.try_send(Pending { request, reply: sender }).map_err(|_| {
            Refusal::new(
                StatusCode::TOO_MANY_REQUESTS,
                "queue_full",
                "too many requests are waiting",
            )
        })?;
        let ending =
            |_| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "stopping", "the server is stopping");
        let mut completion = answer.await.map_err(ending)??;
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        completion["id"] = json!(format!("chatcmpl-{:x}", now.as_nanos()));
        completion["object"] = json!("chat.completion");
        completion["created"] = json!(now.as_secs());
        completion["model"] = json!(self.model);
        Ok(match is_streamed {
            true => reply(
                "text/event-stream",
                format!("data: {}\n\ndata: [DONE]\n\n", chunk(completion)),
            ),
            false => reply(JSON, completion.to_string()),
        })
    }
}

/// A whole completion as the one chunk of a stream.
fn chunk(mut completion: Value) -> Value {
    completion["object"] = json!("chat.completion.chunk");
    for choice in completion["choices"].as_array_mut().into_iter().flatten() {
        let message = choice.as_object_mut().and_then(|fields| fields.remove("message"));
        choice["delta"] = message.unwrap_or_default();
    }
    completion
}

async fn body(request: Request<Incoming>) -> Answer<Bytes> {
    // A page of another site can send any other type without asking.
    if !header(&request, CONTENT_TYPE).to_ascii_lowercase().starts_with(JSON) {
        let status = StatusCode::UNSUPPORTED_MEDIA_TYPE;
        return Err(Refusal::new(
            status,
            "invalid_request",
            "the content type must be application/json",
        ));
    }
    let too_large = || {
        Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", "a request may have at most 1 MiB")
    };
    if request.body().size_hint().lower() > MOST_BYTES as u64 {
        return Err(too_large());
    }
    let whole = Limited::new(request.into_body(), MOST_BYTES).collect();
    let late = |_| Refusal::new(StatusCode::REQUEST_TIMEOUT, "timeout", "the body took over 30 s");
    let whole = tokio::time::timeout(PATIENCE, whole).await.map_err(late)?;
    Ok(whole.map_err(|_| too_large())?.to_bytes())
}

fn header(request: &Request<Incoming>, name: HeaderName) -> &str {
    request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

fn reply(kind: &'static str, text: String) -> Reply {
    let mut reply = Response::new(Full::from(text));
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    reply
}

fn refuse(Refusal { status, code, message }: Refusal) -> Reply {
    let kind = if status.is_server_error() { "server_error" } else { "invalid_request_error" };
    let error = json!({"error": {"message": message, "type": kind, "param": null, "code": code}});
    let mut reply = reply(JSON, error.to_string());
    *reply.status_mut() = status;
    reply
}
