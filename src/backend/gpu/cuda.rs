//! The real `Device`: `cudarc` for memory and the stream, the shim for the engine.

use super::runner::{Description, Device};
use crate::backend::driver::Gpu;
use crate::backend::profile::{Profile, Shapes};
use crate::backend::runner::{Binding, dims_from};
use crate::backend::stage::{CUDA_RUN, TENSORRT_OPEN, TENSORRT_RUN};
use crate::backend::tensorrt::messages::{self, checked};
use crate::backend::tensorrt::{TensorRt, shim};
use crate::files;
use crate::onnx::DataType;
use anyhow::{Context, Result, bail, ensure};
use cudarc::driver::sys::{CUevent_flags, CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaEvent, CudaGraph, CudaSlice, CudaStream, DevicePtr, PinnedHostSlice};
use std::ffi::{CStr, c_char, c_void};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

struct Slot {
    /// TensorRT's index for the binding.
    index: i32,
    binding: Binding,
    is_input: bool,
    buffers: Option<(CudaSlice<u8>, PinnedHostSlice<u8>)>,
    /// For an output that is a stream's state.
    kept: Option<CudaSlice<u8>>,
}

/// `engine` is valid from `load` until the drop, and is used from one thread at a time. Every shim
/// call below relies on that.
pub struct Cuda {
    shim: &'static shim::Shim,
    engine: shim::Engine,
    stream: Arc<CudaStream>,
    slots: Vec<Slot>,
    scratch: Option<CudaSlice<u8>>,
    graph: Option<CudaGraph>,
    started: CudaEvent,
    ended: CudaEvent,
    /// Where the kernels that TensorRT-RTX compiles are kept between runs.
    kernel_cache: PathBuf,
}

// SAFETY: TensorRT's objects and CUDA graphs may move between threads as long as two never use them
// at once, and this type is not `Sync`. `enter` makes the CUDA context current first.
unsafe impl Send for Cuda {}

impl Cuda {
    pub fn load(
        tensorrt: &'static TensorRt,
        gpu: &Gpu,
        plan: &[u8],
        kernel_cache: &Path,
    ) -> Result<Self> {
        // TensorRT works in the thread's current context. The default stream would make it
        // synchronise.
        gpu.context.bind_to_thread()?;
        let (shim, stream) = (&tensorrt.shim, gpu.context.new_stream()?);
        let timed_event = || gpu.context.new_event(Some(CUevent_flags::CU_EVENT_DEFAULT));
        let (started, ended) = (timed_event()?, timed_event()?);
        let kernels = std::fs::read(kernel_cache).unwrap_or_default();
        // SAFETY: the pointers and lengths describe `plan` and `kernels`, which TensorRT copies.
        let (engine, log) = messages::during(&TENSORRT_OPEN, || unsafe {
            (shim.load_plan)(plan.as_ptr(), plan.len(), kernels.as_ptr(), kernels.len())
        });
        ensure!(
            !engine.is_null(),
            "{} on {} (SM {}) refused it: {}",
            tensorrt.version,
            gpu.name,
            gpu.sm,
            log.reason()
        );
        let mut device = Self {
            shim,
            engine,
            stream,
            slots: Vec::new(),
            scratch: None,
            graph: None,
            started,
            ended,
            kernel_cache: kernel_cache.into(),
        };
        while let Some(slot) = device.read_slot(device.slots.len() as i32)? {
            device.slots.push(slot);
        }
        device.slots.sort_by_key(|slot| !slot.is_input);
        Ok(device)
    }

