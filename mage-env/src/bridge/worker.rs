//! One child's conversation: pipelined requests, replies matched to them, and failure reports.
//!
//! A thread writes and another reads, so no caller ever blocks on a pipe and the time limit holds
//! whatever the child does.

use std::collections::{BTreeSet, VecDeque};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use super::lock;
use super::process::{Launch, Process};
use super::protocol::{Reply, excerpt, read_line};
use crate::Error;

/// How often a waiting caller checks on the child.
const POLL: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub(super) struct Worker {
    // Dropped before `process`: the end of its input is what asks a child to exit.
    outbox: Sender<Arc<str>>,
    /// With what started it, unless the peer was running already.
    process: Option<(Mutex<Process>, Arc<Launch>)>,
    exchange: Arc<Mutex<Exchange>>,
    /// The files of its own code that the peer, or any that shares these, has named.
    pub sources: Arc<Mutex<BTreeSet<PathBuf>>>,
    timeout: Duration,
    /// Written once, so that every instance reports the first fault and not its after-effects.
    report: OnceLock<String>,
}

/// A request that has been sent, and the way to its reply.
#[derive(Debug)]
pub(super) struct Ticket {
    pub request: Arc<str>,
    reply: Receiver<Reply>,
}

#[derive(Debug)]
struct Exchange {
    /// Unanswered requests, oldest first.
    pending: VecDeque<(u64, Arc<str>, SyncSender<Reply>)>,
    /// The last reply, or the request that ended an idle spell. The time limit runs from here, so
    /// that a request is not charged for those queued ahead of it.
    progress: Instant,
    /// What ended the conversation, and the oldest request unanswered then.
    fault: Option<(Breakdown, Option<Unanswered>)>,
}

/// An instance, and its request.
type Unanswered = (u64, Arc<str>);

#[derive(Clone, Debug)]
enum Breakdown {
    Closed,
    /// Completes the sentence "The process …".
    Broke(String),
}

impl Worker {
    pub fn start(launch: &Arc<Launch>, timeout: Duration) -> io::Result<Self> {
        let (process, stdin, stdout) = Process::spawn(launch)?;
        let process = Some((Mutex::new(process), Arc::clone(launch)));
        let sources = Arc::clone(&launch.sources);
        Ok(Self { process, sources, timeout, ..Self::over(stdout, stdin)? })
    }

    /// With a peer that may take any time over a reply.
    pub fn over(
        replies: impl Read + Send + 'static,
        requests_to: impl Write + Send + 'static,
    ) -> io::Result<Self> {
        let exchange = Exchange { pending: VecDeque::new(), progress: Instant::now(), fault: None };
        let exchange = Arc::new(Mutex::new(exchange));
        let (outbox, requests) = mpsc::channel();
        // A failed write needs no report of its own: the child has gone, or will time out.
        thread::Builder::new().spawn(move || write_requests(requests_to, &requests))?;
        let shared = Arc::clone(&exchange);
        thread::Builder::new().spawn(move || {
            let fault = read_replies(replies, &shared)
                .map_or_else(Breakdown::Broke, |()| Breakdown::Closed);
            lock(&shared).fail(fault);
        })?;
        let sources = Arc::default();
        let timeout = Duration::MAX;
        Ok(Self { outbox, process: None, exchange, sources, timeout, report: OnceLock::new() })
    }

    /// A new worker to take this one's place, if it has broken.
    pub fn successor(&self) -> Option<Self> {
        let broken = lock(&self.exchange).fault.is_some();
        let (_, launch) = self.process.as_ref().filter(|_| broken)?;
        Self::start(launch, self.timeout).ok()
    }

    /// Whether the child broke while it owed its next reply to another instance than `id`, or to
    /// none.
    pub fn broke_elsewhere(&self, id: u64) -> bool {
        let fault = &lock(&self.exchange).fault;
        fault.as_ref().is_some_and(|(_, oldest)| oldest.as_ref().is_none_or(|(own, _)| *own != id))
    }

    pub fn note_sources(&self, mut files: Vec<PathBuf>) {
        files.retain(|file| !self.process.as_ref().is_some_and(|(_, own)| own.has_written(file)));
        if !files.is_empty() {
            lock(&self.sources).extend(files);
        }
    }

