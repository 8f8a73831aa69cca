//! Which of a model's inputs run along time, and how they make one latent.
//!
//! A latent is rows over time. Each input that runs along time gives one row for each value that it
//! has in a step, so that windows and streams need not know of layouts or rates.

use super::sequence::{Latent, Sequence};
use crate::artifacts::{Codec, CodecSpec};
use crate::audio::gaussian;
use crate::backend::call::Shape;
use crate::backend::{Binding, Tensor, Tensors};
use crate::inspect::contract::{self, Contract, Size};
use crate::onnx::{DataType, Dim};
use crate::passes::adapt::lengths::Lengths;
use crate::refusal::Refusal;
use crate::time::time_axis_of;
use anyhow::{Context, Result, ensure};
use ndarray::{Array2, Axis};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use std::ops::Range;

/// Steps that are checked at a time.
const STRETCH: usize = 256;
const MOST_ROWS: usize = 1 << 20;

/// One input.
#[derive(Clone, Debug, Default)]
pub struct Track {
    pub name: String,
    pub sizes: Vec<Size>,
    pub is_integer: bool,
    /// How many values an integer may have, where that is known.
    pub codebook: Option<u32>,
    /// As in a contract.
    pub fill: Option<f32>,
    pub sample: Option<f32>,
}

#[derive(Clone, Debug, Default)]
pub struct Tracks {
    /// At least one.
    pub timed: Vec<Track>,
    /// Those that have one value for the whole signal.
    pub held: Vec<Track>,
    /// The model's own state. A signal may hold its start among its held values.
    pub state: Vec<Track>,
    pub lengths: Lengths,
}

impl Track {
    /// `usual` is a shape that the input takes.
    pub fn declared(input: &Binding, usual: Option<&Vec<u64>>) -> Self {
        let unranked = [Dim::Fixed(1), Dim::UNNAMED, Dim::UNNAMED];
        let dims = if input.dims.is_empty() {
            &unranked
        } else {
            &input.dims[..]
        };
        let time = time_axis_of(dims);
        let size = |(axis, dim): (usize, &Dim)| match dim.fixed() {
            _ if axis == time => Size::PerLatent(1),
            None if axis == 0 => Size::Batch,
            fixed => fixed
                .or_else(|| usual?.get(axis).copied())
                .map_or(Size::Any, Size::Fixed),
        };
        Self {
            name: input.name.clone(),
            sizes: dims.iter().enumerate().map(size).collect(),
            is_integer: !input.data_type.is_float(),
            ..Self::default()
        }
    }

    /// A batch can only be on the first axis.
    pub fn of_state(input: &Binding) -> Self {
        let size = |(axis, dim): (usize, &Dim)| match (dim.fixed(), axis) {
            (Some(size), _) => Size::Fixed(size),
            (None, 0) => Size::Batch,
            (None, _) => Size::Any,
        };
        Self {
            sizes: input.dims.iter().enumerate().map(size).collect(),
            ..Self::declared(input, None)
        }
    }

    pub fn time_axis(&self) -> Option<usize> {
        self.sizes
            .iter()
            .position(|size| matches!(size, Size::PerLatent(_)))
    }

    /// Its steps in each latent.
    pub fn rate(&self) -> usize {
        match self.time_axis().map(|axis| &self.sizes[axis]) {
            Some(&Size::PerLatent(rate)) => rate as usize,
            _ => 1,
        }
    }

    /// Where a file has its batch, whether or not the model takes more than one signal.
    pub fn batch_axis(&self) -> Option<usize> {
        let open = self.sizes.iter().position(|size| *size == Size::Batch);
        open.or((self.sizes.len() > 1 && self.sizes[0] == Size::Fixed(1)).then_some(0))
    }

    /// None where the model leaves them open.
    pub fn rows(&self) -> Option<usize> {
        self.sizes
            .iter()
            .try_fold(1usize, |rows, size| match *size {
                Size::Fixed(size) | Size::PerLatent(size) => rows.checked_mul(size as usize),
                Size::Batch => Some(rows),
                Size::Any => None,
            })
    }

