//! Downloads from the hub: one process at a time, resumed where they were cut, and never stalled.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Duration;

use ureq::config::RedirectAuthHeaders;
use ureq::http::{Method, Request, Response};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::documents;
use super::hub::{self, OnDownload, Repository, Revision, variable};
use crate::error::{Error, Result};

/// Tries in a row that bring nothing new, before a download fails.
const TRIES: u32 = 3;
const SECONDS: f64 = 30.0;
/// The longest that the hub may ask us to wait.
const MAX_WAIT: u64 = 600;

type HttpResult<T = Response<Body>> = std::result::Result<T, ureq::Error>;

enum Fetched {
    /// The hub itself says that the commit has no such file. Any other 404 may be a proxy's, and is
    /// not recorded in a cache that other programs trust.
    Absent,
    Status(u16),
}

struct Client<'a> {
    repository: &'a Repository<'a>,
    agent: Agent,
    token: Option<String>,
    timeout: Duration,
    listener: &'a OnDownload,
}

impl Repository<'_> {
    pub(super) fn download(&self, listener: &OnDownload) -> Result<Revision> {
        let cache = self.cache();
        let lock = || {
            let file =
                fs::create_dir_all(&cache).and_then(|()| File::create(cache.join(".lock")))?;
            file.lock().map(|()| file)
        };
        let _held = lock().map_err(|error| Error::write(&cache, error))?;
        // Whoever held the lock may have fetched it all.
        if let Ok(snapshot) = self.cached(true, "") {
            return Ok(snapshot);
        }
        let client = Client::new(self, listener);
        let snapshot = self.snapshot(&client.commit()?);
        let absent = |name: &str| self.error(name, refusal(404));
        hub::walk(&snapshot.dir, self.holding, &|name| client.obtain(&snapshot, name), &absent)?;
        if client.commit()? != snapshot.commit {
            fs::remove_dir_all(&snapshot.dir).map_err(|e| Error::write(&snapshot.dir, e))?;
            return Err(self.error("", "it changed on the hub while it was fetched: try again"));
        }
        let reference = cache.join("refs").join(self.wanted());
        create(&reference)
            .and_then(|mut file| file.write_all(snapshot.commit.as_bytes()))
            .map_err(|error| Error::write(&reference, error))?;
        Ok(snapshot)
    }
}

fn create(path: &Path) -> io::Result<File> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    File::create(path)
}

fn refusal(status: u16) -> String {
    match status {
        401 | 403 => format!(
            "the download failed with status {status}: the model is gated, private or misspelt. \
             Accept its terms on the hub, and set HF_TOKEN"
        ),
        404 => "the hub has no such file or revision, and there is no such folder here".into(),
        _ => format!("the download failed with status {status}"),
    }
}

fn header<'r>(response: &'r Response<Body>, name: &str) -> Option<&'r str> {
    response.headers().get(name)?.to_str().ok()
}

fn endpoint() -> String {
    variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into())
}

/// How long a reply of "too many requests" says to wait, in either of the hub's ways.
fn named_wait(response: &Response<Body>) -> Option<Duration> {
    let window = || {
        header(response, "RateLimit")?.split(';').find_map(|part| part.trim().strip_prefix("t="))
    };
    let seconds = header(response, "Retry-After").or_else(window)?.trim().parse().ok()?;
    (response.status() == 429 && seconds <= MAX_WAIT).then(|| Duration::from_secs(seconds))
}

