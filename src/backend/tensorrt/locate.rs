//! Finds a TensorRT installation and the headers that match it.

use super::shim;
use super::version::{Flavour, Version};
use crate::backend::driver;
use crate::backend::native::{
    Native, RTX_1_6_CUDA_12, RTX_1_6_CUDA_13, RTX_CUDA_12, RTX_CUDA_13, Wheel, tools,
};
use crate::files;
use anyhow::{Context, Result, bail, ensure};
use libloading::os::unix::{RTLD_LAZY, RTLD_LOCAL};
use std::path::{Path, PathBuf};

const SYSTEM_ROOTS: [&str; 4] = ["/usr", "/usr/local", "/usr/local/tensorrt", "/opt/tensorrt"];
/// The main library and the parser, standard first because the upstream runtime loads only its
/// plans.
const LIBRARIES: [(Flavour, &str, &str); 3] = [
    (
        Flavour::Standard,
        "libnvinfer.so.10",
        "libnvonnxparser.so.10",
    ),
    (
        Flavour::Standard,
        "libnvinfer.so.11",
        "libnvonnxparser.so.11",
    ),
    (
        Flavour::Rtx,
        "libtensorrt_rtx.so.1",
        "libtensorrt_onnxparser_rtx.so.1",
    ),
];

#[derive(Clone, Debug)]
pub struct Installation {
    pub version: Version,
    /// How it was found.
    pub origin: &'static str,
    pub library: PathBuf,
    pub parser: PathBuf,
    root: PathBuf,
}

impl Installation {
    /// Each flavour, main library and parser under `root`, without loading them.
    fn libraries_under(root: &Path) -> impl Iterator<Item = (Flavour, PathBuf, PathBuf)> + use<> {
        let multiarch = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
        let pythons = files::entries(&root.join("lib"))
            .into_iter()
            .filter(|path| files::name_of(path).starts_with("python"));
        let packages = pythons
            .flat_map(|python| ["site-packages", "dist-packages"].map(|name| python.join(name)))
            .chain([root.into()]);
        let wheels = packages.flat_map(|folder| {
            ["tensorrt_libs", "tensorrt_rtx_libs"].map(|name| folder.join(name))
        });
        let folders: Vec<PathBuf> = ["", "lib", "lib64", &multiarch]
            .into_iter()
            .map(|name| root.join(name))
            .chain(wheels)
            .collect();
        LIBRARIES
            .into_iter()
            .filter_map(move |(flavour, library, parser)| {
                let folder = folders
                    .iter()
                    .find(|folder| folder.join(library).exists())?;
                Some((
                    flavour,
                    std::path::absolute(folder.join(library)).ok()?,
                    std::path::absolute(folder.join(parser)).ok()?,
                ))
            })
    }

    /// The first TensorRT under `root`, if there is one.
    fn under(root: &Path, origin: &'static str) -> Option<Result<Self>> {
        Some(Self::of(Self::libraries_under(root).next()?, root, origin))
    }

    fn of(
        (flavour, library, parser): (Flavour, PathBuf, PathBuf),
        root: &Path,
        origin: &'static str,
    ) -> Result<Self> {
        library_version(&library, flavour).and_then(|version| {
            ensure!(
                flavour == Flavour::Rtx || version.number() >= 101_500,
                "{} is {version}; 10.15 or newer is needed",
                library.display()
            );
            ensure!(
                parser.exists(),
                "{version} in {} lacks its ONNX parser, {}",
                root.display(),
                files::name_of(&parser)
            );
            Ok(Self {
                version,
                origin,
                library,
                parser,
                root: root.into(),
            })
        })
    }

    /// The user's own TensorRT: the one named, or else one in the virtual environment or the
    /// system.
    pub fn of_user(native: &Native) -> Result<Option<Self>> {
        if native.asks_for_rtx_1_6() {
            return Ok(None);
        }
        if let Some((root, origin)) = named_root(native) {
            let found = Self::under(&root, origin).with_context(|| {
                format!("{origin}: no libnvinfer.so.10, libnvinfer.so.11 or libtensorrt_rtx.so.1 is in {} or its lib folder", root.display())
            })?;
            return found.map(Some);
        }
        let mut rtx = None;
        for (root, origin) in usual_roots() {
            match Self::under(&root, origin) {
                Some(Ok(found)) if found.version.flavour == Flavour::Standard => {
                    return Ok(Some(found));
                }
                Some(Ok(found)) => rtx = rtx.or(Some(found)),
                Some(Err(error)) => log::warn!("passing over a TensorRT: {error:#}"),
                None => {}
            }
        }
        Ok(rtx)
    }