    fn read_slot(&self, index: i32) -> Result<Option<Slot>> {
        let mut raw = shim::Binding::default();
        // SAFETY: the engine is valid, and `raw` has the layout that the shim fills.
        if !TENSORRT_OPEN.run(|| unsafe { (self.shim.binding)(self.engine, index, &mut raw) }) {
            return Ok(None);
        }
        // SAFETY: the name is a C string that the engine owns.
        let name = unsafe { CStr::from_ptr(raw.name) }
            .to_string_lossy()
            .into_owned();
        ensure!(
            raw.is_plain_device_buffer,
            "{name:?} is a shape tensor or has a vectorised layout, which is not supported"
        );
        let data_type = match raw.data_type {
            0 => DataType::F32,
            1 => DataType::F16,
            3 => DataType::I32,
            4 => DataType::BOOL,
            8 => DataType::I64,
            other => bail!(
                "{name:?} has TensorRT's type {other}, which is not supported for an input or output"
            ),
        };
        let binding = Binding {
            name,
            data_type,
            dims: dims_from(raw.shape.sizes().unwrap_or_default()),
        };
        Ok(Some(Slot {
            index,
            binding,
            is_input: raw.is_input,
            buffers: None,
            kept: None,
        }))
    }

    fn profile_shapes(&self, profile: i32, bound: i32) -> Result<Shapes> {
        let shape = |slot: &Slot| {
            // SAFETY: the engine is valid, and the slot and the profile exist.
            let shape =
                unsafe { (self.shim.profile_shape)(self.engine, slot.index, profile, bound) };
            let sizes = shape.sizes().with_context(|| {
                format!("profile {profile} has no shape for {:?}", slot.binding.name)
            })?;
            Ok((
                slot.binding.name.clone(),
                sizes.iter().map(|&size| size as u64).collect(),
            ))
        };
        self.slots
            .iter()
            .filter(|slot| slot.is_input)
            .map(shape)
            .collect::<Result<_>>()
            .map(Shapes)
    }

    fn raw_stream(&self) -> *mut c_void {
        self.stream.cu_stream().cast()
    }

    /// Returns the buffer and its address. CUDA aligns it to the 256 bytes that TensorRT needs.
    fn device_buffer(&self, bytes: usize) -> Result<(CudaSlice<u8>, *mut c_void)> {
        let buffer = self
            .stream
            .alloc_zeros::<u8>(bytes.max(1))
            .with_context(|| format!("cannot allocate {bytes} bytes on the GPU"))?;
        let address = buffer.device_ptr(&self.stream).0;
        Ok((buffer, address as *mut c_void))
    }

    /// Waits for all work, so that memory can be freed, and drops the graph that points into it.
    fn settle(&mut self) -> Result<()> {
        self.stream.synchronize()?;
        self.graph = None;
        Ok(())
    }

    fn save_kernels(&self) -> Result<()> {
        let mut kernels = Vec::new();
        let mut sink = shim::Sink::new(&mut kernels);
        // SAFETY: the engine is valid, and `sink` is a `Sink` that outlives the call.
        checked(&TENSORRT_OPEN, "saving its kernels", || unsafe {
            (self.shim.save_kernels)(self.engine, shim::Sink::write, (&raw mut sink).cast())
        })?;
        let is_known =
            kernels.is_empty() || std::fs::read(&self.kernel_cache).is_ok_and(|old| old == kernels);
        if is_known {
            Ok(())
        } else {
            files::write(&self.kernel_cache, kernels)
        }
    }

    fn enqueue(&self) -> Result<()> {
        // SAFETY: the engine is valid, and its buffers and scratch are freed only after `settle`.
        checked(&TENSORRT_RUN, "the enqueue", || unsafe {
            (self.shim.enqueue)(self.engine, self.raw_stream())
        })
    }
}

impl Slot {
    fn buffers(&mut self) -> Result<&mut (CudaSlice<u8>, PinnedHostSlice<u8>)> {
        self.buffers.as_mut().context("the binding has no buffer")
    }
}

