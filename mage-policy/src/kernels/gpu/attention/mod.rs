//! Attention over the tree, with no mask and no copy of a key.
//!
//! A *vector* is one query's share of one head. A block takes a tile of vectors that lie on one
//! path and share a key-value head, and walks that path's keys a tile at a time with an online
//! softmax. The backward pass computes the weights again from each vector's log-sum-exp.
//!
//! In a decoding step each path has few vectors, so a launch before that one attends to the
//! [prefixes that streams share](crate::model::sharing).
//!
//! The arithmetic is written for [`tensor`] cores, and for [`ordinary`] ones. Both read the same
//! [`tables`], and take the same [`arguments`].

mod arguments;
mod backward;
mod forward;
mod ordinary;
mod plan;
mod tables;
mod tensor;
mod tiling;
mod viewers;

pub(crate) use self::plan::AttentionPlan;
