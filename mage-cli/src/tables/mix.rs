//! A mix's environments side by side.

use mage_train::Report;

use super::{losses, share, table};
use crate::output::inert;

/// A mix's figures: a heading, and a line for each environment. Those held out come last.
pub fn by_environment(tests: &[(&str, &Report)]) -> Vec<Vec<String>> {
    let Some((_, first)) = tests.first() else { return Vec::new() };
    let names = tests.iter().map(|(name, _)| name.trim());
    let exact = ["without memory", "at best", "room"];
    let heading = ["environment", "episodes"].into_iter().chain(names).chain(exact);
    let line = |(name, own): (&String, &Report)| {
        let title = format!("{}{}", inert(name), if own.held_out { " (held out)" } else { "" });
        let score = |own: &Report| own.score().within(own.score_bounds()).to_string();
        let scores = tests.iter().map(|(_, test)| test.by_environment.get(name).map(score));
        let known = own.reference.unwrap_or_default();
        let bounds = match own.stop_on_win {
            true => [None, known.winnable],
            false => [known.no_memory, known.best_adaptive],
        };
        let room = own.room.map(|room| format!("{:.0}%", 100.0 * room));
        let cells = scores.chain(bounds.map(|bound| bound.map(share))).chain([room]);
        let cells = cells.map(|cell| cell.unwrap_or("-".into()));
        [title, own.all.episodes.len().to_string()].into_iter().chain(cells).collect()
    };
    let mut all = Vec::from_iter(&first.by_environment);
    all.sort_by_key(|(_, own)| own.held_out);
    [heading.map(String::from).collect()].into_iter().chain(all.into_iter().map(line)).collect()
}

/// The table as text, with what each environment's first test lost.
pub fn text(tests: &[(&str, &Report)]) -> String {
    let each = tests.iter().take(1).flat_map(|(_, first)| &first.by_environment);
    let lost = each
        .flat_map(|(name, own)| losses(own).map(move |line| format!("\n{}: {line}", inert(name))));
    format!(
        "The last episode's reward or, where a win ends play, the share of tasks ever won, with 95% \
         intervals:\n\n{}{}\n",
        table(&by_environment(tests)),
        lost.collect::<String>()
    )
}