    /// The user's TensorRT where it can build, and otherwise TensorRT-RTX from the cache.
    pub fn choose(native: &Native) -> Result<Self> {
        match Self::of_user(native)? {
            Some(found)
                if found.can_build() || matches!(found.origin, "--tensorrt" | "TENSORRT_ROOT") =>
            {
                return Ok(found);
            }
            Some(found) => log::warn!(
                "{} needs a GPU to build, and there is none; using TensorRT-RTX",
                found.version
            ),
            None => {}
        }
        Self::of_wheel(native, rtx_wheel(native))
    }

    fn of_wheel(native: &Native, wheel: &Wheel) -> Result<Self> {
        let folder = native.wheel(wheel)?;
        Self::under(&folder, "the cache").context("the cached TensorRT-RTX is incomplete")?
    }

    /// The TensorRT that can load a plan which `builder` made: the user's, or else TensorRT-RTX from
    /// the cache. One that the caller has named is never passed over.
    pub fn for_plan(native: &Native, builder: Version) -> Result<Self> {
        if native.tensorrt.is_some() {
            return Self::choose(native);
        }
        let mut fitting = Vec::new();
        for (root, origin) in named_root(native).into_iter().chain(usual_roots()) {
            let found = Self::libraries_under(&root).filter(|it| it.0 == builder.flavour);
            let found = found.filter_map(|libraries| Self::of(libraries, &root, origin).ok());
            fitting.extend(found.filter(|found| found.version.may_load(builder)));
        }
        let nearest = fitting
            .into_iter()
            .min_by_key(|it| !it.version.same_release(&builder));
        match (nearest, builder.flavour) {
            (Some(found), _) => Ok(found),
            (None, Flavour::Rtx) => Self::of_wheel(native, wheel_of(builder.is_rtx_1_6())),
            (None, Flavour::Standard) => Self::choose(native),
        }
    }

    pub fn can_build(&self) -> bool {
        self.version.flavour == Flavour::Rtx || driver::find(None).is_ok()
    }

    /// TensorRT does not notice headers of another version, and its class layouts differ.
    pub fn headers(&self, native: &Native) -> Result<PathBuf> {
        let (version, library) = (self.version, self.library.display());
        let multiarch = format!("include/{}-linux-gnu", std::env::consts::ARCH);
        // The root may be the installation's library folder.
        let parent = self
            .root
            .parent()
            .filter(|_| files::name_of(&self.root).starts_with("lib"));
        let own = std::iter::once(&*self.root)
            .chain(parent)
            .flat_map(|root| ["include", &multiarch, ""].map(|name| root.join(name)));
        let (named, advice) = (
            files::env_path("TENSORRT_INCLUDE"),
            self.how_to_get_headers(),
        );
        let candidates = named.clone().map_or_else(|| own.collect(), |it| vec![it]);
        if let Some((folder, found)) = candidates
            .iter()
            .find_map(|folder| Some((folder, Version::of_headers(folder)?)))
        {
            ensure!(
                found.same_release(&version),
                "the headers in {} are for {found}, but {library} is {version}. {advice}",
                folder.display()
            );
            return Ok(folder.clone());
        }
        ensure!(
            named.is_none(),
            "TENSORRT_INCLUDE holds no NvInferVersion.h. {advice}"
        );
        // The downloadable sets cover TensorRT-RTX and 11.4.
        if version.flavour == Flavour::Rtx || version.version[..2] == [11, 4] {
            let matches = |folder: &PathBuf| {
                Version::of_headers(folder).is_some_and(|found| found.same_release(&version))
            };
            if let Some(folder) = native.header_sets()?.into_iter().find(matches) {
                return Ok(folder);
            }
        }
        bail!("{library} is {version}, and has no headers beside it. {advice}")
    }

