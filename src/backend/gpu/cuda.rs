//! The CUDA driver's objects, each freed by its owner.
//!
//! Nothing here waits unless its name says so. Whoever queues work must see that its memory is
//! neither touched nor freed until the work is done. All but the drops need the GPU to be current.

use crate::backend::call::Rows;
use crate::backend::driver::Gpu;
use crate::backend::runner::ForeignStream;
use crate::backend::stage::CUDA_RUN;
use anyhow::{Context, Result, ensure};
use cudarc::driver::{DriverError, result, sys};
use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::time::Duration;

/// A handle, with the call that frees it.
pub struct Owned<T: Copy> {
    pub raw: T,
    gpu: &'static Gpu,
    free: unsafe fn(T) -> Result<(), DriverError>,
}

// SAFETY: the driver's handles may move between threads, and this is not `Sync`.
unsafe impl<T: Copy> Send for Owned<T> {}

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        if let Ok(_current) = self.gpu.enter() {
            // SAFETY: `free` came with the handle, which is never used again.
            let _ = unsafe { (self.free)(self.raw) };
        }
    }
}

/// Device memory that only grows. CUDA aligns it to the 256 bytes that TensorRT needs.
#[derive(Default)]
pub struct Buffer {
    memory: Option<Owned<u64>>,
    capacity: usize,
}

impl Buffer {
    pub fn holds(&self, bytes: usize) -> bool {
        self.memory.is_some() && bytes <= self.capacity
    }

    /// Growing frees the old memory, with what it held, and a free may wait for the whole device.
    pub fn reserve(&mut self, gpu: &'static Gpu, bytes: usize) -> Result<()> {
        if !self.holds(bytes) {
            self.memory = None;
            // SAFETY: nothing reads the memory before writing it. Even an empty tensor needs an
            // address.
            let raw = unsafe { result::malloc_sync(bytes.max(1)) }
                .with_context(|| format!("cannot allocate {bytes} bytes on the GPU"))?;
            let free = result::free_sync;
            (self.memory, self.capacity) = (Some(Owned { raw, gpu, free }), bytes);
        }
        Ok(())
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn address(&self) -> u64 {
        self.memory.as_ref().map_or(0, |memory| memory.raw)
    }
}

/// Page-locked host memory that only grows, which a copy can use while the host goes on.
#[derive(Default)]
pub struct Pinned {
    memory: Option<Owned<*mut c_void>>,
    capacity: usize,
}

impl Pinned {
    /// Its first `bytes`. Growing loses what it held.
    pub fn reserve(&mut self, gpu: &'static Gpu, bytes: usize) -> Result<&mut [u8]> {
        if self.memory.is_none() || bytes > self.capacity {
            (self.memory, self.capacity) = (None, 0);
            // SAFETY: the memory is filled at once. No flags: write-combined memory would be slow
            // to read.
            let raw = unsafe {
                let raw = result::malloc_host(bytes.max(1), 0)
                    .with_context(|| format!("cannot pin {bytes} bytes of host memory"))?;
                raw.cast::<u8>().write_bytes(0, bytes);
                raw
            };
            let free = result::free_host;
            (self.memory, self.capacity) = (Some(Owned { raw, gpu, free }), bytes);
        }
        Ok(&mut self.bytes()[..bytes])
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        self.memory.as_ref().map_or(&mut [], |memory| {
            // SAFETY: it owns that many initialised bytes.
            unsafe { std::slice::from_raw_parts_mut(memory.raw.cast(), self.capacity) }
        })
    }
}

pub struct Event(Owned<sys::CUevent>);

// SAFETY: the driver lets several threads use one event.
unsafe impl Sync for Event {}

impl Event {
    pub fn new(gpu: &'static Gpu) -> Result<Self> {
        Self::with(gpu, sys::CUevent_flags::CU_EVENT_DISABLE_TIMING)
    }

    pub fn timed(gpu: &'static Gpu) -> Result<Self> {
        Self::with(gpu, sys::CUevent_flags::CU_EVENT_DEFAULT)
    }

    fn with(gpu: &'static Gpu, flags: sys::CUevent_flags) -> Result<Self> {
        let (raw, free) = (result::event::create(flags)?, result::event::destroy);
        Ok(Self(Owned { raw, gpu, free }))
    }

    /// Returns at once if it was never recorded.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the event is valid.
        Ok(CUDA_RUN.run(|| unsafe { result::event::synchronize(self.0.raw) })?)
    }