impl Device for Cuda {
    fn enter(&self) -> Result<()> {
        Ok(self.stream.context().bind_to_thread()?)
    }
    fn describe(&self) -> Result<Description> {
        let bindings = |inputs: bool| {
            self.slots
                .iter()
                .filter(|slot| slot.is_input == inputs)
                .map(|slot| slot.binding.clone())
                .collect()
        };
        let mut engine = Description {
            inputs: bindings(true),
            outputs: bindings(false),
            ..Description::default()
        };
        // SAFETY: the engine is valid.
        for profile in 0..unsafe { (self.shim.profile_count)(self.engine) } {
            let [min, opt, max] = [0, 1, 2].map(|bound| self.profile_shapes(profile, bound));
            engine.profiles.push(Profile {
                min: min?,
                opt: opt?,
                max: max?,
            });
            // SAFETY: the engine is valid, and the profile exists.
            engine.scratch_bytes.push(usize::try_from(unsafe {
                (self.shim.scratch_bytes)(self.engine, profile)
            })?);
        }
        Ok(engine)
    }

    fn select_profile(&mut self, profile: usize) -> Result<()> {
        self.settle()?;
        // SAFETY: the engine and the stream are valid.
        checked(&TENSORRT_RUN, "selecting the profile", || unsafe {
            (self.shim.select_profile)(self.engine, profile as i32, self.raw_stream())
        })
    }

    fn allocate_scratch(&mut self, bytes: usize) -> Result<()> {
        self.settle()?;
        self.scratch = None;
        let (buffer, address) = self
            .device_buffer(bytes)
            .context("the profile's scratch does not fit; --profile 0 needs the least")?;
        self.scratch = Some(buffer);
        checked(&TENSORRT_RUN, "taking its scratch memory", || {
            // SAFETY: the engine is valid, and `self.scratch` keeps `bytes` bytes at `address`.
            unsafe { (self.shim.set_scratch)(self.engine, address, bytes as i64) };
            true
        })
    }

    fn set_shape(&mut self, slot: usize, shape: &[usize]) -> Result<()> {
        let (Slot { index, binding, .. }, raw) = (
            &self.slots[slot],
            shim::Shape::new(shape.iter().map(|&size| size as u64))?,
        );
        // SAFETY: the engine is valid, and `raw` outlives the call.
        checked(
            &TENSORRT_RUN,
            &format!("setting the shape {shape:?} of {:?}", binding.name),
            || unsafe { (self.shim.set_shape)(self.engine, *index, &raw) },
        )
    }

    fn shape(&mut self, slot: usize) -> Result<Vec<usize>> {
        let Slot { index, binding, .. } = &self.slots[slot];
        // SAFETY: the engine is valid, and the slot exists.
        let (shape, log) = messages::during(&TENSORRT_RUN, || unsafe {
            (self.shim.shape)(self.engine, *index)
        });
        let sizes = shape.sizes().with_context(|| {
            format!(
                "TensorRT has no shape for {:?}: {}",
                binding.name,
                log.reason()
            )
        })?;
        let sizes: Result<Vec<usize>, _> =
            sizes.iter().map(|&size| usize::try_from(size)).collect();
        sizes.ok().with_context(|| {
            format!(
                "the shape of {:?} depends on the data, which is not supported",
                binding.name
            )
        })
    }

    fn allocate(&mut self, slot: usize, bytes: usize) -> Result<()> {
        self.settle()?;
        self.slots[slot].buffers = None;
        let (buffer, address) = self.device_buffer(bytes)?;
        // SAFETY: the memory is filled at once. No flags: write-combined memory would be slow to
        // read.
        let pinned = unsafe {
            let mut pinned = self
                .stream
                .context()
                .alloc_pinned_with_flags::<u8>(bytes, 0)?;
            pinned.as_mut_ptr()?.write_bytes(0, bytes);
            pinned
        };
        self.slots[slot].buffers = Some((buffer, pinned));
        // SAFETY: the engine is valid, and the slot keeps the buffer at `address`.
        checked(&TENSORRT_RUN, "taking a buffer", || unsafe {
            (self.shim.set_address)(self.engine, self.slots[slot].index, address)
        })
    }

    fn upload(&mut self, slot: usize, bytes: &[u8]) -> Result<()> {
        let (buffer, pinned) = self.slots[slot].buffers()?;
        let staged = &mut pinned.as_mut_slice()?[..bytes.len()];
        staged.copy_from_slice(bytes);
        Ok(self
            .stream
            .memcpy_htod(&*staged, &mut buffer.slice_mut(..bytes.len()))?)
    }

