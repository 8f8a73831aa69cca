//! Quantising weights.

use super::error::{Classify, Error};
use super::findings::findings;
use super::options::define::{AUDIO, job, options};
use crate::weights::{self, Tier, Weights};
use anyhow::ensure;
use std::path::{Path, PathBuf};

job!(Weights);

options! { it:
OWN {
    /// The form of the weights.
    "--tier TIER"
    (one_of(&[
        ("int8", Tier::Int8, "Symmetric, with a scale per output channel"),
        ("fp8", Tier::Fp8, "E4M3, with a scale per output channel"),
        ("pot5", Tier::Pot5, "The levels -8, -1, 0, 1 and 8, with one scale per layer"),
    ]).with(|it| it.is_required = true))
    for [Weights]
    fn tier(tier: Tier) { it.tier = tier }

    /// Only the layers with such names; * and ? are wildcards.
    "--layers PATTERN" (text().several()) for [Weights]
    fn layers(pattern: impl Into<String>) { it.layers.push(pattern.into()) }

    /// The quantised graph to write.
    "--out OUT.onnx" (path().with(|it| it.short = Some('o'))) for [Weights]
    fn out(file: impl Into<PathBuf>) { it.out = Some(file.into()) }

    /// Measure a SAME decoder on the first 256 latents of this audio.
    "--wav FILE" (path().several()) for [Weights]
    fn audio(file: impl Into<PathBuf>) { it.wavs.push(file.into()) }

    /// The encoder for --wav [default: MODEL's neighbour, with enc for dec in its name].
    "--encoder E" (path()) for [Weights]
    fn encoder(file: impl Into<PathBuf>) { it.encoder = Some(file.into()) }

    /// Measure on these values of the model's inputs.
    "--inputs FILE.npz" (path().several()) for [Weights]
    fn inputs(file: impl Into<PathBuf>) { it.inputs.push(file.into()) }

    /// Skip the ranking, which runs the model once for each layer.
    "--no-ranking" (switch()) for [Weights]
    fn no_ranking(on: bool) { it.skips_ranking = on }

    /// Write the pot5 layers as pot5.c and pot5.h, calibrated on --wav or --inputs.
    "--emit-c DIR" (path()) for [Weights]
    fn emit_c(folder: impl Into<PathBuf>) { it.c_folder = Some(folder.into()) }

    /// The mean that was taken off the first layer's input; the C code then takes the raw input
    /// [default: 0].
    "--input-mean X" (number().signed()) for [Weights]
    fn input_mean(mean: f64) { it.input_mean = Some(mean) }

    /// The deviation that the first layer's input was divided by [default: 1].
    "--input-std X" (number()) for [Weights]
    fn input_std(deviation: f64) { it.input_deviation = Some(deviation) }
}
}

findings! {
    /// What quantised [`Weights`] cost.
    Study(weights::Study)
}

impl Weights {
    /// For every layer.
    pub fn new(tier: Tier) -> Self {
        Self::default().tier(tier)
    }

    /// Quantises an ONNX model, and measures it on the CPU.
    pub fn run(&self, model: impl AsRef<Path>) -> Result<Study, Error> {
        self.check().or_else_is(Error::Input)?;
        self.study(model.as_ref())
            .map(Study)
            .or_else_is(Error::Model)
    }

    fn check(&self) -> anyhow::Result<()> {
        let given = &self.given;
        given.check_values()?;
        ensure!(
            self.c_folder.is_none() || self.tier == Tier::Pot5,
            "--emit-c needs --tier pot5"
        );
        given.require(&["--encoder", AUDIO], &["--wav"])?;
        given.require(&["--emit-c", "--output"], &["--wav", "--inputs"])?;
        given.require(&["--input-mean", "--input-std"], &["--emit-c"])
    }
}
