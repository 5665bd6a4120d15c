//! Results as text.

use mage_context::EpisodeRecord;
use mage_train::{EpisodeFigures, Figures, MetaEpisode, Report, Results};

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
    mage_train::presets().map(|(name, about)| format!("{name:<24}{about}\n")).collect()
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

/// What a report has beside its rewards: exact values, the environment's metrics, and what was left
/// out or used.
fn remarks(report: &Report) -> String {
    const STANDARD: [(&str, &str); 4] = [
        ("no_memory", "the most without memory"),
        ("best_adaptive", "the most with a perfect memory"),
        ("known_opponent", "the most if the opponent were known"),
        ("winnable", "the share of tasks that can be won"),
    ];
    let row = |name: &str, value: &f64| vec![format!("  {}", inert(name)), format!("{value:.3}")];
    let standard =
        STANDARD.iter().filter_map(|(key, name)| Some(row(name, report.exact.get(*key)?)));
    let own = report.exact.iter().filter(|(name, _)| STANDARD.iter().all(|(key, _)| key != name));
    let exact: Vec<_> = standard.chain(own.map(|(name, value)| row(name, value))).collect();
    let metric = |(name, means): (&String, &Vec<Option<f64>>)| {
        let cells = means.iter().map(|mean| mean.map_or("-".into(), |mean| format!("{mean:.3}")));
        [format!("  {}", inert(name))].into_iter().chain(cells).collect()
    };
    let metrics: Vec<_> = report.metrics.iter().map(metric).collect();

    let Report { faults, dropped, truncated, .. } = report;
    let played = report.all.tasks + dropped;
    let lines = [
        (!exact.is_empty()).then(|| format!("Exact values for the last episode:\n{}", table(&exact))),
        (!metrics.is_empty()).then(|| format!("The environment's metrics, by episode:\n{}", table(&metrics))),
        (report.available_tasks == Some(played)).then(|| format!("The split has {played} tasks, and each was played once.\n")),
        (*truncated > 0.0).then(|| format!("A limit cut {:.1}% of episodes short.\n", 100.0 * truncated)),
        (faults + dropped > 0).then(|| format!("Faults: {faults}. Tasks that they left out of these figures: {dropped} of {played}.\n")),
        report.usage.map(|used| {
            format!(
                "The server read {} tokens and wrote {}, in {} requests and {} retries.\n",
                used.prompt_tokens, used.completion_tokens, used.requests, used.retries
            )
        }),
    ];
    lines.into_iter().flatten().map(|line| format!("\n{line}")).collect()
}

/// The tests that a run has, by name.
pub fn tests(results: &Results) -> impl Iterator<Item = (&'static str, &Report)> {
    let all = [
        ("trained", &results.trained),
        ("  with another task's memory", &results.shuffled),
        ("  with its memory blanked", &results.blank),
        ("as RL began", &results.start),
    ];
    all.into_iter().filter_map(|(name, report)| Some((name, report.as_ref()?)))
}

pub fn results(results: &Results) -> String {
    let Some((_, first)) = tests(results).next() else { return String::new() };
    format!(
        "Reward on {} test tasks, with 95% intervals:\n\n{}{}\n{}\n\n",
        first.all.tasks,
        by_episode("", tests(results).map(|(name, report)| (name, &report.all))),
        remarks(first),
        results.sample.as_ref().map(transcript).unwrap_or_default(),
    )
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
        remarks(report)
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
