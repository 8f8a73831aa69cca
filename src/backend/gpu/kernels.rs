//! The kernels that TensorRT-RTX compiles for each new shape, and the file that keeps them.

use super::engine::{Handle, LoadedPlan};
use crate::backend::stage::TENSORRT_OPEN;
use crate::backend::tensorrt::messages::checked;
use crate::backend::tensorrt::shim;
use crate::files;
use anyhow::Result;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// NVIDIA does not say that threads may share these, so each runner has its own.
pub struct Kernels {
    pub handle: Handle,
    pub engine: Arc<LoadedPlan>,
    can_save: AtomicBool,
}

// SAFETY: only one runner uses the handle. Others merely keep it alive.
unsafe impl Sync for Kernels {}

impl Kernels {
    pub fn load(engine: &Arc<LoadedPlan>) -> Result<Self> {
        let (shim, saved) = (engine.shim, std::fs::read(&engine.kernel_cache));
        let saved = saved.unwrap_or_default();
        // SAFETY: the engine is valid, and the pointer and the length describe `saved`.
        let create = || unsafe { (shim.kernels)(engine.handle.raw, saved.as_ptr(), saved.len()) };
        Ok(Self {
            handle: Handle::new(engine.gpu, create, shim.free_kernels)?,
            engine: engine.clone(),
            can_save: AtomicBool::new(true),
        })
    }

    /// A server seldom ends in good order, so this follows the first call of each shape.
    pub fn save(&self) {
        if self.can_save.load(Ordering::Relaxed)
            && let Err(error) = self.write()
        {
            log::warn!("the next run will compile this engine's kernels again: {error:#}");
            self.can_save.store(false, Ordering::Relaxed);
        }
    }

    fn write(&self) -> Result<()> {
        let (path, mut kernels) = (&self.engine.kernel_cache, Vec::new());
        let mut sink = shim::Sink::new(&mut kernels);
        // SAFETY: the handle is valid, and `sink` is a `Sink` that outlives the call.
        checked(&TENSORRT_OPEN, "saving its kernels", || unsafe {
            let sink = (&raw mut sink).cast();
            (self.engine.shim.save_kernels)(self.handle.raw, shim::Sink::write, sink)
        })?;
        if kernels.is_empty() || std::fs::read(path).is_ok_and(|old| old == kernels) {
            return Ok(());
        }
        files::write(path, kernels)
    }
}
