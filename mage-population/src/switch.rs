//! An opponent that changes strategy between episodes: `conservative-then-aggressive-from-3`.

use mage_env::Error;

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
