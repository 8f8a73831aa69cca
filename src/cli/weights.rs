//! `engine-build weights`.

use super::console::{self, table};
use super::options::gain;
use crate::audio::Conversion;
use crate::executor::Executor;
use crate::files;
use crate::onnx::Model;
use crate::report::decibels;
use crate::runtime::native::Native;
use crate::runtime::{Tensors, npy};
use crate::weights::audio_error::{self, Effect, Rig};
use crate::weights::c::{Normalisation, Program};
use crate::weights::{self, QuantisedLayer, Tier};
use anyhow::{Context, Result, ensure};
use clap::Args;
use std::path::PathBuf;

const MOST_RANKED: usize = 5;

#[derive(Args)]
#[group(id = "weights")]
pub struct Arguments {
    #[arg(value_name = "MODEL")]
    model: PathBuf,
    /// The form of the weights
    #[arg(long, value_enum)]
    tier: Tier,
    /// Only the layers with such names; * and ? are wildcards
    #[arg(long, value_name = "PATTERN")]
    layers: Vec<String>,
    /// The quantised graph to write
    #[arg(short, long, value_name = "OUT.onnx")]
    out: Option<PathBuf>,
    /// Measure a SAME decoder on the first 256 latents of this audio
    #[arg(long, value_name = "FILE")]
    wav: Vec<PathBuf>,
    /// The encoder for --wav [default: MODEL's neighbour, with enc for dec in its name]
    #[arg(long, value_name = "E", requires = "wav")]
    encoder: Option<PathBuf>,
    /// A gain on --wav
    #[arg(long, value_name = "X", allow_hyphen_values = true, default_value_t = 0.0, value_parser = gain)]
    gain_db: f64,
    /// Average the channels of a --wav that has more than two
    #[arg(long)]
    downmix: bool,
    /// Measure on these values of the model's inputs
    #[arg(long, value_name = "FILE.npz")]
    inputs: Vec<PathBuf>,
    /// The audio output, where there are several
    #[arg(long, value_name = "NAME")]
    output: Option<String>,
    /// Skip the ranking, which runs the model once for each layer
    #[arg(long)]
    no_ranking: bool,
    /// Write the pot5 layers as pot5.c and pot5.h, calibrated on --wav or --inputs
    #[arg(long, value_name = "DIR")]
    emit_c: Option<PathBuf>,
    /// The mean that was taken off the first layer's input; the C code then takes the raw input
    #[arg(long, value_name = "X", allow_hyphen_values = true, default_value_t = 0.0, requires = "emit_c")]
    input_mean: f64,
    /// The deviation that it was divided by
    #[arg(long, value_name = "X", default_value_t = 1.0, requires = "emit_c", alias = "input-deviation")]
    input_std: f64,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments, native: &Native) -> Result<()> {
    let Arguments { tier, out, emit_c, .. } = arguments;
    ensure!(emit_c.is_none() || *tier == Tier::Pot5, "--emit-c needs --tier pot5");
    let (model, executor) = (Model::load(&arguments.model)?, Executor::cpu(native));
    out.iter().try_for_each(|out| model.refuse_side_file(out))?;
    let inputs = arguments.inputs(&executor)?;
    ensure!(emit_c.is_none() || !inputs.is_empty(), "--emit-c needs --wav or --inputs to calibrate on");
    let mut layers = weights::quantise(&model, *tier, &arguments.layers)?;

    let rig =
        (!inputs.is_empty()).then(|| Rig::new(&executor, &model, arguments.output.as_deref(), inputs)).transpose()?;
    let first = Normalisation { mean: arguments.input_mean, deviation: arguments.input_std };
    let program = rig.as_ref().filter(|_| emit_c.is_some()).map(|rig| Program::new(rig, &layers, first)).transpose()?;
    let effect = rig.as_ref().map(|rig| rig.effect_of(&layers)).transpose()?;
    if let Some(rig) = rig.filter(|_| !arguments.no_ranking) {
        for layer in &mut layers {
            log::info!(target: crate::progress::STATUS, "measuring {} alone", layer.name);
            layer.audio = Some(rig.effect_of(std::slice::from_ref(layer))?);
        }
    }
    out.iter().try_for_each(|out| weights::applied(&model, &layers)?.save(out))?;
    program.iter().zip(emit_c).try_for_each(|(program, folder)| program.write(folder))?;

    let mut ranked: Vec<(&str, &Effect)> =
        layers.iter().filter_map(|layer| Some((layer.name.as_str(), layer.audio.as_ref()?))).collect();
    ranked.sort_by(|a, b| b.1.severity().total_cmp(&a.1.severity()));
    let (functions, notes): (Vec<&str>, _) =
        (program.iter().flat_map(Program::functions).collect(), executor.take_notes());
    if arguments.json {
        let ranking: Vec<&str> = ranked.iter().map(|(name, _)| *name).collect();
        return console::print_json(&serde_json::json!({
            "format": 1, "tier": tier, "layers": layers, "audio": effect, "most_sensitive": ranking, "c_functions": functions, "notes": notes,
        }));
    }
    let mut lines = layer_table(&layers);
    lines.extend(
        effect.map(|effect| format!("Audio against the original, all layers together ({}): {effect}", executor.name())),
    );
    lines.extend(notes.iter().map(|note| format!("Note: {note}")));
    lines.extend(
        (1..=MOST_RANKED)
            .zip(ranked)
            .map(|(place, (name, effect))| format!("Most sensitive {place}: {name} ({effect})")),
    );
    lines.extend(out.iter().map(|out| format!("wrote {}", out.display())));
    lines.extend(
        emit_c
            .iter()
            .map(|folder| format!("wrote {} functions to {}", functions.len(), folder.join("pot5.c").display())),
    );
    console::print_lines(&lines)
}

