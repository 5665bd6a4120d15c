//! Results as text.

mod mix;

use mage_context::EpisodeRecord;
use mage_env::Split;
use mage_train::{
    Bounds, EpisodeFigures, Figures, Interval, MetaEpisode, NotePair, Report, Results, Span,
    Tournament, public_name,
};

pub use self::mix::by_environment;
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
    let is_task = |name: &str| mage_train::task_presets().any(|(task, _)| task == name);
    let tasks: String =
        mage_train::task_presets().map(|(name, about)| format!("{name:<18}{about}\n")).collect();
    let others =
        Vec::from_iter(mage_train::presets().map(|(name, _)| name).filter(|name| !is_task(name)));
    let others: String =
        others.chunks(6).map(|names| format!("\n  {}", names.join(", "))).collect();
    format!(
        "{tasks}\nSet policy.model to train a pretrained model on any of these.\n\
         These have another recipe or a neighbouring method, which `mage config NAME` describes:{others}"
    )
}

fn reward(figures: &EpisodeFigures, bounds: Bounds) -> String {
    if figures.played == 0 {
        "-".into()
    } else {
        Interval { mean: figures.reward, ci95: figures.reward_ci95 }.within(bounds).to_string()
    }
}

fn pass(figures: &EpisodeFigures) -> String {
    if figures.pass.is_nan() {
        "-".into()
    } else {
        Interval { mean: figures.pass, ci95: figures.pass_ci95 }.within(Bounds::SHARE).unsigned()
    }
}

fn share(value: f64) -> String {
    if value.is_nan() { "-".into() } else { format!("{value:.3}") }
}

/// Of more episodes than this, a table lists them downward.
const ACROSS: usize = 4;

/// Of a longer list of episodes or spans than this, a table shows the first ones and the last.
const MOST_SHOWN: usize = 20;

/// `all`, with `gap` in place of its middle if it has more than `most` items.
pub fn abridged<T>(mut all: Vec<T>, most: usize, gap: T) -> Vec<T> {
    if all.len() > most {
        all.splice(most / 2..all.len() - 2, [gap]);
    }
    all
}

/// The heading and the reward of each episode or, in a long match, of each span.
fn rewards(figures: &Figures) -> Vec<(String, String)> {
    let Figures { episodes, spans, bounds, .. } = figures;
    let of_episode =
        |own: &EpisodeFigures| (format!("episode {}", own.episode), reward(own, *bounds));
    let of_span = |span: &Span| {
        (format!("episodes {}-{}", span.first, span.last), span.reward.within(*bounds).to_string())
    };
    let all = match spans.is_empty() {
        true => episodes.iter().map(of_episode).collect(),
        false => spans.iter().map(of_span).collect(),
    };
    abridged(all, MOST_SHOWN, ("…".into(), String::new()))
}

/// Reward by episode and in total, for each set of figures.
pub fn by_episode<'a>(
    title: &str,
    rows: impl IntoIterator<Item = (&'a str, &'a Figures)>,
) -> String {
    let (mut lines, mut count): (Vec<Vec<String>>, _) = (Vec::new(), 0);
    for (name, figures) in rows {
        let Figures { episodes, total, bounds, .. } = figures;
        let (headings, rewards): (Vec<_>, Vec<_>) = rewards(figures).into_iter().unzip();
        count = rewards.len();
        if lines.is_empty() {
            let last = ["total".into(), format!("Pass@{}", episodes.len())];
            lines.push([title.into()].into_iter().chain(headings).chain(last).collect());
        }
        let bounds = bounds.of_sum(episodes.len());
        let total = total.map_or("-".into(), |total| total.within(bounds).to_string());
        let cells = rewards.into_iter().chain([total]).chain(episodes.last().map(pass));
        lines.push([inert(name)].into_iter().chain(cells).collect());
    }
    if count > ACROSS && lines.len() <= count {
        let column = |n: usize| lines.iter().map(|line| line[n].trim().to_owned()).collect();
        lines = (0..lines[0].len()).map(column).collect();
    }
    table(&lines)
}

