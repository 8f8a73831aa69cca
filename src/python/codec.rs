//! Decoders, their streams, and encoders.

use super::arrays::{Array, Lent, Samples};
use super::calls::{Native, briefly, raised, until_interrupted};
use super::keywords::{Keywords, job_of};
use crate::audio::quantise::OutputForm;
use crate::backend::Tensors;
use crate::codec::{DeviceMemory, Session};
use crate::limiter::Ceiling;
use crate::onnx::DataType;
use crate::{Audio, Cancel, Conversion, DeviceSlice, Engine, Latent, Open, Sample, SampleFormat};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::path::PathBuf;
use std::sync::MutexGuard;

type Arrays<'py> = BTreeMap<String, Bound<'py, PyAny>>;
/// A GPU array's address and its number of values.
type Span = (u64, usize);
/// For a call on device memory: the input's type, and the output's type and shape with its batch.
type DeviceCall = (String, String, [usize; 3]);

fn tensors(arrays: &Arrays) -> PyResult<Tensors> {
    arrays
        .iter()
        .map(|(name, array)| Ok((name.clone(), Lent::of(array)?.tensor()?)))
        .collect()
}

fn refused(error: anyhow::Error) -> PyErr {
    raised::<Open>(error)
}

/// Those of the signal and of the first output.
fn types(session: &Session) -> PyResult<[DataType; 2]> {
    let signal = session.input(&session.tracks().map_err(refused)?.timed[0].name);
    Ok([
        signal.map_or(DataType::F32, |input| input.data_type),
        session.outputs()[0].data_type,
    ])
}

fn on_device(session: &Session, spans: [Span; 2]) -> PyResult<[DeviceSlice; 2]> {
    let types = types(session)?;
    Ok([0, 1].map(|side| {
        DeviceSlice(DeviceMemory {
            address: spans[side].0,
            elements: spans[side].1,
            data_type: types[side],
        })
    }))
}

/// What a decoder and an encoder say of themselves.
#[derive(Clone, IntoPyObject)]
pub struct Facts {
    sample_rate: u32,
    channels: usize,
    runs_engine: bool,
    fallback_reason: Option<String>,
}

impl Facts {
    fn of(engine: &Engine, channels: usize) -> Self {
        let fallback_reason = engine.fallback_reason().map(String::from);
        Self {
            sample_rate: engine.sample_rate(),
            channels,
            runs_engine: engine.runs_engine(),
            fallback_reason,
        }
    }
}

#[pyclass(frozen)]
pub struct Decoder {
    inner: Native<crate::Decoder>,
    format: SampleFormat,
    #[pyo3(get)]
    facts: Facts,
}

#[pyclass(frozen)]
pub struct Stream(Native<crate::Stream>);

#[pymethods]
impl Stream {
    /// For a stream whose audio has not reached the caller.
    fn fail(&self, py: Python) {
        py.detach(|| self.0.lock().inner.fail());
    }
}

impl Decoder {
    fn run<T: Send>(
        &self,
        py: Python,
        work: impl Send + FnOnce(&mut crate::Decoder) -> PyResult<T>,
    ) -> PyResult<T> {
        until_interrupted(py, || work(&mut self.ready()))
    }

