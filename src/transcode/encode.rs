//! An audio file to a file of latents.

use crate::audio::{self, Conversion, Format, Reader};
use crate::codec::{Chunking, Sequence, check_latent, latent_file};
use crate::files;
use crate::onnx::DataType;
use crate::pipeline::Models;
use anyhow::{Context, Result};
use serde::Serialize;
use std::path::{Path, PathBuf};

#[derive(Serialize)]
pub struct Encoded {
    pub shape: [usize; 3],
    #[serde(rename = "type")]
    pub data_type: String,
    /// Of the audio at the codec's rate, before it was padded to whole latents.
    pub frames: usize,
    pub notes: Vec<String>,
}

pub fn run(
    models: &Models,
    chunking: Chunking,
    conversion: Conversion,
    input: &Path,
    out: &Path,
) -> Result<Encoded> {
    files::refuse_folder(out)?;
    files::refuse_overwriting(
        &[out],
        models.files.iter().map(PathBuf::as_path).chain([input]),
    )?;
    let format = Format::new(models.params.sample_rate(), models.codec.channels)?;
    let (audio, notes) = audio::spool_for_codec(Reader::open(input)?, format, conversion)?;
    let mut encoder = models.encoder(chunking)?;
    let latent = encoder
        .encode(&audio, None)
        .with_context(|| format!("cannot encode {}", input.display()))?;
    check_latent(&latent, &models.codec).context("the encoder's output")?;
    let data_type = if encoder.emits_codes() {
        DataType::I64
    } else {
        DataType::F32
    };
    latent_file::save(
        if files::is_stdout(out) {
            Path::new("/dev/stdout")
        } else {
            out
        },
        &latent,
        data_type,
    )?;
    Ok(Encoded {
        shape: [1, latent.width(), latent.length()],
        data_type: data_type.to_string(),
        frames: audio.rows(),
        notes,
    })
}
