//! `mage report`: runs as one HTML file that needs nothing else.
//!
//! The figures travel as JSON, and the page's script puts every text into the document as text.

mod data;
pub mod evaluations;

use std::path::{Path, PathBuf};

use mage_train::Tournament;
use serde_json::{Value, json};

use crate::{Result, args, output};

const FILE: &str = "report.html";
/// Marks a page as ours, and so as one that may be replaced.
pub const MARK: &str = r#"<meta name="generator" content="mage">"#;

/// A run in a report. The runs of one group share a colour.
pub struct ShownRun {
    pub dir: PathBuf,
    pub name: String,
    pub group: String,
}

pub fn run(args: args::Report) -> Result<()> {
    let path = args.out.unwrap_or_else(|| match &args.runs[..] {
        [only] => only.join(FILE),
        _ => FILE.into(),
    });
    output::check_ours(&path, "a report", MARK)?;
    let entries: Vec<ShownRun> = args.runs.iter().map(|dir| entry(dir)).collect();
    let title = if let [only] = &entries[..] { only.name.as_str() } else { "Runs" };
    output::replace(&path, &page(title, &entries, None)?)?;
    output::show(&path.display().to_string())
}

/// Writes a run's own report, and returns its path.
pub fn of_run(dir: &Path) -> Result<PathBuf> {
    let path = dir.join(FILE);
    let entry = entry(dir);
    output::replace(&path, &page(&entry.name.clone(), &[entry], None)?)?;
    Ok(path)
}

/// A run is named after its folder, so that a shared page does not give away its path.
fn entry(dir: &Path) -> ShownRun {
    let whole = dir.canonicalize().unwrap_or_else(|_| dir.into());
    let name = whole.file_name().unwrap_or_default().to_string_lossy().into();
    ShownRun { dir: dir.into(), name, group: String::new() }
}

/// `table` is an experiment's, with its heading first.
pub fn page(title: &str, entries: &[ShownRun], table: Option<Vec<Vec<String>>>) -> Result<String> {
    let runs = entries.iter().map(data::of).collect::<Result<Vec<_>>>()?.concat();
    Ok(html(&json!({"title": title, "table": table, "runs": runs})))
}

pub fn of_tournament(path: &Path, results: &Tournament) -> Result<()> {
    output::replace(path, &html(&json!({"title": "Tournament", "runs": [], "tournament": results})))
}

fn html(data: &Value) -> String {
    format!(
        include_str!("page.html"),
        mark = MARK,
        style = include_str!("page.css"),
        // With no `<` in it, no text can end its script element.
        data = data.to_string().replace('<', "\\u003c"),
        chart = concat!(include_str!("chart.js"), include_str!("tournament.js")),
        page = include_str!("page.js"),
    )
}
