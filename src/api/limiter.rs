//! The reference limiter on the host.

use super::error::{Classify, Error};
use super::options::define::{job, options};
use super::options::rules;
use super::signals::check_frames;
use crate::artifacts::{CodecSpec, FileKind, Outputs, Overrides};
use crate::audio::{Format, Reader};
use crate::given::Given;
use crate::limiter::stream::StreamLimiter;
use crate::limiter::{Ceiling, LimiterParams};
use crate::transcode::limit::{self, Metering, Quantiser};
use std::fmt;
use std::path::Path;

/// The limiter that a graft puts in a graph, on the host and bit for bit the same. It needs no
/// native library, and its memory does not grow with the signal.
///
/// The pieces that it returns, joined, line up with its input and are as long. How the input is cut
/// into pieces changes nothing.
///
/// ```
/// let mut limiter = engine_build::Limiter::new(44_100, 2, 0.977)?;
/// let loud = vec![1.5; 2 * 1000];
/// let mut limited = limiter.process(&loud)?.to_vec();
/// limited.extend(limiter.flush());
/// assert_eq!(limited.len(), loud.len());
/// assert!(limited.iter().all(|sample| (sample - 0.977).abs() < 1e-6));
/// # Ok::<(), engine_build::Error>(())
/// ```
pub struct Limiter {
    stream: StreamLimiter,
    channels: usize,
    ready: Vec<f32>,
}

impl Limiter {
    /// `ceiling` is the largest magnitude that passes, with full scale at 1.
    pub fn new(sample_rate: u32, channels: usize, ceiling: f32) -> Result<Self, Error> {
        Self::open(sample_rate, channels, ceiling, false)
    }

    /// The same in true-peak mode, where `ceiling` also bounds the waveform between the samples.
    pub fn true_peak(sample_rate: u32, channels: usize, ceiling: f32) -> Result<Self, Error> {
        Self::open(sample_rate, channels, ceiling, true)
    }

    fn open(
        sample_rate: u32,
        channels: usize,
        ceiling: f32,
        true_peak: bool,
    ) -> Result<Self, Error> {
        Format::new(sample_rate, channels).or_else_is(Error::Input)?;
        let params =
            Ceiling::new(ceiling, true_peak).and_then(|it| LimiterParams::new(it, sample_rate));
        Ok(Self {
            stream: StreamLimiter::new(&params.or_else_is(Error::Input)?, channels),
            channels,
            ready: Vec::new(),
        })
    }

    /// Takes whole interleaved frames, and returns the limited frames that are now ready.
    pub fn process(&mut self, samples: &[f32]) -> Result<&[f32], Error> {
        check_frames(samples, self.channels)?;
        self.stream
            .process(samples)
            .limit(&mut self.ready, |sample| sample);
        Ok(&self.ready)
    }

    /// Ends the signal and returns the rest of it. The next call of `process` starts a new one.
    pub fn flush(&mut self) -> &[f32] {
        self.stream.flush().limit(&mut self.ready, |sample| sample);
        self.stream.reset();
        &self.ready
    }

    /// The most frames that it ever holds back, since it must see a peak coming.
    pub fn latency(&self) -> usize {
        self.stream.latency()
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("Limiter")
            .field("channels", &self.channels)
            .finish_non_exhaustive()
    }
}

/// Does to an audio file what a limited decoder's tail does to raw audio, in constant memory.
///
/// ```no_run
/// engine_build::Limit::new().ceiling(0.891).true_peak(true).file("mix.flac", "master.wav")?;
/// # Ok::<(), engine_build::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Limit {
    pub(super) overrides: Overrides,
    pub(super) options: limit::Options,
    pub(super) outputs: Outputs,
    given: Given,
}

job!(Limit);

options! { it:
LIMITER {
    /// How to reach an integer format [default: nearest].
    "--quantiser QUANTISER"
    (one_of(&[
        ("nearest", Quantiser::Nearest, "Round to nearest, ties to even"),
        ("truncate", Quantiser::Truncate, "Toward zero, as the published decoders do"),
        ("tpdf", Quantiser::Tpdf, "Triangular dither, then round"),
    ]))
    for [Limit]
    fn quantiser(quantiser: Quantiser) { it.options.quantiser = quantiser }
}
}

impl Limit {
    /// To 16 bits under the usual ceiling, rounded to nearest.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether the levels before and after are measured, which takes longer than the limiter.
    #[must_use]
    pub fn metered(mut self, metered: bool) -> Self {
        self.options.metered = metered;
        self
    }

    /// Writes a WAV, which cannot be the input. `-` is standard input or output.
    pub fn file(
        &self,
        input: impl AsRef<Path>,
        wav: impl AsRef<Path>,
    ) -> Result<Option<Metering>, Error> {
        let run = || {
            rules::check(&self.given, &self.overrides)?;
            let mut outputs = self.outputs.clone().reading([&input])?;
            let out = outputs.claim(wav.as_ref(), FileKind::WAV)?;
            let spec = CodecSpec::resolve(None, None, &self.overrides)?;
            limit::run(Reader::open(input.as_ref())?, &out, &spec, self.options)
        };
        run().or_else_is(Error::Input)
    }
}