    fn ready(&self) -> MutexGuard<'_, crate::Decoder> {
        let mut decoder = self.inner.lock();
        decoder.set_cancel(Cancel::of_this_thread());
        decoder
    }

    /// `audio` has an entry for each latent that was taken.
    fn in_their_places(
        &self,
        latents: Vec<PyResult<Latent>>,
        audio: Vec<Result<Audio, crate::Error>>,
    ) -> Vec<PyResult<Samples>> {
        let mut audio = audio.into_iter();
        let outcome = |latent: PyResult<Latent>| {
            latent.and_then(|_| Ok(self.emitted(audio.next().transpose()?)))
        };
        latents.into_iter().map(outcome).collect()
    }

    fn emitted(&self, audio: Option<Audio>) -> Samples {
        let (form, channels) = (
            OutputForm {
                format: self.format,
                ..OutputForm::default()
            },
            self.facts.channels,
        );
        let (samples, channels) = audio.as_ref().map_or((&[][..], channels), |audio| {
            (audio.samples(), audio.channels())
        });
        let (values, shape) = (
            samples.iter().map(|&sample| form.emit_f64(sample.into())),
            [samples.len() / channels, channels],
        );
        match self.format {
            SampleFormat::S16 => {
                Samples::S16(Array(values.map(|step| step as i16).collect(), shape))
            }
            SampleFormat::S24 => {
                Samples::S24(Array(values.map(|step| step as i32).collect(), shape))
            }
            SampleFormat::F32 => Samples::F32(Array(values.collect(), shape)),
        }
    }
}

fn only_latent(decoder: &crate::Decoder, arrays: Tensors) -> PyResult<Latent> {
    let problem = |all: Vec<_>| format!("expected one signal, found a batch of {}", all.len());
    let only = <[_; 1]>::try_from(decoder.batch(arrays)?);
    let [latent] = only.map_err(|all| PyValueError::new_err(problem(all)))?;
    Ok(latent)
}

fn objects(py: Python, outcomes: Vec<PyResult<Samples>>) -> PyResult<Vec<Py<PyAny>>> {
    let object = |outcome: PyResult<Samples>| {
        outcome.map_or_else(|error| error.into_py_any(py), |audio| audio.into_py_any(py))
    };
    outcomes.into_iter().map(object).collect()
}

fn decoded<T: Sample>(
    decoder: &mut crate::Decoder,
    latent: &Latent,
) -> Result<Array<T>, crate::Error> {
    let [frames, channels] = decoder.audio_shape(latent.length())?;
    let mut samples = vec![T::default(); frames * channels];
    let frames = decoder.decode_into(latent, &mut samples)?;
    samples.truncate(frames * channels);
    Ok(Array(samples, [frames, channels]))
}

#[pymethods]
impl Decoder {
    #[new]
    fn new(py: Python, path: PathBuf, options: Keywords) -> PyResult<Self> {
        until_interrupted(py, || {
            let mut decoder = job_of::<Open>(options)?.decoder(path)?;
            // A first `decode` may come inside a capture, which is no time to measure the hop.
            if decoder.runs_engine()
                && let Ok(geometry) = decoder.inner.geometry(None)
                && decoder.latent_channels().is_some()
            {
                decoder.audio_shape(geometry.lengths.least())?;
            }
            let facts = Facts::of(decoder.engine(), decoder.inner.channels());
            Ok(Self {
                format: decoder.format(),
                facts,
                inner: Native::new(decoder),
            })
        })
    }

    #[getter]
    fn format(&self) -> String {
        self.format.to_string()
    }

    fn latency(&self, py: Python) -> PyResult<usize> {
        self.run(py, |decoder| Ok(decoder.latency()))
    }

    fn warm_up(&self, py: Python, lengths: Vec<usize>) -> PyResult<()> {
        self.run(py, |decoder| {
            decoder.warm_up()?;
            Ok(lengths
                .iter()
                .try_for_each(|&length| decoder.warm_up_for(length))?)
        })
    }

    fn shares_calls(&self, py: Python) -> PyResult<bool> {
        self.run(py, |decoder| {
            Ok(decoder.inner.most_batch().is_ok_and(|most| most > 1))
        })
    }

    fn set_ceiling(&self, py: Python, ceiling: &str) -> PyResult<()> {
        briefly(py, || {
            ceiling
                .parse::<Ceiling>()
                .and_then(|ceiling| self.ready().inner.set_ceiling(ceiling))
                .map_err(refused)
        })
    }

