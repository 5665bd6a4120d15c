//! What the shopper asks for: one goal for each combination of a product's options.

use std::ops::Range;

use rand::RngExt;

use super::catalog::{self, Product};
use crate::{Error, Reset, Split, seed, split};

#[derive(Clone, Debug)]
pub(super) struct ShoppingGoal {
    /// The product's place in the catalogue.
    pub product: usize,
    /// Each option's name and wanted value.
    pub options: Vec<(String, String)>,
    pub price_limit: f64,
}

/// The goals that the paper holds out for its test. Validation gets as many.
const HELD_OUT: u64 = 500;

/// Numbers the goals without listing them, since the full catalogue has millions.
#[derive(Debug, Default)]
pub(super) struct Goals {
    /// The products of each split.
    splits: [Products; 3],
    all: Products,
}

/// Products' places, each with the count of goals up to and including its own.
#[derive(Debug, Default)]
struct Products(Vec<(usize, u64)>);

impl Products {
    fn goals(&self) -> u64 {
        self.0.last().map_or(0, |&(_, end)| end)
    }

    fn push(&mut self, place: usize, goals: u32) {
        self.0.push((place, self.goals() + u64::from(goals)));
    }
}

impl Goals {
    pub fn new(products: &[Product]) -> Result<Self, Error> {
        let mut goals = Self::default();
        for (place, product) in products.iter().enumerate() {
            if product.instruction.is_none() {
                continue;
            }
            let mut sizes = product.options.values().map(|values| values.len().try_into().ok());
            let count = sizes.try_fold(1u32, |count, size| count.checked_mul(size?));
            let count = count.ok_or_else(|| {
                let id = &product.id;
                Error::Input(format!("WebShop's product {id} has over 2³² combinations of options"))
            })?;
            goals.splits[split::of(&catalog::key(&product.id)) as usize].push(place, count);
            goals.all.push(place, count);
        }
        Ok(goals)
    }

    /// The products that a split's goals are of, and which places it has in their shuffled order.
    fn of(&self, split: Split, by_goal: bool) -> (&Products, Range<u64>) {
        let own = if by_goal { &self.all } else { &self.splits[split as usize] };
        let held_out = HELD_OUT.min(own.goals() / 8);
        let places = match split {
            _ if !by_goal => 0..own.goals(),
            Split::Test => 0..held_out,
            Split::Validation => held_out..2 * held_out,
            Split::Train => 2 * held_out..own.goals(),
        };
        (own, places)
    }

    pub fn count(&self, split: Split, by_goal: bool) -> u64 {
        let (_, places) = self.of(split, by_goal);
        places.end - places.start
    }

    /// A task's goal. Consecutive tasks visit every goal of the split before any comes again.
    pub fn get(
        &self,
        products: &[Product],
        request: &Reset,
        by_goal: bool,
    ) -> Result<ShoppingGoal, Error> {
        let (own, places) = self.of(request.split, by_goal);
        if places.is_empty() {
            let split = format!("{:?}", request.split).to_lowercase();
            return Err(Error::Input(format!(
                "too few of WebShop's products have an instruction: none falls in the {split} split"
            )));
        }
        let total = own.goals();
        let turn = places.start + u64::from(request.task) % (places.end - places.start);
        let number = (u128::from(turn) * u128::from(stride(total)) % u128::from(total)) as u64;
        let (place, end) = own.0[own.0.partition_point(|&(_, end)| end <= number)];
        let product = &products[place];
        let mut combination = (end - 1 - number) as usize;
        let options = product.options.iter().map(|(name, values)| {
            let value = values[combination % values.len()].clone();
            combination /= values.len();
            (name.clone(), value)
        });
        Ok(ShoppingGoal {
            product: place,
            options: options.collect(),
            price_limit: price_limit(product),
        })
    }
}

impl ShoppingGoal {
    pub fn text(&self, product: &Product) -> String {
        format!("{}, and price lower than {:.2} dollars", self.wish(product), self.price_limit)
    }

    /// The request without its price.
    pub fn wish(&self, product: &Product) -> String {
        let mut text = product.instruction.clone().unwrap_or_default();
        for (place, (name, value)) in self.options.iter().enumerate() {
            text += &format!("{} {name}: {value}", if place == 0 { " with" } else { ", and" });
        }
        text
    }
}

/// The larger of two of the next four multiples of 10 above the price.
fn price_limit(product: &Product) -> f64 {
    let mut rng = seed::rng("webshop price limit", &catalog::key(&product.id));
    let first: u32 = rng.random_range(0..4);
    let second = (first + rng.random_range(1..4)) % 4;
    ((product.price / 10.0).floor() + f64::from(first.max(second) + 1)) * 10.0
}

/// A step that shares no factor with `total`. Near its golden section, any run of tasks is spread
/// evenly over the products.
fn stride(total: u64) -> u64 {
    fn gcd(a: u64, b: u64) -> u64 {
        if b == 0 { a } else { gcd(b, a % b) }
    }
    ((total as f64 * 0.618_034) as u64..total).find(|&step| gcd(step, total) == 1).unwrap_or(1)
}
