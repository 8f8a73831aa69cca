//! Running an encoder.

use super::engine::on_an_engine;
use super::error::{Classify, Error};
use super::signals::check_frames;
use super::{DeviceSlice, Engine, Latent, Open};
use crate::artifacts::{Kind, Member};
use crate::audio::Conversion;
use crate::backend::ForeignStream;
use crate::codec::{self, Planar, Scheduler};
use crate::transcode::encode::{self, Encoded};
use ndarray::{Array2, ArrayView2, s};
use std::ffi::c_void;
use std::path::Path;

/// Turns audio of any length into latents, with a stream and buffers of its own. It is `Send`.
pub struct Encoder {
    pub(crate) inner: Scheduler,
    engine: Engine,
}

impl Engine {
    /// One more encoder on these weights, which [`Open::encoder_engine`] must have loaded.
    pub fn encoder(&self) -> Result<Encoder, Error> {
        if self.member != Member::Encoder {
            return Err(Error::Input("this engine is a decoder's".into()));
        }
        let inner = Scheduler::new(self.shared.clone(), &self.spec, Kind::Enc, self.chunking);
        let inner = inner.and_then(|inner| inner.with_steps(self.steps.clone()));
        let (inner, engine) = (inner.or_else_is(Error::Run)?, self.clone());
        Ok(Encoder { inner, engine })
    }
}

impl Open {
    /// Opens an encoder.
    pub fn encoder(&self, path: impl AsRef<Path>) -> Result<Encoder, Error> {
        self.encoder_engine(path)?.encoder()
    }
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

    /// As [`Decoder::warm_up`](crate::Decoder::warm_up).
    pub fn warm_up(&mut self) -> Result<(), Error> {
        self.inner.warm_up().or_else_is(Error::Run)
    }

    /// The same for audio of this length, which may be short or go in one call.
    pub fn warm_up_for(&mut self, frames: usize) -> Result<(), Error> {
        self.inner.warm_up_for(frames).or_else_is(Error::Run)
    }

    /// Takes interleaved samples at the codec's rate, and pads them with silence to whole latents.
    pub fn encode(&mut self, samples: &[f32]) -> Result<Latent, Error> {
        let channels = self.channels();
        check_frames(samples, channels)?;
        let frames = ArrayView2::from_shape((samples.len() / channels, channels), samples);
        let frames = frames.map_err(|error| Error::Input(error.to_string().into()))?;
        let (length, mut done, mut latent) = (self.length_for(frames.nrows()), 0, None);
        let encoded = self.inner.encode_each(&Planar(frames.t()), None, |values| {
            let latent = latent.get_or_insert_with(|| Array2::zeros((values.nrows(), length)));
            let steps = done..done + values.ncols();
            done = steps.end;
            latent.slice_mut(s![.., steps]).assign(&values);
            Ok(())
        });
        encoded.or_else_is(Error::Run)?;
        let latent = latent.map(|values| Latent(codec::Latent::of(values)));
        latent.ok_or_else(|| Error::Input("there is no audio to encode".into()))
    }

    /// Encodes an audio file to an `.npy`, after converting it to the codec's rate and channels. `-`
    /// is standard input or output.
    pub fn encode_file(
        &mut self,
        audio: impl AsRef<Path>,
        npy: impl AsRef<Path>,
        conversion: Conversion,
    ) -> Result<Encoded, Error> {
        let outputs = self.engine.outputs.clone();
        encode::run(
            &mut self.inner,
            conversion,
            audio.as_ref(),
            npy.as_ref(),
            outputs,
        )
        .or_else_is(Error::Run)
    }

    /// Queues an encode from one GPU array to another after the work that is on a CUDA stream, and
    /// returns the length of the latent. The host neither waits nor copies.
    ///
    /// `audio` is `[channels, frames]`, not interleaved. `out` gets `[channels, length]` in the
    /// engine's own type.
    ///
    /// # Safety
    /// As for [`Decoder::decode_on_device`](crate::Decoder::decode_on_device).
    pub unsafe fn encode_on_device(
        &mut self,
        audio: DeviceSlice,
        out: DeviceSlice,
        stream: *mut c_void,
    ) -> Result<usize, Error> {
        let (memory, stream) = ([audio.0, out.0], ForeignStream(stream as usize));
        let queued = self.inner.encode_on_device(memory, stream);
        queued.or_else_is(Error::Run)
    }

    /// The length of the latent for audio of this many frames.
    pub fn length_for(&self, frames: usize) -> usize {
        self.inner.length_for(frames)
    }

    /// The channels of the audio that it takes.
    pub fn channels(&self) -> usize {
        self.inner.channels()
    }
}

on_an_engine!(Encoder);
