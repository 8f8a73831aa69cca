//! Running a codec.

use super::error::{Classify, Error};
use super::{Audio, Latent, Runtime};
use crate::artifacts::Member;
use crate::audio::SampleFormat;
use crate::codec::{self, Chunking, Piece, Planar, check_latent};
use crate::passes::precision::Precision;
use crate::pipeline::{Models, Origin};
use ndarray::ArrayView2;
use std::fmt;
use std::path::Path;

/// Opens a [`Decoder`] or an [`Encoder`] from an output folder of the pipeline, a plan or a graph.
///
/// A codec's rate and geometry come from the file's manifest. Without one they are those of the
/// built-in recipe that the graph fits, and otherwise SAME's.
///
/// ```no_run
/// let raw = engine_build::Open::new().variant("same-l").noclip(true).decoder("engines/out")?;
/// # Ok::<(), engine_build::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Open {
    runtime: Runtime,
    variant: Option<String>,
    precision: Option<Precision>,
    format: Option<SampleFormat>,
    streaming: bool,
    noclip: bool,
    sample_rate: Option<u32>,
    samples_per_latent: Option<usize>,
    chunking: Chunking,
}

impl Open {
    /// The limited decoder, or the encoder, of the only codec that is there.
    pub fn new() -> Self {
        Self::default()
    }

    /// Chooses what runs the model.
    #[must_use]
    pub fn runtime(self, runtime: Runtime) -> Self {
        Self { runtime, ..self }
    }

    /// Chooses among a folder's codecs by name.
    #[must_use]
    pub fn variant(self, name: impl Into<String>) -> Self {
        Self {
            variant: Some(name.into()),
            ..self
        }
    }

    /// Chooses among a folder's codecs by precision.
    #[must_use]
    pub fn precision(self, precision: Precision) -> Self {
        Self {
            precision: Some(precision),
            ..self
        }
    }

    /// Chooses among a folder's limited decoders by their format.
    #[must_use]
    pub fn format(self, format: SampleFormat) -> Self {
        Self {
            format: Some(format),
            ..self
        }
    }

    /// Takes a folder's streaming decoder, where it has others too.
    #[must_use]
    pub fn streaming(self, streaming: bool) -> Self {
        Self { streaming, ..self }
    }

    /// Takes a folder's noclip decoder, which emits raw floats.
    #[must_use]
    pub fn noclip(self, noclip: bool) -> Self {
        Self { noclip, ..self }
    }

    /// The audio's rate, for a graph that no manifest describes.
    #[must_use]
    pub fn sample_rate(self, sample_rate: u32) -> Self {
        Self {
            sample_rate: Some(sample_rate),
            ..self
        }
    }

    /// The frames that one latent stands for, for an encoder that no manifest describes.
    #[must_use]
    pub fn samples_per_latent(self, frames: usize) -> Self {
        Self {
            samples_per_latent: Some(frames),
            ..self
        }
    }

    /// Runs each signal in one call, and not in overlapping windows.
    #[must_use]
    pub fn one_call(self, one_call: bool) -> Self {
        Self {
            chunking: if one_call {
                Chunking::OneCall
            } else {
                Chunking::Windows
            },
            ..self
        }
    }

    /// Opens a grafted decoder.
    pub fn decoder(&self, path: impl AsRef<Path>) -> Result<Decoder, Error> {
        let member = if self.noclip {
            Member::Noclip
        } else {
            Member::Limited
        };
        let models = self.find(path.as_ref(), member)?;
        Ok(Decoder {
            inner: models
                .decoder(member, self.chunking)
                .or_else_is(Error::Run)?,
            about: About::of(&models),
            has_limiter: member == Member::Limited && models.has_limiter,
        })
    }

    /// Opens an encoder.
    pub fn encoder(&self, path: impl AsRef<Path>) -> Result<Encoder, Error> {
        let models = self.find(path.as_ref(), Member::Encoder)?;
        let inner = models.encoder(self.chunking).or_else_is(Error::Run)?;
        let channels = inner
            .session
            .signal_width()
            .unwrap_or(models.codec.channels);
        Ok(Encoder {
            inner,
            channels,
            about: About::of(&models),
        })
    }