    /// For one signal. An axis that is open takes the size `open`.
    pub fn shape(&self, open: usize, latents: usize) -> Shape {
        Shape::collect(self.sizes.iter().map(|size| match *size {
            Size::Fixed(size) => size as usize,
            Size::PerLatent(rate) => rate as usize * latents,
            Size::Batch => 1,
            Size::Any => open,
        }))
    }

    /// Seeded noise or codes. Every codebook has the codes 0 and 1.
    fn noise(&self, count: usize, seed: u64) -> Vec<f32> {
        if let Some(open) = self.fill {
            return vec![open; count];
        }
        if !self.is_integer {
            return gaussian(count, seed);
        }
        let (size, mut random) = (self.codebook.unwrap_or(2), ChaCha8Rng::seed_from_u64(seed));
        (0..count)
            .map(|_| random.random_range(0..size) as f32)
            .collect()
    }

    /// What a value should have been, if it is not one that this input takes.
    fn instead_of(&self, value: f32) -> Option<String> {
        match self.codebook {
            Some(size) if value.fract() == 0.0 && (0.0..size as f32).contains(&value) => None,
            Some(size) => Some(format!("a code from 0 to {}", size - 1)),
            None => (!value.is_finite()).then(|| "a finite number".into()),
        }
    }
}

impl Tracks {
    pub fn lone(track: Track) -> Self {
        Self {
            timed: vec![track],
            ..Self::default()
        }
    }

    /// `[batch, channels, length]`, for a signal whose model is not known.
    pub fn any(codebook: Option<u32>) -> Self {
        let input = Binding {
            name: String::new(),
            data_type: DataType::F32,
            dims: Vec::new(),
        };
        Self::lone(Track {
            codebook,
            ..Track::declared(&input, None)
        })
    }

    /// None unless the contract says which inputs run along time, and how wide several of them are.
    pub fn promised(contract: &Contract, codec: &Codec) -> Option<Self> {
        let track = |(name, binding): (&String, &contract::Binding)| {
            let is_integer = binding
                .data_type
                .as_ref()
                .is_some_and(|name| !name.contains("float"));
            let mut sizes = binding.shape.clone();
            if let [batch @ Size::Any, _, ..] = &mut sizes[..] {
                *batch = Size::Batch;
            }
            Track {
                name: name.clone(),
                sizes,
                is_integer,
                codebook: None,
                fill: binding.fill,
                sample: binding.sample,
            }
        };
        let all = contract.inputs.iter().map(track);
        let (mut timed, held): (Vec<_>, _) = all.partition(|track| track.time_axis().is_some());
        timed.sort_by_key(|track| track.fill.is_some());
        let is_lone = timed.len() == 1;
        for track in timed
            .iter_mut()
            .filter(|track| track.is_integer && track.fill.is_none() || is_lone)
        {
            track.codebook = codec.codebook_size;
        }
        let are_known = timed
            .iter()
            .all(|track| track.rows().is_some_and(|rows| rows <= MOST_ROWS));
        (!timed.is_empty() && are_known).then_some(Self {
            timed,
            held,
            state: Vec::new(),
            lengths: contract.lengths.clone(),
        })
    }

    /// For a decoder that has not been loaded.
    pub fn of(spec: &CodecSpec) -> Self {
        let promised = Self::promised(&spec.recipe.decoder.contract, &spec.codec);
        promised.unwrap_or(Self::any(spec.codec.codebook_size))
    }

    /// A call's inputs as a file of latents holds them: each with a name, and codes as integers.
    pub fn as_stored(&self, inputs: Tensors) -> Result<Tensors> {
        let stored = |(name, value): (String, Tensor)| {
            let track = self
                .timed
                .iter()
                .find(|track| track.name == name || name.is_empty());
            let is_code = track.is_some_and(|track| track.is_integer || track.codebook.is_some());
            let name = if name.is_empty() {
                "latent".into()
            } else {
                name
            };
            Ok((
                name,
                if is_code {
                    value.converted(DataType::I64)?
                } else {
                    value
                },
            ))
        };
        inputs.into_iter().map(stored).collect()
    }

    /// The model's only input, if it has no other.
    pub fn only(&self) -> Option<&Track> {
        self.timed
            .first()
            .filter(|_| self.timed.len() + self.held.len() == 1)
    }

    /// The rows of a latent, where the model fixes them.
    pub fn width(&self) -> Option<usize> {
        self.timed
            .iter()
            .map(Track::rows)
            .sum::<Option<usize>>()
            .filter(|width| (1..=MOST_ROWS).contains(width))
    }