/// A sentence for each way in which a test was not played in full.
pub fn losses(report: &Report) -> impl Iterator<Item = String> {
    let shares = [
        (report.truncated, "A limit cut", "of episodes short"),
        (report.forfeits, "The agent forfeited", "of episodes, by invalid actions"),
        (report.opponent_forfeits, "Its opponent forfeited", "of episodes, by invalid actions"),
        (report.trimmed, "prompt.max_tokens cut", "of prompts short"),
        (report.cut_notes, "The token limit cut", "of notes short (policy.note_tokens)"),
        (report.cut_actions, "The token limit cut", "of actions short (policy.action_tokens)"),
    ];
    let shares = shares.into_iter().filter(|(share, ..)| *share > 0.0);
    let Report { faults, dropped, unseen_words, .. } = report;
    let others = [
        (!unseen_words.is_empty())
            .then(|| format!("The tiny model never met these words: {}.", unseen_words.join(", "))),
        (*faults > 0).then(|| {
            format!("Faults: {faults}. Each was played again, with the answers that it had.")
        }),
        (*dropped > 0).then(|| format!("Faults left {dropped} tasks out of these figures.")),
    ];
    let sentence = |(share, subject, rest): (f64, &str, &str)| {
        format!("{subject} {:.1}% {rest}.", 100.0 * share)
    };
    shares.map(sentence).chain(others.into_iter().flatten())
}

/// What a report has beside its rewards: exact values, the environment's metrics, and what was left
/// out or used.
fn remarks(report: &Report) -> String {
    const STANDARD: [(&str, &str); 7] = [
        ("no_memory", "the most without memory"),
        ("best_adaptive", "the most with a perfect memory"),
        ("known_opponent", "the most if the opponent were known"),
        ("winnable", "the share of tasks that can be won"),
        ("never_asking", "the most without asking"),
        ("no_memory_total", "in total, the most without memory"),
        ("best_total", "in total, the most with a perfect memory"),
    ];
    let row = |name: &str, value: &f64| vec![format!("  {}", inert(name)), format!("{value:.3}")];
    let standard =
        STANDARD.iter().filter_map(|(key, name)| Some(row(name, report.exact.get(*key)?)));
    let own = report.exact.iter().filter(|(name, _)| STANDARD.iter().all(|(key, _)| key != name));
    let exact: Vec<_> = standard.chain(own.map(|(name, value)| row(name, value))).collect();
    let metric = |(name, means): (&String, &Vec<Option<f64>>)| {
        let cells = means.iter().map(|mean| mean.map_or("-".into(), |mean| format!("{mean:.3}")));
        let cells = abridged(cells.collect(), MOST_SHOWN, "…".into());
        [format!("  {}", inert(name))].into_iter().chain(cells).collect()
    };
    let metrics: Vec<_> = report.metrics.iter().map(metric).collect();

    let played = report.all.tasks;
    let losses: String = losses(report).map(|line| line + "\n").collect();
    let lines = [
        (!exact.is_empty())
            .then(|| format!("Exact values for the last episode:\n{}", table(&exact))),
        report.exploitability.as_ref().map(|found| {
            let how = found
                .draws
                .map_or("exactly".into(), |n| format!("from {n} responses at each decision"));
            format!(
                "Exploitability: a best reply wins {:.4} in the first episode, {how}.\n",
                found.value
            )
        }),
        (!metrics.is_empty())
            .then(|| format!("The environment's metrics, by episode:\n{}", table(&metrics))),
        (report.available_tasks == Some(played))
            .then(|| format!("The split has {played} tasks, and each was played once.\n")),
        (!losses.is_empty()).then_some(losses),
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
        ("  with its start's notes", &results.untrained),
        ("as RL began", &results.start),
    ];
    all.into_iter().filter_map(|(name, report)| Some((name, report.as_ref()?)))
}

pub fn results(results: &Results) -> String {
    let Some((_, first)) = tests(results).next() else {
        return "No verdict: the run has no test, since eval.tasks is 0.\n".into();
    };
    let right = |(when, report): (&str, &Option<Report>)| {
        let share = report.as_ref()?.right_notes?;
        Some(format!("\n{when}, {:.1}% of the notes were right.", 100.0 * share))
    };
    let both = [("As RL began", &results.start), ("At the end", &results.trained)];
    let mut notes: String = both.into_iter().filter_map(right).collect();
    notes.extend((!notes.is_empty()).then_some('\n'));
    let verdict = results
        .verdict
        .as_ref()
        .map_or("No verdict: the run made no update.".into(), ToString::to_string);
    let figures = match first.by_environment.is_empty() {
        true => {
            let table = by_episode("", tests(results).map(|(name, report)| (name, &report.all)));
            let tasks = first.all.tasks;
            let split = results.sample.as_ref().map_or("Test", split_of).to_lowercase();
            format!(
                "Reward on {tasks} {split} tasks, with 95% intervals:\n\n{table}{}",
                remarks(first)
            )
        }
        false => mix::text(&Vec::from_iter(tests(results))),
    };
    format!(
        "{figures}{notes}\n{}{}\n\n{verdict}\n\n",
        results.sample.as_ref().map(transcript).unwrap_or_default(),
        results.notes.iter().map(note_pair).collect::<String>(),
    )
}

