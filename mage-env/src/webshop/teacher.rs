//! A shopper who knows only the request, and the pages that the agent has seen in this meta-episode.

use super::catalog::Product;
use super::goal::ShoppingGoal;
use super::page::{Button, Item, Page, SearchResults};

/// Searches for the request, and buys the first hit within the price that offers its options.
/// `tried` has the products that were opened and then left, or bought in vain.
pub(super) fn advice(
    goal: &ShoppingGoal,
    page: &Page,
    tried: &[usize],
    products: &[Product],
) -> String {
    let Some(results) = &page.results else {
        return format!("search[{}]", goal.wish(&products[goal.product]));
    };
    let view = page.view(products);
    let button = match &page.item {
        Some(item) => on_item(goal, item, &products[item.product]),
        None => on_results(goal, results, tried, products),
    };
    // A product's description has only the way back, and the last page of results has no next.
    let label =
        [button, Button::Previous, Button::Home].into_iter().find_map(|own| view.label(own));
    format!("click[{}]", label.unwrap_or_default())
}

fn on_results(
    goal: &ShoppingGoal,
    results: &SearchResults,
    tried: &[usize],
    products: &[Product],
) -> Button {
    let suits = |hit: &&usize| products[**hit].price <= goal.price_limit && !tried.contains(hit);
    results.shown().iter().find(suits).map_or(Button::Next, |&hit| Button::Open(hit))
}

fn on_item(goal: &ShoppingGoal, item: &Item, product: &Product) -> Button {
    let place = |(name, wanted): &(String, String)| {
        let mut options = product.options.iter().enumerate();
        let (option, (_, values)) = options.find(|(_, (own, _))| *own == name)?;
        Some((option, values.iter().position(|value| value == wanted)?))
    };
    let wanted: Option<Vec<_>> = goal.options.iter().map(place).collect();
    let Some(wanted) = wanted.filter(|_| product.price <= goal.price_limit) else {
        return Button::Previous;
    };
    let missing = wanted.into_iter().find(|&(option, value)| item.chosen[option] != Some(value));
    missing.map_or(Button::Buy, |(option, value)| Button::Choose { option, value })
}
