//! Finds out what a decoder takes and emits, by running it on guesses at its inputs.

use super::guesses::Guesser;
use super::sequence::{Latent, Sequence};
use super::session::Session;
use super::tracks::{Track, Tracks};
use crate::audio::distance::Distance;
use crate::backend::{Binding, Tensor, Tensors};
use crate::inspect::contract::{self, Size};
use crate::onnx::Model;
use crate::remedy::Remedy;

use anyhow::{Context, Result, bail, ensure};
use ndarray::Axis;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

/// A decoder is tried at the first pair of these that it takes. Each pair is a whole number of the
/// usual periods.
const LENGTHS: [[usize; 2]; 5] = [[16, 24], [96, 128], [120, 240], [128, 256], [126, 252]];
pub const SAME_BUT_FOR_ROUNDING_DB: f64 = -70.0;
/// What a held number is tried with, if the usual one gives no sound.
const OTHER_SAMPLES: [f32; 4] = [1.0, 2.0, 8.0, 0.0];

const MOST_CODES: usize = 1 << 24;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Findings {
    /// All but the state.
    pub inputs: BTreeMap<String, contract::Binding>,
    /// Of the output.
    pub rank: usize,
    pub time_axis: usize,
    pub channels: usize,
    /// Between two lengths, which a hop that is no whole number or a period makes inexact.
    pub hop: usize,
    /// The latents that a call may have. The most is None unless its shape is fixed.
    pub least: usize,
    pub most: Option<usize>,
    /// It takes only multiples of this.
    pub step: usize,
    /// The largest among its inputs that run along time.
    pub codebook_size: Option<u32>,
    /// Whether a batch gives each of its signals what that gets alone.
    pub takes_batch: bool,
}

/// A decoder whose first output is its raw audio, with no noise.
pub struct Probe<'a> {
    pub session: &'a mut Session,
    pub model: &'a Model,
    /// Values for its inputs.
    pub example: Option<&'a Tensors>,
    /// Shapes that it is known to take.
    pub shapes: &'a BTreeMap<String, Vec<u64>>,
}

/// A guess at the inputs that has been borne out, and what it showed of the output.
struct Axes {
    tracks: Tracks,
    example: Option<Latent>,
    length: usize,
    is_fixed: bool,
    shape: Vec<usize>,
    time_axis: usize,
    hop: usize,
}

