//! Running a decoder.

use super::engine::on_an_engine;
use super::error::{Classify, Error};
use super::{Audio, DeviceSlice, Engine, Latent, Open, Stream};
use crate::artifacts::{Kind, Member};
use crate::audio::SampleFormat;
use crate::backend::{ForeignStream, Tensor, Tensors};
use crate::codec::{self, Sample, Scheduler, latent_file};
use crate::limiter::Ceiling;
use crate::transcode::decode::{self, Decoded};
use anyhow::anyhow;
use std::ffi::c_void;
use std::path::Path;

/// Turns latents of any length into audio, with a stream and buffers of its own. It is `Send`.
pub struct Decoder {
    pub(crate) inner: Scheduler,
    pub(super) engine: Engine,
    /// The one that `push` feeds.
    pub(super) stream: Stream,
}

impl Engine {
    /// Loads the limited decoder of an output folder, a plan or a grafted graph. [`Open`] has
    /// options.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Open::new().engine(path)
    }

    /// One more decoder on these weights.
    pub fn decoder(&self) -> Result<Decoder, Error> {
        if self.member == Member::Encoder {
            return Err(Error::Input("this engine is an encoder's".into()));
        }
        let inner = Scheduler::new(self.shared.clone(), &self.spec, Kind::Dec, self.chunking);
        let inner = inner.and_then(|inner| inner.with_steps(self.steps.clone()));
        let (inner, engine) = (inner.or_else_is(Error::Run)?, self.clone());
        Ok(Decoder {
            inner,
            stream: engine.stream(),
            engine,
        })
    }
}

impl Open {
    /// Opens a grafted decoder.
    pub fn decoder(&self, path: impl AsRef<Path>) -> Result<Decoder, Error> {
        self.engine(path)?.decoder()
    }
}

