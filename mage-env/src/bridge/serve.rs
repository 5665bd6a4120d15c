//! The child's side of the bridge.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io::{self, BufReader, BufWriter, Read, Write};

use super::protocol::{Reply, Request, read_line};
use crate::{Env, Error};

const MAX_INSTANCES: usize = 1 << 20;

/// Offers environments over the bridge protocol, until `reader` ends or `writer` is closed.
///
/// `make_env` is called once for each new `id`. A request that is malformed or fails is answered
/// with an `error`, and serving goes on.
///
/// ```
/// use mage_env::{Minesweeper, serve};
///
/// let request = r#"{"type":"reset","id":3,"split":"train","task":71,"episode":1}"#;
/// let mut reply = Vec::new();
/// serve(|| Ok(Box::new(Minesweeper::new())), request.as_bytes(), &mut reply)?;
/// assert!(reply.starts_with(br#"{"id":3,"instructions":"Minesweeper."#));
/// # Ok::<(), mage_env::Error>(())
/// ```
pub fn serve(
    make_env: impl FnMut() -> Result<Box<dyn Env>, Error>,
    reader: impl Read,
    writer: impl Write,
) -> Result<(), Error> {
    match (Server { make_env, instances: HashMap::new() }).run(reader, writer) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::Failed(format!("cannot serve the environment: {error}")))
        }
        _ => Ok(()),
    }
}

struct Server<F> {
    make_env: F,
    instances: HashMap<u64, Box<dyn Env>>,
}

impl<F: FnMut() -> Result<Box<dyn Env>, Error>> Server<F> {
    fn run(&mut self, reader: impl Read, writer: impl Write) -> io::Result<()> {
        let (mut reader, mut writer) = (BufReader::new(reader), BufWriter::new(writer));
        let mut line = Vec::new();
        while read_line(&mut reader, &mut line)? {
            serde_json::to_writer(&mut writer, &self.answer(&line))?;
            writer.write_all(b"\n")?;
            // At once, since the other side's time limit runs from one reply to the next.
            writer.flush()?;
        }
        Ok(())
    }

    fn answer(&mut self, line: &[u8]) -> Reply {
        let (id, result) = match serde_json::from_slice(line) {
            Ok(request) => {
                let (Request::Reset { id, .. } | Request::Step { id, .. } | Request::Close { id }) =
                    request;
                (Some(id), self.carry_out(request))
            }
            Err(error) => {
                let json = serde_json::from_slice::<serde_json::Value>(line).unwrap_or_default();
                (json["id"].as_u64(), Err(Error::Input(format!("not a request: {error}"))))
            }
        };
        let mut reply = result.unwrap_or_else(Reply::from);
        reply.id = id;
        reply
    }

    fn carry_out(&mut self, request: Request) -> Result<Reply, Error> {
        let full = self.instances.len() >= MAX_INSTANCES;
        let (mut reply, env) = match request {
            Request::Reset { reset, .. } if reset.task >= 1 << 31 || reset.episode == 0 => {
                return Err(Error::Input("`task` must be below 2³¹ and `episode` above 0".into()));
            }
            Request::Reset { id, reset } => {
                let env = match self.instances.entry(id) {
                    Entry::Occupied(entry) => entry.into_mut(),
                    Entry::Vacant(_) if full => {
                        return Err(Error::Input(format!("{MAX_INSTANCES} instances are open")));
                    }
                    Entry::Vacant(entry) => entry.insert((self.make_env)()?),
                };
                (Reply::from(env.reset(&reset)?), env)
            }
            Request::Step { id, action } => {
                let env = self.instances.get_mut(&id).ok_or(Error::NoEpisode)?;
                (Reply::from(env.step(&action)?), env)
            }
            Request::Close { id } => {
                self.instances.remove(&id);
                return Ok(Reply::default());
            }
        };
        reply.teacher = env.teacher();
        Ok(reply)
    }
}
