//! The extension module `engine_build._native`. The package in `engine_build/` is its public face.

mod arrays;
mod calls;
mod codec;
mod commands;
mod keywords;
mod limiter;

use pyo3::prelude::*;

#[pymodule(name = "_native")]
mod native {
    #[pymodule_export]
    use super::calls::{DeviceLost, Error};
    #[pymodule_export]
    use super::codec::{Decoder, Encoder, Stream};
    #[pymodule_export]
    use super::commands::{Report, build, export, graft, main, verify};
    #[pymodule_export]
    use super::limiter::Limiter;
    use crate::backend::native::tools::PYTHON;
    use pyo3::prelude::*;

    #[pymodule_init]
    fn start(module: &Bound<PyModule>) -> PyResult<()> {
        // A Python that is embedded in another program may not know its own file.
        if let Ok(python) = module.py().import("sys")?.getattr("executable")?.extract() {
            PYTHON.get_or_init(|| python);
        }
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