fn note_pair(NotePair { seen, before, after, .. }: &NotePair) -> String {
    let seen = seen.replace('\n', " ");
    inert(&format!(
        "\n\nOn seeing: {seen}\n  Before RL it wrote: {before}\n  Now it writes: {after}"
    ))
}

pub fn report(report: &Report) -> String {
    if !report.by_environment.is_empty() {
        let section =
            |(name, own): (&String, _)| format!("{}: {}\n", inert(name), self::report(own));
        return report.by_environment.iter().map(section).collect::<String>()
            + &mix::text(&[("agent", report)]);
    }
    let mut rows =
        vec![["episode", "played", "reward", "win", "draw", "pass"].map(String::from).to_vec()];
    let episodes = report.all.episodes.iter().map(|e| {
        vec![
            e.episode.to_string(),
            e.played.to_string(),
            reward(e, report.all.bounds),
            share(e.win),
            share(e.draw),
            pass(e),
        ]
    });
    rows.extend(abridged(episodes.collect(), MOST_SHOWN, vec!["…".into()]));
    let bounds = report.all.bounds.of_sum(report.all.episodes.len());
    let total =
        |total: Interval| vec!["total".into(), String::new(), total.within(bounds).to_string()];
    rows.extend(report.all.total.map(total));
    let overall = match report.all.spans.is_empty() {
        true => table(&rows),
        false => by_episode("", [("reward", &report.all)]),
    };
    let opponents = by_episode(
        "opponent/seat",
        report.by_opponent.iter().map(|(name, figures)| (name.as_str(), figures)),
    );
    let tasks = report.all.tasks;
    let invalid = 100.0 * report.invalid;
    format!(
        "{tasks} tasks, with 95% intervals. {invalid:.1}% of responses were \
         invalid.\n\n{overall}\n{opponents}{}",
        remarks(report)
    )
}

/// The cross-table, the highest rated first.
pub fn tournament(results: &Tournament) -> String {
    let Tournament { environment, episodes, tasks, entrants, .. } = results;
    let mut order = Vec::from_iter(0..entrants.len());
    order.sort_by(|&a, &b| entrants[b].rating.mean.total_cmp(&entrants[a].rating.mean));
    let places = (1..=order.len()).map(|place| format!("against {place}"));
    let mut rows = vec![["entrant".into(), "rating".into()].into_iter().chain(places).collect()];
    for (place, entrant) in (1..).zip(order.iter().map(|&own| &entrants[own])) {
        let Interval { mean, ci95, .. } = entrant.rating;
        let own = [inert(&format!("{place}. {}", entrant.name)), format!("{mean:+.0} ± {ci95:.0}")];
        let cells = order.iter().map(|&n| {
            entrant.against[n].map_or("-".into(), |won| won.within(entrant.bounds).to_string())
        });
        rows.push(own.into_iter().chain(cells).collect());
    }
    let forfeits = entrants.iter().filter(|entrant| entrant.forfeits > 0.0).map(|entrant| {
        inert(&format!(
            "\n{} forfeited {:.1}% of its episodes.",
            entrant.name,
            100.0 * entrant.forfeits
        ))
    });
    let scored = match Span::first_scored(*episodes) {
        first if first < *episodes => format!("episodes {first}-{episodes}"),
        _ => format!("episode {episodes}"),
    };
    format!(
        "{}: each row's reward in {scored}, on {tasks} test tasks from both seats, with \
         95% intervals.\n\n{}{}",
        inert(environment),
        table(&rows),
        forfeits.collect::<String>()
    )
}

fn split_of(played: &MetaEpisode) -> &'static str {
    match played.split {
        Some(Split::Train) => "Training",
        Some(Split::Validation) => "Validation",
        _ => "Test",
    }
}

/// A meta-episode as the agent met it.
pub fn transcript(played: &MetaEpisode) -> String {
    let against = played
        .opponent
        .as_deref()
        .map(public_name)
        .map(|name| format!(", against {name} (a name that the agent never sees)"));
    let within = played.environment.as_ref().map(|name| format!(" of {name}")).unwrap_or_default();
    let heading = format!(
        "{} task {}{within}{}:",
        split_of(played),
        played.task,
        against.unwrap_or_default()
    );
    let episodes = (1..).zip(&played.episodes).map(|(number, record)| episode(number, record));
    let episodes = abridged(episodes.collect(), MOST_SHOWN, "  …".into());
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
    let memory = episode.memory.iter().map(|entries| entries.join(" "));
    lines.extend(memory.map(|memory| format!("    Its memory: \"{memory}\"")));
    inert(&lines.join("\n"))
}
