//! The method, through the crate's public items.

mod common;
mod config;
mod credit;
mod evidence;
mod faults;
mod headline;
mod hindsight;
mod layers;
mod long_matches;
mod mix;
mod objectives;
mod opponents;
mod parts;
mod pretrained;
mod prompts;
mod quotes;
mod regularisers;
mod rollout;
#[cfg(feature = "served")]
mod served;
mod statistics;
mod tools;
mod trainer;
mod verdict;

/// Each example ends with its own test.
#[path = "../../examples"]
#[expect(dead_code, reason = "an example's `main` runs for longer than its test")]
mod examples {
    mod agent;
    mod curriculum;
    mod environment;
    mod estimator;
    mod learner;
    mod memory_kind;
    mod objective;
    mod policy;
    mod scaffold;
}
