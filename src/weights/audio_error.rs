//! Runs a model with and without quantised weights, on the CPU, and measures the difference.

use super::{QuantisedLayer, applied};
use crate::audio::{self, Conversion, Format, Reader};
use crate::executor::{Executor, Sizing};
use crate::files::Spool;
use crate::limiter::{Ceiling, DEFAULT_RATE};
use crate::onnx::{Index, Model};
use crate::passes::tail::{self, Ending};
use crate::passes::{dither, graft};
use crate::report::finite;
use crate::runtime::codec::{Chunking, Codec, latent_window};
use crate::runtime::windows::Window;
use crate::runtime::{Tensor, Tensors, fit_inputs};
use crate::verify::measure::Distance;
use crate::verify::with_ceiling;
use anyhow::{Context, Result, ensure};
use serde::Serialize;
use std::fmt;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// None if the output did not change at all.
    ErrorToSignalDb(Option<f64>),
    /// Samples no longer line up, so there is no error to state.
    LengthChanged {
        from: Vec<usize>,
        to: Vec<usize>,
    },
    NotFinite,
}

impl Effect {
    /// Larger is worse.
    pub fn severity(&self) -> f64 {
        if let Self::ErrorToSignalDb(level) = self { level.unwrap_or(f64::NEG_INFINITY) } else { f64::INFINITY }
    }
}

impl fmt::Display for Effect {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::ErrorToSignalDb(Some(level)) => write!(out, "{level:.2} dB"),
            Self::ErrorToSignalDb(None) => write!(out, "unchanged"),
            Self::LengthChanged { from, to } => write!(out, "the length changed from {from:?} to {to:?}"),
            Self::NotFinite => write!(out, "NaN or infinity"),
        }
    }
}

/// The latents of each file's first window.
pub fn encode(executor: &Executor, encoder: &Path, wavs: &[PathBuf], conversion: Conversion) -> Result<Vec<Tensors>> {
    let codec = Codec::default();
    let mut encoder =
        executor.open(encoder, Sizing::Latents { steps: codec.samples_per_latent, window: codec.window })?;
    let one = |path: &PathBuf| {
        let (audio, _) =
            audio::spool_for_codec(Reader::open(path)?, Format::new(DEFAULT_RATE, codec.channels)?, conversion)?;
        let start =
            Spool::holding(codec.channels, &audio.read(0..audio.rows().min(codec.window * codec.samples_per_latent))?)?;
        let latent = codec.encode(&mut *encoder, &start, Chunking::Windows)?;
        Ok(Tensors::from([(String::new(), latent_window(&latent, &Window::whole(latent.rows()))?)]))
    };
    wavs.iter().map(one).collect()
}

/// A model made fit for measuring, and the inputs to measure it on.
pub struct Rig<'a> {
    executor: &'a Executor,
    /// Without dither, and without a PCM tail, whose clip would hide error.
    pub model: Model,
    inputs: Vec<Tensors>,
    original: Vec<Tensor>,
}

impl<'a> Rig<'a> {
    pub fn new(executor: &'a Executor, model: &Model, inputs: Vec<Tensors>) -> Result<Self> {
        let mut model = model.clone();
        if let Err(reason) = dither::remove(&mut model) {
            log::debug!("random operators stay: {reason:#}");
        }
        let has_tail = matches!(tail::find(&Index::new(&model.graph), &model.graph.output[0]), Ok(Ending::Pcm(_)));
        if has_tail {
            let output = Some(model.graph.output[0].name().to_owned());
            graft::apply(&mut model, &graft::Options { noclip: true, output, ..Default::default() })?;
        }
        let inputs = inputs.into_iter().map(|inputs| with_ceiling(inputs, Ceiling::OFF)).collect();
        let mut rig = Self { executor, model, inputs, original: Vec::new() };
        rig.original = rig.first_outputs(rig.model.clone())?;
        ensure!(
            rig.original.iter().flat_map(Tensor::to_f64).any(|value| value != 0.0),
            "the model's output is silent on these inputs"
        );
        if rig.model.graph.all_nodes().any(|node| node.is_random()) {
            let again = rig.first_outputs(rig.model.clone())?;
            ensure!(
                again == rig.original,
                "the model's output is random, so no error can be measured; set its noise inputs to 0"
            );
        }
        Ok(rig)
    }

    /// Every output, for each set of inputs in turn.
    pub fn run(&self, model: Model, mut each: impl FnMut(Vec<Tensor>) -> Result<()>) -> Result<()> {
        let mut runner = self.executor.open_model(model, Sizing::Inputs(&[]))?;
        self.inputs.iter().try_for_each(|inputs| each(runner.run(&fit_inputs(&*runner, inputs)?)?))
    }

    fn first_outputs(&self, model: Model) -> Result<Vec<Tensor>> {
        let mut first = Vec::new();
        self.run(model, |outputs| {
            outputs.into_iter().next().map(|output| first.push(output)).context("the model has no output")
        })
        .map(|()| first)
    }

    pub fn effect_of(&self, layers: &[QuantisedLayer]) -> Result<Effect> {
        let mut distance = Distance::default();
        for (original, quantised) in self.original.iter().zip(self.first_outputs(applied(&self.model, layers)?)?) {
            if original.shape() != quantised.shape() {
                return Ok(Effect::LengthChanged { from: original.shape().into(), to: quantised.shape().into() });
            }
            distance.add(original.to_f64(), quantised.to_f64());
        }
        Ok(if distance.largest.is_finite() {
            Effect::ErrorToSignalDb(finite(distance.error_to_signal_db()))
        } else {
            Effect::NotFinite
        })
    }
}
