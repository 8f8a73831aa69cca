//! Finding where two models part.

use super::error::{Classify, Error};
use super::findings::findings;
use super::options::define::{job, options};
use super::options::rules::within;
use crate::backend::BackendChoice;
use crate::backend::profile::Shapes;
use crate::measure::compare::{self, Compare};
use crate::report::Status;
use anyhow::bail;
use std::path::{Path, PathBuf};

job!(Compare);

options! { it:
OWN {
    /// Compare the outputs of the nodes with such names too; * and ? are wildcards.
    "--tap PATTERN" (text().several()) for [Compare]
    fn tap(pattern: impl Into<String>) { it.taps.push(pattern.into()) }

    /// The inputs' values [default: seeded noise].
    "--inputs FILE.npz" (path().or(&["load-inputs"])) for [Compare]
    fn inputs(file: impl Into<PathBuf>) { it.inputs = Some(file.into()) }

    /// A shape for seeded noise, such as latent:1x256x8.
    "--shape NAME:SHAPE" (text().several()) for [Compare]
    fn shape(shapes: impl AsRef<str>) { it.shapes.0.extend(shapes.as_ref().parse::<Shapes>()?.0) }

    /// Save the inputs, as .npz or .npy.
    "--save-inputs FILE" (path()) for [Compare]
    fn save_inputs(file: impl Into<PathBuf>) { it.save_inputs = Some(file.into()) }

    /// Save the outputs and taps of A, as .npz or .npy.
    "--save-outputs FILE" (path()) for [Compare]
    fn save_outputs(file: impl Into<PathBuf>) { it.save_outputs = Some(file.into()) }

    /// What runs both sides, or A and B in turn, such as cpu,tensorrt.
    "--backend BACKEND" (backends().together()) for [Compare]
    fn backends(choices: impl AsRef<[BackendChoice]>) {
        it.backends = Some(match *choices.as_ref() {
            [both] => [both; 2],
            [a, b] => [a, b],
            _ => bail!("expected one or two values"),
        })
    }

    /// The absolute tolerance [default: 0.00001].
    "--atol X" (number()) for [Compare]
    fn atol(tolerance: f64) { it.tolerance.absolute = within(tolerance, 0.0..=f64::INFINITY)? }

    /// The tolerance relative to A [default: 0.00001].
    "--rtol X" (number()) for [Compare]
    fn rtol(tolerance: f64) { it.tolerance.relative = within(tolerance, 0.0..=f64::INFINITY)? }
}
}

findings! {
    /// What a [`Compare`] found.
    Comparison(compare::Comparison)
}

impl Comparison {
    /// Whether every tensor agrees.
    pub fn passed(&self) -> bool {
        self.0.verdict == Status::Pass
    }
}

impl Compare {
    /// On seeded noise, with tolerances of 0.00001.
    pub fn new() -> Self {
        Self::default()
    }

    /// `a` is a graph or a plan, and `b` may also be saved outputs. With no `b`, `a` on the CPU is
    /// compared with itself on the GPU.
    pub fn run(&self, a: impl AsRef<Path>, b: Option<&Path>) -> Result<Comparison, Error> {
        self.check().or_else_is(Error::Input)?;
        self.compared(a.as_ref(), b)
            .map(Comparison)
            .or_else_is(Error::Run)
    }

    fn check(&self) -> anyhow::Result<()> {
        self.given.check_values()?;
        if self.backends == Some([BackendChoice::Cpu; 2]) {
            self.given
                .refuse(&["--plugin"], "the models run on the CPU")?;
        }
        self.given.refuse_beside("--inputs", &["--shape"])
    }
}
