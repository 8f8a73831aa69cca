//! An audio file to a file of latents.

use crate::artifacts::{FileKind, Outputs};
use crate::audio::{self, Conversion, Format, Reader};
use crate::codec::{Scheduler, Sequence, Tracks, latent_file};
use crate::files;
use crate::onnx::DataType;
use anyhow::{Context, Result};
use serde::Serialize;
use std::path::Path;

/// What the encode of a file made.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Encoded {
    /// One, the channels and the length.
    pub shape: [usize; 3],
    /// `float32`, or `int64` for codes.
    #[serde(rename = "type")]
    pub data_type: String,
    /// Of the audio at the codec's rate, before it was padded to whole latents.
    pub frames: usize,
    /// How the audio was converted.
    pub notes: Vec<String>,
}

pub fn run(
    encoder: &mut Scheduler,
    conversion: Conversion,
    input: &Path,
    out: &Path,
    outputs: Outputs,
) -> Result<Encoded> {
    let out = &outputs.reading([input])?.claim(out, FileKind::NPY)?;
    let codec = encoder.spec.codec;
    let format = Format::new(encoder.spec.params().sample_rate(), codec.channels)?;
    let (audio, notes) = audio::spool_for_codec(Reader::open(input)?, format, conversion)?;
    let latent = encoder
        .encode(&audio, None)
        .with_context(|| format!("cannot encode {}", input.display()))?;
    Tracks::any(codec.codebook_size)
        .check(&latent)
        .context("the encoder's output")?;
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
