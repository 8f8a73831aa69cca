//! Quantises a model, measures what that does, and writes the results.

use super::audio_error::Rig;
use super::c::{Normalisation, Program};
use super::effect::Effect;
use super::layers::{self, QuantisedLayer};
use super::tiers::Tier;
use crate::artifacts::{FileKind, Member, Outputs, Overrides};
use crate::audio::{self, Conversion, Format, Reader};
use crate::backend::{Backend, BackendChoice, Cpu, Runtime, Tensors, arrays};
use crate::codec::{Chunking, Models, Planar, Sequence, Tracks};
use crate::given::Given;
use crate::onnx::Model;
use crate::passes::opset;
use crate::remedy::Remedy;
use crate::{files, progress};
use anyhow::{Context, Result};
use serde::Serialize;
use std::path::{Path, PathBuf};

const C_SOURCE: FileKind = FileKind {
    name: "C code",
    extensions: &["c", "h"],
    starts: &[],
};

/// Quantises a model's weights, and measures what that does to the audio.
#[derive(Clone, Debug, Default)]
pub struct Weights {
    pub(crate) tier: Tier,
    /// Patterns for the layers' names. None means all.
    pub(crate) layers: Vec<String>,
    pub(crate) wavs: Vec<PathBuf>,
    pub(crate) encoder: Option<PathBuf>,
    pub(crate) conversion: Conversion,
    pub(crate) inputs: Vec<PathBuf>,
    pub(crate) output: Option<String>,
    pub(crate) skips_ranking: bool,
    pub(crate) out: Option<PathBuf>,
    pub(crate) c_folder: Option<PathBuf>,
    pub(crate) input_mean: Option<f64>,
    pub(crate) input_deviation: Option<f64>,
    pub(crate) runtime: Runtime,
    pub(crate) outputs: Outputs,
    pub(crate) given: Given,
}

#[derive(Serialize)]
pub struct Study {
    format: u32,
    pub tier: Tier,
    pub layers: Vec<QuantisedLayer>,
    /// Of all the layers together.
    pub audio: Option<Effect>,
    pub most_sensitive: Vec<String>,
    pub c_functions: Vec<String>,
    pub notes: Vec<String>,
}

impl Weights {
    pub(crate) fn study(&self, path: &Path) -> Result<Study> {
        let (mut model, cpu) = (Model::load(path)?, Cpu::new(&self.runtime.native));
        opset::make_supported(&mut model)?;
        let outputs = self.outputs.clone().reading(model.source_paths())?;
        let mut outputs = outputs.reading(self.wavs.iter().chain(&self.inputs))?;
        let out = self
            .out
            .as_ref()
            .map(|out| outputs.claim(out, FileKind::GRAPH))
            .transpose()?;
        for file in self
            .c_folder
            .iter()
            .flat_map(|it| Program::FILES.map(|name| it.join(name)))
        {
            outputs.claim(&file, C_SOURCE)?;
        }
        let mut inputs: Vec<Tensors> = self
            .inputs
            .iter()
            .map(|path| arrays::load(path))
            .collect::<Result<_>>()?;
        let (latents, encoder_files) = self.first_windows(path)?;
        inputs.extend(latents);
        outputs.reading(encoder_files)?;

        let mut layers = layers::quantise(&model, self.tier, &self.layers)?;
        let (mut program, mut audio, mut most_sensitive) = (None, None, Vec::new());
        if !inputs.is_empty() {
            let rig = Rig::new(&cpu, &model, self.output.as_deref(), inputs)?;
            if let Some(folder) = &self.c_folder {
                let first = Normalisation {
                    mean: self.input_mean.unwrap_or(Normalisation::NONE.mean),
                    deviation: self
                        .input_deviation
                        .unwrap_or(Normalisation::NONE.deviation),
                };
                program = Some((Program::new(&rig, &layers, first)?, folder));
            }
            audio = Some(rig.effect_of(&layers)?);
            if !self.skips_ranking {
                most_sensitive = rank(&rig, &mut layers)?;
            }
        }

        if let Some(out) = &out {
            layers::applied(&model, &layers)?.save(out)?;
        }
        let mut c_functions = Vec::new();
        if let Some((program, folder)) = program {
            program.write(folder)?;
            c_functions.extend(program.functions().map(String::from));
        }
        Ok(Study {
            format: 1,
            tier: self.tier,
            layers,
            audio,
            most_sensitive,
            c_functions,
            notes: cpu.take_notes(),
        })
    }

    /// The latents of each audio file's first window, and the encoder's files.
    fn first_windows(&self, model: &Path) -> Result<(Vec<Tensors>, Vec<PathBuf>)> {
        if self.wavs.is_empty() {
            return Ok(Default::default());
        }
        let neighbour = files::name_of(model)
            .strip_prefix("dec")
            .map(|rest| model.with_file_name(format!("enc{rest}")));
        let path = self
            .encoder
            .clone()
            .or(neighbour.filter(|path| path.exists()));
        let path = path.context(Remedy::GiveEncoder.cures("audio needs an encoder"))?;
        let runtime = Runtime {
            choice: BackendChoice::Cpu,
            ..self.runtime.clone()
        };
        let models = Models::of_file(&path, Member::Encoder, &Overrides::default(), &runtime)?;
        let (codec, mut encoder) = (
            models.spec.codec,
            models.scheduler(Member::Encoder, Chunking::Windows)?,
        );
        let format = Format::new(models.spec.params().sample_rate(), codec.channels)?;
        let first_window = |path: &PathBuf| {
            let (audio, _) = audio::spool_for_codec(Reader::open(path)?, format, self.conversion)?;
            let start =
                audio.stretch(0..audio.rows().min(codec.window * codec.samples_per_latent))?;
            let latent = encoder.encode(&Planar(start.view()), None)?;
            Tracks::any(None).inputs(&latent, 0..latent.rows())
        };
        Ok((
            self.wavs.iter().map(first_window).collect::<Result<_>>()?,
            models.files(),
        ))
    }
}

/// Measures each layer alone, and returns their names with the most harmful first.
fn rank(rig: &Rig, layers: &mut [QuantisedLayer]) -> Result<Vec<String>> {
    let (total, mut ranked) = (layers.len(), Vec::new());
    for (done, layer) in layers.iter_mut().enumerate() {
        progress::step("measuring each layer alone", done, total);
        let effect = rig.effect_of(std::slice::from_ref(layer))?;
        ranked.push((layer.audio.insert(effect).severity(), layer.name.clone()));
    }
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    Ok(ranked.into_iter().map(|(_, name)| name).collect())
}
