//! The method, through the crate's public items.

mod config;
mod credit;
mod trainer;
