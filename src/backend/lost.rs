//! The CUDA errors that end a process's use of its GPUs.

use cudarc::driver::DriverError;
use std::sync::OnceLock;

/// After these, `cuda.h` says that all further work fails until the process is started again. The
/// first two are uncorrectable memory and link errors, which leave no result to trust.
const STICKY: [u32; 15] = [
    214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911,
];

static LOST: OnceLock<DeviceLost> = OnceLock::new();

#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "CUDA met error {code} ({description}), after which it runs nothing more; restart the process"
)]
pub struct DeviceLost {
    code: u32,
    description: String,
}

/// Fails from the first such error on.
pub fn check() -> Result<(), DeviceLost> {
    LOST.get().cloned().map_or(Ok(()), Err)
}

pub(super) fn note(error: &DriverError) {
    let code = error.0 as u32;
    if STICKY.contains(&code) {
        let description = error.error_string().unwrap_or_default();
        let description = description.to_string_lossy().into_owned();
        LOST.get_or_init(|| DeviceLost { code, description });
    }
}

/// The loss, if `error` is one or there has been one. Otherwise `error`.
pub(super) fn instead_of(error: anyhow::Error) -> anyhow::Error {
    error.downcast_ref().inspect(|cause| note(cause));
    check().map_or_else(Into::into, |()| error)
}
