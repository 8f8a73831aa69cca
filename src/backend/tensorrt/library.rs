//! TensorRT, loaded into the process.

use super::{Flavour, Installation, Release, Version, locate, messages, shim};
use crate::backend::native::Native;
use crate::backend::stage::TENSORRT_LOAD;
use anyhow::{Context, Result, bail, ensure};
use libloading::os::unix::Library;
use shim::Shim;
use std::ffi::{CString, c_char};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

pub struct TensorRt {
    pub version: Version,
    pub release: Release,
    /// The folder of builder resources that it cannot find, if there is one.
    pub(super) unseen_resources: Option<PathBuf>,
    pub shim: Shim,
}

impl TensorRt {
    /// Loads TensorRT, setting it up first if need be. A process can hold only one.
    pub fn load(native: &Native) -> Result<&'static Self> {
        Self::load_for(native, None)
    }

    /// The same for plans that `builder` has made.
    pub fn load_for(native: &Native, builder: Option<Version>) -> Result<&'static Self> {
        static LOADED: Mutex<Option<(&'static TensorRt, Native)>> = Mutex::new(None);
        let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
        let (tensorrt, first) = match &mut *loaded {
            Some(loaded) => loaded,
            None => {
                let without_plugins = Native {
                    plugins: Vec::new(),
                    ..native.clone()
                };
                loaded.insert((
                    Box::leak(Box::new(Self::open(native, builder)?)),
                    without_plugins,
                ))
            }
        };
        if let Some(named) = native
            .tensorrt
            .as_ref()
            .filter(|_| native.tensorrt != first.tensorrt)
        {
            bail!(
                "cannot load the TensorRT {}: this process already holds {}",
                named.display(),
                tensorrt.version
            );
        }
        for plugin in &native.plugins {
            if !first.plugins.contains(plugin) {
                tensorrt.load_plugin(plugin)?;
                first.plugins.push(plugin.clone());
            }
        }
        Ok(tensorrt)
    }

    fn open(native: &Native, builder: Option<Version>) -> Result<Self> {
        let installation = match builder {
            Some(builder) => Installation::for_plan(native, builder),
            None => Installation::choose(native),
        }?;
        let shim_path = match shim::shipped(installation.version) {
            Some(library) => shim::unpacked(library),
            None => shim::compiled(&installation.headers(native)?),
        }?;
        let library = shim::open(&installation.library)?;
        let unseen_resources = locate::unseen_resources_beside(&installation.library)
            .filter(|folder| !show_resources(library, folder));
        shim::open(&installation.parser)?;
        let (version, shim) = (installation.version, Shim::load(&shim_path)?);
        // SAFETY: `receive` accepts a C string from any thread, for the life of the process.
        let compiled_for = unsafe { (shim.start)(messages::receive) };
        ensure!(
            compiled_for as u32 == version.number(),
            "the shim was compiled against the headers of version {compiled_for}, not {version}"
        );
        log::debug!("using {version} from {}", installation.library.display());
        let release = Release {
            version,
            takes_any_gpu: native.asks_for_rtx_1_6()
                || version.is_rtx_1_6() && builder.is_some_and(|it| it.is_rtx_1_6()),
        };
        Ok(Self {
            version,
            release,
            unseen_resources,
            shim,
        })
    }

    fn load_plugin(&self, path: &Path) -> Result<()> {
        ensure!(
            self.version.flavour == Flavour::Standard,
            "{} has no plugins; lower the custom operators instead",
            self.version
        );
        let path = std::path::absolute(path)?;
        // Older plugin libraries register themselves as they load; newer ones export their
        // creators.
        let library = shim::open(&path)?;
        // SAFETY: the symbol is only looked up, never called.
        if unsafe { library.get::<*const ()>(&b"setLoggerFinder"[..]) }.is_ok() {
            let name = c_path(&path)?;
            // SAFETY: `name` is a C string that outlives the call.
            messages::checked(&TENSORRT_LOAD, "registering the plugins", || unsafe {
                (self.shim.register_plugins)(name.as_ptr())
            })?;
        }
        Ok(())
    }
}

/// Tells the builder where its resources are, in a release that can be told.
fn show_resources(library: &Library, folder: &Path) -> bool {
    let Ok(folder) = c_path(folder) else {
        return false;
    };
    // SAFETY: TensorRT declares it as `bool f(char const*)`, and `folder` outlives the call.
    TENSORRT_LOAD.run(|| unsafe {
        let set_path = library
            .get::<unsafe extern "C" fn(*const c_char) -> bool>(&b"setInternalLibraryPath"[..]);
        set_path.is_ok_and(|set_path| set_path(folder.as_ptr()))
    })
}

pub(super) fn c_path(path: &Path) -> Result<CString> {
    CString::new(path.as_os_str().as_encoded_bytes()).context("the path contains a zero byte")
}