impl Arguments {
    fn inputs(&self, executor: &Executor) -> Result<Vec<Tensors>> {
        let mut sets: Vec<Tensors> = self.inputs.iter().map(|path| npy::load(path)).collect::<Result<_>>()?;
        if !self.wav.is_empty() {
            let neighbour = files::name_of(&self.model)
                .strip_prefix("dec")
                .map(|rest| self.model.with_file_name(format!("enc{rest}")));
            let encoder = self
                .encoder
                .clone()
                .or(neighbour.filter(|path| path.exists()))
                .context("--wav needs an encoder; pass --encoder, or give --inputs")?;
            sets.extend(audio_error::encode(
                executor,
                &encoder,
                &self.wav,
                Conversion { gain_db: self.gain_db, downmix: self.downmix },
            )?);
        }
        Ok(sets)
    }
}

fn layer_table(layers: &[QuantisedLayer]) -> Vec<String> {
    let head =
        ["layer", "shape", "bytes before", "after", "weight error", "forced +1", "audio error alone"].map(String::from);
    let rows = layers.iter().map(|layer| {
        let (forced, audio) =
            (layer.forced_ones.map(|count| count.to_string()), layer.audio.as_ref().map(Effect::to_string));
        let [forced, audio] = [forced, audio].map(|cell| cell.unwrap_or("-".into()));
        [
            layer.name.clone(),
            format!("{:?}", layer.shape),
            layer.original_bytes.to_string(),
            layer.bytes.to_string(),
            decibels(layer.weight_error_db),
            forced,
            audio,
        ]
    });
    let total = |bytes: fn(&QuantisedLayer) -> u64| layers.iter().map(bytes).sum::<u64>();
    let mut lines = table([head].into_iter().chain(rows));
    lines.push(format!(
        "{} layers: {} bytes become {}",
        layers.len(),
        total(|layer| layer.original_bytes),
        total(|layer| layer.bytes)
    ));
    lines
}