    /// Each input that runs along time, with its rows in a latent of this width.
    pub fn with_rows(&self, width: usize) -> impl Iterator<Item = (&Track, Range<usize>)> {
        self.timed.iter().scan(0, move |start, track| {
            let rows = *start..*start + track.rows().unwrap_or(width);
            *start = rows.end;
            Some((track, rows))
        })
    }

    /// Seeded values. With an example, its held inputs stay, and floats are drawn from its steps.
    pub fn random(
        &self,
        width: usize,
        length: usize,
        seed: u64,
        like: Option<&Latent>,
    ) -> Result<Latent> {
        let mut values = Array2::zeros((width, length));
        for (number, (track, rows)) in (0..).zip(self.with_rows(width)) {
            let seed = seed + (number << 32);
            let noise = Array2::from_shape_vec(
                (length, rows.len()),
                track.noise(rows.len() * length, seed),
            )?;
            let mut own = values.slice_axis_mut(Axis(0), rows.clone().into());
            let example = like.map(|like| like.values.slice_axis(Axis(0), rows.into()));
            match example.filter(|it| {
                !track.is_integer && it.columns().into_iter().any(|step| step != it.column(0))
            }) {
                Some(example) => {
                    let mut random = ChaCha8Rng::seed_from_u64(seed);
                    let steps = Vec::from_iter(
                        (0..length).map(|_| random.random_range(0..example.ncols())),
                    );
                    own.assign(&example.select(Axis(1), &steps));
                }
                None => own.assign(&noise.t()),
            }
        }
        let held = like.map_or_else(|| self.made_up(), |like| Ok(like.held.clone()))?;
        Ok(Latent { values, held })
    }

    /// A lone number is often a scale, and an integer an index.
    fn made_up(&self) -> Result<Tensors> {
        let value = |track: &Track| {
            let shape = track.shape(1, 1);
            let value = match shape.iter().product() {
                _ if track.is_integer => {
                    Tensor::filled(DataType::I64, &shape, track.sample.unwrap_or(0.0))
                }
                1 => Tensor::filled(DataType::F32, &shape, track.sample.unwrap_or(1.0)),
                _ => Tensor::noise(&shape, 0),
            };
            Ok((track.name.clone(), value?))
        };
        self.held.iter().map(value).collect()
    }

    pub fn check_width(&self, found: usize) -> Result<()> {
        let width = self.width().unwrap_or(found);
        let problem = || format!("expected a latent of {width} channels, found {found}");
        ensure!(found == width, Refusal(problem()));
        Ok(())
    }

    /// Refuses the first value that is not finite, or not one of its input's codes.
    pub fn check(&self, latent: &dyn Sequence) -> Result<()> {
        self.check_width(latent.width())?;
        ensure!(latent.length() > 0, Refusal("it holds no latent".into()));
        for track in &self.held {
            let name = &track.name;
            let value = latent.held().get(name);
            let value = value
                .with_context(|| Refusal(format!("it has no value for the input {name:?}")))?;
            for value in value.to_f64() {
                if let Some(wanted) = track.instead_of(value as f32) {
                    return Err(
                        Refusal(format!("{name:?} holds {value}; expected {wanted}")).into(),
                    );
                }
            }
        }
        for start in (0..latent.length()).step_by(STRETCH) {
            let values = latent.stretch(start..latent.length().min(start + STRETCH))?;
            for (track, rows) in self.with_rows(latent.width()) {
                let values = values.slice_axis(Axis(0), rows.into());
                // With no early exit, the usual case vectorises.
                if track.codebook.is_none()
                    && values.fold(true, |all, value| all & value.is_finite())
                {
                    continue;
                }
                for ((step, channel), &value) in values.t().indexed_iter() {
                    if let Some(wanted) = track.instead_of(value) {
                        let input = self
                            .only()
                            .map_or(format!("in {:?}, ", track.name), |_| String::new());
                        let place = format!("{input}channel {channel} of latent {}", start + step);
                        return Err(
                            Refusal(format!("{place} is {value}; expected {wanted}")).into()
                        );
                    }
                }
            }
        }
        Ok(())
    }
}