    /// One array for each entry of the batch.
    fn decode(&self, py: Python, arrays: Arrays) -> PyResult<Vec<Samples>> {
        let arrays = tensors(&arrays)?;
        self.run(py, |decoder| {
            let batch = decoder.batch(arrays)?;
            let decode = |latent| match self.format {
                SampleFormat::S16 => decoded(decoder, latent).map(Samples::S16),
                SampleFormat::S24 => decoded(decoder, latent).map(Samples::S24),
                SampleFormat::F32 => decoded(decoder, latent).map(Samples::F32),
            };
            Ok(batch.iter().map(decode).collect::<Result<_, _>>()?)
        })
    }

    fn decode_file(&self, py: Python, latents: PathBuf, wav: PathBuf) -> PyResult<Vec<PathBuf>> {
        self.run(py, |decoder| {
            Ok(Vec::from_iter(
                decoder
                    .decode_file(latents, wav)?
                    .files
                    .into_iter()
                    .map(|file| file.path),
            ))
        })
    }

    /// None if such an array must go through the host.
    fn device_call(
        &self,
        py: Python,
        shape: Vec<usize>,
        is_float: bool,
    ) -> PyResult<Option<DeviceCall>> {
        briefly(py, || {
            let mut decoder = self.ready();
            let tracks = decoder.inner.tracks().map_err(refused)?.clone();
            let Some(track) = tracks.planar().filter(|_| decoder.runs_engine()) else {
                return Ok(None);
            };
            let found = if is_float {
                DataType::F32
            } else {
                DataType::I64
            };
            let (batch_axis, time_axis) = track.axes_in(&shape, found).map_err(refused)?;
            let ([frames, channels], [input, output]) = (
                decoder.audio_shape(shape[time_axis])?,
                types(&decoder.inner.session)?,
            );
            let call = (
                input.to_string(),
                output.to_string(),
                [batch_axis.map_or(1, |axis| shape[axis]), frames, channels],
            );
            // Floats that stand for codes are checked on the host.
            Ok((batch_axis.unwrap_or(0) == 0 && is_float == input.is_float()).then_some(call))
        })
    }

    fn queue(&self, py: Python, spans: [Span; 2], stream: usize) -> PyResult<usize> {
        briefly(py, || {
            let mut decoder = self.ready();
            let [latent, out] = on_device(&decoder.inner.session, spans)?;
            // SAFETY: the package gives PyTorch's tensors of those types, and its current stream.
            Ok(unsafe { decoder.decode_on_device(latent, out, stream as *mut c_void) }?)
        })
    }

    fn stream(&self, py: Python) -> PyResult<Stream> {
        briefly(py, || {
            Ok(Stream(Native::new(self.ready().engine().stream())))
        })
    }

    /// Each signal's audio, or its exception.
    fn decode_each(&self, py: Python, signals: Vec<Arrays>) -> PyResult<Vec<Py<PyAny>>> {
        let signals = Vec::from_iter(signals.iter().map(tensors));
        let outcomes = self.run(py, |decoder| {
            let latents = Vec::from_iter(
                signals
                    .into_iter()
                    .map(|arrays| only_latent(decoder, arrays?)),
            );
            let audio = decoder.decode_apart(&Vec::from_iter(latents.iter().flatten()))?;
            Ok(self.in_their_places(latents, audio))
        })?;
        objects(py, outcomes)
    }

    /// Each stream's audio, or its exception. No stream may come twice.
    fn push(&self, py: Python, chunks: Vec<(Py<Stream>, Arrays)>) -> PyResult<Vec<Py<PyAny>>> {
        let each = chunks
            .iter()
            .map(|(stream, arrays)| (stream.get(), tensors(arrays)));
        let (streams, chunks): (Vec<_>, Vec<_>) = each.unzip();
        let outcomes = self.run(py, |decoder| {
            let mut streams = Vec::from_iter(streams.iter().map(|stream| stream.0.lock()));
            let check = |(stream, arrays): (&mut MutexGuard<crate::Stream>, PyResult<Tensors>)| {
                let latent = only_latent(decoder, arrays?)?;
                decoder.check_next(stream, &latent)?;
                Ok(latent)
            };
            let latents = Vec::from_iter(streams.iter_mut().zip(chunks).map(check));
            let both = streams.iter_mut().zip(&latents);
            let good =
                both.filter_map(|(stream, latent)| Some((&mut **stream, latent.as_ref().ok()?)));
            let (mut streams, good): (Vec<_>, Vec<_>) = good.unzip();
            let audio = decoder.push_apart(&mut streams, &good)?;
            Ok(self.in_their_places(latents, audio))
        })?;
        objects(py, outcomes)
    }

