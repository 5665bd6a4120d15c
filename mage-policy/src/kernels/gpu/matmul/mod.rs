//! Matmuls, by three kernels.
//!
//! NVIDIA's library has the large 16-bit ones. [`tensor`] has the others that tensor cores can take:
//! those with few rows or columns, and those with a quantised weight. [`ordinary`] has the rest.

mod dispatch;
mod feed;
mod form;
mod ordinary;
mod part;
mod ragged;
mod tensor;

pub(super) use self::form::{FEW_ROWS, Fusion};
