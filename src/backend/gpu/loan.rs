//! A runner's contexts, lent to the CUDA graphs that its caller captures.
//!
//! Such a graph may be launched at any time and on any stream, and may outlive the runner. So an
//! event keeps its launches and the runner's own calls apart, and it holds on to the contexts.

use super::context::Context;
use super::cuda::{Capture, CudaStream, Event};
use crate::backend::driver::Gpu;
use anyhow::Result;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// What graphs have let go of. The driver's thread may not free it, so the next runner does.
static RETURNED: Mutex<Vec<Lent>> = Mutex::new(Vec::new());

struct Lent {
    /// Those of a runner that is gone.
    contexts: Mutex<Vec<Context>>,
    /// Recorded after the last work on the contexts that the host has not waited for.
    idle: Event,
}

pub struct Loan {
    lent: Arc<Lent>,
    /// The latest capture, and the end of its latest call.
    capture: Option<u64>,
    call_ended: Event,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Loan {
    pub fn new(gpu: &'static Gpu) -> Result<Self> {
        // A free may wait for the driver's thread, and so must not hold the lock.
        let returned = std::mem::take(&mut *locked(&RETURNED));
        drop(returned);
        Ok(Self {
            lent: Arc::new(Lent {
                contexts: Mutex::default(),
                idle: Event::new(gpu)?,
            }),
            capture: None,
            call_ended: Event::new(gpu)?,
        })
    }

    pub fn idle(&self) -> &Event {
        &self.lent.idle
    }

    /// Whether any graph of the caller's may still run.
    pub fn is_out(&self) -> bool {
        Arc::strong_count(&self.lent) > 1
    }

    /// Starts a call that is recorded on `stream`.
    pub fn begin(&mut self, stream: &CudaStream, capture: &Capture) -> Result<()> {
        if self.capture == Some(capture.id) {
            // The earlier call may be on another branch of the graph.
            return stream.wait_for(&self.call_ended);
        }
        let lent = self.lent.clone();
        capture.when_gone(move || locked(&RETURNED).extend(Arc::into_inner(lent)))?;
        stream.wait_at_launch(self.idle())?;
        stream.record(&self.call_ended)?;
        self.capture = Some(capture.id);
        Ok(())
    }

    pub fn end(&self, stream: &CudaStream) -> Result<()> {
        stream.record_at_launch(self.idle())?;
        stream.record(&self.call_ended)
    }

    /// For a runner that ends. They are freed with this, or after the last graph.
    pub fn hand_over(&self, contexts: Vec<Context>) {
        *locked(&self.lent.contexts) = contexts;
    }
}
