//! A step of AdamW or Muon, on one rank or several, wherever the weights are kept.

mod muon;
mod shards;
mod step;

pub(crate) use self::shards::Shards;
pub(crate) use self::step::step;
