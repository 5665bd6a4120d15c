//! From played groups to a changed policy: returns, advantages, the objective and the steps.

mod credit;
mod estimator;
pub(crate) mod learn;
mod loss;
pub(crate) mod metrics;
mod step_limit;
mod warm_start;

pub use self::credit::{Credit, credit};
pub use self::estimator::Estimator;
pub use self::metrics::Metrics;