impl<'a> Client<'a> {
    fn new(repository: &'a Repository<'a>, listener: &'a OnDownload) -> Self {
        let seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|text| text.parse().ok());
        let timeout =
            Duration::from_secs_f64(seconds.filter(|s| (0.1..1e6).contains(s)).unwrap_or(SECONDS));
        let agent = Agent::config_builder()
            .http_status_as_error(false)
            // A proxy could read the token in a plain request.
            .proxy(ureq::Proxy::try_from_env().filter(|_| endpoint().starts_with("https:")))
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .build();
        let stored = hub::path_variable("HF_TOKEN_PATH").unwrap_or(hub::home().join("token"));
        let token = variable("HF_TOKEN")
            .or(variable("HUGGING_FACE_HUB_TOKEN"))
            .or_else(|| fs::read_to_string(stored).ok());
        Self { repository, agent: agent.into(), token, timeout, listener }
    }

    /// Requests the file `name` from byte `from` on. If the hub has had too many requests, this
    /// waits as long as it says, and asks again.
    fn ask(&self, how: (Method, u32), name: &str, from: u64, limit: Duration) -> HttpResult {
        let (method, redirects) = how;
        let id = self.repository.id;
        let revision = self.repository.wanted().replace('/', "%2F");
        let url = format!("{}/{id}/resolve/{revision}/{name}", endpoint().trim_end_matches('/'));
        let mut request = Request::builder().method(method).uri(url);
        if let Some(token) = &self.token {
            request = request.header("Authorization", format!("Bearer {}", token.trim()));
        }
        if from > 0 {
            request = request.header("Range", format!("bytes={from}-"));
        }
        let request = self.agent.configure_request(request.body(())?).max_redirects(redirects);
        let request = request.timeout_global(Some(limit)).build();
        for _ in 1..TRIES {
            let response = self.agent.run(request.clone())?;
            let Some(wait) = named_wait(&response) else { return Ok(response) };
            std::thread::sleep(wait);
        }
        self.agent.run(request)
    }

    /// The commit that the wanted revision is at. A renamed model is a redirect away.
    fn commit(&self) -> Result<String> {
        let name = documents::CONFIG;
        let mut status = 0;
        for redirects in [0, 10] {
            let response = self.ask((Method::HEAD, redirects), name, 0, self.timeout);
            let response = response.map_err(|error| self.failed(name, error))?;
            status = response.status().as_u16();
            // An adapter has no config.json, but the hub names the commit all the same.
            let commit = header(&response, "X-Repo-Commit").filter(|commit| hub::is_commit(commit));
            if let Some(commit) = commit.filter(|_| status < 400 || status == 404) {
                return Ok(commit.into());
            }
        }
        let cause =
            if status < 400 { "the hub did not name its commit".into() } else { refusal(status) };
        Err(self.repository.error(name, cause))
    }

    fn failed(&self, name: &str, cause: impl std::fmt::Display) -> Error {
        self.repository.error(name, format!("the download failed: {cause}"))
    }

    /// Fetches the file unless it is there. False if the hub has none.
    fn obtain(&self, snapshot: &Revision, name: &str) -> Result<bool> {
        let path = snapshot.dir.join(name);
        let mark = self.repository.mark(snapshot, name);
        if path.exists() || mark.exists() {
            return Ok(path.exists());
        }
        let partial = snapshot.dir.join(format!("{name}.incomplete"));
        let folder = path.parent().unwrap_or(&snapshot.dir);
        fs::create_dir_all(folder).map_err(|error| Error::write(folder, error))?;
        let size = || partial.metadata().map_or(0, |metadata| metadata.len());
        // Each request has a time limit, and the next goes on from where it ended. The limit grows
        // for a server that can only start again.
        let mut most = size();
        let mut idle = 0;
        let mut limit = self.timeout;
        loop {
            let error = match self.attempt(name, &partial, size(), &mut limit) {
                Ok(Fetched::Absent) => {
                    return create(&mark).map(|_| false).map_err(|e| Error::write(&mark, e));
                }
                Ok(Fetched::Status(200 | 206)) => break,
                Ok(Fetched::Status(404)) => return Ok(false),
                Ok(Fetched::Status(status @ (416 | 429 | 500..))) => {
                    self.repository.error(name, refusal(status))
                }
                Ok(Fetched::Status(status)) => {
                    return Err(self.repository.error(name, refusal(status)));
                }
                Err(error) => self.failed(name, error),
            };
            (most, idle) = if size() > most { (size(), 0) } else { (most, idle + 1) };
            if idle == TRIES {
                return Err(error);
            }
            std::thread::sleep(self.timeout.mul_f64(f64::from(idle) / SECONDS));
        }
        fs::rename(&partial, &path).map(|()| true).map_err(|error| Error::write(&path, error))
    }

    /// Adds to the `done` bytes of `partial`. A status of success means that it is now whole.
    fn attempt(
        &self,
        name: &str,
        partial: &Path,
        mut done: u64,
        limit: &mut Duration,
    ) -> HttpResult<Fetched> {
        let response = self.ask((Method::GET, 10), name, done, *limit)?;
        let status = response.status().as_u16();
        let mut file = match status {
            206 => File::options().append(true).open(partial)?,
            200 => {
                *limit *= if std::mem::take(&mut done) > 0 { 2 } else { 1 };
                File::create(partial)?
            }
            416 => return Ok(fs::remove_file(partial).map(|()| Fetched::Status(status))?),
            404 if header(&response, "X-Error-Code") == Some("EntryNotFound")
                && header(&response, "X-Repo-Commit").is_some() =>
            {
                return Ok(Fetched::Absent);
            }
            _ => return Ok(Fetched::Status(status)),
        };
        let total = response.body().content_length().map(|length| done + length);
        let mut body = response.into_body().into_reader();
        let mut buffer = vec![0; 1 << 18];
        while let length @ 1.. = body.read(&mut buffer)? {
            file.write_all(&buffer[..length])?;
            done += length as u64;
            (self.listener)(name, done, total.unwrap_or(done + 1));
        }
        file.sync_all()?;
        Ok(Fetched::Status(status))
    }
}