    fn flush(&self, py: Python, stream: &Stream) -> PyResult<Samples> {
        self.run(py, |decoder| {
            Ok(self.emitted(decoder.finish(&mut stream.0.lock())?))
        })
    }
}

#[pyclass(frozen)]
pub struct Encoder {
    inner: Native<crate::Encoder>,
    #[pyo3(get)]
    emits_codes: bool,
    #[pyo3(get)]
    facts: Facts,
}

impl Encoder {
    fn ready(&self) -> MutexGuard<'_, crate::Encoder> {
        let mut encoder = self.inner.lock();
        encoder.set_cancel(Cancel::of_this_thread());
        encoder
    }
}

#[pymethods]
impl Encoder {
    #[new]
    fn new(py: Python, path: PathBuf, options: Keywords) -> PyResult<Self> {
        until_interrupted(py, || {
            let encoder = job_of::<Open>(options)?.encoder(path)?;
            let facts = Facts::of(encoder.engine(), encoder.channels());
            Ok(Self {
                emits_codes: encoder.inner.emits_codes(),
                facts,
                inner: Native::new(encoder),
            })
        })
    }

    fn warm_up(&self, py: Python, frames: Vec<usize>) -> PyResult<()> {
        until_interrupted(py, || {
            let mut encoder = self.ready();
            encoder.warm_up()?;
            Ok(frames
                .iter()
                .try_for_each(|&frames| encoder.warm_up_for(frames))?)
        })
    }

    /// `[channels, length]` for each of the `batch` signals that follow one another in `audio`.
    fn encode(&self, py: Python, audio: &Bound<PyAny>, batch: usize) -> PyResult<Vec<Array<f32>>> {
        let audio = Lent::of(audio)?;
        let samples = audio.samples()?;
        let encode = |signal| {
            let latent = self.ready().encode(signal)?;
            Ok(Array(
                latent.values().into(),
                [latent.channels(), latent.length()],
            ))
        };
        until_interrupted(py, || {
            samples.chunks(samples.len() / batch).map(encode).collect()
        })
    }

    fn encode_file(
        &self,
        py: Python,
        audio: PathBuf,
        npy: PathBuf,
        gain_db: f64,
        downmix: bool,
    ) -> PyResult<()> {
        until_interrupted(py, || {
            Ok(self
                .ready()
                .encode_file(audio, npy, Conversion { gain_db, downmix })
                .map(drop)?)
        })
    }

    /// None if the audio must go through the host.
    fn device_call(&self, py: Python, batch: usize, frames: usize) -> PyResult<Option<DeviceCall>> {
        briefly(py, || {
            let encoder = self.ready();
            let (session, length) = (&encoder.inner.session, encoder.length_for(frames));
            let width = session.outputs()[0]
                .dims
                .iter()
                .nth_back(1)
                .and_then(|dim| dim.fixed());
            let [input, output] = types(session)?.map(|it| it.to_string());
            Ok(width
                .filter(|_| encoder.runs_engine())
                .map(|width| (input, output, [batch, width as usize, length])))
        })
    }

    fn queue(&self, py: Python, spans: [Span; 2], stream: usize) -> PyResult<usize> {
        briefly(py, || {
            let mut encoder = self.ready();
            let [audio, out] = on_device(&encoder.inner.session, spans)?;
            // SAFETY: the package gives PyTorch's tensors of those types, and its current stream.
            Ok(unsafe { encoder.encode_on_device(audio, out, stream as *mut c_void) }?)
        })
    }
}
