//! The shop's pages: what each shows, and where its buttons lead.

use super::catalog::Product;
use crate::{Observation, SLOT};

const HITS_PER_PAGE: usize = 10;

/// Where the shopper is: each field that is set goes one page deeper.
#[derive(Clone, Debug, Default)]
pub(super) struct Page {
    pub results: Option<SearchResults>,
    pub item: Option<Item>,
}

#[derive(Clone, Debug)]
pub(super) struct SearchResults {
    pub hits: Vec<usize>,
    /// Which ten of them are shown, from 0.
    pub page: usize,
}

#[derive(Clone, Debug)]
pub(super) struct Item {
    pub product: usize,
    /// For each option in order, the place of the chosen value.
    pub chosen: Vec<Option<usize>>,
    tab: Option<Tab>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Tab {
    Description,
    Features,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Button {
    Home,
    Previous,
    Next,
    Open(usize),
    Choose { option: usize, value: usize },
    Read(Tab),
    Buy,
}

/// A page as drawn: its text, and its buttons under labels that are all different.
#[derive(Default)]
pub(super) struct PageView {
    text: String,
    buttons: Vec<(String, Button)>,
}

impl Page {
    pub fn view(&self, products: &[Product]) -> PageView {
        let mut view = PageView::default();
        match (&self.results, &self.item) {
            (None, _) => view.text += "Search page.",
            (Some(results), None) => view.results(results, products),
            (_, Some(item)) => view.item(item, &products[item.product]),
        }
        view
    }

    /// Follows a button of this page's [`PageView`]. Buying is for the caller to settle.
    pub fn press(&mut self, button: Button, products: &[Product]) {
        match (button, &mut self.results, &mut self.item) {
            (Button::Home, ..) => *self = Self::default(),
            (Button::Previous, _, Some(item)) if item.tab.is_some() => item.tab = None,
            (Button::Previous, _, Some(_)) => self.item = None,
            (Button::Previous, Some(results), None) => results.page -= 1,
            (Button::Next, Some(results), _) => results.page += 1,
            (Button::Open(product), ..) => {
                let chosen = vec![None; products[product].options.len()];
                self.item = Some(Item { product, chosen, tab: None });
            }
            (Button::Choose { option, value }, _, Some(item)) => item.chosen[option] = Some(value),
            (Button::Read(tab), _, Some(item)) => item.tab = Some(tab),
            _ => {}
        }
    }
}

impl SearchResults {
    pub fn shown(&self) -> &[usize] {
        self.hits.chunks(HITS_PER_PAGE).nth(self.page).unwrap_or_default()
    }
}

impl Item {
    /// The name and chosen value of each option that has one.
    pub fn choices<'a>(&self, product: &'a Product) -> Vec<(&'a str, &'a str)> {
        let options = product.options.iter().zip(&self.chosen);
        options.filter_map(|((name, values), &at)| Some((&**name, &*values[at?]))).collect()
    }
}

impl PageView {
    pub fn button(&self, label: &str) -> Option<Button> {
        let label = tidy(label);
        self.buttons.iter().find(|(own, _)| *own == label).map(|&(_, button)| button)
    }

    pub fn label(&self, button: Button) -> Option<&str> {
        self.buttons.iter().find(|(_, own)| *own == button).map(|(label, _)| label.as_str())
    }

    /// The only page without buttons is the search page.
    pub fn into_observation(self) -> Observation {
        let seen = Observation::new(self.text);
        if self.buttons.is_empty() {
            return seen.with_actions([format!("search[{SLOT}]")]);
        }
        seen.with_actions(self.buttons.iter().map(|(label, _)| format!("click[{label}]")))
    }

    fn results(&mut self, results: &SearchResults, products: &[Product]) {
        let SearchResults { hits, page } = results;
        let pages = hits.len().div_ceil(HITS_PER_PAGE).max(1);
        self.text += &format!("{} results, page {} of {pages}.", hits.len(), page + 1);
        for &hit in results.shown() {
            let Product { id, title, price, .. } = &products[hit];
            self.add('\n', id, Button::Open(hit));
            self.text += &format!(" {title} ${price:.2}");
        }
        self.add('\n', "back to search", Button::Home);
        if *page > 0 {
            self.add(' ', "< prev", Button::Previous);
        }
        if page + 1 < pages {
            self.add(' ', "next >", Button::Next);
        }
    }

    fn item(&mut self, item: &Item, product: &Product) {
        self.text += &format!("{} ${:.2}", product.title, product.price);
        self.add('\n', "back to search", Button::Home);
        self.add(' ', "< prev", Button::Previous);
        match item.tab {
            Some(Tab::Description) => {
                self.text += &format!("\nDescription: {}", product.description)
            }
            Some(Tab::Features) => {
                self.text += &format!("\nFeatures:\n{}", product.bullets.join("\n"))
            }
            None => self.offer(item, product),
        }
    }

    fn offer(&mut self, item: &Item, product: &Product) {
        self.add(' ', "description", Button::Read(Tab::Description));
        self.add(' ', "features", Button::Read(Tab::Features));
        self.add(' ', "buy now", Button::Buy);
        for (option, (name, values)) in product.options.iter().enumerate() {
            self.text += &format!("\n{name}:");
            for (value, label) in values.iter().enumerate() {
                let button = Button::Choose { option, value };
                match self.button(label) {
                    None => self.add(' ', label, button),
                    Some(Button::Choose { option: same, .. }) if same == option => {}
                    // Another option has this value too, and both must be within reach.
                    Some(_) => self.add(' ', &format!("{name}: {label}"), button),
                }
            }
        }
        for (name, value) in item.choices(product) {
            self.text += &format!("\nChosen {name}: {value}");
        }
    }

    fn add(&mut self, gap: char, label: &str, button: Button) {
        if self.button(label).is_none() {
            let label = tidy(label);
            self.text += &format!("{gap}[{label}]");
            self.buttons.push((label, button));
        }
    }
}

/// A label in lower case and singly spaced, with nothing that an action would take for a slot.
fn tidy(label: &str) -> String {
    label.split_whitespace().collect::<Vec<_>>().join(" ").replace(SLOT, "...").to_lowercase()
}
