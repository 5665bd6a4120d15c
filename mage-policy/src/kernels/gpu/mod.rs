//! The tuned GPU kernels, in CubeCL, for CUDA and WGPU alike.
//!
//! The residual stream, every sum and every gradient of a weight are f32. What matmuls and
//! attention read is in the model's own number type. Kernels take plain arrays and scalars, which
//! cost no upload, and use no atomics, so a result repeats exactly.

#![expect(unsafe_code, reason = "CubeCL takes buffers, and launches kernels, only in unsafe calls")]
#![allow(
    clippy::too_many_arguments,
    clippy::manual_div_ceil,
    reason = "a kernel takes each buffer as an argument, and has fewer methods than Rust"
)]

mod adapters;
mod attention;
mod block;
mod connect;
mod copy;
mod cost;
#[cfg(feature = "cuda")]
mod cublas;
mod device;
mod fragment;
mod head;
mod linear;
mod matmul;
mod memory;
#[cfg(feature = "cuda")]
mod nccl;
mod operands;
mod optimiser;
mod packing;
mod passes;
mod quantised;
mod reference;
mod rotary;
mod rows;
mod weights;

pub(crate) use self::connect::connect;
pub(crate) use self::weights::Slabs;