    pub fn since(&self, earlier: &Self) -> Result<Duration> {
        // SAFETY: both events are valid.
        let milliseconds = unsafe { result::event::elapsed(earlier.0.raw, self.0.raw) }?;
        Ok(Duration::try_from_secs_f32(milliseconds / 1000.0)?)
    }
}

pub struct Graph(Owned<sys::CUgraphExec>);

/// A graph that a caller is recording.
pub struct Capture {
    /// No other capture of the process has the same.
    pub id: u64,
    graph: sys::CUgraph,
}

impl Capture {
    /// Calls `release` once the graph, all that is made from it and their launches are gone. That
    /// happens on a thread of the driver's, which must make no CUDA call.
    pub fn when_gone<F: FnOnce() + Send + 'static>(&self, release: F) -> Result<()> {
        /// # Safety
        /// `release` must be a boxed `F` that nothing else owns.
        unsafe extern "C" fn call<F: FnOnce()>(release: *mut c_void) {
            // SAFETY: the caller's contract.
            unsafe { Box::from_raw(release.cast::<F>())() }
        }
        let (release, mut object) = (Box::into_raw(Box::new(release)).cast(), null_mut());
        let no_wait = sys::CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC as u32;
        // SAFETY: the driver calls back once, and the graph is valid while it is being captured.
        unsafe {
            sys::cuUserObjectCreate(&mut object, release, Some(call::<F>), 1, no_wait).result()?;
            let retained = sys::cuGraphRetainUserObject(self.graph, object, 1, 0).result();
            Ok(retained.and(sys::cuUserObjectRelease(object, 1).result())?)
        }
    }
}

/// The runner's own stream, or one that its caller lends it for a call.
pub struct CudaStream {
    pub raw: sys::CUstream,
    _owner: Option<Owned<sys::CUstream>>,
}

// SAFETY: as for `Owned`.
unsafe impl Send for CudaStream {}

impl CudaStream {
    /// It does not synchronise with the default stream.
    pub fn new(gpu: &'static Gpu) -> Result<Self> {
        let raw = result::stream::create(result::stream::StreamKind::NonBlocking)?;
        let free = result::stream::destroy;
        let _owner = Some(Owned { raw, gpu, free });
        Ok(Self { raw, _owner })
    }

    pub fn foreign(stream: ForeignStream) -> Self {
        let raw = stream.0 as sys::CUstream;
        Self { raw, _owner: None }
    }

    /// None unless its work is being recorded in a graph.
    pub fn capture_under_way(&self) -> Result<Option<Capture>> {
        use sys::CUstreamCaptureStatus::*;
        let (mut status, mut id, mut graph) = (CU_STREAM_CAPTURE_STATUS_NONE, 0, null_mut());
        // SAFETY: the stream is valid, and the last two results are optional.
        unsafe {
            let (nodes, count) = (null_mut(), null_mut());
            sys::cuStreamGetCaptureInfo_v2(self.raw, &mut status, &mut id, &mut graph, nodes, count)
        }
        .result()?;
        ensure!(
            status != CU_STREAM_CAPTURE_STATUS_INVALIDATED,
            "the stream's capture has been spoilt by an earlier call"
        );
        Ok((status == CU_STREAM_CAPTURE_STATUS_ACTIVE).then_some(Capture { id, graph }))
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: the stream is valid.
        let waited = CUDA_RUN.run(|| unsafe { result::stream::synchronize(self.raw) });
        waited.context("the engine failed on the GPU")
    }

