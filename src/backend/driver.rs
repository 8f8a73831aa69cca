//! The GPU that CUDA shows.

use anyhow::{Context, Result, anyhow, ensure};
use cudarc::driver::{CudaContext, sys};
use std::sync::{Arc, OnceLock};

/// The first device that CUDA shows. `CUDA_VISIBLE_DEVICES` chooses it.
pub struct Gpu {
    pub name: String,
    pub sm: u32,
    /// The newest CUDA that the driver serves.
    pub cuda_major: u32,
    pub(super) context: Arc<CudaContext>,
}

/// The GPU, or why there is none.
pub fn find() -> Result<&'static Gpu> {
    static FOUND: OnceLock<Result<Gpu, String>> = OnceLock::new();
    // `cudarc` panics on a driver that lacks a function.
    let found = FOUND.get_or_init(|| {
        crate::backend::stage::CUDA_START
            .run(|| crate::panics::catch(probe))?
            .map_err(|error| format!("{error:#}"))
    });
    found.as_ref().map_err(|reason| anyhow!("{reason}"))
}

fn probe() -> Result<Gpu> {
    // SAFETY: this only tries to load the driver library, which every other call assumes.
    let has_driver = unsafe { sys::is_culib_present() };
    ensure!(
        has_driver,
        "no NVIDIA driver is installed (libcuda.so was not found)"
    );
    let context = CudaContext::new(0).context("the NVIDIA driver shows no usable GPU")?;
    let (major, minor) = context.compute_capability()?;
    let mut driver = 0;
    // SAFETY: the driver writes one integer through the pointer.
    unsafe { sys::cuDriverGetVersion(&mut driver) }.result()?;
    // SAFETY: each buffer is only ever used on the one stream of its runner. Tracking would put
    // events into captured graphs.
    unsafe { context.disable_event_tracking() };
    Ok(Gpu {
        name: context.name()?,
        sm: (10 * major + minor) as u32,
        cuda_major: driver as u32 / 1000,
        context,
    })
}

impl std::fmt::Display for Gpu {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            out,
            "{} (SM {}, CUDA {})",
            self.name, self.sm, self.cuda_major
        )
    }
}
