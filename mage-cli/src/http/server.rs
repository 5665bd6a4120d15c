//! The endpoint's routes, its key and its limits.

use std::io;
use std::net::{IpAddr, TcpListener};
use std::sync::{Arc, mpsc};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use axum::Router;
use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, StatusCode};
use axum::middleware::{map_request_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use serde_json::{Value, json};
use subtle::ConstantTimeEq;
use tokio::sync::Semaphore;
use tokio::sync::mpsc::unbounded_channel;
use tower_http::limit::RequestBodyLimitLayer;
use tower_http::timeout::RequestBodyDeadlineLayer;

use super::request::ChatRequest;
use super::{Answer, ModelEvent, Pending, Refusal, stream};

const MOST_BYTES: usize = 1 << 20;
/// Further connections wait until one closes.
const MOST_CONNECTIONS: usize = 512;
/// The time allowed for a request's headers, and then again for its body.
const TIMEOUT: Duration = Duration::from_secs(30);
const JSON: &str = "application/json";

pub(super) struct HttpServer {
    pub model: String,
    pub key: Option<String>,
    pub queue: mpsc::SyncSender<Pending>,
}

impl HttpServer {
    pub fn run(self, listener: TcpListener) -> io::Result<()> {
        let server = Arc::new(self);
        let router = Router::new()
            .route("/v1/chat/completions", post(complete))
            .route("/v1/models", get(models))
            .fallback(not_found)
            .method_not_allowed_fallback(not_found)
            // axum knows the size limit's error only if no other layer has wrapped it.
            .layer(RequestBodyLimitLayer::new(MOST_BYTES))
            .layer(RequestBodyDeadlineLayer::new(TIMEOUT))
            .layer(map_response(explain_size_limit))
            .layer(map_request_with_state(server.clone(), admit))
            .with_state(server);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(serve(listener, router))
    }
}

/// Stands in for `axum::serve`, which limits neither the connections nor the time for headers.
async fn serve(listener: TcpListener, router: Router) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let permits = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(TIMEOUT);
    loop {
        let permit = permits.clone().acquire_owned().await;
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        // A token's chunk goes out at once.
        let _ = stream.set_nodelay(true);
        let service = TowerToHyperService::new(router.clone());
        let connection = http.serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move {
            // A connection that breaks is its client's affair.
            let _ = connection.await;
            drop(permit);
        });
    }
}

/// Lets a request through if it has the key or, where there is no key, if it names the loopback.
async fn admit(State(server): State<Arc<HttpServer>>, request: Request) -> Answer<Request> {
    if let Some(key) = &server.key {
        let given = header(request.headers(), AUTHORIZATION).split_once(' ').unwrap_or_default().1;
        let cause = "the key is wrong or missing";
        return match given.as_bytes().ct_eq(key.as_bytes()).into() {
            true => Ok(request),
            false => Err(Refusal::new(StatusCode::UNAUTHORIZED, "invalid_api_key", cause)),
        };
    }
    // A web page can have a name of its own lead here, and the browser then sends that name.
    let is_local = header(request.headers(), HOST).parse::<Authority>().is_ok_and(|named| {
        let address = named.host().trim_matches(['[', ']']).parse::<IpAddr>();
        address.is_ok_and(|address| address.is_loopback())
            || named.host().eq_ignore_ascii_case("localhost")
    });
    let cause = "without a key, a request must be addressed to localhost or the loopback";
    match is_local {
        true => Ok(request),
        false => Err(Refusal::new(StatusCode::FORBIDDEN, "forbidden_host", cause)),
    }
}

/// Gives the size limit's plain refusal the form that OpenAI's clients read.
async fn explain_size_limit(response: Response) -> Answer<Response> {
    match response.status() {
        status @ StatusCode::PAYLOAD_TOO_LARGE => {
            Err(Refusal::new(status, "too_large", "a request may have at most 1 MiB"))
        }
        _ => Ok(response),
    }
}

async fn not_found() -> Refusal {
    let cause = "there are only POST /v1/chat/completions and GET /v1/models";
    Refusal::new(StatusCode::NOT_FOUND, "not_found", cause)
}

async fn models(State(server): State<Arc<HttpServer>>) -> Response {
    let model = json!({"id": server.model, "object": "model", "created": 0, "owned_by": "mage"});
    json_response(&json!({"object": "list", "data": [model]}))
}

async fn complete(
    State(server): State<Arc<HttpServer>>,
    headers: HeaderMap,
    body: Result<Bytes, BytesRejection>,
) -> Answer<Response> {
    // A page of another site can send any other type without asking.
    if !header(&headers, CONTENT_TYPE).to_ascii_lowercase().starts_with(JSON) {
        let cause = "the content type must be application/json";
        return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "invalid_request", cause));
    }
    let body = body.map_err(|rejection| match rejection.status() {
        status @ StatusCode::PAYLOAD_TOO_LARGE => Refusal::new(status, "too_large", rejection),
        _ => Refusal::new(StatusCode::REQUEST_TIMEOUT, "timeout", "no whole body came within 30 s"),
    })?;
    let request = ChatRequest::read(&body)?;
    let (is_streamed, has_usage) = (request.is_streamed, request.streams_usage);
    let (reply, mut events) = unbounded_channel();
    server.queue.try_send(Pending { request, reply }).map_err(|_| {
        Refusal::new(StatusCode::TOO_MANY_REQUESTS, "queue_full", "too many requests are waiting")
    })?;
    // The response's status depends on the first event.
    let first = events.recv().await.ok_or_else(|| {
        Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "stopping", "the server is stopping")
    })?;
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let object = if is_streamed { "chat.completion.chunk" } else { "chat.completion" };
    let id = format!("chatcmpl-{:x}", now.as_nanos());
    let mut about =
        json!({"id": id, "object": object, "created": now.as_secs(), "model": server.model});
    let ModelEvent::End(completion) = first else {
        return Ok(stream::response(about, first, events, has_usage));
    };
    let mut completion = completion?;
    for key in ["choices", "usage"] {
        about[key] = completion[key].take();
    }
    Ok(json_response(&about))
}

fn header(headers: &HeaderMap, name: HeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

fn json_response(json: &Value) -> Response {
    ([(CONTENT_TYPE, JSON)], json.to_string()).into_response()
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.status, json_response(&self.json())).into_response()
    }
}
