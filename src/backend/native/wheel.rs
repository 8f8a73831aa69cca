//! Shared libraries out of Python wheels. No Python code from them is run.

use super::{Native, cache, cached, tools};
use crate::files::{self, ScratchDir, Stamp};
use anyhow::{Context, Result, ensure};
use std::fs::File;
use std::path::{Path, PathBuf};

pub struct Wheel {
    pub title: &'static str,
    pub package: &'static str,
    pub version: &'static str,
    pub megabytes: u32,
    pub licence: &'static str,
    pub library: &'static str,
    sha256: &'static str,
}

/// The last release with no telemetry. Later ones start theirs as they load, and only a variable
/// stops that, which a library cannot safely set.
pub const ONNX_RUNTIME: Wheel = Wheel {
    title: "ONNX Runtime",
    package: "onnxruntime",
    version: "1.28.0",
    megabytes: 19,
    licence: "the MIT licence",
    library: "libonnxruntime.so.1.28.0",
    sha256: "a166b78ee04f3a37fa1ef82034b6a3ce96d9684e582d4d30b296de83e9998bb5",
};
pub const RTX_CUDA_13: Wheel = Wheel {
    title: "TensorRT-RTX",
    package: "tensorrt-rtx-cu13-libs",
    version: "1.7.1.116",
    megabytes: 95,
    licence: "NVIDIA's proprietary Software License Agreement (saved beside it as LICENSE.txt)",
    library: "libtensorrt_rtx.so.1",
    sha256: "e3fd45fed001240d63304e77a2d4006319b839994237cb294b6e7ad72acaabcd",
};
pub const RTX_CUDA_12: Wheel = Wheel {
    package: "tensorrt-rtx-cu12-libs",
    megabytes: 89,
    sha256: "68c2615fef1556e7721235682f460f3d78ab89df320a3f34a416367b144817a8",
    ..RTX_CUDA_13
};

/// The release that runs on a GPU outside NVIDIA's support matrix, such as an H100.
pub const RTX_1_6_CUDA_13: Wheel = Wheel {
    version: "1.6.1.120",
    megabytes: 92,
    sha256: "cb972965c8bcd58e2cdb805eb872c69fb90abdf98356b71942d9a2f8a10220cf",
    ..RTX_CUDA_13
};
pub const RTX_1_6_CUDA_12: Wheel = Wheel {
    package: RTX_CUDA_12.package,
    megabytes: 86,
    sha256: "3373b82f1e63139f99d572d28a1761cfc79ff3cf33342a1ce0b59a53fea4f01b",
    ..RTX_1_6_CUDA_13
};

impl Wheel {
    fn folder_name(&self) -> String {
        format!("{}-{}", self.package, self.version)
    }

    /// Its folder in the cache, if it is set up.
    pub fn installed(&self) -> Option<PathBuf> {
        Some(cache().ok()?.join(self.folder_name()))
            .filter(|folder| folder.join(self.library).exists())
    }

    fn download(&self, into: &Path) -> Result<PathBuf> {
        // The tags select one file whichever Python runs pip, so that its hash can be pinned.
        let tags = [
            "--python-version=3.11",
            "--implementation=cp",
            "--platform=manylinux_2_28_x86_64",
        ];
        let (mut pip, _) = tools::PIP.find()?;
        pip.args([
            "download",
            "--quiet",
            "--no-input",
            "--no-deps",
            "--only-binary=:all:",
        ])
        .args(tags);
        tools::run(
            pip.arg("--dest")
                .arg(into)
                .arg(format!("{}=={}", self.package, self.version)),
        )?;
        let wheel = files::entries(into).pop().context("pip saved no file")?;
        let found = Stamp::of(&wheel, [])?.sha256;
        ensure!(
            found == self.sha256,
            "{}: expected SHA-256 {}, found {found}",
            files::name_of(&wheel),
            self.sha256
        );
        Ok(wheel)
    }
}

impl Native {
    /// The ONNX Runtime library: `ORT_DYLIB_PATH`, or the pinned one.
    pub fn onnx_runtime(&self) -> Result<PathBuf> {
        match files::env_path("ORT_DYLIB_PATH") {
            Some(path) => files::open(&path)
                .map(|_| path)
                .context("ORT_DYLIB_PATH does not name a library"),
            None => Ok(self.wheel(&ONNX_RUNTIME)?.join(ONNX_RUNTIME.library)),
        }
    }

    /// The folder with the wheel's libraries, downloaded on first use.
    pub fn wheel(&self, wheel: &Wheel) -> Result<PathBuf> {
        cached(&wheel.folder_name(), wheel.library, |folder| {
            let what = format!(
                "{} {} (the wheel {})",
                wheel.title, wheel.version, wheel.package
            );
            ensure!(
                cfg!(all(target_os = "linux", target_arch = "x86_64")),
                "{what} is set up only on x86-64 Linux; name your own libraries with ORT_DYLIB_PATH and TENSORRT_ROOT"
            );
            self.announce(&what, wheel.megabytes, wheel.licence)?;
            let downloads = ScratchDir::inside(files::folder_of(folder))?;
            let file = wheel
                .download(downloads.path())
                .with_context(|| format!("cannot download {what}"))?;
            unpack_libraries(&file, folder).with_context(|| format!("cannot unpack {what}"))
        })
    }
}

fn unpack_libraries(wheel: &Path, folder: &Path) -> Result<()> {
    let mut archive = zip::ZipArchive::new(File::open(wheel)?)?;
    for at in 0..archive.len() {
        let mut entry = archive.by_index(at)?;
        let name = entry
            .enclosed_name()
            .map(|path| files::name_of(&path))
            .unwrap_or_default();
        if name.starts_with("lib") && name.contains(".so") || name.starts_with("LICENSE") {
            let mut out = File::create(folder.join(name))?;
            std::io::copy(&mut entry, &mut out)?;
            out.sync_data()?;
        }
    }
    Ok(())
}