impl Probe<'_> {
    /// With seeded values for its inputs.
    pub fn run(mut self) -> Result<(Findings, Tensors)> {
        let mut axes = self.sounding_axes()?;
        let most = axes.is_fixed.then_some(axes.length);
        let mut divisors = (1..axes.length).filter(|&step| axes.length % step == 0);
        let runs_with =
            |&step: &usize| axes.is_fixed || self.call(&axes, axes.length + step).is_ok();
        let step = divisors.find(runs_with).unwrap_or(axes.length);
        let least = most.unwrap_or_else(|| {
            step * first_that(1..=axes.length / step, |count| {
                self.call(&axes, count * step).is_ok()
            })
        });
        self.find_codebooks(&mut axes, least);
        let batch_axis = self.batch_axis(&axes);
        let binding = |track: &Track| {
            let data_type = self
                .session
                .input(&track.name)
                .map(|input| input.data_type.to_string());
            (
                track.name.clone(),
                contract::Binding {
                    data_type,
                    shape: track.sizes.clone(),
                    fill: track.fill,
                    sample: track.sample,
                },
            )
        };
        let Tracks { timed, held, .. } = &axes.tracks;
        let findings = Findings {
            inputs: timed.iter().chain(held).map(binding).collect(),
            rank: axes.shape.len(),
            time_axis: axes.time_axis,
            channels: axes.shape.iter().product::<usize>() / axes.shape[axes.time_axis],
            hop: axes.hop,
            least,
            most,
            step,
            codebook_size: timed.iter().filter_map(|track| track.codebook).max(),
            takes_batch: batch_axis == Some(0),
        };
        Ok((findings, self.session.fit(axes.inputs(axes.length, 0)?)?))
    }

    /// Where no example is given, a held number may be one that silences the decoder, or breaks it.
    fn sounding_axes(&mut self) -> Result<Axes> {
        let is_number =
            |input: &Binding| input.dims.iter().skip(1).all(|dim| dim.fixed() == Some(1));
        let has_numbers =
            self.session.given_inputs().any(is_number) && self.session.given_inputs().count() > 1;
        let others = OTHER_SAMPLES.into_iter().filter(|_| has_numbers).map(Some);
        let mut first_error = None;
        for sample in [None].into_iter().chain(others) {
            let outcome = self
                .axes(sample)
                .and_then(|axes| self.check_sounds(&axes).map(|()| axes));
            match outcome {
                Err(error) if self.example.is_none() => _ = first_error.get_or_insert(error),
                outcome => return outcome,
            }
        }
        Err(first_error.context("nothing was tried")?)
    }

    fn check_sounds(&mut self, axes: &Axes) -> Result<()> {
        if self.example.is_some() {
            return Ok(());
        }
        let mut audio = |seed| {
            self.decode(&axes.tracks, &axes.latent(axes.length, seed)?)
                .map(Tensor::into_values)
        };
        let (first, second) = (audio(0)?, audio(1)?);
        let problem = match () {
            () if !first.iter().all(|sample| sample.is_finite()) => "is not finite",
            () if first == second && !axes.tracks.held.is_empty() => "never changes",
            () => return Ok(()),
        };
        bail!(Remedy::GiveInputs.cures(format!(
            "with made-up input its audio {problem}; what does it take?"
        )))
    }

    fn decode(&mut self, tracks: &Tracks, latent: &Latent) -> Result<Tensor> {
        let audio = self
            .session
            .run_for_first(tracks.inputs(latent, 0..latent.length())?, None)?;
        ensure!(!audio.bytes().is_empty(), "it emits no audio");
        Ok(audio)
    }

    fn call(&mut self, axes: &Axes, length: usize) -> Result<Tensor> {
        self.decode(&axes.tracks, &axes.latent(length, 0)?)
    }

    /// Tries each guess at which axes are time, the likeliest first.
    fn axes(&mut self, sample: Option<f32>) -> Result<Axes> {
        let guesser = Guesser {
            session: self.session,
            model: self.model,
            example: self.example,
            shapes: self.shapes,
        };
        let mut first_error = None;
        for (tracks, fixed) in guesser.likeliest_first(sample)? {
            match self.bear_out(tracks, fixed) {
                Ok(axes) => return Ok(axes),
                Err(error) => _ = first_error.get_or_insert(error),
            }
        }
        let reason = first_error.map_or("no input runs along time".into(), |error| {
            format!("{error:#}")
        });
        let (remedy, given, question) = match self.example {
            Some(_) => (
                Remedy::GiveProfiles,
                "the given",
                "which shapes does it take?",
            ),
            None => (Remedy::GiveInputs, "made-up", "what does it take?"),
        };
        bail!(remedy.cures(format!(
            "the decoder's axes cannot be found with {given} input ({reason}); {question}"
        )))
    }

    fn example_for(&self, tracks: &Tracks) -> Result<Option<Latent>> {
        self.example
            .map(|values| tracks.latent(values.clone()))
            .transpose()
    }

    /// A guess holds if the audio grows along one axis, and no input could be held in its place.
    fn bear_out(&mut self, tracks: Tracks, fixed: Option<usize>) -> Result<Axes> {
        let example = self.example_for(&tracks)?;
        for (name, value) in example.iter().flat_map(|example| &example.held) {
            let is_length = |length: f64| {
                example
                    .iter()
                    .any(|it| it.length() > 1 && length == it.length() as f64)
            };
            let counts = !value.data_type().is_float() && self.session.codebook(name).is_none();
            ensure!(
                !(counts && value.to_f64().into_iter().all(is_length)),
                "{name:?} seems to hold the length of another input"
            );
        }
        let mut axes = Axes {
            tracks,
            example,
            length: 0,
            is_fixed: fixed.is_some(),
            shape: Vec::new(),
            time_axis: 0,
            hop: 0,
        };
        if let Some(length) = fixed {
            let shape = self.call(&axes, length)?.shape().to_vec();
            let time_axis = (0..shape.len())
                .max_by_key(|&axis| shape[axis])
                .context("it emits a scalar")?;
            ensure!(
                shape[time_axis] % length == 0,
                "its audio is no whole multiple of its input"
            );
            return Ok(Axes {
                length,
                hop: shape[time_axis] / length,
                shape,
                time_axis,
                ..axes
            });
        }
        let mut shapes = |lengths: [usize; 2]| {
            let [short, long] = [self.call(&axes, lengths[0])?, self.call(&axes, lengths[1])?];
            anyhow::Ok((lengths, short.shape().to_vec(), long.shape().to_vec()))
        };
        let (lengths, short, long) = shapes(LENGTHS[0]).or_else(|error| {
            LENGTHS[1..]
                .iter()
                .find_map(|&it| shapes(it).ok())
                .ok_or(error)
        })?;
        let grown = Vec::from_iter(
            (0..short.len().min(long.len())).filter(|&axis| short[axis] != long[axis]),
        );
        let &[time_axis] = &grown[..] else {
            bail!(
                "its output has the shape {short:?} for {} latents, and {long:?} for {}",
                lengths[0],
                lengths[1]
            );
        };
        let (growth, step) = (
            long[time_axis].saturating_sub(short[time_axis]),
            lengths[1] - lengths[0],
        );
        ensure!(
            growth >= step,
            "{step} more latents give only {growth} more frames"
        );
        let channels = long.iter().product::<usize>() / long[time_axis];
        ensure!(
            long.len() < 3 || time_axis == 0 || long[0] == 1,
            "its output of shape {long:?} has a fixed batch"
        );
        ensure!(
            channels <= 64,
            "its output of shape {long:?} would have {channels} channels"
        );
        let [mut early, late] = [axes.inputs(lengths[0], 0)?, axes.inputs(lengths[1], 0)?];
        for track in axes
            .tracks
            .timed
            .iter()
            .filter(|_| axes.tracks.timed.len() > 1)
        {
            let mut inputs = late.clone();
            inputs.extend(early.remove_entry(&track.name));
            let is_free = self
                .session
                .run_for_first(inputs, None)
                .is_ok_and(|audio| audio.shape() == long);
            ensure!(
                !is_free,
                "{:?} does not follow the audio's length",
                track.name
            );
        }
        (axes.length, axes.hop, axes.shape, axes.time_axis) =
            (lengths[0], growth / step, short, time_axis);
        Ok(axes)
    }

    /// Where no look-up table is evident, a codebook ends at the first code that the model refuses.
    fn find_codebooks(&mut self, axes: &mut Axes, length: usize) {
        let Ok(latent) = axes.latent(length, 0) else {
            return;
        };
        let tracks = axes.tracks.clone();
        for (at, (track, rows)) in tracks.with_rows(latent.width()).enumerate() {
            let mut refuses = |code: usize| {
                let mut latent = latent.clone();
                latent
                    .values
                    .slice_axis_mut(Axis(0), rows.clone().into())
                    .fill(code as f32);
                self.decode(&tracks, &latent).is_err()
            };
            if track.is_integer
                && track.fill.is_none()
                && track.codebook.is_none()
                && refuses(MOST_CODES)
            {
                axes.tracks.timed[at].codebook = Some(first_that(2..=MOST_CODES, refuses) as u32);
            }
        }
    }

    /// The output's, if two signals in one call each get what they get alone.
    fn batch_axis(&mut self, axes: &Axes) -> Option<usize> {
        let inputs = |seed| axes.inputs(axes.length, seed).ok();
        let [first, second] = [inputs(0)?, inputs(1)?].map(|inputs| self.session.fit(inputs).ok());
        let (first, second, mut both) = (first?, second?, Tensors::new());
        for track in axes.tracks.timed.iter().chain(&axes.tracks.held) {
            let pair = [&first[&track.name], &second[&track.name]];
            let value = match track.sizes.iter().position(|size| *size == Size::Batch) {
                Some(axis) => Tensor::joined(&pair, axis).ok()?,
                None => track.time_axis().is_none().then(|| pair[0].clone())?,
            };
            both.insert(track.name.clone(), value);
        }
        let [both, alone] =
            [both, second].map(|inputs| self.session.run_for_first(inputs, None).ok());
        let (both, alone) = (both?, alone?);
        let axis = both
            .shape()
            .iter()
            .zip(alone.shape())
            .position(|sizes| sizes == (&2, &1))?;
        let own = both.part(axis, 1..2);
        let error_db = Distance::between(&alone.to_f64(), &own.to_f64()).error_to_signal_db();
        (own.shape() == alone.shape() && error_db < SAME_BUT_FOR_ROUNDING_DB).then_some(axis)
    }
}

impl Axes {
    fn inputs(&self, length: usize, seed: u64) -> Result<Tensors> {
        self.tracks.inputs(&self.latent(length, seed)?, 0..length)
    }

    fn latent(&self, length: usize, seed: u64) -> Result<Latent> {
        let width = self
            .tracks
            .width()
            .context("an input has no values in a latent, or far too many")?;
        self.tracks
            .random(width, length, seed, self.example.as_ref())
    }
}

/// By bisection. It must hold for the last of `range`, and it most often holds for the first.
fn first_that(range: RangeInclusive<usize>, mut holds: impl FnMut(usize) -> bool) -> usize {
    let (mut low, mut high) = range.into_inner();
    let mut trial = low;
    while low < high {
        match holds(trial) {
            true => high = trial,
            false => low = trial + 1,
        }
        trial = low.midpoint(high);
    }
    high
}
