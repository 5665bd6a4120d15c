//! The figures that updates and evaluations give, as they are written to files.

mod evaluation;
mod mean;
mod metrics;
mod scalars;

pub(crate) use self::evaluation::publicly;
pub use self::evaluation::{
    Benchmarks, EpisodeFigures, Exploitability, Figures, Report, Span, Usage,
};
pub(crate) use self::mean::{Mean, Named};
pub use self::metrics::{Metrics, PlayMetrics};
pub(crate) use self::metrics::{PlayTally, UpdateTally};
