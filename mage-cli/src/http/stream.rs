//! A completion as server-sent events.

use std::convert::Infallible;

use axum::response::{IntoResponse, Response, Sse, sse};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedReceiver;

use super::ModelEvent;

const DONE: &str = "[DONE]";

/// Streams the `first` event and all `later` ones. Every chunk has the fields of `about`, and with
/// `has_usage` a last one has the token counts.
pub(super) fn response(
    about: Value,
    first: ModelEvent,
    mut later: UnboundedReceiver<ModelEvent>,
    has_usage: bool,
) -> Response {
    let data = move |event| {
        let mut chunk = about.clone();
        match event {
            ModelEvent::Delta(choice) => {
                chunk["choices"] = json!([choice]);
                vec![chunk.to_string()]
            }
            ModelEvent::End(Ok(completion)) if has_usage => {
                chunk["choices"] = json!([]);
                chunk["usage"] = completion["usage"].clone();
                vec![chunk.to_string(), DONE.into()]
            }
            ModelEvent::End(Ok(_)) => vec![DONE.into()],
            ModelEvent::End(Err(refusal)) => vec![refusal.json().to_string()],
        }
    };
    let events = stream::iter([first]).chain(stream::poll_fn(move |task| later.poll_recv(task)));
    let lines = events.map(data).flat_map(stream::iter);
    Sse::new(lines.map(|line| Ok::<_, Infallible>(sse::Event::default().data(line))))
        .into_response()
}
