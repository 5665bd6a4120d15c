//! Turning a GPU's failures into errors.
//!
//! CubeCL reports a failed allocation by panicking on a thread of its own. It catches the panic,
//! skips whatever needed the memory, and lets later reads succeed. So a panic hook notes the panics
//! of the threads that work for a model, and from the first one on that model gives only errors.

use std::cell::RefCell;
use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Once, OnceLock, Weak};

use super::kinds::Device;
use crate::error::{Error, Result};

/// A cause is cut here, since CubeCL's can hold a kernel's whole source.
const CAUSE: usize = 400;

thread_local! {
    /// The faults that a panic on this thread raises.
    static WATCHING: RefCell<Vec<Weak<FaultState>>> = const { RefCell::new(Vec::new()) };
}

struct FaultState {
    device: String,
    cause: OnceLock<String>,
}

/// Whether anything has gone wrong on one model's device.
#[derive(Clone)]
pub(crate) struct DeviceFault(Arc<FaultState>);

impl DeviceFault {
    pub fn new(device: &Device) -> Self {
        Self(Arc::new(FaultState { device: device.to_string(), cause: OnceLock::new() }))
    }

    /// From now on, a panic on this thread raises this fault and prints nothing. Other threads'
    /// panics go to the hook that was there before.
    pub fn watch_thread(&self) {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let earlier = panic::take_hook();
            panic::set_hook(Box::new(move |info| {
                let live = |all: &RefCell<Vec<Weak<FaultState>>>| {
                    all.borrow().iter().filter_map(Weak::upgrade).map(Self).collect()
                };
                let faults: Vec<Self> = WATCHING.try_with(live).unwrap_or_default();
                let cause = info.payload_as_str().unwrap_or("no cause was given");
                faults.iter().for_each(|fault| fault.record(cause));
                if faults.is_empty() {
                    earlier(info);
                }
            }));
        });
        WATCHING.with_borrow_mut(|all| {
            all.retain(|fault| fault.strong_count() > 0);
            all.push(Arc::downgrade(&self.0));
        });
    }

    /// Only the first cause is kept: the rest follow from it.
    pub fn record(&self, cause: &str) {
        self.0.cause.get_or_init(|| {
            // CubeCL wraps a cause in others, and follows it with a backtrace.
            let ends = ["Backtrace", "No backtrace", "  0: "].map(|mark| cause.find(mark));
            let cause = &cause[..ends.into_iter().flatten().min().unwrap_or(cause.len())];
            let cause = cause.rsplit("Caused by:").next().unwrap_or(cause);
            let cause = cause.trim_start_matches("called `Result::unwrap()` on an `Err` value: ");
            cause.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(CAUSE).collect()
        });
    }

    fn check(&self) -> Result<()> {
        self.0.cause.get().map_or(Ok(()), |cause| {
            Err(Error::Failed(format!(
                "{} failed: {cause}. If it ran out of memory, lower micro_batch or cache_tokens, \
                 or turn on recompute",
                self.0.device
            )))
        })
    }

    /// What a read from the device gave, unless it or anything before it failed.
    pub fn pass<T>(&self, read: std::result::Result<T, impl Display>) -> Result<T> {
        let value = read.map_err(|error| self.record(&error.to_string()));
        self.check().map(|()| value.expect("a failure was recorded"))
    }

    /// Runs `work`, unless the device has failed. Its result stands only if the device still has not.
    pub fn guard<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check()?;
        self.watch_thread();
        let result = panic::catch_unwind(AssertUnwindSafe(work));
        WATCHING.with_borrow_mut(Vec::pop);
        // Someone else's hook may have taken the place of ours.
        self.pass(result.map_err(|_| "it panicked"))?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_that_another_thread_swallows_fails_this_call_and_all_later_ones() {
        let fault = DeviceFault::new(&Device::cpu());
        assert_eq!(fault.guard(|| Ok(1)).unwrap(), 1);
        let swallow = || {
            fault.watch_thread();
            let _ = panic::catch_unwind(|| panic!("no room\n   0: a frame"));
        };
        let first = fault.guard(|| Ok(std::thread::scope(|s| s.spawn(swallow).join().is_ok())));
        for error in [first, fault.guard(|| Ok(true))].map(|result| result.unwrap_err().to_string())
        {
            assert!(error.contains("failed: no room. If"), "{error}");
        }
    }
}
