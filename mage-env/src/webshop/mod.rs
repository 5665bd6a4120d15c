//! WebShop as an [`Env`]: turns and rewards.

mod catalog;
mod goal;
mod page;
#[cfg(test)]
mod real_data;
mod score;
mod search;
mod teacher;

use std::path::Path;
use std::sync::Arc;

use catalog::Product;
use goal::{Goals, ShoppingGoal};
use page::{Button, Item, Page, SearchResults};
use search::Search;

use crate::{Env, Error, Observation, Opening, Outcome, Reset, Split, Step};

/// They show no sample query, since a small model would search for that.
const RULES: &str = "You are shopping online. Within 12 turns, buy the product that the shopper \
    asks for.\nOn the search page, search for the shopper's request. On other pages, click a \
    bracketed label. Open a product, click each option asked for, then click[buy now].";

const TURNS: u32 = 12;
const WIN: f64 = 10.0;

/// WebShop (Yao et al., 2022): search a shop and buy what a shopper asks for, in 12 turns.
///
/// A purchase that meets the whole request gives 10, and anything else 0. The metric `score` is the
/// share of the request that it meets. The [teacher](Env::teacher) knows only the pages of this
/// meta-episode. Load the data once and clone the value for more instances, which share the
/// products and the search index.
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
    is_graded: bool,
    splits_by_goal: bool,
    /// The latest episode, which stays after its end for the sake of the next.
    visit: Option<Visit>,
}

struct Shop {
    products: Vec<Product>,
    goals: Goals,
    search: Search,
}

#[derive(Clone, Debug)]
struct Visit {
    request: Reset,
    goal: ShoppingGoal,
    page: Page,
    turns_left: u32,
    /// The products that the meta-episode's earlier episodes opened in vain.
    earlier: Vec<usize>,
    /// Those that this one has opened, less one that has won it.
    opened: Vec<usize>,
}

impl WebShop {
    /// Reads and indexes `items_shuffle_1000.json` and `items_ins_v2_1000.json` in `folder`, or
    /// their full-size versions. A folder with both is refused.
    pub fn load(folder: impl AsRef<Path>) -> Result<Self, Error> {
        let products = catalog::load(folder.as_ref())?;
        let goals = Goals::new(&products)?;
        let search = Search::new(&products).map_err(search_failed)?;
        let shop = Arc::new(Shop { products, goals, search });
        Ok(Self { shop, is_graded: false, splits_by_goal: false, visit: None })
    }

    /// Sets whether a purchase pays 10 times its score. Only a score of 1 is a win either way.
    pub fn graded(self, is_graded: bool) -> Self {
        Self { is_graded, ..self }
    }

    /// Sets whether 500 goals each are held out for validation and the test, whose products then
    /// occur in training too, as in the paper. By default no product is in two splits.
    pub fn split_by_goal(self, splits_by_goal: bool) -> Self {
        Self { splits_by_goal, ..self }
    }

    /// The number of goals in `split`. That many consecutive tasks pose each of them once.
    pub fn goals(&self, split: Split) -> u64 {
        self.shop.goals.count(split, self.splits_by_goal)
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
        let goal = goals.get(products, request, self.splits_by_goal)?;
        let instructions = format!("{RULES}\nThe shopper: {}", goal.text(&products[goal.product]));
        let last = self.visit.take().filter(|last| request.follows(&last.request));
        let page = Page::default();
        let opening = Opening::new(instructions, page.view(products).into_observation());
        self.visit = Some(Visit {
            request: request.clone(),
            goal,
            page,
            turns_left: TURNS,
            earlier: last.map(|last| [last.earlier, last.opened].concat()).unwrap_or_default(),
            opened: Vec::new(),
        });
        Ok(Opening { tasks: self.goals(request.split).try_into().ok(), ..opening })
    }

    fn step(&mut self, action: &str) -> Result<Step, Error> {
        let Shop { products, search, .. } = &*self.shop;
        let visit = self.visit.as_mut().filter(|own| own.turns_left > 0).ok_or(Error::NoEpisode)?;
        let page = &mut visit.page;
        let query = argument(action, "search").filter(|_| page.results.is_none());
        let button = argument(action, "click").and_then(|label| page.view(products).button(label));
        if let Some(query) = query {
            let hits = search.find(query).map_err(search_failed)?;
            page.results = Some(SearchResults { hits, page: 0 });
        } else if let Some(button) = button {
            page.press(button, products);
        }
        if let Some(Button::Open(product)) = button.filter(|own| !visit.has_opened(*own)) {
            visit.opened.push(product);
        }

        let bought = visit.page.item.clone().filter(|_| button == Some(Button::Buy));
        visit.turns_left = if bought.is_some() { 0 } else { visit.turns_left - 1 };
        let mut step = match visit.turns_left {
            0 => visit.end(bought, products, self.is_graded),
            _ => Step::new(visit.page.view(products).into_observation(), 0.0),
        };
        step.valid = query.is_some() || button.is_some();
        if !step.valid && !step.done {
            let text = format!("Not a legal action.\n{}", step.observation.text);
            step.observation.anchor = Some(std::mem::replace(&mut step.observation.text, text));
        }
        Ok(step)
    }

    fn teacher(&mut self) -> Option<String> {
        let visit = self.visit.as_ref().filter(|own| own.turns_left > 0)?;
        let tried = [&visit.earlier[..], &visit.opened].concat();
        Some(teacher::advice(&visit.goal, &visit.page, &tried, &self.shop.products))
    }
}

impl Visit {
    fn has_opened(&self, button: Button) -> bool {
        self.opened.iter().any(|&product| button == Button::Open(product))
    }

    /// The last step of an episode, in which an item may have been `bought`.
    fn end(&mut self, bought: Option<Item>, products: &[Product], is_graded: bool) -> Step {
        let id = |product: usize| products[product].id.to_lowercase();
        let purchase = bought.as_ref().map(|item| {
            let product = &products[item.product];
            let chosen = Vec::from_iter(item.choices(product).into_iter().map(|(_, value)| value));
            let wanted = &products[self.goal.product];
            let score = score::score(&self.goal, wanted, product, &chosen, product.price);
            let options = if chosen.is_empty() { "no options".into() } else { chosen.join(", ") };
            let id = id(item.product);
            (format!("You bought {id} with {options} and scored {score:.2} out of 1."), score)
        });
        let (text, score) = purchase.unwrap_or(("Out of turns.".into(), 0.0));
        let reward = WIN * if is_graded { score } else { f64::from(score == 1.0) };
        let step = Step::new(Observation::new(text), reward).with_metric("score", score);
        if let Some(item) = bought.filter(|_| score == 1.0) {
            self.opened.retain(|&product| product != item.product);
            return step
                .finish(Outcome::Win)
                .with_summary(format!("{} is right.", id(item.product)));
        }
        let opened = Vec::from_iter(self.opened.iter().copied().map(id)).join(", ");
        let opened = if opened.is_empty() { "nothing" } else { &opened };
        step.finish(Outcome::Loss).with_summary(format!("I tried {opened}."))
    }
}

/// The `x` of `verb[x]`.
fn argument<'a>(action: &'a str, verb: &str) -> Option<&'a str> {
    let (word, rest) = action.trim().strip_suffix(']')?.split_once('[')?;
    word.trim_end().eq_ignore_ascii_case(verb).then_some(rest)
}

fn search_failed(error: tantivy::TantivyError) -> Error {
    Error::Failed(format!("WebShop's search failed: {error}"))
}
