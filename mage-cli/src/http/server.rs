//! The endpoint's routes, its key and its limits.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, TcpListener};
use std::sync::{Arc, mpsc};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http_body_util::{BodyExt, Either, Full, Limited};
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST, HeaderName, HeaderValue};
use hyper::http::uri::Authority;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::{Value, json};
use subtle::ConstantTimeEq;
use tokio::sync::Semaphore;
use tokio::sync::mpsc::unbounded_channel;

use super::request::ChatRequest;
use super::stream::Chunks;
use super::{Answer, Event, Pending, Refusal};

const MOST_BYTES: usize = 1 << 20;
/// Any more wait their turn.
const MOST_CONNECTIONS: usize = 512;
/// For a request's head, and then for its body.
const PATIENCE: Duration = Duration::from_secs(30);
const JSON: &str = "application/json";

type Reply = Response<Either<Full<Bytes>, Chunks>>;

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
                // A token's chunk goes out at once.
                let _ = stream.set_nodelay(true);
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
                Ok(whole(&json!({"object": "list", "data": [model]})))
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
        let (is_streamed, has_usage) = (request.is_streamed, request.streams_usage);
        let (sender, mut events) = unbounded_channel();
        self.queue.try_send(Pending { request, reply: sender }).map_err(|_| {
            Refusal::new(
                StatusCode::TOO_MANY_REQUESTS,
                "queue_full",
                "too many requests are waiting",
            )
        })?;
        let ending =
            || Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "stopping", "the server is stopping");
        let first = events.recv().await.ok_or_else(ending)?;
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let object = if is_streamed { "chat.completion.chunk" } else { "chat.completion" };
        let id = format!("chatcmpl-{:x}", now.as_nanos());
        let mut about =
            json!({"id": id, "object": object, "created": now.as_secs(), "model": self.model});
        match first {
            Event::End(completion) => {
                let completion = completion?;
                ["choices", "usage"]
                    .into_iter()
                    .for_each(|key| about[key] = completion[key].clone());
                Ok(whole(&about))
            }
            first => {
                let chunks = Chunks { about, first: Some(first), events, has_usage };
                Ok(reply("text/event-stream", Either::Right(chunks)))
            }
        }
    }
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
    let all = Limited::new(request.into_body(), MOST_BYTES).collect();
    let late = |_| Refusal::new(StatusCode::REQUEST_TIMEOUT, "timeout", "the body took over 30 s");
    let all = tokio::time::timeout(PATIENCE, all).await.map_err(late)?;
    Ok(all.map_err(|_| too_large())?.to_bytes())
}

fn header(request: &Request<Incoming>, name: HeaderName) -> &str {
    request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

fn reply(kind: &'static str, body: Either<Full<Bytes>, Chunks>) -> Reply {
    let mut reply = Response::new(body);
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    reply
}

fn whole(json: &Value) -> Reply {
    reply(JSON, Either::Left(Full::from(json.to_string())))
}

fn refuse(refusal: Refusal) -> Reply {
    let mut reply = whole(&refusal.json());
    *reply.status_mut() = refusal.status;
    reply
}