    fn how_to_get_headers(&self) -> String {
        let [major, minor, ..] = self.version.version;
        match self.version.flavour {
            Flavour::Rtx => {
                format!(
                    "Set TENSORRT_INCLUDE to the include folder of NVIDIA's TensorRT-RTX {major}.{minor} SDK."
                )
            }
            Flavour::Standard => format!(
                "Get the matching ones with:\n  git clone --depth 1 --branch release/{major}.{minor} https://github.com/NVIDIA/TensorRT\n  \
                 export TENSORRT_INCLUDE=\"$PWD/TensorRT/include\""
            ),
        }
    }
}

fn named_root(native: &Native) -> Option<(PathBuf, &'static str)> {
    let by_flag = native.tensorrt.clone().map(|root| (root, "--tensorrt"));
    by_flag.or_else(|| Some((files::env_path("TENSORRT_ROOT")?, "TENSORRT_ROOT")))
}

fn library_path() -> Vec<PathBuf> {
    let folders = files::env_path("LD_LIBRARY_PATH").unwrap_or_default();
    std::env::split_paths(&folders)
        .filter(|path| path.is_absolute())
        .collect()
}

fn usual_roots() -> impl Iterator<Item = (PathBuf, &'static str)> {
    let environments = ["VIRTUAL_ENV", "CONDA_PREFIX"]
        .into_iter()
        .filter_map(|name| Some((files::env_path(name)?, name)));
    let system = library_path()
        .into_iter()
        .chain(SYSTEM_ROOTS.map(PathBuf::from));
    let own = tools::PYTHON
        .get()
        .and_then(|python| python.ancestors().nth(2));
    environments
        .chain(own.map(|root| (root.into(), "Python's environment")))
        .chain(system.map(|root| (root, "system paths")))
}

/// The folder of a standard TensorRT's builder resources, unless the loader searches it. The
/// builder loads them by name alone, and a wheel puts them where no loader looks.
pub fn unseen_resources_beside(library: &Path) -> Option<PathBuf> {
    let folder = files::folder_of(library);
    let is_resource =
        |path: &PathBuf| files::name_of(path).starts_with("libnvinfer_builder_resource");
    let is_searched = library_path()
        .iter()
        .any(|searched| files::is_same_file(searched, folder));
    (!is_searched && files::entries(folder).iter().any(is_resource)).then(|| folder.into())
}

/// The same for the TensorRT that would be chosen, found without loading anything.
#[cfg(feature = "cli")]
pub fn unseen_resources(native: &Native) -> Option<PathBuf> {
    let roots: Vec<_> =
        named_root(native).map_or_else(|| usual_roots().collect(), |named| vec![named]);
    let mut found = roots
        .iter()
        .flat_map(|(root, _)| Installation::libraries_under(root));
    unseen_resources_beside(&found.find(|(flavour, ..)| *flavour == Flavour::Standard)?.1)
}

pub fn rtx_wheel(native: &Native) -> &'static Wheel {
    wheel_of(native.asks_for_rtx_1_6())
}

/// The CUDA 13 build needs a CUDA 13 driver to run plans. Either builds them with no driver.
fn wheel_of(is_1_6: bool) -> &'static Wheel {
    let is_cuda_12 = driver::find(None).is_ok_and(|gpu| gpu.cuda_major < 13);
    match (is_1_6, is_cuda_12) {
        (false, false) => &RTX_CUDA_13,
        (false, true) => &RTX_CUDA_12,
        (true, false) => &RTX_1_6_CUDA_13,
        (true, true) => &RTX_1_6_CUDA_12,
    }
}

fn library_version(path: &Path, flavour: Flavour) -> Result<Version> {
    let library = std::mem::ManuallyDrop::new(shim::open_with(path, RTLD_LAZY | RTLD_LOCAL)?);
    let mut version = [0; 4];
    for (number, part) in version.iter_mut().zip(["Major", "Minor", "Patch", "Build"]) {
        let name = format!("getInferLib{part}Version");
        // SAFETY: TensorRT declares these as `int32_t f()`, and the library is never unloaded.
        let value = unsafe {
            library
                .get::<unsafe extern "C" fn() -> i32>(name.as_bytes())
                .map(|function| function())
        };
        *number = value
            .with_context(|| format!("{} is not TensorRT: it lacks {name}", path.display()))?
            as u32;
    }
    Ok(Version { flavour, version })
}
