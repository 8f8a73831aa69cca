//! Compiles and loads `shim.cpp`.

use super::abi::WriteFn;
pub use super::abi::{Binding, Build, Range, Shape};
pub use super::shim_source::SOURCE;
use super::shim_source::{self, LIBRARY};
use super::version::Version;
use crate::backend::native::{cached, tools};
use crate::backend::stage;
use crate::files;
use anyhow::{Context as _, Result};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use std::ffi::{c_char, c_void};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// Those that are compiled already, each with the version header that it is for.
#[cfg(feature = "shims")]
const SHIPPED: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/shims.rs"));
#[cfg(not(feature = "shims"))]
const SHIPPED: &[(&str, &[u8])] = &[];

/// Where the shim writes a plan or a cache.
pub struct Sink<'a> {
    out: &'a mut dyn Write,
    pub outcome: io::Result<()>,
}

impl<'a> Sink<'a> {
    pub fn new(out: &'a mut dyn Write) -> Self {
        Self {
            out,
            outcome: Ok(()),
        }
    }

    /// # Safety
    /// `sink` must point to a `Sink` that nothing else is using, and `bytes` to `size` bytes.
    pub unsafe extern "C" fn write(sink: *mut c_void, bytes: *const u8, size: usize) -> bool {
        // SAFETY: the caller's contract.
        let sink = unsafe { &mut *sink.cast::<Sink>() };
        if size > 0 && sink.outcome.is_ok() {
            // SAFETY: the caller's contract.
            sink.outcome = sink
                .out
                .write_all(unsafe { std::slice::from_raw_parts(bytes, size) });
        }
        sink.outcome.is_ok()
    }
}

type RawEngine = *mut c_void;
type Kernels = *mut c_void;
type Context = *mut c_void;
type RawStream = *mut c_void;

macro_rules! functions {
    ($($name:ident: fn($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Shim {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl Shim {
            pub fn load(path: &Path) -> Result<Self> {
                let library = open(path)?;
                // SAFETY: the signatures are those in `shim.cpp`, and the library is never
                // unloaded.
                unsafe { Ok(Self { $($name: *library.get(concat!("eb_", stringify!($name)).as_bytes())?,)* }) }
            }
        }
    };
}

functions! {
    start: fn(unsafe extern "C" fn(i32, *const c_char)) -> i32;
    build: fn(*const Build) -> bool;
    register_plugins: fn(*const c_char) -> bool;
    load_engine: fn(*const u8, usize) -> RawEngine;
    kernels: fn(RawEngine, *const u8, usize) -> Kernels;
    context: fn(RawEngine, Kernels) -> Context;
    save_kernels: fn(Kernels, WriteFn, *mut c_void) -> bool;
    free_engine: fn(RawEngine);
    free_kernels: fn(Kernels);
    free_context: fn(Context);
    binding: fn(RawEngine, i32, *mut Binding) -> bool;
    profile_count: fn(RawEngine) -> i32;
    profile_shape: fn(RawEngine, i32, i32, i32) -> Shape;
    scratch_bytes: fn(RawEngine, i32) -> i64;
    select_profile: fn(Context, i32, RawStream) -> bool;
    scratch_for_shapes: fn(Context) -> usize;
    set_scratch: fn(Context, *mut c_void, i64);
    set_shape: fn(Context, i32, *const Shape) -> bool;
    shape: fn(Context, i32) -> Shape;
    set_address: fn(Context, i32, *mut c_void) -> bool;
    can_capture: fn(Context, RawStream) -> bool;
    enqueue: fn(Context, RawStream) -> bool;
    enqueue_profiled: fn(Context, RawStream, unsafe extern "C" fn(*mut c_void, *const c_char, f32), *mut c_void) -> bool;
}

/// Loads a library for good, with its symbols visible to those loaded later. The shim is linked
/// against nothing and finds TensorRT this way.
pub fn open(path: &Path) -> Result<&'static Library> {
    open_with(path, RTLD_NOW | RTLD_GLOBAL).map(|library| &*Box::leak(Box::new(library)))
}

pub fn open_with(path: &Path, flags: i32) -> Result<Library> {
    // SAFETY: loading runs the library's initialisers. It is TensorRT, the shim or a plugin that
    // the user named, all of which are meant to run in this process.
    let library = stage::TENSORRT_LOAD.run(|| unsafe { Library::open(Some(path), flags) });
    library.with_context(|| format!("cannot load {}", path.display()))
}

/// Headers that the user names are always compiled against.
pub fn shipped(version: Version) -> Option<&'static [u8]> {
    let fits = |header| Version::declared_in(header).is_some_and(|own| own.same_release(&version));
    let (_, library) = SHIPPED.iter().find(|(header, _)| fits(header))?;
    files::env_path("TENSORRT_INCLUDE")
        .is_none()
        .then_some(*library)
}

/// A shipped shim, as a file in the cache.
pub fn unpacked(library: &[u8]) -> Result<PathBuf> {
    let name = format!("shim-{}", &files::sha256_hex(library)[..16]);
    Ok(cached(&name, LIBRARY, |folder| {
        files::write(&folder.join(LIBRARY), library)
    })?
    .join(LIBRARY))
}

/// The compiled shim for these headers, from the cache.
pub fn compiled(headers: &Path) -> Result<PathBuf> {
    let version = std::fs::read_to_string(headers.join("NvInferVersion.h"))?;
    let key = files::sha256_hex([SOURCE, &version, std::env::consts::ARCH].concat());
    let folder = cached(&format!("shim-{}", &key[..16]), LIBRARY, |folder| {
        log::info!("compiling the TensorRT shim against {}", headers.display());
        compile(headers, folder, &[])
    })?;
    Ok(folder.join(LIBRARY))
}

pub fn compile(headers: &Path, folder: &Path, extra_flags: &[&str]) -> Result<()> {
    let (mut compiler, _) = tools::COMPILER.find()?;
    shim_source::prepare(compiler.args(extra_flags), headers, folder)?;
    tools::run(&mut compiler).context("cannot compile the TensorRT shim")?;
    Ok(std::fs::File::open(folder.join(LIBRARY))?.sync_data()?)
}
