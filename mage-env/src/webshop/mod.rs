//! WebShop as an [`Env`]: turns and rewards.

mod catalog;
mod goal;
mod page;
#[cfg(test)]
mod real_data;
mod score;
mod search;

use std::path::Path;
use std::sync::Arc;

use catalog::Product;
use goal::{Goal, Goals};
use page::{Button, Item, Page, Results};
use search::Search;

use crate::{Env, Error, Observation, Opening, Outcome, Reset, Split, Step};

const RULES: &str = "You are in an online shop. Within 12 turns, buy the product that the shopper \
    asks for.\nOn the search page, act with search[words]. Elsewhere, act with click[label], for a \
    label shown in square brackets. Open a product, click each option asked \
    for, then click[buy now].";

const TURNS: u32 = 12;
const WIN: f64 = 10.0;

/// WebShop (Yao et al., 2022): search a shop and buy what a shopper asks for, in 12 turns.
///
/// A purchase that meets the whole request gives 10, and anything else 0. Load the data once and
/// clone the value for more instances, which share the products and the search index.
///
/// ```no_run
/// use mage_env::{Env, Reset, Split, WebShop};
///
/// let shop = WebShop::load("data/webshop")?;
/// let mut env = shop.clone();
/// env.reset(&Reset::new(Split::Test, 0))?;
/// println!("{}", env.step("search[oak desk]")?.observation.text);
/// # Ok::<(), mage_env::Error>(())
/// ```
#[derive(Clone)]
pub struct WebShop {
    shop: Arc<Shop>,
    visit: Option<Visit>,
}

struct Shop {
    products: Vec<Product>,
    goals: Goals,
    search: Search,
}

#[derive(Clone, Debug)]
struct Visit {
    goal: Goal,
    page: Page,
    turn: u32,
}

impl WebShop {
    /// Reads and indexes `items_shuffle_1000.json` and `items_ins_v2_1000.json` in `folder`, or
    /// their full-size versions. A folder with both is refused.
    pub fn load(folder: impl AsRef<Path>) -> Result<Self, Error> {
        let products = catalog::load(folder.as_ref())?;
        let goals = Goals::new(&products)?;
        let search = Search::new(&products).map_err(search_failed)?;
        Ok(Self { shop: Arc::new(Shop { products, goals, search }), visit: None })
    }

    /// The number of goals in `split`. That many consecutive tasks pose each of them once.
    pub fn goals(&self, split: Split) -> u64 {
        self.shop.goals.count(split)
    }
}

impl std::fmt::Debug for WebShop {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("WebShop").field("visit", &self.visit).finish_non_exhaustive()
    }
}

impl Env for WebShop {
    fn reset(&mut self, request: &Reset) -> Result<Opening, Error> {
        let Shop { products, goals, .. } = &*self.shop;
        let goal = goals.get(products, request.split, request.task)?;
        let instructions = format!("{RULES}\nThe shopper: {}", goal.text(&products[goal.product]));
        let visit = self.visit.insert(Visit { goal, page: Page::default(), turn: 0 });
        let opening = Opening::new(instructions, visit.page.view(products).into_observation());
        Ok(Opening { tasks: goals.count(request.split).try_into().ok(), ..opening })
    }

    fn step(&mut self, action: &str) -> Result<Step, Error> {
        let Shop { products, search, .. } = &*self.shop;
        let Visit { goal, page, turn } = self.visit.as_mut().ok_or(Error::NoEpisode)?;
        *turn += 1;
        let query = argument(action, "search").filter(|_| page.results.is_none());
        let button = argument(action, "click").and_then(|label| page.view(products).button(label));
        if let Some(query) = query {
            let hits = search.find(query).map_err(search_failed)?;
            page.results = Some(Results { hits, page: 0 });
        } else if let Some(button) = button {
            page.press(button, products);
        }
        let valid = query.is_some() || button.is_some();

        let mut step = match (button, &page.item) {
            (Some(Button::Buy), Some(item)) => buy(goal, item, products),
            _ if *turn == TURNS => Step::new(Observation::new("Out of turns."), 0.0)
                .finish(Outcome::Loss)
                .with_summary("I ran out of turns before I bought anything."),
            _ => Step::new(page.view(products).into_observation(), 0.0),
        };
        step.valid = valid;
        if step.done {
            self.visit = None;
        } else if !valid {
            let text = format!("Not a legal action.\n{}", step.observation.text);
            step.observation.anchor = Some(std::mem::replace(&mut step.observation.text, text));
        }
        Ok(step)
    }
}

fn buy(goal: &Goal, item: &Item, products: &[Product]) -> Step {
    let bought = &products[item.product];
    let chosen: Vec<&str> = item.choices(bought).into_iter().map(|(_, value)| value).collect();
    let score = score::score(goal, &products[goal.product], bought, &chosen, bought.price);
    let (reward, outcome) = if score == 1.0 { (WIN, Outcome::Win) } else { (0.0, Outcome::Loss) };
    let options = if chosen.is_empty() { "no options".into() } else { chosen.join(", ") };
    let id = bought.id.to_lowercase();
    let facts = format!("bought {id} with {options} and scored {score:.2} out of 1.");
    Step::new(Observation::new(format!("You {facts}")), reward)
        .finish(outcome)
        .with_summary(format!("I {facts}"))
}

/// The `x` of `verb[x]`.
fn argument<'a>(action: &'a str, verb: &str) -> Option<&'a str> {
    let (word, rest) = action.trim().strip_suffix(']')?.split_once('[')?;
    word.trim_end().eq_ignore_ascii_case(verb).then_some(rest)
}

fn search_failed(error: tantivy::TantivyError) -> Error {
    Error::Failed(format!("WebShop's search failed: {error}"))
}
