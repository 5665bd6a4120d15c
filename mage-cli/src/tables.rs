//! Results as text.

use mage_context::EpisodeRecord;
use mage_train::{EpisodeFigures, Figures, MetaEpisode, Reference, Report};

use crate::output::inert;

/// Rows in columns, the first flush left and the rest flush right.
pub fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell| cell.chars().count())
            .max()
            .unwrap_or(0)
    };
    let cell = |(column, cell): (usize, &String)| match column {
        0 => format!("{cell:<0$}", width(0)),
        _ => format!("   {cell:>0$}", width(column)),
    };
    rows.iter()
        .map(|row| {
            row.iter().enumerate().map(cell).collect::<String>().trim_end().to_owned() + "\n"
        })
        .collect()
}

pub fn presets() -> String {
    mage_train::presets().map(|(name, about)| format!("{name:<19}{about}\n")).collect()
}

fn reward(figures: &EpisodeFigures) -> String {
    if figures.played == 0 {
        "-".into()
    } else {
        format!("{:+.3} ± {:.3}", figures.reward, figures.reward_ci95)
    }
}

fn pass(figures: &EpisodeFigures) -> String {
    format!("{:.3} ± {:.3}", figures.pass, figures.pass_ci95)
}

/// Reward by episode, a row for each set of figures.
pub fn by_episode<'a>(
    title: &str,
    rows: impl IntoIterator<Item = (&'a str, &'a Figures)>,
) -> String {
    let mut lines = Vec::new();
    for (name, Figures { episodes, .. }) in rows {
        if lines.is_empty() {
            let numbers = episodes.iter().map(|figures| format!("episode {}", figures.episode));
            lines.push(
                [title.into()]
                    .into_iter()
                    .chain(numbers)
                    .chain([format!("Pass@{}", episodes.len())])
                    .collect(),
            );
        }
        lines.push(
            [inert(name)]
                .into_iter()
                .chain(episodes.iter().map(reward))
                .chain(episodes.last().map(pass))
                .collect(),
        );
    }
    table(&lines)
}

pub fn references(reference: Option<Reference>) -> String {
    let Some(exact) = reference else { return String::new() };
    let named = [
        ("the most without memory", exact.no_memory),
        ("the most with a perfect memory", exact.best_adaptive),
        ("the most if the opponent were known", exact.known_opponent),
        ("the share of deals that can be won", exact.winnable),
    ];
    let rows: Vec<_> = named
        .into_iter()
        .filter_map(|(name, value)| Some(vec![format!("  {name}"), format!("{:.3}", value?)]))
        .collect();
    format!("\nExact values for the last episode:\n{}", table(&rows))
}

pub fn report(report: &Report) -> String {
    let mut rows =
        vec![["episode", "played", "reward", "win", "draw", "pass"].map(String::from).to_vec()];
    rows.extend(report.all.episodes.iter().map(|e| {
        vec![
            e.episode.to_string(),
            e.played.to_string(),
            reward(e),
            format!("{:.3}", e.win),
            format!("{:.3}", e.draw),
            pass(e),
        ]
    }));
    let opponents = by_episode(
        "opponent/seat",
        report.by_opponent.iter().map(|(name, figures)| (name.as_str(), figures)),
    );
    let (tasks, invalid) = (report.all.tasks, 100.0 * report.invalid);
    format!(
        "{tasks} tasks, with 95% intervals. {invalid:.1}% of responses were \
         invalid.\n\n{}\n{opponents}{}",
        table(&rows),
        references(report.reference)
    )
}

/// A meta-episode as the agent met it.
pub fn transcript(played: &MetaEpisode) -> String {
    let against = played
        .opponent
        .as_ref()
        .map(|name| format!(", against {name} (a name that the agent never sees)"));
    let heading = format!("Test task {}{}:", played.task, against.unwrap_or_default());
    let episodes = (1..).zip(&played.episodes).map(|(number, record)| episode(number, record));
    [inert(&heading)].into_iter().chain(episodes).collect::<Vec<_>>().join("\n")
}

pub fn episode(number: u32, episode: &EpisodeRecord) -> String {
    let indented = |text: &str| text.lines().map(|line| format!("    {line}")).collect::<Vec<_>>();
    let mut lines = vec![format!("  Episode {number}")];
    lines.extend(indented(&episode.opening.observation.text));
    for step in &episode.steps {
        lines.extend(indented(&format!("> {}\n{}", step.action, step.result.observation.text)));
    }
    lines.extend(episode.note.iter().map(|note| format!("    Its note: \"{note}\"")));
    inert(&lines.join("\n"))
}