    fn clear(&mut self, slot: usize, bytes: usize) -> Result<()> {
        Ok(self
            .stream
            .memset_zeros(&mut self.slots[slot].buffers()?.0.slice_mut(..bytes))?)
    }

    fn keep(&mut self, slot: usize, bytes: usize) -> Result<()> {
        let mut kept = match self.slots[slot].kept.take() {
            Some(kept) if kept.len() >= bytes => kept,
            _ => self.device_buffer(bytes)?.0,
        };
        let output = self.slots[slot].buffers()?.0.slice(..bytes);
        self.stream
            .memcpy_dtod(&output, &mut kept.slice_mut(..bytes))?;
        self.slots[slot].kept = Some(kept);
        Ok(())
    }

    fn restore(&mut self, kept: usize, slot: usize, bytes: usize) -> Result<()> {
        let [output, input] = self.slots.get_disjoint_mut([kept, slot])?;
        let kept = output.kept.as_ref().context("no state is kept")?;
        let mut input = input.buffers()?.0.slice_mut(..bytes);
        Ok(self.stream.memcpy_dtod(&kept.slice(..bytes), &mut input)?)
    }

    fn download_kept(&mut self, kept: usize, bytes: usize) -> Result<Vec<u8>> {
        let kept = self.slots[kept].kept.as_ref().context("no state is kept")?;
        let state = self.stream.clone_dtoh(&kept.slice(..bytes))?;
        CUDA_RUN.run(|| self.stream.synchronize())?;
        Ok(state)
    }

    fn capture(&mut self) -> Result<()> {
        self.settle()?;
        // SAFETY: the engine and the stream are valid.
        let can_capture =
            TENSORRT_RUN.run(|| unsafe { (self.shim.can_capture)(self.engine, self.raw_stream()) });
        ensure!(
            can_capture,
            "it allocates memory or reads data on the host while it runs"
        );
        self.stream
            .begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
        let enqueued = self.enqueue();
        // Ended whatever happened, or the stream would stay in capture.
        let graph = self
            .stream
            .end_capture(CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
        self.graph = Some(enqueued.and_then(|()| graph?.context("nothing was recorded"))?);
        Ok(())
    }

    fn launch(&mut self, captured: bool) -> Result<()> {
        self.started.record(&self.stream)?;
        if captured {
            let graph = self.graph.as_ref().context("no CUDA graph was captured")?;
            CUDA_RUN.run(|| graph.launch())?;
        } else {
            self.enqueue()?;
        }
        Ok(self.ended.record(&self.stream)?)
    }

    fn download(&mut self, slot: usize, bytes: usize) -> Result<&[u8]> {
        let (buffer, pinned) = self.slots[slot].buffers()?;
        let staged = &mut pinned.as_mut_slice()?[..bytes];
        self.stream
            .memcpy_dtoh(&buffer.slice(..bytes), &mut *staged)?;
        CUDA_RUN
            .run(|| self.stream.synchronize())
            .context("the engine failed on the GPU")?;
        Ok(staged)
    }

    fn last_duration(&self) -> Result<Duration> {
        Ok(Duration::try_from_secs_f32(
            self.started.elapsed_ms(&self.ended)? / 1000.0,
        )?)
    }

    fn kernel_times(&mut self) -> Result<Vec<(String, f32)>> {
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
            (self.shim.enqueue_profiled)(
                self.engine,
                self.raw_stream(),
                record,
                (&raw mut times).cast(),
            )
        })?;
        self.settle().map(|()| times)
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        // A failed stream has no work left to wait for.
        let _ = self.enter().and_then(|()| self.settle());
        if let Err(error) = self.save_kernels() {
            log::warn!("the next run will compile this engine's kernels again: {error:#}");
        }
        // SAFETY: the engine is valid, idle, and never used again. Its buffers are dropped after
        // it.
        TENSORRT_OPEN.run(|| unsafe { (self.shim.free)(self.engine) });
    }
}
