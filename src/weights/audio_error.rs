//! Runs a model with and without quantised weights, on the CPU, and measures the difference.

use super::{QuantisedLayer, applied};
use crate::audio::{self, Conversion, Format, Reader};
use crate::executor::{Executor, Sizing};
use crate::files::Spool;
use crate::limiter::{Ceiling, DEFAULT_RATE};
use crate::onnx::{Index, Model, Node};
use crate::passes::record::Record;
use crate::passes::tail::{self, Ending};
use crate::passes::{dither, taps};
use crate::report::finite;
use crate::runtime::codec::{Chunking, Codec, latent_window, run_for_first};
use crate::runtime::windows::Window;
use crate::runtime::{Runner, Tensor, Tensors, fit_inputs};
use crate::verify::measure::Distance;
use crate::verify::with_ceiling;
use anyhow::{Result, ensure};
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
    /// Without dither. Its first output is the audio before any clip or limiter, which would hide error.
    pub model: Model,
    inputs: Vec<Tensors>,
    original: Vec<Tensor>,
}

impl<'a> Rig<'a> {
    pub fn new(executor: &'a Executor, model: &Model, output: Option<&str>, inputs: Vec<Tensors>) -> Result<Self> {
        let mut model = model.clone();
        if let Err(reason) = dither::remove(&mut model) {
            log::debug!("random operators stay: {reason:#}");
        }
        put_raw_audio_first(&mut model, output)?;
        let inputs: Vec<Tensors> = inputs.into_iter().map(|inputs| with_ceiling(inputs, Ceiling::OFF)).collect();
        // Two sessions may draw the same noise, so the repeat is on one.
        let mut runner = executor.open_model(model.clone(), Sizing::Inputs(&[]))?;
        let original = first_outputs(&mut *runner, &inputs)?;
        ensure!(
            original.iter().flat_map(Tensor::to_f64).any(|value| value != 0.0),
            "the model's output is silent on these inputs"
        );
        ensure!(
            !model.all_nodes().any(Node::is_random) || first_outputs(&mut *runner, &inputs)? == original,
            "the model's output is random, so no error can be measured; set its noise inputs to 0"
        );
        Ok(Self { executor, model, inputs, original })
    }

    /// Every output, for each set of inputs in turn.
    pub fn run(&self, model: Model, mut each: impl FnMut(Vec<Tensor>) -> Result<()>) -> Result<()> {
        let mut runner = self.executor.open_model(model, Sizing::Inputs(&[]))?;
        self.inputs.iter().try_for_each(|inputs| each(runner.run(&fit_inputs(&*runner, inputs)?)?))
    }

    pub fn effect_of(&self, layers: &[QuantisedLayer]) -> Result<Effect> {
        let mut runner = self.executor.open_model(applied(&self.model, layers)?, Sizing::Inputs(&[]))?;
        let mut distance = Distance::default();
        for (original, quantised) in self.original.iter().zip(first_outputs(&mut *runner, &self.inputs)?) {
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

fn first_outputs(runner: &mut dyn Runner, sets: &[Tensors]) -> Result<Vec<Tensor>> {
    sets.iter().map(|inputs| fit_inputs(runner, inputs).and_then(|inputs| run_for_first(runner, &inputs))).collect()
}

fn put_raw_audio_first(model: &mut Model, output: Option<&str>) -> Result<()> {
    let output = tail::choose_output(&model.graph, output)?.clone();
    let index = Index::new(&model.graph);
    let splice = match tail::find(&index, &output) {
        Ok(Ending::Pcm(tail)) => Some(tail.splice.to_owned()),
        Ok(Ending::Float) => tail::clip_before(&index, output.name()).map(|clip| clip.input_at(0).into()),
        Err(reason) => index.producer(output.name()).and_then(Record::of).map(|record| record.splice).or_else(|| {
            log::warn!("the error is measured after the model's own clip or limiter: {reason:#}");
            None
        }),
    };
    let raw = splice.map(|splice| taps::expose(model, &[("raw".into(), splice)])).transpose()?;
    let first = raw.iter().flatten().next().map_or(output.name(), String::as_str);
    model.graph.output.sort_by_key(|output| output.name() != first);
    Ok(())
}
