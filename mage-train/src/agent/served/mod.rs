//! A model behind an OpenAI-compatible chat endpoint.

mod reply;
mod request;

use std::sync::atomic::Ordering;
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use mage_policy::{Response, Sampling};
use serde_json::Value;
use ureq::tls::{RootCerts, TlsConfig};

use self::reply::Unusable;
use self::request::Requests;
use super::{Question, Sampler};
use crate::error::{Error, Result};
use crate::names::{Address, TINY};
use crate::plan::Plan;
use crate::report::Usage;

/// The longest that a server may ask us to wait.
const MAX_WAIT: Duration = Duration::from_secs(600);
const FIRST_WAIT: Duration = Duration::from_millis(250);

/// The model that `policy.url` serves as `policy.model`. It plays as a [`Concurrent`](super::Concurrent),
/// and cannot be trained.
///
/// It is sent the key in `OPENAI_API_KEY` only if it is the one server that the key is for.
/// Redirects are refused, and plain HTTP never passes through a proxy.
pub struct Served {
    http: ureq::Agent,
    address: Address,
    key: Option<String>,
    requests: Requests,
    concurrency: usize,
    retries: u32,
    usage: Mutex<Usage>,
}

/// Why a request gave no answer.
enum Failure {
    /// It may do better after a wait, which the server may have named.
    Passing(String, Option<Duration>),
    /// Another prompt may do better.
    Refused(Error),
    Lasting(Error),
}

impl Served {
    /// Checks the settings. Nothing is sent until a question is asked.
    pub fn new(plan: &impl AsRef<Plan>) -> Result<Self> {
        let plan = plan.as_ref();
        Self::among(plan, plan.key_server().as_deref())
    }

    /// As one of several servers, of which the key is for `key_server`.
    pub(crate) fn among(plan: &Plan, key_server: Option<&str>) -> Result<Self> {
        let policy = &plan.recipe.policy;
        let address = Address::parse(&policy.url);
        if !address.is_http() {
            let cause = "expected an address such as http://127.0.0.1:8080/v1";
            return Err(plan.error("policy.url", cause));
        }
        if address.has_password {
            let cause = "an address may not hold a name or a password, which a run's folder would \
                keep. Give the secret in OPENAI_API_KEY";
            return Err(plan.error("policy.url", cause));
        }
        if policy.model == TINY {
            let cause = "with policy.url, set it to the server's name for the model";
            return Err(plan.error("policy.model", cause));
        }
        let key = std::env::var("OPENAI_API_KEY").ok().map(|key| key.trim().to_owned());
        let is_its_key = key_server == Some(&address.server);
        let http = ureq::Agent::config_builder()
            .timeout_global(Some(Duration::from_secs_f64(policy.timeout)))
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(ureq::Proxy::try_from_env().filter(|_| address.is_encrypted()))
            .max_idle_connections(policy.concurrency)
            .max_idle_connections_per_host(policy.concurrency)
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build());
        Ok(Self {
            http: http.build().into(),
            address,
            key: key.filter(|key| is_its_key && !key.is_empty()),
            requests: Requests::new(plan),
            concurrency: policy.concurrency,
            retries: policy.retries,
            usage: Mutex::default(),
        })
    }

    fn request(
        &self,
        question: &Question<'_>,
        sampling: &Sampling,
    ) -> std::result::Result<Response, Failure> {
        let mut request = self.http.post(self.address.endpoint()).content_type("application/json");
        if let Some(key) = &self.key {
            request = request.header("Authorization", format!("Bearer {key}"));
        }
        let body = self.requests.body(question, sampling);
        let broken = |error: ureq::Error| match error {
            ureq::Error::Timeout(_) => {
                Failure::Passing("did not answer within policy.timeout".into(), None)
            }
            error => Failure::Passing(
                format!("cannot be reached: {}", self.shown(&error.to_string())),
                None,
            ),
        };
        let mut reply = request.send(body.to_string()).map_err(broken)?;
        let status = reply.status();
        let wait = retry_after(reply.headers());
        let text = reply.body_mut().read_to_string().map_err(broken)?;
        let said = format!("answered {status}: {}", self.shown(&text));
        let error = |hint: &str| Error::Input(format!("{} {said}{hint}", self.address));
        match status.as_u16() {
            200..300 => self.read(&text, question, said),
            408 | 409 | 429 | 500.. => Err(Failure::Passing(said, wait)),
            400 | 422 if self.requests.adapt(&body, &text) => self.request(question, sampling),
            400 | 413 | 422 => Err(Failure::Refused(error(&request::hint(&body, &text)))),
            401 | 403 => Err(Failure::Lasting(error(
                ". The key comes from OPENAI_API_KEY. Of several servers, OPENAI_BASE_URL names the \
                 one that gets it",
            ))),
            _ => Err(Failure::Lasting(error(""))),
        }
    }

    fn read(
        &self,
        text: &str,
        question: &Question<'_>,
        said: String,
    ) -> std::result::Result<Response, Failure> {
        let completion: Value = serde_json::from_str(text).unwrap_or_default();
        let refused = |cause| Failure::Refused(Error::Input(format!("{} {cause}", self.address)));
        let response = reply::read(&completion, question).map_err(|unusable| match unusable {
            Unusable::Broken => {
                Failure::Passing(format!("gave no chat completion: it {said}"), None)
            }
            Unusable::Filtered => refused(format!("withheld its reply: it {said}")),
            Unusable::PromptCut { tokens, words } => refused(format!(
                "read only {tokens} tokens of a prompt of {words} words: give its model a longer \
                 context, or set prompt.max_tokens"
            )),
        })?;
        let [prompt_tokens, completion_tokens] = ["prompt_tokens", "completion_tokens"]
            .map(|name| completion["usage"][name].as_u64().unwrap_or(0));
        self.count(Usage { requests: 1, retries: 0, prompt_tokens, completion_tokens });
        Ok(response)
    }

    fn used(&self) -> Usage {
        *self.usage.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn count(&self, more: Usage) {
        let mut usage = self.usage.lock().unwrap_or_else(PoisonError::into_inner);
        *usage = usage.zip(more, u64::saturating_add);
    }

    /// The start of a server's `text`, which may quote the key.
    fn shown(&self, text: &str) -> String {
        let text = self.key.as_ref().map_or(text.into(), |key| text.replace(key, "[the key]"));
        text.trim().chars().take(400).collect()
    }
}

