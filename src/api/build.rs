//! Building an engine.

use super::error::{Classify, Error};
use super::options::define::{job, options};
use super::options::rules;
use crate::artifacts::manifest::Manifest;
use crate::backend::Runtime;
use crate::backend::profile::Profile;
use crate::given::Given;
use crate::pipeline::{self, Builder, Pin};
use std::path::Path;

/// Builds a TensorRT plan, with its manifest beside it. TensorRT-RTX needs no GPU for that.
///
/// ```no_run
/// let plan = engine_build::Build::new()
///     .targets([89])
///     .profile("mel:1x80x1", "mel:1x80x400", "mel:1x80x2000")
///     .run("vocoder.onnx", "vocoder.trt")?;
/// println!("scratch: {:?}", plan.scratch_bytes);
/// # Ok::<(), engine_build::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Build {
    pub(super) runtime: Runtime,
    pub(super) builder: Builder,
    pub(super) profiles: Vec<Profile>,
    pin: Option<Pin>,
    given: Given,
}

job!(Build);

options! { it:
OWN {
    /// Refuse a model with another hash.
    "--sha256 HEX" (text()) for [Build]
    fn sha256(pin: impl AsRef<str>) { it.pin = Some(pin.as_ref().parse()?) }

    /// Rebuild even what is up to date, and replace a file of another kind.
    "--force" (switch()) for [Build]
    fn force(on: bool) { it.builder.force = on }
}
}

/// What a build made.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Plan {
    /// The compute capabilities that it runs on, such as 89.
    pub targets: Vec<u32>,
    /// The device memory that each profile needs beside the weights, where the builder said.
    pub scratch_bytes: Vec<Option<u64>>,
    /// False if the plan on disk was current, and so was kept.
    pub was_built: bool,
    pub(crate) manifest: Manifest,
}

impl Plan {
    /// The manifest that stands beside it.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(&self.manifest).unwrap_or_default()
    }
}

impl Build {
    /// For the GPU that is present, or with none for all that TensorRT-RTX serves. A graph whose
    /// input is named `latent` or `audio` gets the two usual profiles.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a profile by its least, usual and largest shapes, each written as `latent:1x256x64`.
    #[must_use]
    pub fn profile(self, min: &str, opt: &str, max: &str) -> Self {
        self.min_shapes(min).opt_shapes(opt).max_shapes(max)
    }

    /// Builds `plan` from the graph in a file, unless it is current.
    pub fn run(&self, graph: impl AsRef<Path>, plan: impl AsRef<Path>) -> Result<Plan, Error> {
        self.given.check_values().or_else_is(Error::Input)?;
        let profiles = rules::completed(&self.profiles).or_else_is(Error::Input)?;
        let (native, pin) = (&self.runtime.native, self.pin.as_ref());
        let built = pipeline::build_file(
            &self.builder,
            native,
            graph.as_ref(),
            plan.as_ref(),
            &profiles,
            pin,
        );
        let (manifest, was_built) = built.or_else_is(Error::Build)?;
        let engine = manifest.engine.clone();
        let engine = engine.ok_or(Error::Build("the manifest describes no engine".into()))?;
        Ok(Plan {
            targets: engine.targets.0,
            scratch_bytes: engine
                .profiles
                .iter()
                .map(|profile| profile.scratch_bytes)
                .collect(),
            was_built,
            manifest,
        })
    }
}
