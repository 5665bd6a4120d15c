//! What the shopper asks for: one goal for each combination of a product's options.

use rand::RngExt;

use super::catalog::{self, Product};
use crate::{Error, Split, seed, split};

#[derive(Clone, Debug)]
pub(super) struct Goal {
    /// The product's place in the catalogue.
    pub product: usize,
    /// Each option's name and wanted value.
    pub options: Vec<(String, String)>,
    pub price_limit: f64,
}

/// Numbers the goals without listing them, since the full catalogue has millions.
#[derive(Debug, Default)]
pub(super) struct Goals {
    /// For each split, its products, each with the count of goals up to and including its own.
    splits: [Vec<(usize, u64)>; 3],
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
            let split = split::of(&catalog::key(&product.id));
            let end = goals.count(split) + u64::from(count);
            goals.splits[split as usize].push((place, end));
        }
        Ok(goals)
    }

    pub fn count(&self, split: Split) -> u64 {
        self.splits[split as usize].last().map_or(0, |&(_, end)| end)
    }

    /// A task's goal. Consecutive tasks visit every goal of the split before any comes again.
    pub fn get(&self, products: &[Product], split: Split, task: u32) -> Result<Goal, Error> {
        let total = self.count(split);
        if total == 0 {
            let split = format!("{split:?}").to_lowercase();
            return Err(Error::Input(format!(
                "too few of WebShop's products have an instruction: none falls in the {split} split"
            )));
        }
        let number = (u128::from(task) * u128::from(stride(total)) % u128::from(total)) as u64;
        let ends = &self.splits[split as usize];
        let (place, end) = ends[ends.partition_point(|&(_, end)| end <= number)];
        let product = &products[place];
        let mut combination = (end - 1 - number) as usize;
        let options = product.options.iter().map(|(name, values)| {
            let value = values[combination % values.len()].clone();
            combination /= values.len();
            (name.clone(), value)
        });
        Ok(Goal { product: place, options: options.collect(), price_limit: price_limit(product) })
    }
}

impl Goal {
    pub fn text(&self, product: &Product) -> String {
        let mut text = product.instruction.clone().unwrap_or_default();
        for (place, (name, value)) in self.options.iter().enumerate() {
            text += &format!("{} {name}: {value}", if place == 0 { " with" } else { ", and" });
        }
        format!("{text}, and price lower than {:.2} dollars", self.price_limit)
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
