//! WebShop on a small invented catalogue.
#![cfg(feature = "webshop")]

mod common;

use std::collections::{HashMap, HashSet};
use std::fs;

use mage_env::{Env, Error, Outcome, Reset, Split, Step, WebShop, conformance};
use serde_json::{Value, json};
use tempfile::TempDir;

const ITEMS: &str = "items_shuffle_1000.json";
const LABELS: &str = "items_ins_v2_1000.json";
const SPLITS: [Split; 3] = [Split::Train, Split::Validation, Split::Test];
const MUGS: usize = 55;

/// Mugs with six goals each, and then the oddities of scraped data.
fn folder() -> TempDir {
    let mug = |n| {
        json!({
            "asin": format!("M{n}"), "name": format!("Stoneware Mug model{n}"), "query": "mugs",
            "full_description": "Glazed by hand.", "small_description": ["Dishwasher safe", "Heavy"],
            "product_category": "Home › Kitchen", "pricing": "$12.50 - $14.50",
            "customization_options": {
                "Color": [{"value": "Red"}, {"value": "Blue/White"}],
                "Size": [{"value": "Small"}, {"value": "Medium"}, {"value": "Large"}],
                "Style": null,
            },
        })
    };
    let mut items: Vec<Value> = (0..MUGS).map(mug).collect();
    items.extend([
        json!({"asin": "M0", "name": "Ghost"}),
        json!({"asin": "nan", "name": "Ghost"}),
        json!({"asin": "ELEVENCHARS", "name": "Ghost"}),
        json!({"asin": "K1", "name": "Kettle", "pricing": null, "small_description": "Boils"}),
        json!({"asin": "T1", "name": "Tent", "pricing": "$1,250.00", "customization_options": {
            "Inner": [{"value": "Green"}, {"value": "Features"}], "Outer": [{"value": "Green"}, {"value": "A… B…"}],
        }}),
    ]);
    let label = |n| {
        let instruction = format!("Find me mug model{n}");
        let wanted = ["dishwasher safe", "hand made"];
        json!({"attributes": ["made hand"], "instruction": instruction, "instruction_attributes": wanted})
    };
    let labels: HashMap<_, _> = (0..MUGS).map(|n| (format!("M{n}"), label(n))).collect();
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(ITEMS), format!("\u{feff}{}", json!(items))).unwrap();
    fs::write(folder.path().join(LABELS), json!(labels).to_string()).unwrap();
    folder
}

fn shop() -> WebShop {
    WebShop::load(folder()).unwrap()
}

/// Plays legal actions on the first training task, and returns the last step.
fn play(env: &mut WebShop, actions: &[&str]) -> Step {
    env.reset(&Reset::new(Split::Train, 0)).unwrap();
    let steps = actions.iter().map(|action| env.step(action).unwrap());
    steps.inspect(|step| assert!(step.valid, "{step:?}")).last().unwrap()
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    text.split_once(start).unwrap().1.split_once(end).unwrap().0
}

#[test]
fn it_conforms() {
    let shop = shop();
    let requests = (0..30).map(|task| Reset::new(SPLITS[task as usize % 3], task));
    conformance::check(|| Box::new(shop.clone()), requests).unwrap();
}

#[test]
fn tasks_pose_every_goal_once_and_no_product_is_in_two_splits() {
    let mut env = shop();
    let mut goals = HashSet::new();
    let mut homes = HashMap::new();
    for split in SPLITS {
        for task in 0..env.goals(split) as u32 {
            let mut request = Reset::new(split, task);
            let goal = env.reset(&request).unwrap().instructions;
            request.episode = 2;
            request.seed = 7;
            assert_eq!(env.reset(&request).unwrap().instructions, goal);
            assert!(["30.00", "40.00", "50.00"].contains(&between(&goal, "lower than ", " ")));
            assert_eq!(
                *homes.entry(between(&goal, "model", " ").to_owned()).or_insert(split),
                split
            );
            assert!(goals.insert(goal));
        }
    }
    assert_eq!(goals.len(), MUGS * 6);
}

#[test]
fn only_a_purchase_that_meets_the_whole_goal_is_paid() {
    let mut env = shop();
    let goal = env.reset(&Reset::new(Split::Train, 0)).unwrap().instructions;
    let [colour, size] =
        ["color: ", "size: "].map(|o| format!("click[{}]", between(&goal, o, ",")));
    let right = play(&mut env, &["search[model3]", "Click[M3]", &colour, &size, "click[buy now]"]);
    assert_eq!((right.reward, right.outcome), (10.0, Some(Outcome::Win)));
    let no_size = play(&mut env, &["search[model3]", "click[m3]", &colour, "click[buy now]"]);
    assert_eq!((no_size.reward, no_size.outcome), (0.0, Some(Outcome::Loss)));
    assert_eq!((no_size.metrics["score"], no_size.summary.unwrap()), (0.8, "I tried m3.".into()));
    let kettle = play(&mut env, &["search[kettle]", "click[k1]", "click[buy now]"]);
    assert_eq!(kettle.metrics["score"], 0.0);

    let graded =
        play(&mut env.graded(true), &["search[model3]", "click[m3]", &colour, "click[buy now]"]);
    assert_eq!((graded.reward, graded.outcome), (8.0, Some(Outcome::Loss)));
}