/// In seconds, or as a date.
fn retry_after(headers: &ureq::http::HeaderMap) -> Option<Duration> {
    let text = headers.get("retry-after")?.to_str().ok()?.trim();
    match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => Some(
            httpdate::parse_http_date(text)
                .ok()?
                .duration_since(SystemTime::now())
                .unwrap_or_default(),
        ),
    }
}

impl Sampler for Served {
    /// Asks until there is an answer or a refusal, the retries are spent, or it is told to stop.
    fn respond(&self, question: &Question<'_>, sampling: &Sampling) -> Result<Result<Response>> {
        let give_up = || question.stop.is_some_and(|stop| stop.load(Ordering::Relaxed));
        for attempt in 0.. {
            let (cause, named) = match self.request(question, sampling) {
                Ok(response) => return Ok(Ok(response)),
                // A server that has answered nothing yet is refusing the settings.
                Err(Failure::Refused(error)) if self.used().requests > 0 => return Ok(Err(error)),
                Err(Failure::Refused(error) | Failure::Lasting(error)) => return Err(error),
                Err(Failure::Passing(cause, named)) => (cause, named),
            };
            let wait = named.unwrap_or(FIRST_WAIT * (1 << attempt.min(7)));
            if attempt >= self.retries || wait > MAX_WAIT {
                let asked =
                    named.map(|wait| format!(", and asks for a wait of {} s", wait.as_secs()));
                let asked = asked.unwrap_or_default();
                let tries = attempt + 1;
                return Err(Error::Failed(format!(
                    "{} {cause}{asked} ({tries} tries)",
                    self.address
                )));
            }
            let start = Instant::now();
            while start.elapsed() < wait && !give_up() {
                thread::sleep(Duration::from_millis(20));
            }
            if give_up() {
                break;
            }
            self.count(Usage { retries: 1, ..Usage::default() });
        }
        Err(Error::Interrupted)
    }

    fn concurrency(&self) -> usize {
        self.concurrency
    }

    fn usage(&self) -> Option<Usage> {
        Some(self.used())
    }
}
