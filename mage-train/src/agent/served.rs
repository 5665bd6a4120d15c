//! A model behind an OpenAI-compatible chat endpoint.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use mage_env::SLOT;
use mage_policy::{Response, Sampling};
use serde_json::{Value, json};
use ureq::tls::{RootCerts, TlsConfig};

use super::{Agent, Question, Usage};
use crate::error::Result;
use crate::{Config, Error};

/// The longest that a server may ask us to wait.
const MAX_WAIT: Duration = Duration::from_secs(600);
const FIRST_WAIT: Duration = Duration::from_millis(250);
/// Tokens allowed for the JSON around a constrained action.
const WRAPPING: usize = 128;

/// The model that `policy.url` serves as `policy.model`. It plays, and cannot be trained.
///
/// The key in `OPENAI_API_KEY`, if there is one, goes to that address alone: redirects are refused.
pub struct Served {
    http: ureq::Agent,
    url: String,
    key: Option<String>,
    model: String,
    system: String,
    concurrency: usize,
    retries: u32,
    /// Whether the server wants `max_completion_tokens` for `max_tokens`.
    renamed_limit: AtomicBool,
    usage: Mutex<Usage>,
}

/// Why a request gave no answer.
enum Failure {
    /// It may do better after a wait, which the server may have named.
    Passing(String, Option<Duration>),
    Lasting(Error),
}

