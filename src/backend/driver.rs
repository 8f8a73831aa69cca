//! The GPUs that CUDA shows.

use super::lost;
use super::stage::CUDA_START;
use anyhow::{Context, Result, anyhow, ensure};
use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
};
use cudarc::driver::{DriverError, result, sys};
use std::marker::PhantomData;
use std::sync::OnceLock;

pub struct Gpu {
    /// Its number among those that `CUDA_VISIBLE_DEVICES` leaves.
    pub ordinal: usize,
    pub name: String,
    pub sm: u32,
    /// The newest CUDA that the driver serves.
    pub cuda_major: u32,
    device: sys::CUdevice,
    /// The primary context, which PyTorch shares. It costs memory, so it waits for its first use.
    context: OnceLock<usize>,
}

/// The GPU with this number, or else the first, or why there is none.
pub fn find(device: Option<usize>) -> Result<&'static Gpu> {
    static FOUND: OnceLock<Result<Vec<Gpu>, String>> = OnceLock::new();
    // `cudarc` panics on a driver that lacks a function.
    let found = FOUND.get_or_init(|| {
        CUDA_START
            .run(|| crate::panics::catch(probe))?
            .map_err(|error| format!("{error:#}"))
    });
    let gpus = found.as_ref().map_err(|reason| anyhow!("{reason}"))?;
    let ordinal = device.unwrap_or(0);
    let missing = || format!("there is no GPU {ordinal}: CUDA shows {}", gpus.len());
    gpus.get(ordinal).with_context(missing)
}

fn probe() -> Result<Vec<Gpu>> {
    // SAFETY: this only tries to load the driver library, which every other call assumes.
    let has_driver = unsafe { sys::is_culib_present() };
    ensure!(
        has_driver,
        "no NVIDIA driver is installed (libcuda.so was not found)"
    );
    result::init().context("the NVIDIA driver shows no usable GPU")?;
    let mut driver = 0;
    // SAFETY: the driver writes one integer through the pointer.
    unsafe { sys::cuDriverGetVersion(&mut driver) }.result()?;
    let describe = |ordinal| {
        let device = result::device::get(ordinal)?;
        // SAFETY: the driver gave this device.
        let attribute = |which| unsafe { result::device::get_attribute(device, which) };
        let sm = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        Ok(Gpu {
            ordinal: ordinal as usize,
            name: result::device::get_name(device)?,
            sm: sm as u32,
            cuda_major: driver as u32 / 1000,
            device,
            context: OnceLock::new(),
        })
    };
    (0..result::device::get_count()?).map(describe).collect()
}

/// While it lives, its GPU is the thread's current one. The caller's own is then put back.
pub struct Current {
    callers_mode: sys::CUstreamCaptureMode,
    _on_its_thread: PhantomData<*const ()>,
}

impl Gpu {
    /// CUDA and TensorRT both work in the thread's current context.
    pub fn enter(&self) -> Result<Current, DriverError> {
        let context = match self.context.get() {
            Some(&context) => context,
            None => {
                // SAFETY: the driver gave this device. The context is never released.
                let retained = unsafe { result::primary_ctx::retain(self.device) }?;
                *self.context.get_or_init(|| retained as usize)
            }
        };
        // SAFETY: the context is retained.
        unsafe { sys::cuCtxPushCurrent_v2(context as sys::CUcontext) }.result()?;
        // In the usual mode, a wait or an allocation here would spoil another thread's capture.
        let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the driver swaps one value through the pointer. It fails only for an unknown mode.
        let _ = unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut mode) };
        Ok(Current {
            callers_mode: mode,
            _on_its_thread: PhantomData,
        })
    }

    /// `error`, or the loss of the GPU if that lies behind it. TensorRT does not pass CUDA's codes
    /// on, so the driver is asked again.
    pub fn diagnosed(&self, error: anyhow::Error) -> anyhow::Error {
        let asked = self.enter().and_then(|_current| {
            // SAFETY: null is the default stream.
            unsafe { sys::cuStreamQuery(std::ptr::null_mut()) }.result()
        });
        asked.err().inspect(lost::note);
        lost::instead_of(error)
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        // SAFETY: it cannot leave the thread that pushed the context.
        unsafe {
            let _ = sys::cuThreadExchangeStreamCaptureMode(&mut self.callers_mode);
            let _ = sys::cuCtxPopCurrent_v2(&mut std::ptr::null_mut());
        }
    }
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
