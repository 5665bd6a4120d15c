//! A completion as server-sent events.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use hyper::body::{Body, Bytes, Frame};
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedReceiver;

use super::Event;

pub(super) struct Chunks {
    /// The fields that every chunk has.
    pub about: Value,
    /// The event that was awaited before the reply's status was known.
    pub first: Option<Event>,
    pub events: UnboundedReceiver<Event>,
    /// Whether the last chunk is to have the usage.
    pub has_usage: bool,
}

impl Chunks {
    fn text(&self, event: Event) -> String {
        let mut chunk = self.about.clone();
        match event {
            Event::Delta(choice) => {
                chunk["choices"] = json!([choice]);
                format!("data: {chunk}\n\n")
            }
            Event::End(Ok(completion)) if self.has_usage => {
                chunk["choices"] = json!([]);
                chunk["usage"] = completion["usage"].clone();
                format!("data: {chunk}\n\ndata: [DONE]\n\n")
            }
            Event::End(Ok(_)) => "data: [DONE]\n\n".into(),
            Event::End(Err(refusal)) => format!("data: {}\n\n", refusal.json()),
        }
    }
}

impl Body for Chunks {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let event = match self.first.take() {
            None => ready!(self.events.poll_recv(context)),
            first => first,
        };
        Poll::Ready(event.map(|event| Ok(Frame::data(self.text(event).into()))))
    }
}
