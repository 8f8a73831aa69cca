//! One of TensorRT's execution contexts, set up for one call's shapes.
//!
//! A CUDA graph is valid only while its context stays as it was, so every shape that keeps a graph
//! keeps a context and buffers too.

use super::cuda::{Buffer, CudaStream, Event, Graph};
use super::engine::{Handle, LoadedPlan};
use super::kernels::Kernels;
use crate::backend::call::{Call, Shape};
use crate::backend::stage::TENSORRT_RUN;
use crate::backend::tensorrt::messages::{self, checked};
use crate::backend::tensorrt::shim;
use anyhow::{Context as _, Result, ensure};
use std::ffi::{CStr, c_char, c_void};
use std::sync::Arc;
use std::time::Duration;

/// Fields are dropped in order, each before what it points to.
pub struct Context {
    graph: Option<Graph>,
    handle: Handle,
    /// By slot.
    buffers: Vec<Buffer>,
    /// Shared with other contexts of its runner.
    pub scratch: Arc<Buffer>,
    /// How much of that its shapes need.
    pub scratch_bytes: usize,
    /// By slot.
    pub shapes: Vec<Shape>,
    profile: usize,
    /// Its calls since it was set up.
    pub launches: usize,
    /// Whether it keeps its shapes for good.
    pub is_pinned: bool,
    started: Event,
    ended: Event,
    /// Recorded after the last work that uses its buffers.
    pub released: Event,
    kernels: Arc<Kernels>,
    engine: Arc<LoadedPlan>,
}

impl Context {
    pub fn new(kernels: &Arc<Kernels>) -> Result<Self> {
        let engine = kernels.engine.clone();
        let (shim, gpu) = (engine.shim, engine.gpu);
        // SAFETY: the engine and the kernels are valid, and the context keeps both.
        let create = || unsafe { (shim.context)(engine.handle.raw, kernels.handle.raw) };
        Ok(Self {
            graph: None,
            handle: Handle::new(gpu, create, shim.free_context)
                .context("TensorRT cannot create an execution context")?,
            buffers: engine.indices.iter().map(|_| Buffer::default()).collect(),
            scratch: Arc::default(),
            scratch_bytes: 0,
            shapes: Vec::new(),
            profile: 0,
            launches: 0,
            is_pinned: false,
            started: Event::timed(gpu)?,
            ended: Event::timed(gpu)?,
            released: Event::new(gpu)?,
            kernels: kernels.clone(),
            engine,
        })
    }

    pub fn serves(&self, call: &Call) -> bool {
        let mut shapes = call.feeds.iter().zip(&self.shapes);
        self.profile == call.profile && shapes.all(|(feed, shape)| feed.shape == *shape)
    }

    /// It must be idle, and is of no use after a failure. `scratch_for` finds so many bytes.
    pub fn set_up(
        &mut self,
        call: &Call,
        stream: &CudaStream,
        scratch_for: impl FnOnce(usize) -> Result<Arc<Buffer>>,
    ) -> Result<()> {
        (self.graph, self.scratch, self.launches) = (None, Arc::default(), 0);
        let (engine, raw) = (self.engine.clone(), self.handle.raw);
        let shim = engine.shim;
        if self.profile != call.profile {
            // SAFETY: the context and the stream are valid.
            checked(&TENSORRT_RUN, "selecting the profile", || unsafe {
                (shim.select_profile)(raw, call.profile as i32, stream.raw.cast())
            })?;
            self.profile = call.profile;
        }
        let mut shapes = Vec::new();
        for (slot, &index) in engine.indices.iter().enumerate() {
            let shape = match call.feeds.get(slot) {
                Some(feed) => self.set_shape(slot, &feed.shape)?,
                None => self.output_shape(slot)?,
            };
            let buffer = &mut self.buffers[slot];
            buffer.reserve(engine.gpu, shape.bytes(engine.binding(slot).data_type))?;
            // SAFETY: the context is valid, and keeps the buffer.
            checked(&TENSORRT_RUN, "taking a buffer", || unsafe {
                (shim.set_address)(raw, index, buffer.address() as *mut c_void)
            })?;
            shapes.push(shape);
        }
        self.shapes = shapes;
        // SAFETY: the context is valid, and has its shapes.
        self.scratch_bytes = match TENSORRT_RUN.run(|| unsafe { (shim.scratch_for_shapes)(raw) }) {
            // That may be an error, and the profile's figure is always enough.
            0 => engine.scratch_bytes[call.profile],
            bytes => bytes,
        };
        self.scratch = scratch_for(self.scratch_bytes)?;
        checked(&TENSORRT_RUN, "taking its scratch memory", || {
            let (address, bytes) = (self.scratch.address(), self.scratch.capacity());
            // SAFETY: the context is valid, and keeps the scratch.
            unsafe { (shim.set_scratch)(raw, address as *mut c_void, bytes as i64) };
            true
        })
    }

