//! A plan that is loaded on a GPU: its weights, which every runner shares.

use crate::backend::driver::Gpu;
use crate::backend::profile::{Profile, Shapes};
use crate::backend::runner::{Binding, Interface, dims_from};
use crate::backend::stage::TENSORRT_OPEN;
use crate::backend::tensorrt::{TensorRt, messages, shim};
use crate::onnx::DataType;
use anyhow::{Context, Result, bail, ensure};
use std::ffi::{CStr, c_void};
use std::path::{Path, PathBuf};

/// One of the shim's objects, with the call that frees it.
pub(super) struct Handle {
    pub raw: *mut c_void,
    gpu: &'static Gpu,
    free: unsafe extern "C" fn(*mut c_void),
}

// SAFETY: TensorRT's objects may move between threads, and this is not `Sync`.
unsafe impl Send for Handle {}

impl Handle {
    /// `create` gives null on failure, and `free` takes what it gives otherwise.
    pub fn new(
        gpu: &'static Gpu,
        create: impl FnOnce() -> *mut c_void,
        free: unsafe extern "C" fn(*mut c_void),
    ) -> Result<Self> {
        let (raw, log) = messages::during(&TENSORRT_OPEN, create);
        ensure!(!raw.is_null(), log.reason());
        Ok(Self { raw, gpu, free })
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let Ok(_current) = self.gpu.enter() {
            // SAFETY: `free` came with the object, which is idle and never used again.
            TENSORRT_OPEN.run(|| unsafe { (self.free)(self.raw) });
        }
    }
}

/// Slots number the inputs first and then the outputs.
pub struct LoadedPlan {
    pub(super) handle: Handle,
    pub(super) shim: &'static shim::Shim,
    pub(super) gpu: &'static Gpu,
    pub(super) interface: Interface,
    /// TensorRT's index for each slot.
    pub(super) indices: Vec<i32>,
    /// By profile.
    pub(super) scratch_bytes: Vec<usize>,
    pub(super) cuda_graphs: bool,
    /// Where the kernels that TensorRT-RTX compiles are kept between runs.
    pub(super) kernel_cache: PathBuf,
}

// SAFETY: once loaded, the engine is only asked for names and for contexts. TensorRT allows both
// from several threads.
unsafe impl Sync for LoadedPlan {}

impl LoadedPlan {
    pub fn load(
        tensorrt: &'static TensorRt,
        gpu: &'static Gpu,
        plan: &[u8],
        kernel_cache: &Path,
        cuda_graphs: bool,
    ) -> Result<Self> {
        let (_current, shim) = (gpu.enter()?, &tensorrt.shim);
        // SAFETY: the pointer and the length describe `plan`, which TensorRT copies.
        let load = || unsafe { (shim.load_engine)(plan.as_ptr(), plan.len()) };
        let handle = Handle::new(gpu, load, shim.free_engine)
            .with_context(|| format!("{} on {gpu} refused it", tensorrt.version))?;
        let reader = Reader(shim, &handle);
        let slots = (0..).map_while(|index| reader.slot(index).transpose());
        let slots = slots.collect::<Result<Vec<_>>>()?;
        let (inputs, outputs): (Vec<_>, Vec<_>) = slots.into_iter().partition(|slot| slot.is_input);
        let (profiles, scratch_bytes) = reader.profiles(&inputs)?;
        let indices = inputs.iter().chain(&outputs).map(|slot| slot.index);
        let bindings = |slots: &[Slot]| slots.iter().map(|slot| slot.binding.clone()).collect();
        Ok(Self {
            interface: Interface::new(bindings(&inputs), bindings(&outputs), profiles)?,
            indices: indices.collect(),
            handle,
            shim,
            gpu,
            scratch_bytes,
            cuda_graphs,
            kernel_cache: kernel_cache.into(),
        })
    }

    pub(super) fn binding(&self, slot: usize) -> &Binding {
        let Interface {
            inputs, outputs, ..
        } = &self.interface;
        let input = inputs.get(slot);
        input.unwrap_or_else(|| &outputs[slot - inputs.len()])
    }
}

struct Slot {
    index: i32,
    binding: Binding,
    is_input: bool,
}

struct Reader<'a>(&'a shim::Shim, &'a Handle);

impl Reader<'_> {
    /// None past the last.
    fn slot(&self, index: i32) -> Result<Option<Slot>> {
        let mut raw = shim::Binding::default();
        // SAFETY: the engine is valid, and `raw` has the layout that the shim fills.
        if !TENSORRT_OPEN.run(|| unsafe { (self.0.binding)(self.1.raw, index, &mut raw) }) {
            return Ok(None);
        }
        // SAFETY: the name is a C string that the engine owns.
        let name = unsafe { CStr::from_ptr(raw.name) }.to_string_lossy();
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
            name: name.into_owned(),
            data_type,
            dims: dims_from(raw.shape.sizes().unwrap_or_default()),
        };
        Ok(Some(Slot {
            index,
            binding,
            is_input: raw.is_input,
        }))
    }

    /// With the scratch of each.
    fn profiles(&self, inputs: &[Slot]) -> Result<(Vec<Profile>, Vec<usize>)> {
        let profile = |number| {
            let [min, opt, max] = [0, 1, 2].map(|bound| self.shapes(inputs, number, bound));
            // SAFETY: the engine is valid, and the profile exists.
            let scratch = unsafe { (self.0.scratch_bytes)(self.1.raw, number) };
            let (min, opt, max) = (min?, opt?, max?);
            Ok((Profile { min, opt, max }, usize::try_from(scratch)?))
        };
        // SAFETY: the engine is valid.
        let count = unsafe { (self.0.profile_count)(self.1.raw) };
        (0..count).map(profile).collect()
    }

    fn shapes(&self, inputs: &[Slot], profile: i32, bound: i32) -> Result<Shapes> {
        let shape = |slot: &Slot| {
            let name = &slot.binding.name;
            // SAFETY: the engine is valid, and the slot and the profile exist.
            let shape = unsafe { (self.0.profile_shape)(self.1.raw, slot.index, profile, bound) };
            let sizes = shape.sizes();
            let sizes =
                sizes.with_context(|| format!("profile {profile} has no shape for {name:?}"))?;
            Ok((
                name.clone(),
                sizes.iter().map(|&size| size as u64).collect(),
            ))
        };
        inputs.iter().map(shape).collect::<Result<_>>().map(Shapes)
    }
}