    fn find(&self, path: &Path, member: Member) -> Result<Models, Error> {
        let origin = match path.is_dir() {
            true => Origin::Folder {
                path: path.into(),
                variant: self.variant.clone(),
                precision: self.precision,
                format: self.format,
                must_stream: self.streaming,
            },
            false => Origin::File(path.into()),
        };
        let mut models =
            Models::find(&origin, &[member], &self.runtime.0).or_else_is(Error::Model)?;
        let rate = self.sample_rate.unwrap_or(models.params.sample_rate());
        models.params = models.params.at_rate(rate).or_else_is(Error::Input)?;
        models.codec.samples_per_latent = self
            .samples_per_latent
            .unwrap_or(models.codec.samples_per_latent);
        models
            .codec
            .check()
            .or_else_is(Error::Input)
            .map(|()| models)
    }
}

#[derive(Debug)]
struct About {
    sample_rate: u32,
    runs_engine: bool,
}

impl About {
    fn of(models: &Models) -> Self {
        Self {
            sample_rate: models.params.sample_rate(),
            runs_engine: models.backend.runs_engines(),
        }
    }
}

/// Turns latents of any length into audio. It is `Send`, and a process can hold several.
pub struct Decoder {
    inner: codec::Decoder,
    about: About,
    has_limiter: bool,
}

impl Decoder {
    /// Opens an output folder, a plan or a grafted graph. [`Open`] has options.
    ///
    /// With no GPU, a plan's graph runs in its place, within the plan's profiles.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Open::new().decoder(path)
    }

    /// Decodes a whole signal.
    pub fn decode(&mut self, latent: &Latent) -> Result<Audio, Error> {
        let mut whole: Option<Audio> = None;
        self.decode_each(latent, |piece| match &mut whole {
            Some(whole) => whole.samples.extend(piece.samples),
            None => whole = Some(piece),
        })?;
        whole.ok_or(Error::Run("the decoder made no audio".into()))
    }

    /// Hands over the audio piece by piece as it is made, so that memory does not grow with its
    /// length.
    pub fn decode_each(
        &mut self,
        latent: &Latent,
        mut each: impl FnMut(Audio),
    ) -> Result<(), Error> {
        let (length, audio_of) = (latent.length(), self.audio_of());
        let latent = Planar(latent.0.view());
        check_latent(&latent, &self.inner.setting.codec).or_else_is(Error::Input)?;
        if let (true, Some(warning)) = (self.has_limiter, self.inner.warning_of_steps(length)) {
            log::warn!("{warning}");
        }
        let decoded = self
            .inner
            .decode(&latent, |piece| audio_of(piece).map(&mut each));
        self.reset();
        decoded.or_else_is(Error::Run)
    }

    /// Decodes the next chunk of a stream in one call, and returns the audio that is now ready.
    ///
    /// The limiter's state and the decoder's own carry over, on the GPU where an engine runs. The
    /// pieces, joined with that of [`flush`](Self::flush), line up with the latents and are as long.
    /// A limited decoder must have been grafted for streaming. [`decode`](Self::decode) ends a
    /// stream.
    ///
    /// ```no_run
    /// # let chunks: Vec<engine_build::Latent> = Vec::new();
    /// # let play = |_: &[f32]| {};
    /// let mut decoder = engine_build::Open::new().streaming(true).decoder("engines/out")?;
    /// for chunk in &chunks {
    ///     play(decoder.push(chunk)?.samples());
    /// }
    /// if let Some(rest) = decoder.flush()? {
    ///     play(rest.samples());
    /// }
    /// # Ok::<(), engine_build::Error>(())
    /// ```
    pub fn push(&mut self, chunk: &Latent) -> Result<Audio, Error> {
        if self.has_limiter && !self.inner.session.is_streaming() {
            return Err(Error::Input(
                "the decoder was not grafted for streaming, so its gain would step at every seam"
                    .into(),
            ));
        }
        let latent = Planar(chunk.0.view());
        check_latent(&latent, &self.inner.setting.codec)
            .and_then(|()| self.inner.check_width(&latent))
            .or_else_is(Error::Input)?;
        codec::Decoder::input(&latent, &(0..chunk.length()))
            .and_then(|inputs| self.inner.push(inputs, None))
            .and_then(self.audio_of())
            .or_else_is(Error::Run)
    }

    /// Ends the stream, and returns the audio that the limiter still holds, if it holds any.
    pub fn flush(&mut self) -> Result<Option<Audio>, Error> {
        let rest = self.inner.flush().or_else_is(Error::Run)?;
        rest.map(self.audio_of()).transpose().or_else_is(Error::Run)
    }

    /// Drops the stream's state and whatever audio it holds. The next chunk starts a new stream.
    pub fn reset(&mut self) {
        self.inner.reset();
    }

    /// The frames that a stream holds back. It is 0 unless the decoder was grafted for streaming.
    pub fn latency(&self) -> usize {
        self.inner.latency()
    }

    fn audio_of(&self) -> impl Fn(Piece) -> anyhow::Result<Audio> + use<> {
        let (rate, format) = (self.about.sample_rate, self.inner.setting.output.format);
        move |piece| Audio::of_piece(piece, rate, format)
    }

    /// The channels of the latents that it takes, where the model fixes them.
    pub fn latent_channels(&self) -> Option<usize> {
        self.inner.session.signal_width().ok()
    }

    /// Of the audio, in hertz.
    pub fn sample_rate(&self) -> u32 {
        self.about.sample_rate
    }

    /// False if it runs a graph on the CPU.
    pub fn runs_engine(&self) -> bool {
        self.about.runs_engine
    }
}

