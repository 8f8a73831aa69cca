//! How long the process has spent inside each native library.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

pub struct Clock(AtomicU64);

/// Building engines.
pub static TENSORRT: Clock = Clock(AtomicU64::new(0));
/// Loading and running graphs.
pub static ONNX_RUNTIME: Clock = Clock(AtomicU64::new(0));

impl Clock {
    pub(super) fn time<T>(&self, call: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let result = call();
        self.0.fetch_add(started.elapsed().as_micros() as u64, Ordering::Relaxed);
        result
    }

    pub fn seconds(&self) -> f64 {
        self.0.load(Ordering::Relaxed) as f64 / 1e6
    }
}
