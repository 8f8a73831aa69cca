//! A caller that has a stream and arrays of its own on the GPU, as a PyTorch program does.

use bytemuck::Pod;
use cudarc::driver::{result, sys};
use engine_build::{DeviceSlice, Element};
use std::ffi::c_void;

/// What it makes is left to the end of the process.
pub struct Caller {
    context: sys::CUcontext,
    stream: sys::CUstream,
}

impl Caller {
    /// On the first GPU, with a stream of its own or else the default one.
    pub fn new(has_own_stream: bool) -> Self {
        // SAFETY: the driver gave the device.
        let context = unsafe { result::primary_ctx::retain(result::device::get(0).unwrap()) };
        let mut caller = Self {
            context: context.unwrap(),
            stream: std::ptr::null_mut(),
        };
        if has_own_stream {
            let kind = result::stream::StreamKind::NonBlocking;
            caller.stream = caller.in_context(|| result::stream::create(kind).unwrap());
        }
        caller
    }

    /// The context is current only meanwhile, so that the runner has to choose it for itself.
    fn in_context<T>(&self, work: impl FnOnce() -> T) -> T {
        // SAFETY: the context is retained, and is popped by the thread that pushed it.
        unsafe {
            sys::cuCtxPushCurrent_v2(self.context).result().unwrap();
            let made = work();
            sys::cuCtxPopCurrent_v2(&mut std::ptr::null_mut());
            made
        }
    }

    pub fn stream(&self) -> *mut c_void {
        self.stream.cast()
    }

    /// Records what `work` queues on its stream, in the mode that PyTorch uses.
    pub fn capture(&self, work: impl FnOnce()) -> sys::CUgraphExec {
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
        let flags = sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
        // SAFETY: the stream is its own, and the graph is not used once it is destroyed.
        unsafe {
            self.in_context(|| result::stream::begin_capture(self.stream, mode).unwrap());
            work();
            self.in_context(|| {
                let graph = result::stream::end_capture(self.stream).unwrap();
                let ready = result::graph::instantiate(graph, flags).unwrap();
                result::graph::destroy(graph).unwrap();
                ready
            })
        }
    }

    /// Queues new values for an array, and then a launch.
    pub fn replay(&self, graph: sys::CUgraphExec, array: u64, values: &[f32]) {
        // SAFETY: the graph is one of its own, and the array has room for the values, which are
        // never freed.
        self.in_context(|| unsafe {
            result::memcpy_htod_async(array, values.to_vec().leak(), self.stream).unwrap();
            result::graph::launch(graph, self.stream).unwrap();
        });
    }

    pub fn destroy(&self, graph: sys::CUgraphExec) {
        // SAFETY: the graph is one of its own, and is not used again.
        self.in_context(|| unsafe { result::graph::exec_destroy(graph).unwrap() });
    }

    /// The copy is only queued, so whoever reads the array must follow the stream.
    pub fn array<T: Pod>(&self, values: &[T], element: Element) -> (u64, DeviceSlice) {
        let values: &[T] = values.to_vec().leak();
        // SAFETY: the array has room for the values, which are never freed.
        let address = self.in_context(|| unsafe {
            let address = result::malloc_sync(size_of_val(values)).unwrap();
            result::memcpy_htod_async(address, values, self.stream).unwrap();
            address
        });
        (address, DeviceSlice::new(address, values.len(), element))
    }

    /// Waits for its own stream alone.
    pub fn read<T: Pod>(&self, address: u64, count: usize) -> Vec<T> {
        let mut values = vec![T::zeroed(); count];
        // SAFETY: the array holds that many, and they are read only after the wait.
        self.in_context(|| unsafe {
            result::memcpy_dtoh_async(&mut values, address, self.stream).unwrap();
            result::stream::synchronize(self.stream).unwrap();
        });
        values
    }
}