    /// Queues a request without waiting. Any failure is left for [`Self::receive`] to report.
    pub fn send(&self, id: u64, request: Arc<str>) -> Ticket {
        let (sender, reply) = mpsc::sync_channel(1);
        let mut exchange = lock(&self.exchange);
        if exchange.fault.is_none() {
            if exchange.pending.is_empty() {
                exchange.progress = Instant::now();
            }
            exchange.pending.push_back((id, Arc::clone(&request), sender));
            let _ = self.outbox.send(Arc::clone(&request));
        }
        Ticket { request, reply }
    }

    pub fn receive(&self, ticket: &Ticket) -> Result<Reply, Error> {
        let mut exited = false;
        loop {
            match ticket.reply.recv_timeout(POLL) {
                Ok(reply) => return Ok(reply),
                Err(RecvTimeoutError::Disconnected) => return Err(self.stop(&ticket.request)),
                Err(RecvTimeoutError::Timeout) => {}
            }
            // A grandchild can hold the output open after the child has gone. Acting one poll late
            // lets the replies that are still in the pipe through.
            if exited {
                lock(&self.exchange).fail(Breakdown::Closed);
            }
            exited = self.child().and_then(|mut child| child.status()).is_some();
            let mut exchange = lock(&self.exchange);
            if !exchange.pending.is_empty() && exchange.progress.elapsed() > self.timeout {
                let seconds = self.timeout.as_secs_f64();
                exchange.fail(Breakdown::Broke(format!("did not answer within {seconds} s")));
            }
        }
    }

    /// The message for a `problem` with `request`, which completes the sentence "The process …".
    pub fn describe(&self, problem: &str, request: &str) -> String {
        let request = excerpt(request);
        let Some((process, launch)) = &self.process else {
            return format!("the environment {problem}\nrequest: {request}");
        };
        let program = launch.program.display();
        let start = format!("the environment process `{program}` {problem}\nrequest: {request}");
        match lock(process).stderr().as_str() {
            "" => format!("{start}\nits standard error is empty"),
            tail => format!("{start}\nits standard error ends:\n{tail}"),
        }
    }

    fn child(&self) -> Option<MutexGuard<'_, Process>> {
        self.process.as_ref().map(|(process, _)| lock(process))
    }

    /// Ends the child after a fault, and says what happened.
    fn stop(&self, request: &str) -> Error {
        let report = self.report.get_or_init(|| {
            let (fault, oldest) =
                lock(&self.exchange).fault.clone().unwrap_or((Breakdown::Closed, None));
            let problem = match fault {
                Breakdown::Broke(problem) => problem,
                Breakdown::Closed => {
                    match self.child().and_then(|mut child| child.wait_briefly()) {
                        Some(status) => format!("ended without answering ({status})"),
                        None => "closed its standard output without answering".into(),
                    }
                }
            };
            self.child().into_iter().for_each(|mut child| child.kill());
            self.describe(&problem, oldest.as_ref().map_or(request, |(_, oldest)| oldest))
        });
        Error::Failed(report.clone())
    }
}

impl Exchange {
    /// Records the first fault. Dropping the pending senders wakes every waiting caller.
    fn fail(&mut self, fault: Breakdown) {
        let oldest = self.pending.drain(..).next().map(|(id, request, _)| (id, request));
        self.fault.get_or_insert((fault, oldest));
    }
}

fn write_requests(stdin: impl Write, requests: &Receiver<Arc<str>>) -> io::Result<()> {
    let mut stdin = BufWriter::new(stdin);
    for first in requests {
        for request in std::iter::once(first).chain(requests.try_iter()) {
            writeln!(stdin, "{request}")?;
        }
        stdin.flush()?;
    }
    Ok(())
}

/// Hands out replies until the output ends, or holds something that it should not.
fn read_replies(stdout: impl Read, exchange: &Mutex<Exchange>) -> Result<(), String> {
    let mut stdout = BufReader::new(stdout);
    let mut line = Vec::new();
    let unreadable = |error| format!("wrote output that cannot be read: {error}");
    while read_line(&mut stdout, &mut line).map_err(unreadable)? {
        let reply = Reply::parse(&line).or_else(|problem| Reply::unsound(&line, problem))?;
        let mut exchange = lock(exchange);
        let place = exchange.pending.iter().position(|(id, ..)| Some(*id) == reply.id);
        let Some((_, _, sender)) = place.and_then(|place| exchange.pending.remove(place)) else {
            let line = excerpt(&String::from_utf8_lossy(&line));
            return Err(format!("wrote a reply whose `id` matches no waiting request: {line}"));
        };
        exchange.progress = Instant::now();
        // Nobody waits for the reply to a close.
        let _ = sender.send(reply);
    }
    Ok(())
}
