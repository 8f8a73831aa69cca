//! One reader for every format, chosen by content.

use super::input::Input;
use super::unsupported::Unsupported;
use super::{Format, compressed, tags, wav};
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::fs::File;
use std::io;
use std::path::Path;

enum FormatReader {
    Wav(wav::WavReader),
    Compressed(Box<compressed::CompressedReader>),
}

const STANDARD_INPUT: &str = "standard input";

/// Streams the samples of an audio file.
pub struct Reader {
    pub name: String,
    pub format: Format,
    /// An estimate, where the header and the file's size allow one.
    pub expected_frames: Option<u64>,
    /// What was wrong with the file and has been recovered from. Complete once it is read.
    pub warnings: Vec<String>,
    decoder: FormatReader,
    piece: Vec<f32>,
    frames_read: u64,
}

impl Reader {
    /// `-` is standard input.
    pub fn open(path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            return Self::from_input(STANDARD_INPUT, Input::new(io::stdin(), None));
        }
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let kind = file.metadata()?;
        ensure!(
            !kind.is_dir(),
            "{} is a folder, not an audio file",
            path.display()
        );
        Self::from_input(
            &path.display().to_string(),
            Input::new(file, kind.is_file().then_some(kind.len())),
        )
    }

    pub(super) fn from_input(name: &str, input: Input) -> Result<Self> {
        let with_remedy = |error: anyhow::Error| match error.downcast_ref::<Unsupported>() {
            Some(kind) => {
                anyhow!(kind.with_remedy(if name == STANDARD_INPUT { "-" } else { name }))
            }
            None => error,
        };
        let detected = detect(input);
        // Raw samples can pass for the start of an MP3, but never for a WAV.
        let is_wav = matches!(detected, Ok((FormatReader::Wav(_), _)));
        let detected = match super::unsupported::headerless(name).filter(|_| !is_wav) {
            Some(advice) => Err(anyhow!(advice)),
            None => detected.map_err(with_remedy),
        };
        let (decoder, format) = detected.with_context(|| format!("cannot read {name}"))?;
        let expected_frames = match &decoder {
            FormatReader::Wav(decoder) => decoder.expected_frames(),
            FormatReader::Compressed(decoder) => decoder.declared_frames,
        };
        format
            .check_length(expected_frames.unwrap_or(0))
            .with_context(|| format!("cannot read {name}"))?;
        Ok(Self {
            name: name.into(),
            format,
            expected_frames,
            warnings: Vec::new(),
            decoder,
            piece: Vec::new(),
            frames_read: 0,
        })
    }

    /// The next run of whole frames, or None at the end.
    pub fn next_piece(&mut self) -> Result<Option<&mut [f32]>> {
        let known_warnings = self.warnings.len();
        self.fill()
            .with_context(|| format!("cannot read {}", self.name))?;
        self.warnings[known_warnings..]
            .iter()
            .for_each(|warning| log::warn!("{}: {warning}", self.name));
        Ok(Some(&mut self.piece[..]).filter(|piece| !piece.is_empty()))
    }

    fn fill(&mut self) -> Result<()> {
        match &mut self.decoder {
            FormatReader::Wav(decoder) => decoder.read(&mut self.piece, &mut self.warnings)?,
            FormatReader::Compressed(decoder) => {
                decoder.read(&mut self.piece, &mut self.warnings)?
            }
        }
        let Format { rate, channels, .. } = self.format;
        if let Some(at) = super::first_non_finite(&self.piece) {
            let frame = self.frames_read + (at / channels) as u64;
            let seconds = frame as f64 / f64::from(rate);
            bail!(
                "frame {frame} ({seconds:.6} s), channel {} is {}",
                at % channels,
                self.piece[at]
            );
        }
        self.frames_read += (self.piece.len() / channels) as u64;
        ensure!(self.frames_read > 0, "it holds no audio");
        self.format.check_length(self.frames_read)
    }
}

fn detect(mut input: Input) -> Result<(FormatReader, Format)> {
    let mut follows_a_tag = false;
    while let Some(length) = tags::leading(input.peek(tags::HEADER_BYTES)?) {
        follows_a_tag = true;
        input.skip(length as u64)?;
    }
    let start = input.peek(wav::SIGNATURE_BYTES)?;
    ensure!(!start.is_empty(), "it is empty");
    if wav::is_uncompressed(start) {
        wav::WavReader::open(input).map(|(decoder, format)| (FormatReader::Wav(decoder), format))
    } else {
        let (decoder, format) = compressed::CompressedReader::open(input, follows_a_tag)?;
        Ok((FormatReader::Compressed(Box::new(decoder)), format))
    }
}
