//! The tuned CPU kernels. Each picks its instruction set when first called.

mod attention;
#[cfg(feature = "bench")]
pub mod bench;
mod frozen;
mod functions;
mod head;
mod integer;
mod matrix;
mod ops;
mod rows;
mod simd;
mod steps;
mod tile;

pub(crate) use self::functions::RowFunction;
#[cfg(feature = "cubecl")]
pub(crate) use self::integer::Quantised;
pub(crate) use self::matrix::Matrix;
pub(crate) use self::ops::Cpu;
pub(crate) use self::rows::sum_of_squares;
pub(crate) use self::steps::load;