#[test]
fn a_split_by_goal_shares_products_and_no_goal() {
    let mut env = shop().split_by_goal(true);
    let [train, validation, test] = SPLITS.map(|split| {
        let tasks = 0..env.goals(split) as u32;
        HashSet::<_>::from_iter(
            tasks.map(|task| env.reset(&Reset::new(split, task)).unwrap().instructions),
        )
    });
    assert_eq!([train.len(), validation.len(), test.len()], [248, 41, 41]);
    assert_eq!(
        HashSet::<_>::from_iter(train.iter().chain(&validation).chain(&test)).len(),
        MUGS * 6
    );
    let product = |goal: &String| between(goal, "model", " ").to_owned();
    let is_met = |goal: &&String| train.iter().any(|own| product(own) == product(goal));
    assert!(test.iter().filter(is_met).count() > test.len() / 2);
}

#[test]
fn the_teacher_wins_and_passes_over_only_what_this_meta_episode_has_tried() {
    let mut env = shop();
    assert_eq!(common::teachers_passes(&mut env, Split::Test, 20, 1), [1.0]);

    let mut first_click = |episode, seed| {
        let mut request = Reset::new(Split::Train, 0);
        request.seed = seed;
        request.move_to(episode);
        env.reset(&request).unwrap();
        let search = env.teacher().unwrap();
        env.step(&search).unwrap();
        let click = env.teacher().unwrap();
        env.step(&click).unwrap();
        assert_eq!(env.step("click[buy now]").unwrap().outcome, Some(Outcome::Loss));
        click
    };
    let first = first_click(1, 0);
    assert_ne!(first_click(2, 0), first);
    assert_eq!(first_click(3, 1), first);
}

#[test]
fn the_rules_show_no_query_to_copy() {
    assert!(!shop().reset(&Reset::new(Split::Train, 0)).unwrap().instructions.contains("search["));
}

#[test]
fn fifty_hits_come_ten_to_a_page() {
    let mut env = shop();
    let mut actions = vec!["search[the mugs]"];
    actions.extend(["click[next >]"; 4]);
    let last = play(&mut env, &actions).observation;
    assert!(last.text.starts_with("50 results, page 5 of 5."));
    assert_eq!(last.text.matches("Stoneware").count(), 10);
    assert!(!env.step("click[next >]").unwrap().valid);
    assert!(env.step("click[< prev]").unwrap().observation.text.contains("page 4 of 5"));
}

#[test]
fn going_back_retraces_the_way_and_keeps_the_choices() {
    let mut env = shop();
    let results = play(&mut env, &["search[model3]"]).observation;
    env.step("click[m3]").unwrap();
    let item = env.step("click[blue | white]").unwrap().observation;
    assert!(item.text.ends_with("Chosen color: blue | white"));
    for (tab, words) in [("click[description]", "Glazed"), ("click[features]", "Heavy")] {
        assert!(env.step(tab).unwrap().observation.text.contains(words));
        assert_eq!(env.step("click[< prev]").unwrap().observation, item);
    }
    assert_eq!(env.step("click[< prev]").unwrap().observation, results);
    assert_eq!(
        env.step("click[back to search]").unwrap().observation.actions.unwrap(),
        ["search[…]"]
    );
}

#[test]
fn odd_products_and_queries_are_handled() {
    let mut env = shop();
    for query in ["search[ghost]", "search[]", "search[\"(* AND -:]"] {
        assert!(play(&mut env, &[query]).observation.text.starts_with("0 results"), "{query}");
    }
    assert!(play(&mut env, &["search[boiling]"]).observation.text.contains("Kettle $100.00"));
    let clicks = ["click[inner: features]", "click[a... b...]", "click[outer: green]"];
    let tent = play(&mut env, &[&["search[tent]", "click[t1]"][..], &clicks].concat()).observation;
    assert!(tent.text.starts_with("Tent $1250.00"));
    assert!(tent.text.ends_with("Chosen inner: features\nChosen outer: green"));
}

#[test]
fn an_episode_has_twelve_turns() {
    let mut env = shop();
    env.reset(&Reset::new(Split::Train, 0)).unwrap();
    assert_eq!((1..).find(|_| env.step("click[buy now]").unwrap().done), Some(12));
}

#[test]
fn bad_data_names_the_file_and_its_source() {
    for file in [ITEMS, LABELS] {
        for contents in [None, Some(""), Some("[1]"), Some("[]"), Some("{}"), Some("[{\"asin\":")] {
            let folder = folder();
            let path = folder.path().join(file);
            contents.map_or_else(|| fs::remove_file(&path), |text| fs::write(&path, text)).unwrap();
            let Err(Error::Input(message)) = WebShop::load(&folder) else { panic!("{contents:?}") };
            assert!(message.starts_with(&format!("cannot use {}", path.display())), "{message}");
            assert!(message.contains("princeton-nlp/WebShop"));
        }
    }
}

#[test]
fn a_folder_with_both_sizes_is_refused() {
    let folder = folder();
    fs::copy(folder.path().join(ITEMS), folder.path().join("items_shuffle.json")).unwrap();
    assert!(WebShop::load(folder.path()).unwrap_err().to_string().contains("holds both"));
}
