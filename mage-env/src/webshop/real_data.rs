//! Agreement with the original WebShop, on the files in `$MAGE_DATA/webshop`.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::time::Instant;

use serde_json::Value;

use super::*;

const SPLITS: [Split; 3] = [Split::Train, Split::Validation, Split::Test];

fn folder() -> PathBuf {
    PathBuf::from(std::env::var_os("MAGE_DATA").expect("set MAGE_DATA")).join("webshop")
}

fn cases(file: &str) -> Vec<Value> {
    let text = std::fs::read_to_string(folder().join(file)).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
#[ignore = "needs MAGE_DATA"]
fn every_goal_is_posed_and_its_own_product_meets_it() {
    let env = WebShop::load(folder()).unwrap();
    let Shop { products, goals, .. } = &*env.shop;
    println!("goals by split: {:?}", SPLITS.map(|split| env.goals(split)));
    assert_eq!(SPLITS.map(|split| env.goals(split)).iter().sum::<u64>(), 6910);
    let mut homes = BTreeMap::new();
    for split in SPLITS {
        for task in 0..env.goals(split) as u32 {
            let goal = goals.get(products, &crate::Reset::new(split, task), false).unwrap();
            let product = &products[goal.product];
            let chosen: Vec<&str> = goal.options.iter().map(|(_, value)| &**value).collect();
            assert_eq!(score::score(&goal, product, product, &chosen, product.price), 1.0);
            assert_eq!(*homes.entry(goal.product).or_insert(split), split);
        }
    }
    println!(
        "products by split: {:?}",
        SPLITS.map(|s| homes.values().filter(|h| **h == s).count())
    );
    let requests = (0..60).map(|task| Reset::new(SPLITS[task as usize % 3], task));
    crate::conformance::check(|| Box::new(env.clone()), requests).unwrap();
}

#[test]
#[ignore = "needs MAGE_DATA"]
fn scores_agree_with_the_original() {
    let products = catalog::load(&folder()).unwrap();
    let place = |side: &Value| products.iter().position(|p| side["asin"] == *p.id).unwrap();
    let options = |side: &Value| -> BTreeMap<String, String> {
        serde_json::from_value(side["options"].clone()).unwrap()
    };
    let cases = cases("purchases.jsonl");
    let mut same_verdict = 0;
    let mut same_score = 0;
    for case in &cases {
        let wanted = &case["goal"];
        let bought = &case["bought"];
        let goal = ShoppingGoal {
            product: place(wanted),
            options: options(wanted).into_iter().collect(),
            price_limit: wanted["price_upper"].as_f64().unwrap(),
        };
        let chosen = options(bought);
        let chosen: Vec<&str> = chosen.values().map(String::as_str).collect();
        let product = &products[place(bought)];
        let price = bought["price"].as_f64().unwrap();
        let ours = score::score(&goal, &products[goal.product], product, &chosen, price);
        let theirs = case["score"].as_f64().unwrap();
        same_verdict += usize::from((ours == 1.0) == (theirs == 1.0));
        same_score += usize::from((ours - theirs).abs() < 1e-3);
    }
    let total = cases.len();
    println!("of {total} purchases, {same_verdict} agree on success and {same_score} on the score");
    assert!(same_verdict as f64 >= 0.97 * total as f64);
}

#[test]
#[ignore = "needs MAGE_DATA"]
fn searches_agree_with_the_original() {
    let start = Instant::now();
    let env = WebShop::load(folder()).unwrap();
    println!("loading takes {:.1?}", start.elapsed());
    let cases = cases("searches.jsonl");
    let mut shared = 0;
    let mut times = Vec::new();
    for case in &cases {
        let start = Instant::now();
        let hits = env.shop.search.find(case["query"].as_str().unwrap()).unwrap();
        times.push(start.elapsed());
        let ours: HashSet<&str> =
            hits.iter().take(10).map(|&h| &*env.shop.products[h].id).collect();
        let theirs = case["top10"].as_array().unwrap();
        shared += theirs.iter().filter(|id| ours.contains(id.as_str().unwrap())).count();
    }
    times.sort();
    let median = times[times.len() / 2];
    let slowest = times[times.len() - 1];
    println!("the median search takes {median:.1?}, and the slowest {slowest:.1?}");
    let mean = shared as f64 / cases.len() as f64;
    println!("over {} searches, the top ten share {mean:.2} on average", cases.len());
    assert!(mean >= 8.0);
}
