//! TensorRT, standard or RTX, through a shim that is compiled on first use.

mod build;
mod locate;
pub mod messages;
pub mod plan;
pub mod shim;
mod targets;
mod version;

pub use build::BuildOptions;
pub use locate::{Installation, rtx_wheel, unseen_resources};
pub use targets::{Release, Targets, is_rtx_target};
pub use version::{Flavour, Version};

use super::native::Native;
use super::stage::TENSORRT_LOAD;
use anyhow::{Context, Result, ensure};
use libloading::os::unix::Library;
use shim::Shim;
use std::ffi::{CString, c_char};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

pub struct TensorRt {
    pub version: Version,
    pub release: Release,
    /// The folder of builder resources that it cannot find, if there is one.
    unseen_resources: Option<PathBuf>,
    pub(super) shim: Shim,
}

impl TensorRt {
    /// Loads TensorRT once for the process, setting it up first if need be.
    pub fn load(native: &Native) -> Result<&'static Self> {
        static LOADED: Mutex<Option<&'static TensorRt>> = Mutex::new(None);
        let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(tensorrt) = *loaded {
            return Ok(tensorrt);
        }
        let installation = Installation::choose(native)?;
        let shim_path = shim::compiled(&installation.headers(native)?)?;
        let library = shim::open(&installation.library)?;
        let unseen_resources =
            locate::unseen_resources_beside(&installation.library).filter(|folder| !show_resources(library, folder));
        shim::open(&installation.parser)?;
        let (version, shim) = (installation.version, Shim::load(&shim_path)?);
        // SAFETY: `receive` accepts a C string from any thread, for the life of the process.
        let compiled_for = unsafe { (shim.start)(messages::receive) };
        ensure!(
            compiled_for as u32 == version.number(),
            "the shim was compiled against the headers of version {compiled_for}, not {version}"
        );
        log::debug!("using {version} from {}", installation.library.display());
        let tensorrt = Self {
            version,
            release: Release { version, takes_any_gpu: native.asks_for_rtx_1_6() },
            unseen_resources,
            shim,
        };
        native.plugins.iter().try_for_each(|plugin| tensorrt.load_plugin(plugin))?;
        Ok(loaded.insert(Box::leak(Box::new(tensorrt))))
    }

    fn load_plugin(&self, path: &Path) -> Result<()> {
        ensure!(
            self.version.flavour == Flavour::Standard,
            "{} has no plugins; lower the custom operators instead",
            self.version
        );
        let path = std::path::absolute(path)?;
        // Older plugin libraries register themselves as they load; newer ones export their creators.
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
    let Ok(folder) = c_path(folder) else { return false };
    // SAFETY: TensorRT declares it as `bool f(char const*)`, and `folder` outlives the call.
    TENSORRT_LOAD.run(|| unsafe {
        let set_path = library.get::<unsafe extern "C" fn(*const c_char) -> bool>(&b"setInternalLibraryPath"[..]);
        set_path.is_ok_and(|set_path| set_path(folder.as_ptr()))
    })
}

fn c_path(path: &Path) -> Result<CString> {
    CString::new(path.as_os_str().as_encoded_bytes()).context("the path contains a zero byte")
}