impl Decoder {
    /// Opens an output folder, a plan or a grafted graph. [`Open`] has options.
    ///
    /// With no GPU, a plan's graph runs in its place, within the plan's profiles.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Open::new().decoder(path)
    }

    /// Makes a GPU ready for every signal that is longer than a window. No later call of such a
    /// signal compiles kernels, captures a CUDA graph or allocates. It ends the decoder's own stream.
    pub fn warm_up(&mut self) -> Result<(), Error> {
        self.reset();
        self.inner.warm_up().or_else_is(Error::Run)
    }

    /// The same for signals of this length, which may be short or go in one call.
    pub fn warm_up_for(&mut self, latents: usize) -> Result<(), Error> {
        self.reset();
        self.inner.warm_up_for(latents).or_else_is(Error::Run)
    }

    /// Decodes a whole signal.
    pub fn decode(&mut self, latent: &Latent) -> Result<Audio, Error> {
        let frames = latent.length() * self.inner.spec.codec.samples_per_latent;
        let (latent, rate, mut audio) = (self.whole(latent)?, self.sample_rate(), None);
        self.inner
            .decode(latent, None, |piece| {
                Audio::grow(&mut audio, &piece, rate, frames)
            })
            .or_else_is(Error::Run)?;
        audio.ok_or_else(|| Error::Run("the decoder made no audio".into()))
    }

    /// Several signals, which share calls where the engine has a batch. One that fails harms no other.
    #[cfg(feature = "python")]
    pub(crate) fn decode_apart(
        &mut self,
        latents: &[&Latent],
    ) -> Result<Vec<Result<Audio, Error>>, Error> {
        let latents = Vec::from_iter(latents.iter().map(|it| &it.0 as &dyn codec::Sequence));
        self.gathered(latents.len(), |inner, each| {
            inner.decode_each(&latents, each)
        })
    }

    /// Hands over the audio piece by piece as it is made, so that memory does not grow with its
    /// length.
    pub fn decode_each(
        &mut self,
        latent: &Latent,
        mut each: impl FnMut(Audio),
    ) -> Result<(), Error> {
        let (latent, rate) = (self.whole(latent)?, self.sample_rate());
        let decoded = self.inner.decode(latent, None, |piece| {
            let mut audio = None;
            Audio::grow(&mut audio, &piece, rate, 0)?;
            audio.into_iter().for_each(&mut each);
            Ok(())
        });
        decoded.or_else_is(Error::Run)
    }

    /// Decodes an `.npy`, `.npz` or `.safetensors` file to a WAV, in constant memory. A batch gives
    /// `OUT-0.wav`, `OUT-1.wav` and so on, and `-` is standard output.
    pub fn decode_file(
        &mut self,
        latents: impl AsRef<Path>,
        wav: impl AsRef<Path>,
    ) -> Result<Decoded, Error> {
        let outputs = self.engine.outputs.clone();
        self.reset();
        decode::run(&mut self.inner, latents.as_ref(), wav.as_ref(), outputs).or_else_is(Error::Run)
    }

    /// Writes interleaved samples in the decoder's own [`format`](Self::format) to the start of
    /// `out`, and returns their frames. A failure leaves `out` all zeros.
    ///
    /// This is the fastest way to the host: each sample is copied once, while the GPU works on the
    /// next window.
    ///
    /// ```no_run
    /// # let latent = engine_build::Latent::new(256, vec![0.0; 256])?;
    /// let mut decoder = engine_build::Decoder::open("engines/out")?;
    /// let [frames, channels] = decoder.audio_shape(latent.length())?;
    /// let mut pcm = vec![0i16; frames * channels];
    /// decoder.decode_into(&latent, &mut pcm)?;
    /// # Ok::<(), engine_build::Error>(())
    /// ```
    pub fn decode_into<T: Sample>(
        &mut self,
        latent: &Latent,
        out: &mut [T],
    ) -> Result<usize, Error> {
        let latent = self.whole(latent).inspect_err(|_| out.fill(T::default()))?;
        let decoded = self.inner.decode_into(latent, None, out);
        decoded.or_else_is(Error::Run)
    }

    /// Queues a decode from one GPU array to another after the work that is on a CUDA stream, and
    /// returns the frames that it will write. Later work on that stream sees them. A null stream is
    /// the default one.
    ///
    /// `latent` is `[channels, length]`, and its values are not checked. `out` gets interleaved
    /// samples as the engine emits them: [`I32`](crate::Element::I32) for PCM, and otherwise
    /// [`F32`](crate::Element::F32). The host neither waits nor copies, except for the last few
    /// frames of a limiter that streams.
    ///
    /// If the stream is being captured, the work is recorded in your CUDA graph. That needs a
    /// [warm-up](Self::warm_up) or an earlier call of this length, and a decoder with no state.
    ///
    /// # Safety
    /// `stream` must be a stream of the GPU's primary context. Both arrays must be that GPU's
    /// memory, and be left alone by all but that stream until it has done this work. A graph
    /// that holds this call must not be launched during another call of this decoder.
    pub unsafe fn decode_on_device(
        &mut self,
        latent: DeviceSlice,
        out: DeviceSlice,
        stream: *mut c_void,
    ) -> Result<usize, Error> {
        let (memory, stream) = ([latent.0, out.0], ForeignStream(stream as usize));
        let queued = self.inner.decode_on_device(memory, stream);
        queued.or_else_is(Error::Run)
    }

    /// The frames and the channels that this many latents decode to. On the CPU, the first use runs
    /// a short call.
    pub fn audio_shape(&mut self, latents: usize) -> Result<[usize; 2], Error> {
        let width = self.inner.session.signal_width();
        let shape = width.and_then(|width| self.inner.audio_shape(width, latents));
        shape.or_else_is(Error::Run)
    }

    /// Sets the ceiling for the calls that follow, with full scale at 1. The decoder must have been
    /// built with `--ceiling-input`. One that was built for true peak still measures that.
    pub fn set_ceiling(&mut self, ceiling: f32) -> Result<(), Error> {
        let true_peak = self.inner.spec.params().ceiling.is_true_peak();
        Ceiling::new(ceiling, true_peak)
            .and_then(|ceiling| self.inner.set_ceiling(ceiling))
            .or_else_is(Error::Input)
    }

    /// A latent from a shape and row-major values for each of the model's inputs, by name. Integer
    /// codes are given as whole floats.
    ///
    /// ```no_run
    /// # let mut decoder = engine_build::Decoder::open("built")?;
    /// # let (mel, speaker) = (vec![0.0; 8000], vec![0.0; 256]);
    /// let latent = decoder.latent(&[("mel", &[1, 100, 80], &mel), ("speaker", &[1, 256], &speaker)])?;
    /// let audio = decoder.decode(&latent)?;
    /// # Ok::<(), engine_build::Error>(())
    /// ```
    pub fn latent(&self, inputs: &[(&str, &[usize], &[f32])]) -> Result<Latent, Error> {
        let tensor = |&(name, shape, values): &(&str, &[usize], &[f32])| {
            let tensor = Tensor::from_f32(shape, values.into());
            let count = values.len();
            Ok((
                name.to_owned(),
                tensor.map_err(|_| {
                    anyhow!("{name:?}: {count} values do not have the shape {shape:?}")
                })?,
            ))
        };
        let arrays: anyhow::Result<_> = inputs.iter().map(tensor).collect();
        match <[_; 1]>::try_from(self.batch(arrays.or_else_is(Error::Input)?)?) {
            Ok([only]) => Ok(only),
            Err(all) => Err(Error::Input(
                format!("expected one signal, found a batch of {}", all.len()).into(),
            )),
        }
    }

    pub(crate) fn batch(&self, arrays: Tensors) -> Result<Vec<Latent>, Error> {
        let entries = self
            .inner
            .tracks()
            .and_then(|tracks| latent_file::entries(arrays, tracks));
        entries.and_then(Latent::copies).or_else_is(Error::Input)
    }

    /// Reads each entry of the batch in a file, whose arrays have the axes of the model's inputs.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Vec<Latent>, Error> {
        let batch = self
            .inner
            .tracks()
            .and_then(|tracks| Latent::load_for(path.as_ref(), tracks));
        batch.or_else_is(Error::Input)
    }

    pub(super) fn checked<'l>(&self, latent: &'l Latent) -> Result<&'l codec::Latent, Error> {
        let checked = self
            .inner
            .tracks()
            .and_then(|tracks| tracks.check(&latent.0));
        checked.map(|()| &latent.0).or_else_is(Error::Input)
    }

    /// A whole signal ends the decoder's own stream.
    fn whole<'l>(&mut self, latent: &'l Latent) -> Result<&'l codec::Latent, Error> {
        self.checked(latent).inspect(|_| self.reset())
    }

    /// What it emits. A noclip decoder emits floats.
    pub fn format(&self) -> SampleFormat {
        self.inner.format()
    }

    /// The channels of the latents that it takes, where the model fixes them.
    pub fn latent_channels(&self) -> Option<usize> {
        self.inner.session.signal_width().ok()
    }
}

on_an_engine!(Decoder);
