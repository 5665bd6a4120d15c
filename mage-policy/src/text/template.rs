//! A chat template, rendered as `transformers` renders it.

use std::fmt::Write;

use chrono::NaiveDate;
use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind, Value};
use serde_json::json;

use crate::policy::Chat;
use crate::settings::Settings;

/// Has no markup and no outer white space, so that any template passes it through.
const MARK: &str = "\u{e000}message\u{e000}";
const NAME: &str = "chat_template";

pub(crate) struct Template {
    environment: Environment<'static>,
    system: String,
}

impl Template {
    /// `specials` are the named tokens, such as `bos_token`, and their texts.
    pub fn new(
        source: &str,
        specials: &[(String, String)],
        settings: &Settings,
    ) -> Result<Self, String> {
        let mut environment = Environment::new();
        let syntax = minijinja::syntax::SyntaxConfig::builder()
            .trim_blocks(true)
            .lstrip_blocks(true)
            .build();
        environment.set_syntax(syntax.map_err(|e| e.to_string())?);
        environment
            .set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.set_fuel(Some(10_000_000));
        let refuse = |message: String| minijinja::Error::new(ErrorKind::InvalidOperation, message);
        environment
            .add_function("raise_exception", move |message: String| Err::<(), _>(refuse(message)));
        // A fixed day keeps a run repeatable. It is the one that Llama 3's template falls back on.
        environment.add_function("strftime_now", move |format: String| {
            let now = NaiveDate::from_ymd_opt(2024, 7, 26).and_then(|day| day.and_hms_opt(0, 0, 0));
            let mut text = String::new();
            write!(text, "{}", now.unwrap_or_default().format(&format))
                .map(|()| text)
                .map_err(|_| refuse(format!("`{format}` is not a format of dates")))
        });
        environment
            .add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
        environment.add_filter("tojson", super::json::to_json);
        for (name, text) in specials {
            environment.add_global(name.clone(), text.clone());
        }
        environment.add_global("enable_thinking", settings.thinking);
        environment.add_global("documents", Value::from(()));
        let source = without_generation_tags(&source.replace("\r\n", "\n").replace('\r', "\n"));
        environment.add_template_owned(NAME, source).map_err(fails)?;
        Ok(Self { environment, system: settings.system.clone() })
    }

    /// The user's message, through the opening of the assistant's turn.
    pub fn render(&self, message: &str) -> Result<String, String> {
        self.render_messages([("user", message)])
    }

    fn render_messages<const N: usize>(&self, all: [(&str, &str); N]) -> Result<String, String> {
        let messages = all.map(|(role, content)| json!({"role": role, "content": content}));
        self.render_chat(&Chat { messages: messages.into(), tools: Vec::new() }, true)
    }

    /// A whole chat, after the system message unless it has its own. If it `is_open`, the assistant's
    /// next turn is begun.
    pub fn render_chat(&self, chat: &Chat, is_open: bool) -> Result<String, String> {
        let has_own = chat.messages.first().is_some_and(|first| first["role"] == "system");
        let system = json!({"role": "system", "content": self.system});
        let system = Some(&system).filter(|_| !has_own && !self.system.is_empty());
        let messages = Serde(Vec::from_iter(system.into_iter().chain(&chat.messages)));
        let tools = Serde(Some(&chat.tools).filter(|tools| !tools.is_empty()));
        let context = minijinja::context! { messages, tools, add_generation_prompt => is_open };
        self.environment.get_template(NAME).and_then(|source| source.render(context)).map_err(fails)
    }

    /// The text before and after a message.
    pub fn frame(&self) -> Result<(String, String), String> {
        let text = self.render(MARK)?;
        let with_system = || self.render_messages([("system", MARK), ("user", "-")]);
        if !self.system.is_empty() && !with_system()?.contains(MARK) {
            return Err("the chat template does not show the system message".into());
        }
        match text.split(MARK).collect::<Vec<_>>()[..] {
            [before, after] => Ok((before.into(), after.into())),
            _ => Err("the chat template does not show the user's message exactly once".into()),
        }
    }
}

fn fails(error: minijinja::Error) -> String {
    format!("the chat template does not render: {error}")
}

/// `{% generation %}` only marks the assistant's text, so a block that is always shown stands in.
fn without_generation_tags(source: &str) -> String {
    let piece = |piece: &str| {
        let tag = piece.split_once("%}").map(|(tag, _)| tag.trim_matches(['-', '+']).trim());
        match tag {
            Some("generation") => piece.replacen("generation", "if true", 1),
            Some("endgeneration") => piece.replacen("generation", "if", 1),
            _ => piece.into(),
        }
    };
    source.split("{%").map(piece).collect::<Vec<_>>().join("{%")
}

/// For a base model, which has none: each message on a line, and the answer after them.
pub(crate) fn plain(has_start: bool) -> String {
    let start = if has_start { "{{ bos_token }}" } else { "" };
    let message = "{{ message.content }}{{ eos_token if message.role == 'assistant' else '\\n' }}";
    format!("{start}{{% for message in messages %}}{message}{{% endfor %}}")
}

/// The template in `tokenizer_config.json`: one text, or a list with one named `default`.
pub(crate) fn embedded(config: &serde_json::Value) -> Option<&str> {
    let entry = &config["chat_template"];
    let named =
        || entry.as_array()?.iter().find(|named| named["name"] == "default")?["template"].as_str();
    entry.as_str().or_else(named)
}