    fn set_shape(&self, slot: usize, shape: &Shape) -> Result<Shape> {
        let (engine, sizes) = (&self.engine, &shape[..]);
        let raw = shim::Shape::new(sizes.iter().map(|&size| size as u64))?;
        let name = &engine.binding(slot).name;
        let what = format!("setting the shape {sizes:?} of {name:?}");
        // SAFETY: the context is valid, and `raw` outlives the call.
        checked(&TENSORRT_RUN, &what, || unsafe {
            (engine.shim.set_shape)(self.handle.raw, engine.indices[slot], &raw)
        })?;
        Ok(shape.clone())
    }

    fn output_shape(&self, slot: usize) -> Result<Shape> {
        let (engine, name) = (&self.engine, &self.engine.binding(slot).name);
        // SAFETY: the context is valid, and the slot exists.
        let (shape, log) = messages::during(&TENSORRT_RUN, || unsafe {
            (engine.shim.shape)(self.handle.raw, engine.indices[slot])
        });
        let missing = || format!("TensorRT has no shape for {name:?}: {}", log.reason());
        let sizes = shape.sizes().with_context(missing)?;
        ensure!(
            sizes.iter().all(|&size| size >= 0),
            "the shape of {name:?} depends on the data, which is not supported"
        );
        Ok(Shape::collect(sizes.iter().map(|&size| size as usize)))
    }

    /// The address and the size of a slot's value.
    pub fn memory(&self, slot: usize) -> (u64, usize) {
        let bytes = self.shapes[slot].bytes(self.engine.binding(slot).data_type);
        (self.buffers[slot].address(), bytes)
    }

    pub fn launch(&mut self, stream: &CudaStream) -> Result<()> {
        stream.record(&self.started)?;
        match &self.graph {
            Some(graph) => stream.replay(graph),
            None => self.enqueue(stream),
        }?;
        self.launches += 1;
        if self.launches == 1 {
            self.kernels.save();
        }
        stream.record(&self.ended)
    }

    pub fn enqueue(&self, stream: &CudaStream) -> Result<()> {
        // SAFETY: the context is set up, and neither it nor its memory changes until it is released.
        checked(&TENSORRT_RUN, "the enqueue", || unsafe {
            (self.engine.shim.enqueue)(self.handle.raw, stream.raw.cast())
        })
    }

    pub fn has_graph(&self) -> bool {
        self.graph.is_some()
    }

    /// False for an engine that allocates memory, or reads data on the host, while it runs.
    pub fn can_capture(&self, stream: &CudaStream) -> bool {
        // SAFETY: the context and the stream are valid.
        TENSORRT_RUN
            .run(|| unsafe { (self.engine.shim.can_capture)(self.handle.raw, stream.raw.cast()) })
    }

    /// It must have been launched, since the first enqueue of a shape does work that cannot be
    /// captured. A failure costs only speed: any thread's wait for the whole device causes one.
    pub fn try_to_capture(&mut self, stream: &CudaStream) {
        let graph = stream.capture(self.engine.gpu, || self.enqueue(stream));
        self.graph = graph
            .inspect_err(|error| log::info!("a capture failed, and will be tried again: {error:#}"))
            .ok();
    }

    pub fn last_duration(&self) -> Result<Duration> {
        self.ended.since(&self.started)
    }

    /// The profiler stays on the context, which is then of no other use.
    pub fn kernel_times(&self, stream: &CudaStream) -> Result<Vec<(String, f32)>> {
        /// # Safety
        /// `times` must point to such a list that nothing else is using, and `name` be a C string.
        unsafe extern "C" fn record(times: *mut c_void, name: *const c_char, milliseconds: f32) {
            // SAFETY: the caller's contract.
            let (times, name) = unsafe {
                (
                    &mut *times.cast::<Vec<(String, f32)>>(),
                    CStr::from_ptr(name),
                )
            };
            times.push((name.to_string_lossy().into_owned(), milliseconds));
        }
        let mut times: Vec<(String, f32)> = Vec::new();
        // SAFETY: as for `enqueue`; and the shim uses `times` only during the call.
        checked(&TENSORRT_RUN, "the profiled enqueue", || unsafe {
            let sink = (&raw mut times).cast();
            (self.engine.shim.enqueue_profiled)(self.handle.raw, stream.raw.cast(), record, sink)
        })?;
        Ok(times)
    }
}