impl Served {
    /// Checks the settings. Nothing is sent until a question is asked.
    pub fn new(config: &Config) -> Result<Self> {
        let policy = &config.recipe.policy;
        let base = policy.url.trim().trim_end_matches('/').trim_end_matches("/chat/completions");
        let parsed = base.parse::<ureq::http::Uri>().ok();
        if !parsed.is_some_and(|url| matches!(url.scheme_str(), Some("http" | "https"))) {
            return Err(
                config.error("policy.url", "expected an address such as http://127.0.0.1:8080/v1")
            );
        }
        if policy.model == "tiny" {
            return Err(config.error(
                "policy.model",
                "with policy.url, set it to the server's name for the model",
            ));
        }
        let key = std::env::var("OPENAI_API_KEY").ok().map(|key| key.trim().to_owned());
        let http = ureq::Agent::config_builder()
            .timeout_global(Some(Duration::from_secs_f64(policy.timeout)))
            .http_status_as_error(false)
            .max_redirects(0)
            .max_idle_connections(policy.concurrency)
            .max_idle_connections_per_host(policy.concurrency)
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build());
        Ok(Self {
            http: http.build().into(),
            url: format!("{base}/chat/completions"),
            key: key.filter(|key| !key.is_empty()),
            model: policy.model.clone(),
            system: config.recipe.prompt.system.clone(),
            concurrency: policy.concurrency,
            retries: policy.retries,
            renamed_limit: AtomicBool::new(false),
            usage: Mutex::default(),
        })
    }

    /// Asks until there is an answer, the retries are spent, or `give_up` says so.
    fn persist(
        &self,
        question: &Question<'_>,
        sampling: &Sampling,
        give_up: &dyn Fn() -> bool,
    ) -> Result<Response> {
        for attempt in 0.. {
            let (cause, named) = match self.request(question, sampling) {
                Ok(response) => return Ok(response),
                Err(Failure::Lasting(error)) => return Err(error),
                Err(Failure::Passing(cause, named)) => (cause, named),
            };
            let wait = named.unwrap_or(FIRST_WAIT * (1 << attempt.min(7)));
            if attempt >= self.retries || wait > MAX_WAIT {
                let asked =
                    named.map(|wait| format!(", and asks for a wait of {} s", wait.as_secs()));
                let (url, tries) = (&self.url, attempt + 1);
                return Err(Error::Failed(format!(
                    "{url} {cause}{} ({tries} tries)",
                    asked.unwrap_or_default()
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

    fn request(
        &self,
        question: &Question<'_>,
        sampling: &Sampling,
    ) -> std::result::Result<Response, Failure> {
        let mut request = self.http.post(&self.url).content_type("application/json");
        if let Some(key) = &self.key {
            request = request.header("Authorization", format!("Bearer {key}"));
        }
        let body = self.body(question, sampling);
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
        let (status, wait) = (reply.status(), retry_after(reply.headers()));
        let text = reply.body_mut().read_to_string().map_err(broken)?;
        let said = || format!("answered {status}: {}", self.shown(&text));
        match status.as_u16() {
            200..300 => {}
            408 | 409 | 429 | 500.. => return Err(Failure::Passing(said(), wait)),
            400 if text.contains("max_completion_tokens") && body.get("max_tokens").is_some() => {
                self.renamed_limit.store(true, Ordering::Relaxed);
                return self.request(question, sampling);
            }
            code => {
                let hint = match code {
                    401 | 403 => ". The key comes from OPENAI_API_KEY",
                    400 if body.get("response_format").is_some() => {
                        ". If it cannot follow a JSON schema, set policy.decoding to free"
                    }
                    _ => "",
                };
                return Err(Failure::Lasting(Error::Input(format!(
                    "{} {}{hint}",
                    self.url,
                    said()
                ))));
            }
        }
        let completion = serde_json::from_str(&text).unwrap_or_default();
        self.read(&completion, question).ok_or_else(|| {
            Failure::Passing(format!("gave no chat completion: it {}", said()), None)
        })
    }

    fn body(&self, question: &Question<'_>, sampling: &Sampling) -> Value {
        let system = json!({"role": "system", "content": self.system});
        let user = json!({"role": "user", "content": question.prompt});
        let mut body = json!({
            "model": self.model,
            "messages": if self.system.is_empty() { vec![user] } else { vec![system, user] },
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "seed": question.seed >> 33,
        });
        if sampling.top_k > 0 {
            body["top_k"] = sampling.top_k.into();
        }
        let mut limit = question.decoding.max_tokens + question.decoding.thinking;
        if let Some(choices) = question.decoding.choices {
            // A slot is free text, so such a list is left to the prompt.
            let action = match choices.iter().any(|choice| choice.contains(SLOT)) {
                true => json!({"type": "string"}),
                false => json!({"type": "string", "enum": choices}),
            };
            let schema = json!({
                "type": "object",
                "properties": {"action": action},
                "required": ["action"],
                "additionalProperties": false,
            });
            body["response_format"] = json!({"type": "json_schema", "json_schema": {"name": "action", "strict": true, "schema": schema}});
            limit += WRAPPING;
        }
        let renamed = self.renamed_limit.load(Ordering::Relaxed);
        body[if renamed { "max_completion_tokens" } else { "max_tokens" }] = limit.into();
        body
    }

    fn read(&self, completion: &Value, question: &Question<'_>) -> Option<Response> {
        let choice = &completion["choices"][0];
        let message = choice.get("message").filter(|message| message.is_object())?;
        let content = message["content"].as_str().unwrap_or_default();
        let mut response = Response::from(content.to_owned());
        if question.decoding.choices.is_some()
            && let Ok(wrapped) = serde_json::from_str::<Value>(content)
            && let Some(action) = wrapped["action"].as_str()
        {
            response.answer = action.into();
        }
        if let Some(thinking) =
            message["reasoning_content"].as_str().or(message["reasoning"].as_str())
        {
            response.text = format!("<think>{thinking}</think>{content}");
        }
        response.truncated = choice["finish_reason"] == "length";
        let [prompt_tokens, completion_tokens] = ["prompt_tokens", "completion_tokens"]
            .map(|name| completion["usage"][name].as_u64().unwrap_or(0));
        self.count(Usage { requests: 1, retries: 0, prompt_tokens, completion_tokens });
        Some(response)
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

impl Agent for Served {
    fn answer(&mut self, questions: &[Question<'_>], sampling: &Sampling) -> Result<Vec<Response>> {
        let (next, failure) = (AtomicUsize::new(0), OnceLock::new());
        let responses: Vec<OnceLock<Response>> =
            questions.iter().map(|_| OnceLock::new()).collect();
        let work = || loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(question) = questions.get(index) else { return };
            let give_up = || {
                failure.get().is_some()
                    || question.stop.is_some_and(|stop| stop.load(Ordering::Relaxed))
            };
            if give_up() {
                return;
            }
            match self.persist(question, sampling, &give_up) {
                Ok(response) => drop(responses[index].set(response)),
                Err(error) => drop(failure.set(error)),
            }
        };
        thread::scope(|scope| {
            (0..self.concurrency.min(questions.len())).for_each(|_| drop(scope.spawn(work)))
        });
        let responses: Option<_> = responses.into_iter().map(OnceLock::into_inner).collect();
        responses.ok_or_else(|| failure.into_inner().unwrap_or(Error::Interrupted))
    }

    fn usage(&self) -> Option<Usage> {
        Some(*self.usage.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
