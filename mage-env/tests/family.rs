//! The generated family, played from its text alone.

use std::collections::BTreeSet;

use mage_env::{Env, Family, Opening, Outcome, Reset, Split, Structure, conformance};

const SPLITS: [Split; 3] = [Split::Train, Split::Validation, Split::Test];

fn words(text: &str) -> Vec<&str> {
    text.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()).collect()
}

fn named<'a>(text: &str, options: &'a [String]) -> Vec<&'a String> {
    options.iter().filter(|option| words(text).contains(&option.as_str())).collect()
}

/// An earlier episode: its actions, its last words, and whether it was won.
type Seen = (Vec<String>, String, bool);

/// The best choice at step `step`.
fn choose(structure: Structure, opening: &Opening, earlier: &[Seen], step: usize) -> String {
    let options = opening.observation.actions.as_deref().unwrap();
    let question = &opening.observation.text;
    let sentences = |text: &str| Vec::from_iter(text.split('.').map(String::from));
    let mut open: Vec<&String> = options.iter().collect();
    for (actions, text, won) in earlier {
        let own = &actions[0];
        let place = |option: &String| options.iter().position(|one| one == option);
        match structure {
            Structure::Combination if actions.len() > step + 1 || *won => {
                open = vec![&actions[step]]
            }
            Structure::Combination => open.retain(|option| Some(*option) != actions.get(step)),
            Structure::Lookup => {
                let openers = ["A", "Where", "What", "Which", "Name", "Find", "Next"];
                let is_person =
                    |word: &&str| word.starts_with(char::is_uppercase) && !openers.contains(word);
                let person = words(question).into_iter().find(is_person).unwrap();
                let fact = sentences(text).into_iter().find(|one| words(one).contains(&person));
                open = named(&fact.unwrap(), options);
            }
            Structure::Liar => {
                let is_honest = !text.contains(" lied") && !text.contains("lying");
                open.retain(|option| named(question, options).contains(option) == is_honest);
            }
            Structure::Noisy => {
                let lead = |option: &String| -> i32 {
                    let tries = earlier.iter().filter(|(tried, ..)| tried[0] == *option);
                    tries.map(|(.., won)| if *won { 1 } else { -1 }).sum()
                };
                open = options.iter().max_by_key(|option| lead(option)).into_iter().collect();
            }
            _ if *won => open = vec![own],
            Structure::Elimination => open.retain(|option| *option != own),
            Structure::Excluded => {
                open.retain(|option| *option != own && !named(text, options).contains(option))
            }
            Structure::Order => {
                let is_earlier = text.contains("comes before") || text.contains("earlier");
                open.retain(|option| *option != own && (place(option) < place(own)) == is_earlier);
            }
            _ => open = named(text, options).into_iter().filter(|option| *option != own).collect(),
        }
    }
    match structure {
        Structure::Advice if earlier.is_empty() => named(&opening.instructions, options)[0].clone(),
        Structure::Liar if earlier.is_empty() => named(question, options)[0].clone(),
        _ => open[open.len() / 2].clone(),
    }
}

fn last_reward(structure: Structure, mut request: Reset, episodes: u32, remembers: bool) -> f64 {
    let mut env = Family::new(structure);
    let mut earlier = Vec::new();
    let mut reward = 0.0;
    for episode in 1..=episodes {
        request.move_to(episode);
        let opening = env.reset(&request).unwrap();
        // Without a memory, advice is no use.
        let plays_as =
            if remembers || structure != Structure::Advice { structure } else { Structure::Told };
        let mut actions = Vec::new();
        let step = loop {
            let mut action = choose(plays_as, &opening, &earlier, actions.len());
            if plays_as != structure && words(&opening.instructions).contains(&action.as_str()) {
                action = opening.observation.actions.as_ref().unwrap()[0].clone();
            }
            let step = env.step(&action).unwrap();
            actions.push(action);
            if step.done {
                break step;
            }
        };
        reward = step.reward;
        if remembers {
            earlier.push((actions, step.observation.text, step.outcome == Some(Outcome::Win)));
        }
    }
    reward
}

#[test]
fn a_reader_of_the_text_earns_the_exact_values() {
    const TASKS: u32 = 2400;
    for structure in Structure::ALL {
        for (episodes, remembers) in [(2, false), (2, true), (3, true)] {
            let requests = SPLITS
                .into_iter()
                .flat_map(|split| (0..TASKS).map(move |task| Reset::new(split, task)));
            let total: f64 =
                requests.map(|request| last_reward(structure, request, episodes, remembers)).sum();
            let mean = total / f64::from(3 * TASKS);
            let (name, exact) =
                Family::new(structure).exact_values(episodes)[usize::from(remembers)];
            // Where nothing is left to chance, one misread task shows.
            let margin = if exact == 1.125 { 0.0 } else { 0.025 };
            assert!(
                (mean - exact).abs() <= margin,
                "{structure:?}, {episodes}: {mean}, but {name} is {exact}"
            );
        }
    }
}

#[test]
fn values_worked_by_hand() {
    let chance = |structure, most, episodes| {
        let values = Family::new(structure).with_most_options(most).exact_values(episodes);
        // A loss pays −1/8 on average, and a win 9/8.
        (values[1].1 + 0.125) / 1.25
    };
    // One try in three options wins 23/60 of the time. The same one is then good with odds of 17 to
    // 6, and after a loss another is with odds of 17 to 20.
    let noisy = 0.15 + 0.7 * (23.0 / 60.0 * 17.0 / 23.0 + 37.0 / 60.0 * 17.0 / 37.0);
    for (found, exact) in [
        (chance(Structure::Noisy, 3, 2), noisy),
        (chance(Structure::Elimination, 4, 2), (2.0 / 3.0 + 2.0 / 4.0) / 2.0),
        (chance(Structure::Order, 4, 2), 0.75),
        (chance(Structure::Combination, 3, 2), (3.0 / 4.0 + 3.0 / 9.0) / 2.0),
        (chance(Structure::Drift, 8, 9), 0.75),
    ] {
        assert!((found - exact).abs() < 1e-12, "{found} and {exact}");
    }
    assert_eq!(Family::new(Structure::Noisy).exact_values(256).len(), 1);
}

#[test]
fn no_option_is_in_two_splits_and_tasks_seldom_repeat() {
    let [train, validation, test] = SPLITS.map(|split| {
        let mut options = BTreeSet::new();
        let mut openings = BTreeSet::new();
        for task in 0..1000 {
            let opening = Family::new(Structure::Advice).reset(&Reset::new(split, task)).unwrap();
            let actions = opening.observation.actions.unwrap();
            options.extend(actions.clone());
            openings.insert((opening.instructions, actions));
        }
        assert!(options.len() >= 50 && openings.len() > 990);
        options
    });
    assert!(
        train.is_disjoint(&validation) && train.is_disjoint(&test) && validation.is_disjoint(&test)
    );
}

#[test]
fn every_structure_conforms() {
    for structure in Structure::ALL {
        let requests = (0..60).map(|task| {
            let mut request = Reset::new(SPLITS[task as usize % 3], task);
            request.move_to(1 + task % 4);
            request
        });
        conformance::check(|| Box::new(Family::new(structure)), requests).unwrap();
    }
}