    /// Only the stream waits, for the event's latest record. The host goes on.
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        let flags = sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
        // SAFETY: the stream and the event are valid.
        Ok(unsafe { result::stream::wait_event(self.raw, event.0.raw, flags) }?)
    }

    pub fn record(&self, event: &Event) -> Result<()> {
        // SAFETY: the stream and the event are valid.
        Ok(unsafe { result::event::record(event.0.raw, self.raw) }?)
    }

    /// In a capture: each launch of the graph waits for the event's latest record at that time.
    pub fn wait_at_launch(&self, event: &Event) -> Result<()> {
        let flags = sys::CUevent_wait_flags::CU_EVENT_WAIT_EXTERNAL;
        // SAFETY: the stream and the event are valid.
        Ok(unsafe { result::stream::wait_event(self.raw, event.0.raw, flags) }?)
    }

    /// In a capture: each launch of the graph records the event.
    pub fn record_at_launch(&self, event: &Event) -> Result<()> {
        let flags = sys::CUevent_record_flags::CU_EVENT_RECORD_EXTERNAL as u32;
        // SAFETY: the stream and the event are valid.
        Ok(unsafe { sys::cuEventRecordWithFlags(event.0.raw, self.raw, flags) }.result()?)
    }

    pub fn upload(&self, from: &[u8], to: u64) -> Result<()> {
        // SAFETY: the module's rule on queued memory.
        Ok(unsafe { result::memcpy_htod_async(to, from, self.raw) }?)
    }

    pub fn download(&self, from: u64, to: &mut [u8]) -> Result<()> {
        // SAFETY: the module's rule on queued memory.
        Ok(unsafe { result::memcpy_dtoh_async(to, from, self.raw) }?)
    }

    pub fn copy(&self, from: u64, to: u64, bytes: usize) -> Result<()> {
        // SAFETY: the module's rule on queued memory.
        Ok(unsafe { result::memcpy_dtod_async(to, from, bytes, self.raw) }?)
    }

    /// By the 3D copy, because the 2D one may refuse a pitch that CUDA did not choose.
    pub fn copy_rows(&self, from: Rows, to: Rows) -> Result<()> {
        if from.count == 1 {
            return self.copy(from.address, to.address, from.width);
        }
        let copy = sys::CUDA_MEMCPY3D {
            srcXInBytes: 0,
            srcY: 0,
            srcZ: 0,
            srcLOD: 0,
            srcMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_DEVICE,
            srcHost: null(),
            srcDevice: from.address,
            srcArray: null_mut(),
            reserved0: null_mut(),
            srcPitch: from.pitch,
            srcHeight: from.count,
            dstXInBytes: 0,
            dstY: 0,
            dstZ: 0,
            dstLOD: 0,
            dstMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_DEVICE,
            dstHost: null_mut(),
            dstDevice: to.address,
            dstArray: null_mut(),
            reserved1: null_mut(),
            dstPitch: to.pitch,
            dstHeight: from.count,
            WidthInBytes: from.width,
            Height: from.count,
            Depth: 1,
        };
        // SAFETY: the module's rule on queued memory. `copy` is read during the call.
        Ok(unsafe { sys::cuMemcpy3DAsync_v2(&copy, self.raw) }.result()?)
    }

    pub fn clear(&self, address: u64, bytes: usize) -> Result<()> {
        // SAFETY: the module's rule on queued memory.
        Ok(unsafe { result::memset_d8_async(address, 0, bytes, self.raw) }?)
    }

    pub fn fill(&self, address: u64, count: usize, word: u32) -> Result<()> {
        // SAFETY: the module's rule on queued memory.
        Ok(unsafe { sys::cuMemsetD32Async(address, word, count, self.raw) }.result()?)
    }

    /// Records what `enqueue` queues, without running it. Other threads go on meanwhile.
    pub fn capture(
        &self,
        gpu: &'static Gpu,
        enqueue: impl FnOnce() -> Result<()>,
    ) -> Result<Graph> {
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the stream is valid.
        unsafe { result::stream::begin_capture(self.raw, mode) }?;
        let enqueued = enqueue();
        // SAFETY: the same. It is ended whatever happened, or the stream would stay in capture.
        let ended = unsafe { result::stream::end_capture(self.raw) };
        let free = result::graph::destroy;
        let recorded = ended.map(|raw| Owned { raw, gpu, free });
        let recorded = enqueued.and(recorded.map_err(Into::into))?;
        ensure!(!recorded.raw.is_null(), "nothing was recorded");
        let flags = sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
        // SAFETY: the graph is valid, and what is made from it does not need it.
        let raw = unsafe { result::graph::instantiate(recorded.raw, flags) }?;
        let free = result::graph::exec_destroy;
        Ok(Graph(Owned { raw, gpu, free }))
    }

    pub fn replay(&self, graph: &Graph) -> Result<()> {
        // SAFETY: the module's rule on queued memory, for all that the graph recorded.
        Ok(CUDA_RUN.run(|| unsafe { result::graph::launch(graph.0.raw, self.raw) })?)
    }
}

/// The number of the GPU that holds an address. None for ordinary host memory.
pub fn gpu_holding(address: u64) -> Option<usize> {
    let attribute = sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL;
    let mut ordinal = -1i32;
    // SAFETY: this attribute is one integer. The address is only looked up.
    let found =
        unsafe { sys::cuPointerGetAttribute((&raw mut ordinal).cast(), attribute, address) };
    found.result().ok()?;
    ordinal.try_into().ok()
}
