//! Saying what is installed.

use super::error::{Classify, Error};
use super::options::define::{job, options};
use crate::backend::native::{self, HEADER_CRATE, Native, ONNX_RUNTIME, Wheel, tools};
use crate::backend::tensorrt::{Installation, TensorRt, Version, rtx_wheel, shim};
use crate::backend::{Runtime, cpu, driver};
use crate::given::Given;
use anyhow::Result;
use serde::Serialize;

/// Says what is installed, what is missing, and how to get it.
#[derive(Clone, Debug, Default)]
pub struct Doctor {
    install: bool,
    pub(super) runtime: Runtime,
    given: Given,
}

job!(Doctor);

options! { it:
OWN {
    /// Download and compile now what first use would, so that --offline works afterwards.
    "--install" (switch()) for [Doctor]
    fn install(on: bool) { it.install = on }
}
}

/// One library, tool or device that a [`Doctor`] looked for.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// What it is.
    pub name: &'static str,
    /// Whether it can be used.
    pub present: bool,
    /// What was found, or how to get it.
    pub detail: String,
}

impl Doctor {
    /// It only looks.
    pub fn new() -> Self {
        Self::default()
    }

    /// What is missing is no error, unless it was to be installed.
    pub fn run(&self) -> Result<Vec<Finding>, Error> {
        examine(&self.runtime.native, self.install).or_else_is(Error::Build)
    }
}

fn finding(name: &'static str, found: Result<String>) -> Finding {
    Finding {
        name,
        present: found.is_ok(),
        detail: found.unwrap_or_else(|error| format!("{error:#}")),
    }
}

fn not_yet(wheel: &Wheel) -> anyhow::Error {
    let Wheel {
        package,
        version,
        megabytes,
        licence,
        ..
    } = wheel;
    anyhow::anyhow!(
        "first use, or `engine-build doctor --install`, gets the wheel {package} {version}: {megabytes} MB, under {licence}"
    )
}

fn examine(native: &Native, install: bool) -> Result<Vec<Finding>> {
    if install {
        cpu::version(native)?;
        TensorRt::load(native)?;
    }
    // Looking must not download.
    let native = &Native {
        offline: true,
        ..native.clone()
    };
    let has_onnx_runtime =
        crate::files::env_path("ORT_DYLIB_PATH").is_some() || ONNX_RUNTIME.installed().is_some();
    let onnx_runtime = || {
        Ok(format!(
            "{} at {}",
            cpu::version(native)?,
            native.onnx_runtime()?.display()
        ))
    };
    let installation = match Installation::of_user(native) {
        Ok(None) if rtx_wheel(native).installed().is_none() => Err(not_yet(rtx_wheel(native))),
        Ok(Some(own)) => Ok(own),
        Ok(None) => Installation::choose(native),
        Err(error) => Err(error),
    };
    let headers = match &installation {
        Ok(found) if shim::shipped(found.version).is_some() => {
            Ok("not needed, and nor are cargo and a compiler".into())
        }
        Ok(installation) => installation
            .headers(native)
            .map(|folder| folder.display().to_string()),
        Err(_) => Err(anyhow::anyhow!(
            "for TensorRT-RTX, first use gets them from the crate {HEADER_CRATE}: 1 MB, under the Apache-2.0 licence"
        )),
    };
    let upstream = match &installation {
        Ok(found) if found.version == Version::UPSTREAM => {
            Ok("plans built here have its TensorRT version".into())
        }
        _ => Err(anyhow::anyhow!(
            "it loads only plans from {}: on a GPU machine, `pip install tensorrt==10.15.1.29` in the active virtual environment, or pass --tensorrt DIR",
            Version::UPSTREAM
        )),
    };
    let describe = |found: Installation| {
        let limit = if found.can_build() {
            ""
        } else {
            "; it cannot build without a GPU"
        };
        format!(
            "{} at {} (from {}){limit}",
            found.version,
            found.library.display(),
            found.origin
        )
    };
    let gpu = driver::find(native.device).map_err(|reason| {
        anyhow::anyhow!(
            "{reason}; engines are built but not executed, and the checks run on the CPU"
        )
    });
    let mut findings = vec![
        finding(
            "cache",
            native::cache().map(|folder| folder.display().to_string()),
        ),
        finding(
            "ONNX Runtime",
            if has_onnx_runtime {
                onnx_runtime()
            } else {
                Err(not_yet(&ONNX_RUNTIME))
            },
        ),
        finding("TensorRT", installation.map(describe)),
        finding("TensorRT headers", headers),
        finding("Stable Audio 3 runtime", upstream),
        finding("GPU", gpu.map(|gpu| gpu.to_string())),
    ];
    findings.extend(
        [tools::COMPILER, tools::PIP, tools::CARGO]
            .map(|tool| finding(tool.name, tool.find().map(|(_, version)| version))),
    );
    Ok(findings)
}
