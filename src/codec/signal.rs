//! A codec's input, on the host or on a GPU, and the part of it that one call takes.

use super::sequence::Sequence;
use super::tracks::{Track, Tracks};
use crate::backend::call::{Feed, Rows, Source};
use crate::backend::{Tensor, Tensors};
use crate::onnx::DataType;
use crate::refusal::Refusal;
use anyhow::{Result, bail, ensure};
use half::f16;
use ndarray::{ArrayViewMut3, Axis, s};
use smallvec::SmallVec;
use std::ops::Range;

/// A caller's array in a GPU's memory.
#[derive(Clone, Copy, Debug)]
pub struct DeviceMemory {
    pub address: u64,
    pub elements: usize,
    pub data_type: DataType,
}

impl DeviceMemory {
    pub(super) fn check_type(&self, what: &str, wanted: DataType) -> Result<()> {
        let found = self.data_type;
        ensure!(
            found == wanted,
            Refusal(format!("{what}: expected {wanted}, found {found}"))
        );
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub enum Signal<'a> {
    Host(&'a dyn Sequence),
    /// One whole channel after another, with their number.
    Device(DeviceMemory, usize),
}

impl<'a> Signal<'a> {
    pub fn on_device(
        memory: DeviceMemory,
        (tracks, input): (&Tracks, DataType),
        width: usize,
    ) -> Result<Self> {
        ensure!(
            tracks.planar().is_some(),
            Refusal("device memory needs a model with one input, whose last axis is time".into())
        );
        memory.check_type("the input", input)?;
        let count = memory.elements;
        ensure!(
            count > 0 && count.is_multiple_of(width),
            Refusal(format!(
                "{count} values do not fill {width} channels evenly"
            ))
        );
        Ok(Self::Device(memory, width))
    }

    pub fn held(self) -> &'a Tensors {
        static NONE: Tensors = Tensors::new();
        match self {
            Self::Host(sequence) => sequence.held(),
            Self::Device(..) => &NONE,
        }
    }

    pub fn width(self) -> usize {
        match self {
            Self::Host(sequence) => sequence.width(),
            Self::Device(_, width) => width,
        }
    }

    pub fn length(self) -> usize {
        match self {
            Self::Host(sequence) => sequence.length(),
            Self::Device(memory, width) => memory.elements / width,
        }
    }
}

/// Steps of a signal. Zeros stand for those past its end.
pub struct Stretch<'a> {
    pub signal: Signal<'a>,
    pub steps: Range<usize>,
}

impl Tracks {
    /// The only input, if its last axis is time. Only such a model takes device memory.
    pub fn planar(&self) -> Option<&Track> {
        self.only()
            .filter(|track| track.time_axis() == Some(track.sizes.len() - 1) && track.rate() == 1)
    }

    /// The model's inputs for one call.
    pub fn inputs(&self, latent: &dyn Sequence, steps: Range<usize>) -> Result<Tensors> {
        let signal = Signal::Host(latent);
        Stretch { signal, steps }.to_inputs(self)
    }
}

impl Stretch<'_> {
    fn present(&self) -> Range<usize> {
        let length = self.signal.length();
        self.steps.start.min(length)..self.steps.end.min(length)
    }

    /// Lends `work` this stretch as each input that runs along time, in the type that it has.
    pub fn as_feeds<T>(
        &self,
        tracks: &Tracks,
        type_of: impl Fn(&str) -> Option<DataType>,
        work: impl FnOnce(&[Feed]) -> T,
    ) -> T {
        let (width, length) = (self.signal.width(), self.signal.length());
        let writers: SmallVec<[_; 4]> =
            SmallVec::from_iter(tracks.with_rows(width).map(|(track, rows)| {
                let data_type = type_of(&track.name).unwrap_or(DataType::F32);
                move |bytes: &mut [u8]| self.write((track, rows.clone()), data_type, bytes)
            }));
        let feeds = tracks
            .timed
            .iter()
            .zip(&writers)
            .map(|(track, write)| Feed {
                shape: track.shape(width, self.steps.len()),
                source: match self.signal {
                    Signal::Host(_) => Source::Written(write),
                    Signal::Device(memory, count) => {
                        let (size, present) = (memory.data_type.size(), self.present());
                        let whole = Rows {
                            address: memory.address,
                            pitch: length * size,
                            width: length * size,
                            count,
                        };
                        Source::Device(whole.columns(present.start * size..present.end * size))
                    }
                },
            });
        work(&SmallVec::<[_; 4]>::from_iter(feeds))
    }

    /// As a model's inputs. Those that run along time are float32.
    pub fn to_inputs(&self, tracks: &Tracks) -> Result<Tensors> {
        let (width, mut inputs) = (self.signal.width(), self.signal.held().clone());
        tracks.check_width(width)?;
        for (track, rows) in tracks.with_rows(width) {
            let write = |bytes: &mut [u8]| self.write((track, rows.clone()), DataType::F32, bytes);
            let value =
                Tensor::written(DataType::F32, &track.shape(width, self.steps.len()), &write)?;
            inputs.insert(
                tracks.only().map_or(track.name.clone(), |_| String::new()),
                value,
            );
        }
        Ok(inputs)
    }

    fn write(
        &self,
        input: (&Track, Range<usize>),
        data_type: DataType,
        out: &mut [u8],
    ) -> Result<()> {
        match data_type {
            DataType::F32 => self.write_as(input, data_type, out, |value| value),
            DataType::F16 => self.write_as(input, data_type, out, f16::from_f32),
            DataType::F64 => self.write_as(input, data_type, out, f64::from),
            DataType::I32 => self.write_as(input, data_type, out, |value| value as i32),
            DataType::I64 => self.write_as(input, data_type, out, |value| value as i64),
            DataType::BOOL => self.write_as(input, data_type, out, |value| u8::from(value != 0.0)),
            other => bail!("a signal cannot be {other}"),
        }
    }

    fn write_as<T: bytemuck::Pod>(
        &self,
        (track, rows): (&Track, Range<usize>),
        data_type: DataType,
        out: &mut [u8],
        convert: impl Fn(f32) -> T,
    ) -> Result<()> {
        let Signal::Host(sequence) = self.signal else {
            bail!("the signal is not on the host");
        };
        let (all, shape) = (
            sequence.stretch(self.present())?,
            track.shape(rows.len(), 1),
        );
        let outer: usize = shape[..track.time_axis().unwrap_or(0)].iter().product();
        let inner = rows.len() / outer;
        let values = all.slice(s![rows, ..]);
        ensure!(
            data_type.is_float() || values.iter().all(|value| value.fract() == 0.0),
            "expected {data_type}, found float32 values that do not fit it"
        );
        let out = ArrayViewMut3::from_shape(
            (outer, self.steps.len(), inner),
            bytemuck::cast_slice_mut(out),
        )?;
        let (mut present, mut rest) = out
            .permuted_axes([2, 0, 1])
            .split_at(Axis(2), values.ncols());
        for (at, mut plane) in present.outer_iter_mut().enumerate() {
            let step = inner as isize;
            plane.zip_mut_with(&values.slice(s![at..;step, ..]), |out, &value| {
                *out = convert(value)
            });
        }
        rest.fill(T::zeroed());
        Ok(())
    }
}
