//! How well a purchase meets a goal, from 0 to 1.

use std::collections::BTreeSet;

use super::catalog::Product;
use super::goal::ShoppingGoal;

/// Two phrases are alike when their [`token_set_ratio`] is above this.
const ALIKE: f64 = 85.0;

const COLOURS: &str = "aqua beige black blue bronze brown burgundy camel charcoal chocolate coffee \
    copper coral cream espresso gold gray green grey indigo ivory khaki lavender lilac maroon mint \
    navy olive orange peach pink purple red rose silver tan taupe teal turquoise violet walnut \
    white wine yellow";

/// Stands in for a part-of-speech tagger: in a product title, most other words are tagged as nouns.
const NOT_NOUNS: &str = "a all an and any as at by for from in into is it its no non not of off on \
    or out over per that the this to under up with without you your";

/// `chosen` holds the values picked among the bought product's options.
pub(super) fn score(
    goal: &ShoppingGoal,
    wanted: &Product,
    bought: &Product,
    chosen: &[&str],
    price: f64,
) -> f64 {
    let pages = [&bought.title, &bought.bullets.join(" "), &bought.description];
    let pages = pages.map(|page| page.to_lowercase());
    let attributes = wanted.wanted_attributes.iter().filter(|attribute| {
        bought.attributes.iter().any(|own| alike(own, attribute))
            || pages.iter().any(|page| page.contains(&attribute.to_lowercase()))
    });
    let options = goal.options.iter().filter(|(_, value)| {
        chosen.iter().any(|choice| alike(base_colour(choice), base_colour(value)))
    });
    let met = attributes.count() + options.count() + usize::from(price <= goal.price_limit);
    let asked = wanted.wanted_attributes.len() + goal.options.len() + 1;
    type_match(wanted, bought) * met as f64 / asked as f64
}

/// Whether the purchase is the right kind of thing at all.
fn type_match(wanted: &Product, bought: &Product) -> f64 {
    let asked = nouns(&wanted.title);
    let got = nouns(&bought.title);
    let shared: BTreeSet<_> = asked.iter().filter(|noun| got.contains(noun)).collect();
    // A title without nouns decides nothing either way.
    let share = if asked.is_empty() { 0.2 } else { shared.len() as f64 / asked.len() as f64 };
    let levels: BTreeSet<_> =
        wanted.categories.iter().filter(|level| bought.categories.contains(level)).collect();
    if share == 0.0 {
        0.0
    } else if share < 0.1 {
        0.1
    } else if wanted.query == bought.query || levels.len() >= 2 || share > 0.2 {
        1.0
    } else {
        0.5
    }
}

fn nouns(title: &str) -> Vec<String> {
    let title = title.to_lowercase();
    let is_noun = |word: &&str| {
        word.len() > 1
            && word.starts_with(char::is_alphabetic)
            && !NOT_NOUNS.split(' ').any(|other| other == *word)
    };
    words(&title).filter(is_noun).map(String::from).collect()
}

/// The first colour word in an option's value, or else the whole value.
fn base_colour(value: &str) -> &str {
    let mut words = value.split(|c: char| !c.is_alphabetic());
    words.find(|word| COLOURS.split(' ').any(|colour| colour == *word)).unwrap_or(value)
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
}

fn alike(a: &str, b: &str) -> bool {
    a == b || token_set_ratio(&a.to_lowercase(), &b.to_lowercase()).round() > ALIKE
}

/// Likeness from 0 to 100 that ignores the order and repeats of words, and is 100 where one
/// phrase's words are all in the other.
fn token_set_ratio(a: &str, b: &str) -> f64 {
    let a: BTreeSet<_> = words(a).collect();
    let b: BTreeSet<_> = words(b).collect();
    if a.is_empty() || b.is_empty() {
        return 0.0;
    }
    let common: Vec<&str> = a.intersection(&b).copied().collect();
    let then = |rest: BTreeSet<&str>| [common.clone(), Vec::from_iter(rest)].concat().join(" ");
    let left = then(&a - &b);
    let right = then(&b - &a);
    let common = common.join(" ");
    ratio(&left, &right).max(ratio(&common, &left)).max(ratio(&common, &right))
}

/// The percentage of both texts' characters that lie in their longest common subsequence.
fn ratio(a: &str, b: &str) -> f64 {
    let b: Vec<char> = b.chars().collect();
    let mut longest = vec![0; b.len() + 1];
    for x in a.chars() {
        let mut diagonal = 0;
        for (j, &y) in b.iter().enumerate() {
            let here = if x == y { diagonal + 1 } else { longest[j].max(longest[j + 1]) };
            diagonal = std::mem::replace(&mut longest[j + 1], here);
        }
    }
    200.0 * f64::from(longest[b.len()]) / (a.chars().count() + b.len()) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn phrases_are_alike_despite_order_extra_words_and_small_slips() {
        assert!(alike("Long Sleeve", "sleeve, long"));
        assert!(alike("machine wash", "machine wash cold"));
        assert!(alike("stainless steel", "stainles steel"));
        assert!(!alike("long sleeve", "short sleeve"));
        assert!(!alike("small", "--"));
        assert_eq!(token_set_ratio("abcd", "abxd"), 75.0);
    }

    #[test]
    fn colours_reduce_by_whole_words() {
        assert_eq!(base_colour("a1-light blue"), "blue");
        assert_eq!(base_colour("tank top"), "tank top");
    }

    #[test]
    fn the_type_follows_the_shared_nouns_and_categories() {
        let product = |title: &str, query: &str, categories: &[&str]| Product {
            title: title.into(),
            query: query.into(),
            categories: categories.iter().map(|&level| level.into()).collect(),
            ..Product::default()
        };
        let title = "Oak Desk with Drawer Shelf Hutch Lamp Hook Tray Mat Stand Rail";
        let wanted = product(title, "desks", &["Home", "Office"]);
        let against = |title, query, levels| type_match(&wanted, &product(title, query, levels));
        assert_eq!(against("Kettle with Lid", "desks", &[]), 0.0);
        assert_eq!(against("Oak Bowl", "desks", &[]), 0.1);
        assert_eq!(against("Oak Tray", "trays", &["Home"]), 0.5);
        assert_eq!(against("Oak Tray", "desks", &[]), 1.0);
        assert_eq!(against("Oak Tray", "trays", &["Home", "Office"]), 1.0);
        assert_eq!(against("Oak Desk Lamp", "lamps", &[]), 1.0);
    }
}