/// Turns audio of any length into latents. It is `Send`, and a process can hold several.
pub struct Encoder {
    inner: codec::Encoder,
    channels: usize,
    about: About,
}

impl Encoder {
    /// Opens an output folder, a plan or a graph. [`Open`] has options.
    ///
    /// ```
    /// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/audio-tests/fixtures/same-s/enc_bf16.onnx");
    /// let mut encoder = engine_build::Encoder::open(path)?;
    /// let one_second = vec![0.0; 44_100 * encoder.channels()];
    /// assert_eq!(encoder.encode(&one_second)?.length(), 11);
    /// # Ok::<(), engine_build::Error>(())
    /// ```
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Open::new().encoder(path)
    }

    /// Takes interleaved samples at the codec's rate, and pads them with silence to whole latents.
    pub fn encode(&mut self, samples: &[f32]) -> Result<Latent, Error> {
        check_frames(samples, self.channels)?;
        let frames =
            ArrayView2::from_shape((samples.len() / self.channels, self.channels), samples);
        let encode = |frames: ArrayView2<f32>| {
            Latent::copy_of(&self.inner.encode(&Planar(frames.t()), None)?)
        };
        frames
            .map_err(anyhow::Error::from)
            .and_then(encode)
            .or_else_is(Error::Run)
    }

    /// The channels of the audio that it takes.
    pub fn channels(&self) -> usize {
        self.channels
    }

    /// The rate of the audio that it takes, in hertz.
    pub fn sample_rate(&self) -> u32 {
        self.about.sample_rate
    }

    /// False if it runs a graph on the CPU.
    pub fn runs_engine(&self) -> bool {
        self.about.runs_engine
    }
}

/// Refuses part of a frame, and a sample that is not finite.
pub(super) fn check_frames(samples: &[f32], channels: usize) -> Result<(), Error> {
    if !samples.len().is_multiple_of(channels) {
        return Err(Error::Input(format!(
            "{} samples are not whole frames of {channels} channels",
            samples.len()
        )));
    }
    match crate::audio::first_non_finite(samples) {
        Some(at) => Err(Error::Input(format!(
            "frame {}, channel {} is {}",
            at / channels,
            at % channels,
            samples[at]
        ))),
        None => Ok(()),
    }
}

impl fmt::Debug for Decoder {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_tuple("Decoder").field(&self.about).finish()
    }
}

impl fmt::Debug for Encoder {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_tuple("Encoder").field(&self.about).finish()
    }
}
