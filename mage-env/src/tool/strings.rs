//! Making up strings that fit a schema's `pattern` or `format`.

use std::ops::RangeInclusive;

use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;
use regex_syntax::hir::{Class, Hir, HirKind};

/// The most repeats that are added to a pattern's least, to reach a length.
const MOST_EXTRA: u32 = 64;
/// No longer string is made.
const LONGEST: usize = 4096;

/// A pattern whose every match has this `format`, if it is one of JSON Schema's own.
pub(super) fn pattern_of(format: &str) -> Option<&'static str> {
    Some(match format {
        "date" => "202[0-9]-0[1-9]-1[0-9]",
        "time" => "1[0-9]:[0-5]0:00Z",
        "date-time" => "202[0-9]-0[1-9]-1[0-9]T1[0-9]:00:00Z",
        "duration" => "P[1-9]D",
        "email" => r"[a-z]{3}@example\.com",
        "hostname" => r"[a-z]{3}\.example\.com",
        "ipv4" => r"192\.0\.2\.[1-9]",
        "ipv6" => "2001:db8::[1-9]",
        "uri" => r"https://example\.com/[a-z]{3}",
        "uuid" | "uuid4" => "[0-9a-f]{8}-[0-9a-f]{4}-4000-8000-[0-9a-f]{12}",
        _ => return None,
    })
}

/// A string that matches `pattern` and has one of these `lengths`, unless none is found.
pub(super) fn matching(
    pattern: &str,
    lengths: RangeInclusive<usize>,
    rng: &mut ChaCha8Rng,
) -> Option<String> {
    let tree = regex_syntax::parse(pattern).ok()?;
    (0..=MOST_EXTRA).find_map(|mut extra| {
        let mut text = String::new();
        write(&tree, &mut extra, rng, &mut text)?;
        // A pattern with no anchor at its end allows anything after it.
        while !pattern.ends_with('$') && text.chars().count() < *lengths.start() {
            text.push('a');
        }
        lengths.contains(&text.chars().count()).then_some(text)
    })
}

/// `extra` is how many repeats may still be added to the least.
fn write(tree: &Hir, extra: &mut u32, rng: &mut ChaCha8Rng, out: &mut String) -> Option<()> {
    match tree.kind() {
        HirKind::Empty | HirKind::Look(_) => {}
        HirKind::Literal(literal) => out.push_str(str::from_utf8(&literal.0).ok()?),
        HirKind::Class(Class::Unicode(class)) => {
            let has =
                |c: &char| class.iter().any(|range| (range.start()..=range.end()).contains(c));
            let plain = Vec::from_iter(('0'..='z').filter(char::is_ascii_alphanumeric).filter(has));
            let first = || (' '..='~').find(has).or(class.iter().next().map(|range| range.start()));
            out.push(plain.choose(rng).copied().or_else(first)?);
        }
        HirKind::Class(Class::Bytes(class)) => out.push(class.iter().next()?.start().into()),
        HirKind::Repetition(repeat) => {
            let added = (*extra).min(repeat.max.map_or(u32::MAX, |most| most - repeat.min));
            *extra -= added;
            (0..repeat.min.saturating_add(added))
                .try_for_each(|_| write(&repeat.sub, extra, rng, out))?;
        }
        HirKind::Capture(group) => write(&group.sub, extra, rng, out)?,
        HirKind::Concat(parts) => parts.iter().try_for_each(|part| write(part, extra, rng, out))?,
        HirKind::Alternation(arms) => {
            write(&arms[rng.random_range(0..arms.len())], extra, rng, out)?
        }
    }
    (out.len() <= LONGEST).then_some(())
}
