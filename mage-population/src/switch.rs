//! An opponent that changes between episodes: at a fixed one, as `conservative-then-aggressive-from-3`
//! does, or at random ones, as `wide-every-40` does.

use mage_env::{Error, Reset, seed};

use crate::opponent::malformed;

/// Each strategy that `name` plays, with its first episode. A plain name has one.
pub(crate) fn phases(name: &str) -> Result<Vec<(&str, u32)>, Error> {
    let mut parts = name.split("-then-");
    let mut phases = vec![(parts.next().unwrap_or(name), 1)];
    for part in parts {
        let previous = phases[phases.len() - 1].1;
        let phase = part.rsplit_once("-from-").and_then(|(next, episode)| {
            Some((next, episode.parse().ok().filter(|&episode| episode > previous)?))
        });
        let expected = "a later episode for each switch, as in `A-then-B-from-2`";
        phases.push(phase.ok_or_else(|| malformed(name, expected))?);
    }
    Ok(phases)
}

/// The strategy that `name` plays in `episode`.
pub(crate) fn playing(name: &str, episode: u32) -> Result<&str, Error> {
    let begun = phases(name)?.into_iter().rfind(|&(_, first)| first <= episode.max(1));
    Ok(begun.map_or(name, |(strategy, _)| strategy))
}

/// The strategy that `name` draws from, and the mean number of episodes between draws if it has several.
pub(crate) fn redrawn(name: &str) -> Result<(&str, Option<u32>), Error> {
    let Some((family, every)) = name.rsplit_once("-every-") else { return Ok((name, None)) };
    let every = every.parse().ok().filter(|&every| every > 0);
    let expected = || malformed(name, "a number of episodes, as in `family-every-40`");
    Ok((family, Some(every.ok_or_else(expected)?)))
}

/// The task whose member of a family plays `request`'s episode, where another is drawn before each
/// later episode with a chance of one in `every`.
pub(crate) fn drawn_task(request: &Reset, every: u32) -> u32 {
    let draw = |purpose, episode: u32| {
        seed::derive(purpose, &[request.split as u64, request.task.into(), episode.into()])
    };
    let changes = |&episode: &u32| draw("change", episode).is_multiple_of(every.into());
    let latest = (2..=request.episode).rfind(changes);
    latest.map_or(request.task, |episode| (draw("member", episode) >> 33) as u32)
}
