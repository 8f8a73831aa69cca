//! The types that cross into `shim.cpp`, as it declares them.

use anyhow::{Result, ensure};
use std::ffi::{c_char, c_void};

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Shape {
    rank: i32,
    dims: [i64; 8],
}

impl Shape {
    pub fn new(sizes: impl ExactSizeIterator<Item = u64>) -> Result<Self> {
        let mut shape = Self {
            rank: sizes.len() as i32,
            dims: [0; 8],
        };
        ensure!(
            sizes.len() <= shape.dims.len(),
            "TensorRT takes at most 8 axes, not {}",
            sizes.len()
        );
        shape
            .dims
            .iter_mut()
            .zip(sizes)
            .for_each(|(dim, size)| *dim = size as i64);
        Ok(shape)
    }

    /// None where TensorRT signals an error with a rank of -1.
    pub fn sizes(&self) -> Option<&[i64]> {
        self.dims.get(..usize::try_from(self.rank).ok()?)
    }
}

#[repr(C)]
pub struct Range {
    pub profile: i32,
    pub input: *const c_char,
    pub bounds: [Shape; 3],
}

#[repr(C)]
pub struct Build {
    pub onnx_path: *const c_char,
    pub ranges: *const Range,
    pub range_count: usize,
    pub profile_count: i32,
    pub targets: *const i32,
    pub target_count: usize,
    pub workspace_bytes: i64,
    pub optimization_level: i32,
    pub max_aux_streams: i32,
    pub tf32: bool,
    /// Counts all scratch ahead of time, in a plan that must not be run.
    pub only_measures: bool,
    pub timing_cache: *const c_void,
    pub timing_cache_size: usize,
    /// Whether one that TensorRT cannot read is started anew.
    pub may_replace_timing_cache: bool,
    /// It gets `cancel`, and returns whether to go on.
    pub phase: unsafe extern "C" fn(*const c_void, *const c_char, i32, i32) -> bool,
    pub cancel: *const c_void,
    pub write: WriteFn,
    pub plan_sink: *mut c_void,
    pub timing_cache_sink: *mut c_void,
}

#[repr(C)]
#[derive(Default)]
pub struct Binding {
    pub name: *const c_char,
    pub data_type: i32,
    pub is_input: bool,
    pub is_plain_device_buffer: bool,
    pub shape: Shape,
}

pub type WriteFn = unsafe extern "C" fn(*mut c_void, *const u8, usize) -> bool;
