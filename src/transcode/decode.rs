//! A file of latents to WAVs.

use crate::artifacts::{FileKind, Output, Outputs};
use crate::audio::{Format, SampleFormat, WavWriter};
use crate::backend::call::View;
use crate::backend::{arrays, stage};
use crate::codec::{Chunking, Piece, Scheduler, Sequence, latent_file};
use crate::files;
use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, sync_channel};

/// One WAV of a decode.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Written {
    /// Where it is.
    pub path: PathBuf,
    /// The length of its latent.
    pub latents: usize,
    /// The samples in each channel.
    pub frames: usize,
    /// The samples in each frame.
    pub channels: usize,
}

/// What the decode of a file made.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Decoded {
    /// One for each entry of the batch.
    pub files: Vec<Written>,
    /// For a decode in chunks: the frames by which the audio trails the latents.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_frames: Option<usize>,
    /// The process's time so far in loading and running models, inside ONNX Runtime or TensorRT.
    pub seconds_in_runner: f64,
}

pub fn run(
    decoder: &mut Scheduler,
    latents: &Path,
    out: &Path,
    outputs: Outputs,
) -> Result<Decoded> {
    let Ok(tracks) = decoder.tracks().cloned() else {
        return in_one_call(decoder, latents, out, outputs);
    };
    let batch = latent_file::open(latents, &tracks)?;
    ensure!(
        batch.len() == 1 || !files::is_stdout(out),
        "a batch of {} needs a file name, since it gives a WAV each",
        batch.len()
    );
    let mut outputs = outputs.reading([latents])?;
    let claim = |entry| match batch.len() {
        1 => outputs.claim(out, FileKind::WAV),
        _ => outputs.claim(&numbered(out, entry), FileKind::WAV),
    };
    let paths: Vec<Output> = (0..batch.len()).map(claim).collect::<Result<_>>()?;
    let is_chunked = matches!(decoder.chunking, Chunking::Chunks(_));
    let latency_frames = is_chunked.then(|| decoder.latency()).transpose()?;
    let _swept = (batch.len() > 1).then(|| files::Swept::once(files::folder_of(out)));
    let written = batch
        .iter()
        .zip(&paths)
        .map(|(latent, path)| to_wav(decoder, latent, path));
    Ok(Decoded {
        files: written.collect::<Result<_>>()?,
        latency_frames,
        seconds_in_runner: stage::seconds_in_runners(),
    })
}

/// For a decoder with several inputs, where nothing says which of them run along time.
fn in_one_call(
    decoder: &mut Scheduler,
    inputs: &Path,
    out: &Path,
    outputs: Outputs,
) -> Result<Decoded> {
    let path = outputs.reading([inputs])?.claim(out, FileKind::WAV)?;
    ensure!(
        !matches!(decoder.chunking, Chunking::Chunks(_)),
        "nothing says which of the decoder's inputs run along time, so it cannot take chunks"
    );
    let audio = decoder.call(arrays::load(inputs)?, None)?;
    let &[1, frames, channels] = audio.shape() else {
        bail!(
            "expected one signal, and the audio has the shape {:?}",
            audio.shape()
        );
    };
    let (format, rate) = (decoder.format(), decoder.spec.params().sample_rate());
    let piece = Piece {
        audio: View::of(&audio),
        keep: 0..frames,
        format,
    };
    let mut writer = WavWriter::create(
        &path,
        Format::new(rate, channels)?,
        format,
        Some(frames as u64),
    )?;
    writer.write_values(&piece.values()?)?;
    writer.finish()?;
    let (path, latents) = (
        path.to_path_buf(),
        frames / decoder.spec.codec.samples_per_latent,
    );
    Ok(Decoded {
        files: vec![Written {
            path,
            latents,
            frames,
            channels,
        }],
        latency_frames: None,
        seconds_in_runner: stage::seconds_in_runners(),
    })
}

/// `take.wav` becomes `take-0.wav`.
fn numbered(path: &Path, number: usize) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(format!("-{number}."));
    name.push(path.extension().unwrap_or("wav".as_ref()));
    path.with_file_name(name)
}

/// One window is written while the next is decoded, so the runner never waits for the disk.
fn to_wav(decoder: &mut Scheduler, latent: &dyn Sequence, path: &Output) -> Result<Written> {
    let rate = decoder.spec.params().sample_rate();
    let (sender, pieces) = sync_channel(0);
    let expected_frames = (latent.length() * decoder.spec.codec.samples_per_latent) as u64;
    let (samples, mut frames) = (decoder.format(), 0);
    let (decoded, written) = std::thread::scope(|scope| {
        let writing = scope.spawn(|| write_pieces(pieces, path, rate, samples, expected_frames));
        let decoded = decoder.decode(latent, None, |piece| {
            let samples = Samples::of(&piece).with_context(|| format!("from frame {frames} on"))?;
            frames += piece.keep.len();
            sender
                .send((piece.channels(), samples))
                .ok()
                .context("the writer has stopped")
        });
        drop(sender);
        (
            decoded,
            writing
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        )
    });
    let (written, ()) = (written?, decoded?);
    let (writer, channels) = written.context("the decoder made no audio")?;
    writer.finish()?;
    Ok(Written {
        path: path.to_path_buf(),
        latents: latent.length(),
        frames,
        channels,
    })
}

/// A piece's samples, copied out of the runner's memory.
enum Samples {
    /// The usual format, which goes to the file as it is.
    Pcm(Vec<i16>),
    Values(Vec<f32>),
}

impl Samples {
    fn of(piece: &Piece) -> Result<Self> {
        if piece.format != SampleFormat::S16 {
            return piece.values().map(Self::Values);
        }
        let mut pcm = vec![0; piece.kept_samples()];
        piece.write(&mut pcm).map(|()| Self::Pcm(pcm))
    }
}

/// Each piece comes with its channels. Returns the unfinished file with those, unless none came.
fn write_pieces(
    pieces: Receiver<(usize, Samples)>,
    path: &Path,
    rate: u32,
    format: SampleFormat,
    expected_frames: u64,
) -> Result<Option<(WavWriter, usize)>> {
    let mut open = None;
    for (channels, samples) in pieces {
        let (writer, _) = match &mut open {
            Some(open) => open,
            None => {
                let layout = Format::new(rate, channels)?;
                let writer = WavWriter::create(path, layout, format, Some(expected_frames))?;
                open.insert((writer, channels))
            }
        };
        match samples {
            Samples::Pcm(pcm) => writer.write(&pcm),
            Samples::Values(values) => writer.write_values(&values),
        }?;
    }
    Ok(open)
}
